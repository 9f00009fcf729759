"""Operate the Studio's widgets through Qt's events, as a user does."""

import time

from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from tests.helpers.commands import wait_until

LEFT_BUTTON = Qt.MouseButton.LeftButton
NO_MODIFIER = Qt.KeyboardModifier.NoModifier


def drop_files(window, *paths):
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(path)) for path in paths])
    for event_type in (QDragEnterEvent, QDropEvent):
        event = event_type(QPointF(9, 9), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, NO_MODIFIER)
        QApplication.sendEvent(window, event)


def click_button(button):
    assert button.isEnabled()
    QTest.mouseClick(button, LEFT_BUTTON, pos=QPoint(8, button.height() // 2))


def select_choice(combo, label):
    """Step to the item `label` with the arrow keys."""
    index = combo.findText(label)
    assert combo.isEnabled()
    assert index >= 0, label
    while combo.currentIndex() != index:
        QTest.keyClick(combo, Qt.Key.Key_Down if combo.currentIndex() < index else Qt.Key.Key_Up)


def process_events_until(condition):
    def process_events(seconds):
        time.sleep(seconds / 10)  # unlike `QTest.qWait`, this releases the GIL for the frame cache's threads
        QApplication.processEvents()

    wait_until(condition, sleep=process_events)


def wait_for_frames(player):
    """Process events until the player has loaded all that it is going to."""
    process_events_until(lambda: not player.cache.is_loading)
