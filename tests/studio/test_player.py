"""The Studio's player, on synthetic frames."""

import os
from itertools import pairwise

import imagecodecs
import numpy as np
import pytest
import torch
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from renderflow.core.common.view_lut import build_lattice
from renderflow.exporters.exr import split_into_channels, write_channels, write_combined
from renderflow.studio.pass_display import describe_difference
from renderflow.studio.queue_item import DONE, RenderProgress, create_item
from renderflow.studio.shot_settings import ShotSettings
from renderflow.studio.widgets import KEYFRAME_COLOR, KEYFRAME_MARKER_RADIUS
from tests.helpers.studio import (
    LEFT_BUTTON,
    NO_MODIFIER,
    click_button,
    process_events_until,
    select_choice,
    wait_for_frames,
)

WIDTH, HEIGHT = 32, 16
FRAME_NUMBERS = list(range(1, 13))


def fill_image(*values):
    return np.tile(np.float32(values)[:, None, None], (1, HEIGHT, WIDTH))


def write_png(path, image):
    path.write_bytes(imagecodecs.png_encode(np.uint16(65535 * image + 0.5).transpose(1, 2, 0).copy(), level=0))


@pytest.fixture
def item(tmp_path):
    """A stored shot with two view layers, whose view transform is x / (1 + x). Depth is the frame number."""
    item = create_item(tmp_path / "shot.blend", tmp_path / "queue")
    item.status = DONE
    item.progress = RenderProgress(FRAME_NUMBERS, {8}, FRAME_NUMBERS, ["Main.001", "Back"], 120, "", "Time saved: 9 s")
    item.save()
    write_png(item.view_lut_path, build_lattice() / (1 + build_lattice()))
    for frame_number in FRAME_NUMBERS:
        depth = fill_image(frame_number)
        depth[:, 0, 0], depth[:, 0, 1] = 1e10, 4 * frame_number
        channels = split_into_channels("Main.001.Combined", fill_image(1, 1, 1, 1))
        channels |= split_into_channels("Main.001.Depth", depth, "Z")
        channels |= split_into_channels("Main.001.Normal", fill_image(-1, 0, 1), "XYZ")
        channels |= split_into_channels("Back.Combined", fill_image(3, 0, 0, 1))
        write_channels(item.get_frame_path(frame_number), [channels], {})
    return item


@pytest.fixture
def player(item, window):
    wait_for_frames(window.player)
    return window.player


