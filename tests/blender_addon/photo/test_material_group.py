"""The live controls of a material, rendered by Cycles and compared with `core.photo.controls`."""

import bpy
import pytest
import torch

from renderflow.blender_addon.photo import task
from renderflow.blender_addon.photo.material_group import find_controls_node
from renderflow.blender_addon.photo.nodes import add_node, find_node, set_inputs
from renderflow.capture.blend_files import render_still, set_resolution
from renderflow.core.photo.controls import MaterialControls, MaterialEstimate, apply_controls
from renderflow.core.photo.height_map import height_to_normals
from renderflow.core.photo.maps import TextureSet
from tests.helpers.photos import make_value_noise

SIZE = 48  # pixels
PLANE_WIDTH = 3  # meters


@pytest.fixture
def estimate():
    base_color, photo_color, (roughness, metallic, height_map) = make_value_noise(9, SIZE, SIZE, seed=0).split(3)
    height_map = 4 * height_map[None]
    normal = height_to_normals(height_map, tileable=False)
    maps = TextureSet(base_color, normal, 0.4 + 0.3 * roughness[None], metallic[None], height_map)
    return MaterialEstimate(maps, photo_color, tileable=False)


@pytest.fixture
def material(scene, estimate, monkeypatch):
    """The material of `estimate`, on a scaled plane that fills an orthographic camera's view."""
    monkeypatch.setattr(task, "_predict_maps", lambda request, cancel_event: estimate)
    bpy.data.batch_remove([obj for obj in scene.objects if obj != scene.camera])
    bpy.ops.mesh.primitive_plane_add(size=1)
    bpy.context.object.scale = (PLANE_WIDTH,) * 3
    bpy.context.view_layer.update()
    camera = scene.camera
    camera.animation_data_clear()
    camera.location, camera.rotation_euler = (0, 0, 2), (0, 0, 0)
    camera.data.type, camera.data.ortho_scale = "ORTHO", PLANE_WIDTH
    scene.render.engine = "CYCLES"
    scene.cycles.samples, scene.cycles.use_denoising, scene.cycles.filter_width = 1, False, 0.01
    set_resolution(scene, SIZE, SIZE)
    scene.renderflow.photo.path, scene.renderflow.photo.directx = "wall.jpg", True
    bpy.ops.renderflow.make_maps()
    bpy.ops.renderflow.create_material()
    return bpy.context.object.active_material


def render_output(scene, material, output_name):
    """Return the (3, H, W) values of one output of the node group."""
    tree = material.node_tree
    inputs = {0: find_controls_node(material).outputs[output_name], 1: (1, 1, 1)}  # emission cannot be negative
    offset_node = add_node(tree, "ShaderNodeVectorMath", 0, 0, inputs)
    set_inputs(find_node(tree, "OUTPUT_MATERIAL"), {"Surface": offset_node.outputs[0]})
    return torch.from_numpy(render_still(scene, 1)[:3]) - 1


def assert_outputs_match(scene, material, maps, height_offset):
    for output_name, expected in zip(("Base Color", "Normal", "Roughness", "Metallic"), maps, strict=False):
        assert (render_output(scene, material, output_name) - expected).abs().max() < 0.02, output_name
    height_map = render_output(scene, material, "Displacement")[2] * SIZE / PLANE_WIDTH
    assert (height_map + height_offset - maps.height).abs().max() < 0.05


def test_nodes_match_the_estimate_and_then_the_flags(scene, material, estimate):
    mid_height = sum(estimate.maps.height.aminmax()) / 2
    assert_outputs_match(scene, material, estimate.maps, mid_height)
    relief_inputs = {"Relief": 2, "Detail": -0.5, "Invert": True}
    material_inputs = {"Roughness Min": 0.1, "Roughness Max": 0.5, "Override Metal": True, "Metallic": 0.8}
    set_inputs(find_controls_node(material), {**relief_inputs, **material_inputs, "De-lighting": 0.25})
    maps = apply_controls(estimate, MaterialControls(2, -0.5, True, (0.1, 0.5), 0.8, 0.25))
    assert_outputs_match(scene, material, maps, -2 * mid_height)


def test_size_is_in_meters(scene, material):
    size_input = find_controls_node(material).inputs["Size"]
    assert size_input.default_value == pytest.approx(PLANE_WIDTH)
    full_height = render_output(scene, material, "Displacement")[2]
    size_input.default_value = PLANE_WIDTH / 3
    torch.testing.assert_close(
        render_output(scene, material, "Displacement")[2], full_height[1::3, 1::3].tile(3, 3) / 3, atol=1e-3, rtol=0
    )


def test_maps_from_an_earlier_version_still_become_a_material(scene, material, estimate):
    settings = scene.renderflow.photo
    settings.photo_color = settings.coarse_relief = settings.occlusion = None
    del settings.roughness["renderflow_roughness_range"]
    bpy.ops.renderflow.create_material()
    new_material = bpy.context.object.active_material
    assert (render_output(scene, new_material, "Roughness") - estimate.maps.roughness).abs().max() < 0.02
