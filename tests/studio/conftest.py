"""The Studio's window, on Qt's offscreen platform. Each test leaves a screenshot in its `tmp_path`."""

import os

import pytest
from PySide6.QtWidgets import QApplication

from renderflow.studio.window import StudioWindow


@pytest.fixture(scope="session")
def application():
    os.environ["QT_QPA_PLATFORM"] = "offscreen"
    return QApplication([])


@pytest.fixture
def open_window(application, tmp_path):
    """A function that opens another window on the same stored queue."""
    windows = []

    def open_next_window():
        windows.append(StudioWindow(tmp_path / "queue"))
        windows[-1].show()
        return windows[-1]

    yield open_next_window
    windows[-1].grab().save(str(tmp_path / "studio.png"))
    for window in windows:
        window.close()


@pytest.fixture
def window(open_window):
    return open_window()
