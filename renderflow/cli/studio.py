"""`renderflow studio`: the Qt application."""

from argparse import Namespace
from pathlib import Path

from PySide6.QtCore import QStandardPaths
from PySide6.QtWidgets import QApplication

from ..studio.window import StudioWindow


def run_command(options: Namespace) -> None:
    """Open `options.files` in a window, and run the event loop until it closes."""
    application = QApplication(["renderflow"])
    application.setApplicationName("renderflow")
    data_directory = QStandardPaths.writableLocation(QStandardPaths.StandardLocation.AppLocalDataLocation)
    window = StudioWindow(Path(data_directory, "queue"))
    window.show()
    window.open_files(options.files)
    application.exec()
