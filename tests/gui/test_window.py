"""Test the extension in a Blender executable, in the background and in a window. See docs/development.md."""

import shutil

import bpy
import numpy as np
import pytest
from PIL import Image

from renderflow.core.photo.photo import Photo
from renderflow.exporters.photo_files import write_photo
from renderflow.models.hub import download_hub_file
from renderflow.models.pretrained import dino
from renderflow.models.pretrained.base import WEIGHTS_FILE_NAME
from tests.helpers.blender_process import (
    SCRIPTS_DIRECTORY,
    install_extension,
    load_screenshots,
    run_blender,
    run_window_script,
)
from tests.helpers.photo_renders import render_lit_spheres
from tests.helpers.photos import save_smooth_image

pytestmark = pytest.mark.gui

RED_CHANNEL, GREEN_CHANNEL = 0, 1
VIEWPORT_REGION = np.s_[110:700, 60:900]  # of a screenshot: the 3D viewport without its toolbar and gizmos


@pytest.fixture
def working_directory(scene):
    """A directory with the extension installed, and `scene` saved at 320x240."""
    scene.render.resolution_x, scene.render.resolution_y, scene.cycles.preview_samples = 320, 240, 4
    with install_extension() as directory:
        yield directory


def is_center_pixel_red(path):
    red, green, _ = np.asarray(Image.open(path).convert("RGB"), int)[120, 160]
    return red > green + 50


def count_dominant_pixels(screenshot, channel):
    """Count the viewport's pixels in which `channel` exceeds both other channels by more than 40 levels."""
    pixels = np.asarray(screenshot, int)[VIEWPORT_REGION]
    return (pixels[..., channel] > np.delete(pixels, channel, 2).max(2) + 40).sum()


def test_background_frame_matches_frame_of_animation(working_directory):
    run_blender(working_directory, "-b", "scene.blend", "-o", "//frame", "-f", "2")
    run_blender(working_directory, "-b", "scene.blend", "-o", "//sequence", "-s", "1", "-e", "3", "-a")
    assert is_center_pixel_red(working_directory / "frame0002.png")
    single_frame, sequence_frame = (
        np.asarray(Image.open(working_directory / f"{prefix}0002.png"), int) for prefix in ("frame", "sequence")
    )
    assert np.abs(single_frame - sequence_frame).max() <= 1


def test_keyboard_shortcuts_start_and_cancel_renders(working_directory, tmp_path):
    report = run_window_script(working_directory, SCRIPTS_DIRECTORY / "final_render.py")
    assert is_center_pixel_red(working_directory / "f12.png")
    for frame_number in range(7, 11):
        assert is_center_pixel_red(working_directory / f"sequence{frame_number:04}.png")
    assert not list(working_directory.glob("canceled*"))
    assert report == {
        "measured_range": "4 frames",
        "is_rendering": False,
        "use_persistent_data": False,
        "frame_number": 1,
        "seed": 0,
        "material_node_count": 2,
    }
    assert load_screenshots(working_directory, tmp_path)


def test_render_thread_steps_an_unbaked_simulation(working_directory):
    assert run_window_script(working_directory, SCRIPTS_DIRECTORY / "simulation.py") == {"frame_number": 1}
    assert is_center_pixel_red(working_directory / "falling0001.png")
    assert not is_center_pixel_red(working_directory / "falling0016.png")


def test_doctor_button_reports_a_render_in_a_second_blender(working_directory, tmp_path):
    report = run_window_script(working_directory, SCRIPTS_DIRECTORY / "preferences_panel.py")
    print(report["clipboard"], load_screenshots(working_directory, tmp_path).keys())
    assert "ok       Test render" in report["clipboard"]
    assert "error" not in report["clipboard"]


def test_viewport_follows_navigation_and_edits(working_directory, tmp_path):
    report = run_window_script(working_directory, SCRIPTS_DIRECTORY / "viewport_tour.py")
    screenshots = load_screenshots(working_directory, tmp_path)
    assert report.pop("status").startswith("RenderFlow | CPU")
    border_size, full_size = report.pop("sizes")
    assert border_size[1] < 0.7 * full_size[1]
    assert report == {
        "idle_redraw_count": 0,
        "has_keyframe": True,
        "engine_after_toggle": "BLENDER_EEVEE",
        "leaked_viewport_count": 0,
    }
    cube_area = count_dominant_pixels(screenshots["converged"], RED_CHANNEL)
    assert cube_area > 10_000
    assert count_dominant_pixels(screenshots["orbiting"], RED_CHANNEL) == pytest.approx(cube_area, rel=0.2)
    assert count_dominant_pixels(screenshots["edited"], GREEN_CHANNEL) == pytest.approx(cube_area, rel=0.2)
    assert count_dominant_pixels(screenshots["edited"], RED_CHANNEL) < 0.1 * cube_area  # the X axis is red


def test_viewport_is_stable_over_200_random_actions(working_directory, tmp_path):
    report = run_window_script(working_directory, SCRIPTS_DIRECTORY / "viewport_soak.py")
    print(report, load_screenshots(working_directory, tmp_path).keys())
    assert not report["mismatched_steps"]
    assert not report["error_messages"]
    assert report["peak_memory_mb"][-1] < 1.1 * report["peak_memory_mb"][4]


def test_relight_panel_creates_relit_images(scene, tmp_path):
    scene.renderflow.photo.dino_folder = "//"
    with install_extension() as directory:
        shutil.copy(download_hub_file(dino.REPOSITORY, WEIGHTS_FILE_NAME, dino.REVISION), directory)
        write_photo(Photo(render_lit_spheres()["front"]), directory / "photo.png")
        report = run_window_script(directory, SCRIPTS_DIRECTORY / "relight_panel.py")
        print(report, load_screenshots(directory, tmp_path).keys())
    assert report["image_names"] == ["photo.png", "photo_relit.png", "photo_relit.png.001", "photo_relit.png"]
    assert report["is_render_result_unchanged"]
    assert report["is_key_light_moved_right"]


def test_photo_panel_creates_material(scene, tmp_path):
    bpy.data.objects["Cube"].select_set(True)
    bpy.data.objects["Cube"].data.uv_layers.new()
    scene.renderflow.photo.dino_folder = "//"
    with install_extension() as directory:
        save_smooth_image(directory / "photo.jpg", 1200, 900)
        shutil.copy(download_hub_file(dino.REPOSITORY, WEIGHTS_FILE_NAME, dino.REVISION), directory)
        report = run_window_script(directory, SCRIPTS_DIRECTORY / "photo_panel.py")
        print(report, load_screenshots(directory, tmp_path).keys())
    assert report["max_corner_error"] < 0.01
    assert report["image_count_after_cancel"] == 0
    assert report["tick_count_during_task"] > 10
    assert report["undo_states"] == [["photo", 8], ["material", 8], ["material", 0]]
