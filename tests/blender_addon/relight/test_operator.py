"""The operator of the Relight panel. `gui/test_window` tests the panel in a window."""

import math
from pathlib import PurePath

import bpy
import pytest
import torch

from renderflow.core.common.color import error_to_psnr, linear_to_srgb
from renderflow.core.photo.photo import Photo
from renderflow.exporters.photo_files import write_photo
from renderflow.exporters.photos import read_photo
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import run_cli
from tests.helpers.photo_renders import assert_spheres_lit_from, render_lit_spheres
from tests.helpers.scenes import get_scene_state

pytestmark = pytest.mark.usefixtures("downloaded_encoders")

PROMPT = "a warm lamp on the right"


@pytest.fixture(scope="module")
def spheres_photo():
    """Module scope renders this before the `scene` fixture is built, which it would otherwise replace."""
    return render_lit_spheres()["front"]


def run_relight_operator(image):
    """Relight `image`, and return the one image that this adds."""
    existing_images = set(bpy.data.images)
    with bpy.context.temp_override(edit_image=image):
        assert bpy.ops.renderflow.relight() == {"FINISHED"}
    [relit_image] = [new_image for new_image in set(bpy.data.images) - existing_images if new_image.type == "IMAGE"]
    return relit_image


def read_packed_photo(image, directory):
    path = directory / f"packed{PurePath(image.filepath).suffix}"
    path.write_bytes(image.packed_file.data)
    return read_photo(path)


@pytest.mark.parametrize(("suffix", "bit_depth"), [(".png", 8), (".png", 16), (".exr", 32)])
def test_saved_result_matches_the_command_line(spheres_photo, scene, tmp_path, suffix, bit_depth):
    photo_path, expected_path = tmp_path / f"plate{suffix}", tmp_path / f"expected{suffix}"
    write_photo(Photo(spheres_photo, torch.linspace(0.5, 1, 192).expand(1, 128, 192), bit_depth), photo_path)
    scene.renderflow.relight.text, scene.renderflow.relight.strength = PROMPT, 0.8
    image_name = run_relight_operator(bpy.data.images.load(str(photo_path))).name
    save_blend_file(tmp_path / "saved.blend")
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "saved.blend"))
    assert bpy.context.scene.renderflow.relight.text == PROMPT
    actual = read_packed_photo(bpy.data.images[image_name], tmp_path)

    run_cli("relight", photo_path, "--light", PROMPT, "--strength", 0.8, "-o", expected_path)
    expected = read_photo(expected_path)
    assert (image_name, actual.bit_depth) == (f"plate_relit{suffix}", bit_depth)
    assert error_to_psnr(linear_to_srgb(actual.color) - linear_to_srgb(expected.color)) > 45
    assert error_to_psnr(actual.alpha - expected.alpha) > 60


def test_world_relights_the_original_in_camera_space(spheres_photo, scene, tmp_path):
    tree = scene.world.node_tree
    direction = add_node(tree, "ShaderNodeSeparateXYZ", {0: tree.nodes.new("ShaderNodeTexCoord").outputs["Generated"]})
    is_positive_x = add_node(tree, "ShaderNodeMath", {0: direction.outputs["X"], 1: 0.7})
    is_positive_x.operation = "GREATER_THAN"
    set_inputs(tree.nodes["Background"], {"Strength": is_positive_x.outputs[0]})
    write_photo(Photo(spheres_photo), tmp_path / "plate.png")
    image = bpy.data.images.load(str(tmp_path / "plate.png"))
    scene.renderflow.relight.source = "WORLD"
    for camera_yaw, expected_side in ((0, "right"), (math.pi, "left")):
        scene.camera.rotation_euler.z = camera_yaw
        initial_state = get_scene_state(scene), len(bpy.data.scenes), len(bpy.data.cameras)
        image = run_relight_operator(image)
        assert_spheres_lit_from(expected_side, read_packed_photo(image, tmp_path).color)
        assert image["renderflow_original"].name == "plate.png"
        assert (get_scene_state(scene), len(bpy.data.scenes), len(bpy.data.cameras)) == initial_state


def test_missing_image_is_reported(scene):
    with pytest.raises(RuntimeError, match="Open a photo"):
        bpy.ops.renderflow.relight()


@pytest.mark.parametrize(
    ("source", "text", "message"), [("WORDS", "pancakes", "describes no light"), ("WORLD", "", "needs a camera")]
)
def test_invalid_light_fails_without_adding_images(scene, source, text, message):
    image = bpy.data.images.new("painted", 8, 8)
    scene.renderflow.relight.source, scene.renderflow.relight.text = source, text
    scene.camera = None
    with pytest.raises(RuntimeError, match=message):
        run_relight_operator(image)
    assert list(bpy.data.images) == [image]
