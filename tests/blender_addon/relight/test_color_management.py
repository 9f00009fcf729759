"""The photo panels, `shade` and `render --cycles` give the same colors in every working space."""

import bpy
import numpy as np
import pytest

from renderflow.capture.color_management import assign_srgb_color_space, get_working_space, read_scene_linear_pixels
from renderflow.core.photo.photo import Photo
from renderflow.exporters.exr import read_header, write_combined
from renderflow.exporters.hdri import read_hdri
from renderflow.exporters.photo_files import write_photo
from tests.blender_addon.relight.test_operator import run_relight_operator
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import run_cli
from tests.helpers.photos import make_value_noise, save_smooth_image

pytestmark = pytest.mark.skipif(bpy.app.version < (5, 0), reason="the working space is fixed before Blender 5.0")


@pytest.fixture
def acescg_scene(scene):
    bpy.ops.wm.set_working_color_space(working_space="ACEScg")
    yield scene
    bpy.ops.wm.set_working_color_space(working_space="Linear Rec.709")


def load_photo(path, bit_depth, color_space_name):
    write_photo(Photo(make_value_noise(3, 16, 24, seed=0) * 0.5, bit_depth=bit_depth), path)
    image = bpy.data.images.load(str(path))
    image.colorspace_settings.name = color_space_name
    return image


@pytest.mark.parametrize(
    ("file_name", "bit_depth", "color_space_name"),
    [
        ("a.exr", 32, "Linear Rec.709"),
        ("a.exr", 32, "ACES2065-1"),
        ("a.exr", 32, "Non-Color"),
        ("a.png", 16, "sRGB"),
        ("a.tif", 16, "Rec.2020"),
        ("a.png", 8, "sRGB"),
        ("a.png", 8, "Display P3"),
    ],
)
def test_strength_0_keeps_the_colors(acescg_scene, tmp_path, file_name, bit_depth, color_space_name):
    image = load_photo(tmp_path / file_name, bit_depth, color_space_name)
    acescg_scene.renderflow.relight.text, acescg_scene.renderflow.relight.strength = "neutral", 0
    scene_count = len(bpy.data.scenes)
    relit_image = run_relight_operator(image)
    assert relit_image.filepath.endswith(".png" if color_space_name == "sRGB" else ".exr")
    np.testing.assert_allclose(read_scene_linear_pixels(relit_image), read_scene_linear_pixels(image), atol=1e-4)
    assert len(bpy.data.scenes) == scene_count


@pytest.mark.usefixtures("downloaded_encoders")
def test_world_light_does_not_depend_on_the_working_space(scene, tmp_path):
    scene.renderflow.relight.source = "WORLD"
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = 0.9, 0.3, 0.1, 1
    image, results = load_photo(tmp_path / "a.exr", 32, "Linear Rec.709"), []
    for working_space in ("ACEScg", "Linear Rec.709"):
        bpy.ops.wm.set_working_color_space(working_space=working_space, convert_colors=True)
        results.append(get_working_space().convert_to_rec709(read_scene_linear_pixels(run_relight_operator(image))[:3]))
    np.testing.assert_allclose(*results, atol=5e-3)


def test_srgb_is_assigned_when_file_rules_chose_another_space(acescg_scene, tmp_path):
    image = bpy.data.images.load(str(save_smooth_image(tmp_path / "a.png")))
    expected = read_scene_linear_pixels(image)
    image.colorspace_settings.name = "ACES2065-1"
    assign_srgb_color_space(image)
    np.testing.assert_allclose(read_scene_linear_pixels(image), expected, atol=2e-3)


def test_commands_keep_the_working_space(acescg_scene, tmp_path):
    save_blend_file(blend_path := tmp_path / "acescg.blend")
    options = "-o", tmp_path, "--frames", 1, "--size", "32x18"
    run_cli("render", blend_path, *options, "--still", "--save-passes")
    run_cli("render", blend_path, *options, "--cycles")
    write_combined(tmp_path / "sky.exr", np.tile(np.float32([0, 4, 0, 1])[:, None, None], (16, 32)))
    run_cli("shade", tmp_path / "0001.passes.exr", "-o", tmp_path / "shaded", "--hdri", tmp_path / "sky.exr")
    for file_name in ("0001.exr", "0001.cycles.exr", "0001.passes.exr", "shaded/0001.exr"):
        assert read_header(tmp_path / file_name)["colorInteropID"] == "lin_ap1_scene", file_name
    assert read_hdri(tmp_path / "shaded" / "0001.exr")[:, 0, 0] == pytest.approx([0, 4, 0], abs=0.2)
