"""The operators of the Photo to PBR panel. `gui/test_window` tests the panel in a window."""

import sys
from functools import partial

import bpy
import numpy as np
import pytest

from renderflow.blender_addon.background_task import BackgroundTask
from renderflow.blender_addon.photo.material_group import find_controls_node
from renderflow.blender_addon.photo.task import TextureRequest, make_maps
from renderflow.capture.blend_files import read_pixel_buffer
from renderflow.capture.session import run_cycles
from renderflow.training.evaluation.protocol import render_cycles
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import list_file_names
from tests.helpers.metrics import compute_psnr
from tests.helpers.photos import save_multi_light_photos, save_smooth_image

pytestmark = pytest.mark.usefixtures("downloaded_encoders")


@pytest.fixture
def settings(scene, tmp_path):
    """The panel's settings, with a 48x32 photo chosen and the cube selected."""
    scene.renderflow.photo.path = str(save_smooth_image(tmp_path / "mur é.jpg"))
    bpy.data.objects["Cube"].select_set(True)
    return scene.renderflow.photo


def create_cube_material():
    assert bpy.ops.renderflow.make_maps() == {"FINISHED"}
    assert bpy.ops.renderflow.create_material() == {"FINISHED"}
    return bpy.data.objects["Cube"].active_material


def list_group_images(material):
    return [node.image for node in find_controls_node(material).node_tree.nodes if node.type == "TEX_IMAGE"]


def unwrap_cube():
    bpy.data.objects["Cube"].data.uv_layers.new()


def test_new_and_replaced_materials_survive_saving(settings, tmp_path):
    unwrap_cube()
    replaced_name = bpy.data.objects["Cube"].active_material.name
    create_cube_material()
    save_blend_file(tmp_path / "saved.blend")
    bpy.ops.wm.open_mainfile(filepath=str(tmp_path / "saved.blend"))

    material = bpy.data.objects["Cube"].active_material
    assert material.name == "mur é" != bpy.data.objects["Floor"].active_material.name
    assert replaced_name in bpy.data.materials
    inputs = material.node_tree.nodes["Principled BSDF"].inputs
    assert all(inputs[name].is_linked for name in ("Base Color", "Roughness", "Metallic", "Normal"))
    images = {image.name.removeprefix("mur é_").partition(".")[0]: image for image in list_group_images(material)}
    assert images.keys() == {"basecolor", "photo", "roughness", "metallic", "normal", "height", "coarse"}
    for name, image in images.items():
        assert image.colorspace_settings.name == ("sRGB" if name in ("basecolor", "photo") else "Non-Color")
        assert tuple(image.size) == (48, 32)
        assert image.packed_file
    assert not inputs["Alpha"].is_linked


def test_second_run_with_directx_writes_new_files_that_render_the_same(scene, settings, tmp_path):
    unwrap_cube()
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "saved.blend"))
    settings.folder = "//maps"
    renders = []
    for directx in (False, True):
        settings.directx = directx
        create_cube_material()
        renders.append(render_cycles(scene, 1, 4, 0, denoise=False))
    assert len(list_file_names(tmp_path / "maps")) == 22
    assert (settings.normal.filepath, settings.normal.packed_file) == ("//maps/mur é_2_normal.png", None)
    assert compute_psnr(*renders) > 55


def test_mesh_without_uvs_is_textured_by_box_projection(scene, settings):
    output = create_cube_material().node_tree.nodes["Material Output"]
    assert output.inputs["Displacement"].is_linked
    red, green, *_ = render_cycles(scene, 1, 16, 0)[:, 20:29, 27:35]  # one face of the cube
    assert np.std(red / green) > 0.1


def test_multi_light_measures_the_chosen_photos(settings, tmp_path):
    paths, normal = save_multi_light_photos(tmp_path)
    bpy.ops.renderflow.choose_light_photos(directory=str(tmp_path), files=[{"name": path.name} for path in paths])
    assert bpy.ops.renderflow.make_maps() == {"FINISHED"}
    assert settings.normal.name == "left_normal.png"
    red, *_ = read_pixel_buffer(settings.normal.pixels, (4, 48, 64))
    assert np.corrcoef(red.ravel(), normal[0].ravel())[0, 1] > 0.9


def test_marked_asset_has_a_preview_of_the_material(settings, monkeypatch):
    def run_cycles_with_one_sample(render_engine, depsgraph):
        depsgraph.scene_eval.cycles.samples, depsgraph.scene_eval.cycles.use_denoising = 1, False
        run_cycles(render_engine, depsgraph)

    monkeypatch.setattr("renderflow.blender_addon.engine.run_cycles", run_cycles_with_one_sample)
    bpy.context.view_layer.objects.active = bpy.data.objects["Cube"]
    assert not bpy.ops.renderflow.mark_material_asset.poll()
    unwrap_cube()
    material = create_cube_material()
    bpy.context.scene.render.engine = "RENDERFLOW"
    assert bpy.ops.renderflow.mark_material_asset() == {"FINISHED"}
    assert material.asset_data
    red, green, _, alpha = np.reshape(material.preview.image_pixels_float, (-1, 4)).T
    assert np.std((red - green)[alpha == 1]) > 0.03


def test_scene_maps_cannot_become_a_material(settings):
    settings.subject = "SCENE"
    assert bpy.ops.renderflow.make_maps() == {"FINISHED"}
    assert (settings.colour.name, settings.relief.name) == ("mur é_albedo.png", "mur é_depth.exr")
    assert not bpy.ops.renderflow.create_material.poll()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"path": ""}, "Choose a photo"),
        ({"path": __file__}, "not an image"),
        ({"use_multi_light": True}, "3 to 8 different photos, got 1"),
        ({"folder": "//maps"}, "Save the .blend file first"),
        ({"use_corners": True, "corners": (0.5,) * 8}, "around a rectangle"),
    ],
)
def test_invalid_settings_fail_without_adding_images(settings, overrides, message):
    for name, value in overrides.items():
        setattr(settings, name, value)
    with pytest.raises(RuntimeError, match=message):
        bpy.ops.renderflow.make_maps()
    assert not bpy.data.images


def test_missing_package_is_reported(settings, monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(RuntimeError, match="cannot import huggingface_hub"):
        bpy.ops.renderflow.make_maps()


def test_canceled_task_writes_no_files(tmp_path):
    request = TextureRequest(
        photo_path=save_smooth_image(tmp_path / "large.jpg", 1500, 1500),
        photo_type="surface",
        tileable=False,
        corners=None,
        directx=False,
        output_directory=tmp_path / "maps",
        model="",
        device="cpu",
        dino_directory="",
        online=False,
        memory_limit=0,
    )
    task = BackgroundTask(partial(make_maps, request))
    task.cancel_event.set()
    assert isinstance(task.future.exception(), InterruptedError)
    assert list_file_names(tmp_path / "maps") == []
