"""The queue of shots. They render one at a time, because Cycles uses all of the machine's cores."""

import html
import json
import shutil
from pathlib import Path

from PySide6.QtCore import QSignalBlocker, QUrl, Signal
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QHeaderView, QProgressBar, QTreeWidget, QTreeWidgetItem, QVBoxLayout, QWidget

from ..errors import RenderFlowError
from .command_process import CANCELED_MESSAGE, CommandProcess
from .queue_item import (
    DONE,
    OVERWRITE_FLAG,
    READY,
    RENDERING,
    STOPPED,
    WAITING,
    RenderQueueItem,
    create_item,
    load_items,
)
from .shot_settings import ShotSettings, ShotSettingsForm
from .widgets import create_button, create_row_layout, create_status_label

FILE_COLUMN, PROGRESS_COLUMN, STATUS_COLUMN = range(3)
FAILED = "Failed"


class RenderQueue(QWidget):
    """A table of shots, with the selected one's settings. Every change is stored in `queue_directory`."""

    selected_item_updated = Signal(object)  # the selected `RenderQueueItem`, or None

    def __init__(self, queue_directory: Path) -> None:
        super().__init__()
        self.items: list[RenderQueueItem] = []
        self._queue_directory = queue_directory
        self._active_item: RenderQueueItem | None = None
        self._storage_error = ""
        self._process = CommandProcess(self)
        self.table = QTreeWidget()
        self.table.setRootIsDecorated(False)
        self.table.setHeaderLabels(["Shot", "Frames", "Status"])
        self.table.header().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        self.form = ShotSettingsForm()
        self.details_label = create_status_label()
        self.start_button = create_button("Start", "Render the selected shot, or resume it", self._start_selected_item)
        self.start_all_button = create_button("Start All", "Render every shot that is not done", self._start_all_items)
        self.stop_button = create_button("Stop", "Stop the shot. Its finished frames stay", self._stop_selected_item)
        self.overwrite_button = create_button(
            "Overwrite", "Start again, and replace the files that the shot refused to", self._overwrite_selected_item
        )
        self.open_button = create_button("Open Output", "Play the video, or show the directory", self._open_output)
        self.remove_button = create_button("Remove", "Remove the shot. Its frames stay", self._remove_selected_item)

        layout = QVBoxLayout(self)
        layout.addWidget(self.table, 1)
        layout.addWidget(self.details_label)
        layout.addWidget(self.form)
        layout.addLayout(create_row_layout(self.start_button, self.start_all_button, self.stop_button))
        layout.addLayout(create_row_layout(self.overwrite_button, self.open_button, self.remove_button))

        self._process.line_received.connect(self._handle_output_line)
        self._process.finished.connect(self._handle_process_finished)
        self.table.currentItemChanged.connect(self.update_widgets)
        self.form.settings_edited.connect(self._apply_settings)
        for item in load_items(queue_directory):
            self._append_item(item)

    @property
    def selected_item(self) -> RenderQueueItem | None:
        row_index = self.table.currentIndex().row()
        return self.items[row_index] if 0 <= row_index < len(self.items) else None

    def add_blend_file(self, path: Path) -> None:
        """Append and select a shot with default settings, without starting it."""
        item = create_item(path, self._queue_directory)
        self._set_status(item, READY)
        self._append_item(item)

    def stop_all(self) -> None:
        """Stop the waiting shots, and then the active one, so that no other shot starts."""
        for item in self.items:
            if item.status == WAITING:
                self._set_status(item, STOPPED)
        self._process.cancel()

    def update_widgets(self) -> None:
        """Update the rows, the form and the buttons from `items`, and emit `selected_item_updated`."""
        for row_index, row_item in enumerate(self.items):
            if row := self.table.topLevelItem(row_index):
                self._update_row(row, row_item)
        item = self.selected_item
        for widget in (self.form, self.start_button, self.remove_button):
            widget.setEnabled(bool(item and not item.is_scheduled))
        self.form.set_settings(item.settings if item else ShotSettings())
        self.start_all_button.setEnabled(bool(self._list_startable_items()))
        self.stop_button.setEnabled(bool(item and item.is_scheduled))
        self.overwrite_button.setEnabled(bool(item and OVERWRITE_FLAG in item.status))  # a refusal names the flag
        self.open_button.setEnabled(bool(item and item.progress.finished_frames))
        details = [_get_error_message(item), item.progress.time_saved, item.progress.devices] if item else []
        self.details_label.setText("\n".join(filter(None, [self._storage_error, *details])))
        self.selected_item_updated.emit(item)

    def _append_item(self, item: RenderQueueItem) -> None:
        self.items.append(item)
        row = QTreeWidgetItem(self.table, [item.blend_path.name])
        row.setToolTip(FILE_COLUMN, f"<p>{html.escape(str(item.blend_path))}</p>")
        self.table.setItemWidget(row, PROGRESS_COLUMN, QProgressBar(format="%v of %m"))
        self.table.setCurrentItem(row)

    def _set_status(self, item: RenderQueueItem, status: str) -> None:
        """Set the status of `item`, and store it."""
        item.status, self._storage_error = status, ""
        try:
            item.save()
        except RenderFlowError as error:
            self._storage_error = f"The queue is not saved: {error}"

    def _apply_settings(self, settings: ShotSettings) -> None:
        if (item := self.selected_item) and settings != item.settings:
            item.settings = settings
            self._set_status(item, READY)
            self.update_widgets()

    def _list_startable_items(self) -> list[RenderQueueItem]:
        return [item for item in self.items if item.status != DONE and not item.is_scheduled]

    def _start_all_items(self) -> None:
        self._schedule_items(self._list_startable_items())

    def _start_selected_item(self) -> None:
        if item := self.selected_item:
            self._schedule_items([item])

    def _overwrite_selected_item(self) -> None:
        if item := self.selected_item:
            self._schedule_items([item], overwrite=True)

    def _schedule_items(self, items: list[RenderQueueItem], *, overwrite: bool = False) -> None:
        for item in items:
            item.overwrite = overwrite
            self._set_status(item, WAITING)
        self._start_next_item()

    def _start_next_item(self) -> None:
        """Start the first waiting shot, unless one is active."""
        if not self._active_item and (item := next((item for item in self.items if item.status == WAITING), None)):
            self._active_item = item
            item.status = RENDERING
            self._process.start(*item.build_render_arguments())
        self.update_widgets()

    def _handle_output_line(self, line: str) -> None:
        if (item := self._active_item) and line.startswith("{"):  # a script in the file may also print
            item.apply_report(json.loads(line))
            self._set_status(item, RENDERING)  # stores the progress, in case the window crashes
            self.update_widgets()

    def _handle_process_finished(self, error_message: str) -> None:
        if item := self._active_item:
            self._active_item, item.time_left = None, ""
            self._set_status(item, STOPPED if error_message == CANCELED_MESSAGE else error_message or DONE)
        self._start_next_item()

    def _stop_selected_item(self) -> None:
        if (item := self.selected_item) and item is self._active_item:
            self._process.cancel()
        elif item:
            self._set_status(item, STOPPED)
            self.update_widgets()

    def _open_output(self) -> None:
        if item := self.selected_item:
            path = item.progress.video_path or item.resolve_output_directory(item.rendered_settings)
            QDesktopServices.openUrl(QUrl.fromLocalFile(str(path)))

    def _remove_selected_item(self) -> None:
        """Remove the selected row and its stored state. Its frames remain on disk."""
        row_index = self.table.currentIndex().row()
        with QSignalBlocker(self.table):  # `items` and the table disagree until both are updated
            self.table.takeTopLevelItem(row_index)
        shutil.rmtree(self.items.pop(row_index).state_directory, ignore_errors=True)
        self.update_widgets()

    def _update_row(self, row: QTreeWidgetItem, item: RenderQueueItem) -> None:
        progress_bar, progress = self.table.itemWidget(row, PROGRESS_COLUMN), item.progress
        if isinstance(progress_bar, QProgressBar):
            progress_bar.setRange(0, len(progress.frame_numbers) or 1)  # Qt shows a busy indicator for an empty range
            progress_bar.setValue(len(progress.finished_frames))
            progress_bar.setTextVisible(bool(progress.frame_numbers))
        row.setText(STATUS_COLUMN, FAILED if _get_error_message(item) else item.time_left or item.status)


def _get_error_message(item: RenderQueueItem) -> str:
    return "" if item.status in (READY, WAITING, RENDERING, STOPPED, DONE) else item.status
