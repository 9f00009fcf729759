"""Test that scripts see the frames in order, and that each frame shows what they have set up."""

import bpy
import numpy as np
import pytest

from renderflow.capture.blend_files import run_render
from renderflow.exporters.exr import read_combined
from renderflow.training.scenes.materials import set_inputs
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import add_camera_cut, animate_property, get_cube_shader, render_animation

FIRST_FRAME, LAST_FRAME = 3, 4


@pytest.fixture
def add_handler():
    """A function that appends a handler to a list of `bpy.app.handlers`, for the duration of the test."""
    entries = []

    def append_handler(event, handler):
        entries.append((getattr(bpy.app.handlers, event), handler))
        entries[-1][0].append(handler)

    yield append_handler
    for handlers, handler in entries:
        handlers.remove(handler)


def move_cube(scene, *_):
    bpy.data.objects["Cube"].location.x = 0.8 * (scene.frame_current + scene.frame_subframe - 4)


def advance_cube(*_):
    bpy.data.objects["Cube"].location.x += 0.3


def recolor_cube(scene, *_):
    set_inputs(get_cube_shader(), {"Base Color": (0, 0, 1, 1) if scene.frame_current == LAST_FRAME else (1, 0, 0, 1)})


def dim_sun(scene, *_):
    bpy.data.lights["Sun"].energy = 6 - scene.frame_current


def enable_motion_blur(scene):
    scene.render.use_motion_blur, scene.render.motion_blur_shutter = True, 1


def animate_cube(scene):
    animate_property(bpy.data.objects["Cube"], "location", {0: (2, 0, 0), 8: (3, 0, 0)})


def move_cube_on_last_frame(scene, *_):
    if scene.frame_current == LAST_FRAME:
        move_cube(scene)


@pytest.mark.parametrize(
    ("event", "handler", "set_up_scene"),
    [
        ("render_pre", recolor_cube, None),
        ("render_post", dim_sun, None),
        ("frame_change_pre", advance_cube, None),
        ("frame_change_pre", move_cube, enable_motion_blur),
        ("frame_change_post", move_cube, animate_cube),
        ("frame_change_post", move_cube_on_last_frame, animate_cube),
    ],
)
def test_scripted_frames_match_cycles(scene, tmp_path, add_handler, event, handler, set_up_scene):
    def reset_scene():
        bpy.data.objects["Cube"].location.x, bpy.data.lights["Sun"].energy = 0, 3

    scene.renderflow.keyframe_interval, scene.renderflow.use_denoiser = 3, False
    if set_up_scene:
        set_up_scene(scene)
    add_handler(event, handler)
    reset_scene()
    images = render_animation(scene, FIRST_FRAME, LAST_FRAME, tmp_path)
    reset_scene()
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 128, False
    run_render(animation=True)
    for frame_number, image in images.items():
        assert compute_psnr(image, read_combined(tmp_path / f"{frame_number:04}.exr")) > 32


def test_idle_handler_runs_once_per_frame_and_changes_no_image(animated_scene, tmp_path, add_handler):
    view_layer, called_frames = animated_scene.view_layers[0], []
    animated_scene.renderflow.keyframe_interval = 4
    add_camera_cut(animated_scene, FIRST_FRAME)  # to a static camera, with no earlier frames to render
    view_layer.use_pass_z = view_layer.use_pass_cryptomatte_object = view_layer.use_pass_glossy_direct = True
    view_layer.cycles.denoising_store_passes = bpy.data.objects["Floor"].is_shadow_catcher = True
    expected = render_animation(animated_scene, FIRST_FRAME, LAST_FRAME, tmp_path)
    add_handler("frame_change_post", lambda scene, *_: called_frames.append(scene.frame_current))
    images = render_animation(animated_scene, FIRST_FRAME, LAST_FRAME, tmp_path)
    assert called_frames == [3, 4, animated_scene.frame_current]
    np.testing.assert_allclose(list(images.values()), list(expected.values()), atol=1e-3)
