"""The Relight panel's direct controls, and its live preview."""

import math
import time

import bpy
import numpy as np
import pytest
import torch

from renderflow.blender_addon.relight.light_controls import read_light_setup
from renderflow.blender_addon.relight.preview import get_preview, update_preview
from renderflow.core.common.color import srgb_to_linear
from renderflow.core.photo.photo import Photo
from renderflow.core.relight.presets import PRESETS
from renderflow.exporters.photo_files import write_photo
from tests.helpers.photo_renders import assert_spheres_lit_from, render_lit_spheres
from tests.helpers.scenes import get_scene_state


@pytest.fixture(scope="module")
def spheres_photo():
    """Module scope renders this before the `scene` fixture is built, which it would otherwise replace."""
    return render_lit_spheres()["front"]


def wait_for_preview():
    """Run the preview's timer, which bpy does not do without a window, until it is idle."""
    while (delay := update_preview()) and not get_preview().is_idle:
        time.sleep(delay)
    return get_preview()


def test_dragged_direction_sets_the_angles(scene):
    light = scene.renderflow.relight.light_1
    light.direction = 0.5, math.sqrt(0.5), -0.5
    assert (light.azimuth, light.elevation) == pytest.approx((math.radians(135), math.radians(45)))
    light.azimuth, light.elevation = -math.pi, 0
    assert light.direction[:] == pytest.approx((0, 0, -1), abs=1e-6)
    assert read_light_setup(scene.renderflow.relight).lights[0].azimuth == -180


@pytest.mark.parametrize("name", ["neon", "window blinds"])
def test_prompt_fills_the_controls(scene, name):
    scene.renderflow.relight.text = name
    assert bpy.ops.renderflow.prompt_to_lights() == {"FINISHED"}
    actual, expected = read_light_setup(scene.renderflow.relight), PRESETS[name]
    assert scene.renderflow.relight.source == "LIGHTS"
    assert list(map(str, actual.lights)) == list(map(str, expected.lights))
    assert (actual.ratio, actual.has_blinds) == (expected.ratio, expected.has_blinds)
    assert actual.fill_color == pytest.approx(expected.fill_color, abs=1e-4)


@pytest.mark.usefixtures("downloaded_encoders")
def test_preview_follows_the_controls_and_adds_no_data(spheres_photo, scene, tmp_path):
    write_photo(Photo(spheres_photo), tmp_path / "plate.png")
    image, settings = bpy.data.images.load(str(tmp_path / "plate.png")), scene.renderflow.relight
    settings.source, settings.mask = "LIGHTS", bpy.data.images.new("mask", 6, 4)
    settings.mask.pixels[:] = np.tile([[0, 0, 0, 1], [1, 1, 1, 1]], 6).repeat([1, 3], axis=0).ravel()
    initial_state = get_scene_state(scene), list(bpy.data.images)
    with bpy.context.temp_override(edit_image=image):
        bpy.ops.renderflow.relight_preview()
    for direction_x, side in ((-1, "left"), (1, "right")):
        settings.light_1.direction = direction_x, 0.2, 0.3
        pixels = srgb_to_linear(torch.from_numpy(wait_for_preview().pixels[:3]))
        assert_spheres_lit_from(side, pixels)
        np.testing.assert_allclose(pixels[:, -8:], spheres_photo[:, -8:], atol=1e-3)  # the mask's black row
    assert (get_scene_state(scene), list(bpy.data.images)) == initial_state

    settings.source, settings.text = "WORDS", "?"
    assert "describes no light" in wait_for_preview().status
    bpy.data.images.remove(image)
    assert wait_for_preview() is None
