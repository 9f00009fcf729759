"""The main window, which routes opened and dropped files to the render queue or the photo page."""

from collections.abc import Iterable
from pathlib import Path

from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent, QKeySequence
from PySide6.QtWidgets import QFileDialog, QMainWindow, QSplitter, QTabWidget

from .photo_page import PhotoPage
from .player import SequencePlayer
from .render_queue import RenderQueue


class StudioWindow(QMainWindow):
    """Two tabs: the render queue with its player, and the photo tools. `queue_directory` stores the queue."""

    def __init__(self, queue_directory: Path) -> None:
        super().__init__()
        self.render_queue = RenderQueue(queue_directory)
        self.player = SequencePlayer()
        self.photo_page = PhotoPage()
        self.render_queue.selected_item_updated.connect(self.player.set_item)
        self.render_queue.update_widgets()

        self._render_page = QSplitter()
        self._render_page.addWidget(self.render_queue)
        self._render_page.addWidget(self.player)
        self._render_page.setSizes([380, 900])
        self._render_page.setStretchFactor(1, 1)
        self._tabs = QTabWidget()
        self._tabs.addTab(self._render_page, "Shots")
        self._tabs.addTab(self.photo_page, "Photos")
        self.setCentralWidget(self._tabs)
        self.menuBar().addAction("Open...", QKeySequence.StandardKey.Open, self._show_open_dialog)
        self.setWindowTitle("RenderFlow Studio")
        self.setAcceptDrops(True)
        self.resize(1200, 720)

    def open_files(self, paths: Iterable[Path]) -> None:
        """Queue each .blend file without starting it, and add every other file as a photo."""
        for path in paths:
            if path.suffix.lower() == ".blend":
                self._tabs.setCurrentWidget(self._render_page)
                self.render_queue.add_blend_file(path.absolute())
            else:
                self._tabs.setCurrentWidget(self.photo_page)
                self.photo_page.add_photo(path.absolute())

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:  # noqa: N802
        event.setAccepted(any(url.isLocalFile() for url in event.mimeData().urls()))

    def dropEvent(self, event: QDropEvent) -> None:  # noqa: N802
        self.open_files(Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile())

    def closeEvent(self, event: QCloseEvent) -> None:  # noqa: N802
        self.render_queue.stop_all()
        self.player.stop()
        self.photo_page.process.cancel()

    def _show_open_dialog(self) -> None:
        file_names, _ = QFileDialog.getOpenFileNames(self, "Open .blend files or photos")
        self.open_files(map(Path, file_names))