def sample_color(player, x_fraction=0.25):
    """Return the painted 8-bit color at mid height."""
    wait_for_frames(player)
    screenshot = player.wipe_view.grab().toImage()
    return screenshot.pixelColor(int(x_fraction * screenshot.width()), screenshot.height() // 2).getRgb()[:3]


def test_colors_get_exposure_then_the_view_transform(player, window):
    assert sample_color(player) == pytest.approx([128] * 3, abs=1)
    player.exposure_spinbox.setValue(2)
    assert sample_color(player) == pytest.approx([204] * 3, abs=1)
    assert "Time saved: 9 s" in window.render_queue.details_label.text()


@pytest.mark.parametrize(
    ("combo_name", "choice", "expected_color"),
    [("layer_combo", "Back", (191, 0, 0)), ("pass_combo", "Depth", (64,) * 3), ("pass_combo", "Normal", (0, 128, 255))],
)
def test_any_layer_and_pass_is_shown(player, combo_name, choice, expected_color):
    select_choice(getattr(player, combo_name), choice)
    assert sample_color(player) == pytest.approx(expected_color, abs=1)


def test_wipe_and_map_compare_with_cycles_until_the_result_is_newer(player, item):
    cycles_image = fill_image(1, 1, 1, 1)
    cycles_image[:3, :, 3 * WIDTH // 4 :] = 3
    write_combined(item.get_cycles_path(1), cycles_image)
    player.map_checkbox.setChecked(True)
    assert (sample_color(player), sample_color(player, 0.9)) == ((32, 32, 32), (255, 255, 0))
    assert "Clear differences: 25.0% of the pixels" in player.status_label.text()

    player.map_checkbox.setChecked(False)
    player.exposure_spinbox.setValue(-1)
    assert sample_color(player, 0.9)[0] == pytest.approx(153, abs=1)
    assert player.wipe_view.labels == ("RenderFlow", "Cycles")
    QTest.mouseClick(player.wipe_view, LEFT_BUTTON, pos=QPoint(player.wipe_view.width() - 9, 50))
    assert sample_color(player, 0.9)[0] == pytest.approx(85, abs=1)

    os.utime(item.get_cycles_path(1), (0, 0))
    player.exposure_spinbox.setValue(1)
    wait_for_frames(player)
    assert player.status_label.text() == "Cycles has not rendered this frame"


@pytest.mark.parametrize(("error", "expected"), [(0.004, "No visible"), (0.01, "Very close"), (0.02, "Small")])
def test_verdict_follows_the_error(error, expected):
    assert describe_difference(torch.zeros(3, 2, 2), torch.full((3, 2, 2), error)).startswith(expected)


def test_zoom_keeps_the_pixel_under_the_pointer_and_panning_moves_it(player):
    wipe_view = player.wipe_view
    select_choice(player.pass_combo, "Depth")
    image_rect = wipe_view.get_image_rect()
    position = (image_rect.topLeft() + QPointF(1.5, 0.5) * image_rect.width() / WIDTH).toPoint()
    event = QWheelEvent(
        position, position, QPoint(), QPoint(0, 720), Qt.MouseButton.NoButton, NO_MODIFIER, Qt.ScrollPhase(0), False
    )
    QApplication.sendEvent(wipe_view, event)
    assert wipe_view.get_image_rect().width() == pytest.approx(4 * image_rect.width())
    QTest.mousePress(wipe_view, Qt.MouseButton.MiddleButton, pos=position)
    QTest.mouseMove(wipe_view, position + QPoint(90, 70))
    QTest.mouseRelease(wipe_view, Qt.MouseButton.MiddleButton, pos=position + QPoint(90, 70))
    wait_for_frames(player)
    assert player.pixel_label.text() == f"X 1  Y {HEIGHT - 1}    Depth: Z 4"
    wipe_view.zoom_to_pixels()
    assert wipe_view.get_image_rect().width() == pytest.approx(WIDTH)
    wipe_view.zoom_to_fit()
    assert wipe_view.get_image_rect() == image_rect


@pytest.mark.parametrize("capacity", [1, 5, 12])
def test_playback_loops_over_every_frame_within_the_cache_bound(player, capacity):
    player.cache.max_bytes = capacity * 4 * WIDTH * HEIGHT
    player.exposure_spinbox.setValue(1)
    indices, byte_counts = [0], []
    player.timeline.valueChanged.connect(indices.append)
    player.cache.frame_loaded.connect(lambda: byte_counts.append(player.cache.byte_count))
    click_button(player.play_button)
    process_events_until(lambda: len(indices) > 2 * len(FRAME_NUMBERS))
    assert {(second - first) % len(FRAME_NUMBERS) for first, second in pairwise(indices)} == {1}
    assert max(byte_counts) <= player.cache.max_bytes
    assert (len(byte_counts) == len(FRAME_NUMBERS)) == (capacity == len(FRAME_NUMBERS))  # each frame is read once


def test_timeline_marks_keyframes(player):
    screenshot = player.timeline.grab().toImage()
    colors = [
        screenshot.pixelColor(int(player.timeline.index_to_x(index)), KEYFRAME_MARKER_RADIUS) for index in range(12)
    ]
    assert [number for number, color in zip(FRAME_NUMBERS, colors, strict=True) if color == KEYFRAME_COLOR] == [8]


def test_png_is_shown_as_saved_and_a_damaged_one_is_named(item, open_window):
    item.rendered_settings = ShotSettings(format="png")
    item.save()
    write_png(item.get_frame_path(1), fill_image(1, 0.2, 0))
    item.get_frame_path(2).write_bytes(item.get_frame_path(1).read_bytes()[:50])
    player = open_window().player
    assert sample_color(player) == (255, 51, 0)
    player.timeline.setValue(1)
    assert player.status_label.text().endswith("0002.png is not a readable PNG file")
