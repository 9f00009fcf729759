"""The rasterized G-buffers, against Cycles' passes."""

import bpy
import numpy as np
import pytest

from renderflow.core.viewport.gbuffers import unpack_gbuffers
from renderflow.models.devices import CPU
from tests.helpers.gbuffer_rendering import open_renderer, rasterize_frame
from tests.helpers.scenes import capture_scene, get_cube_shader

CENTER_ROW, CENTER_COLUMN = 24, 32


@pytest.fixture
def renderer(scene):
    with open_renderer() as renderer:
        yield renderer


def compute_mismatch_fraction(frame, expected):
    """Return the fraction of pixels whose position, normal or diffuse color differs from Cycles' `expected`."""
    actual, is_surface = unpack_gbuffers(frame, CPU), expected.position.any(0)
    errors_in_tolerances = (
        np.abs(actual.position.numpy() - expected.position).max(0) / 0.5,
        np.abs(actual.normal.numpy() - expected.normal).max(0) / 0.3,
        np.abs(actual.diffuse.numpy() - expected.diffuse_color).max(0) / 0.15,
    )
    is_rasterized_surface = actual.depth[0].numpy() < 100
    return np.where(is_surface, np.max(errors_in_tolerances, 0) > 1, is_rasterized_surface).mean()


def add_modifiers(cube):
    cube.modifiers.new("Smooth", "SUBSURF").levels = 2
    cube.modifiers.new("Row", "ARRAY")


def add_instances(cube):
    collection = bpy.data.collections.new("Cubes")
    collection.objects.link(cube)
    for x, scale in ((-1.5, 0.6), (1.2, -0.8)):
        instance = bpy.data.objects.new("Instance", None)
        instance.instance_type, instance.instance_collection = "COLLECTION", collection
        instance.location.x, instance.scale.x = x, scale
        bpy.context.scene.collection.objects.link(instance)


def add_text(cube):
    bpy.ops.object.text_add(location=(-1.4, -1, 0.2), rotation=(1.5, 0, 0))
    bpy.context.object.data.extrude = bpy.context.object.data.offset = 0.05


def add_texture(cube):
    image = bpy.data.images.new("Halves", 16, 16, float_buffer=True)
    image.pixels = np.where(np.arange(16)[None, :, None] < 8, (0, 0, 1, 1), (1, 1, 0, 1)).repeat(16, 0).ravel()
    bpy.ops.mesh.primitive_plane_add(location=(0, -1, 0.8), rotation=(1.5, 0, 0), size=1.5)
    bpy.context.object.data.materials.append(cube.active_material)
    tree = cube.active_material.node_tree
    texture = tree.nodes.new("ShaderNodeTexImage")
    texture.image = image
    tree.links.new(texture.outputs["Color"], get_cube_shader().inputs["Base Color"])


def shear_vertices(cube):
    for vertex in cube.data.vertices:
        vertex.co.x += vertex.co.z
    cube.data.update()


def hide_object(cube):
    cube.hide_set(True)
    cube.hide_render = True


def disable_camera_visibility(cube):
    cube.visible_camera = False


def switch_to_orthographic(cube):
    bpy.context.scene.camera.data.type = "ORTHO"


EDITS = (
    add_modifiers,
    add_instances,
    add_text,
    add_texture,
    shear_vertices,
    hide_object,
    disable_camera_visibility,
    switch_to_orthographic,
)


@pytest.mark.parametrize("apply_edit", EDITS)
def test_gbuffers_match_cycles_after_edit(scene, renderer, apply_edit):
    stale_frame = rasterize_frame(renderer)
    apply_edit(bpy.data.objects["Cube"])
    frame, expected = rasterize_frame(renderer), capture_scene(scene, 16).gbuffers
    mismatch_fraction = compute_mismatch_fraction(frame, expected)
    assert mismatch_fraction < 0.06  # silhouette pixels, where Cycles' position comes from one sample
    assert mismatch_fraction < 0.6 * compute_mismatch_fraction(stale_frame, expected)


def test_navigation_or_selection_keeps_scene_revision(scene, renderer):
    lighting = rasterize_frame(renderer).lighting
    scene.camera.location.x += 1
    bpy.data.objects["Cube"].select_set(True)
    assert rasterize_frame(renderer).lighting is lighting


def test_light_edit_updates_lighting(renderer):
    bpy.data.lights["Sun"].energy = 1
    assert rasterize_frame(renderer).lighting.lights[0].power == pytest.approx((1, 1, 1))


@pytest.mark.parametrize(("x_rotation", "faces_camera"), [(1.6, False), (-1.6, True)])
def test_visible_area_light_emits_only_from_front(scene, renderer, x_rotation, faces_camera):
    bpy.ops.object.light_add(type="AREA", location=(0.2, -1, 0.8), rotation=(x_rotation, 0, 0))
    bpy.context.object.visible_camera = True
    actual_blue = rasterize_frame(renderer).gbuffers.emission[CENTER_ROW, CENTER_COLUMN, 2]
    cycles_blue = capture_scene(scene).guide.raw[2, CENTER_ROW, CENTER_COLUMN]
    assert actual_blue == (pytest.approx(cycles_blue, rel=0.05) if faces_camera else 0)


def test_hair_is_marked_unrasterized(renderer):
    settings = bpy.data.objects["Cube"].modifiers.new("Hair", "PARTICLE_SYSTEM").particle_system.settings
    settings.type, settings.count, settings.hair_length = "HAIR", 50, 0.2
    unrasterized_mask = unpack_gbuffers(rasterize_frame(renderer), CPU).unrasterized_mask[0]
    assert unrasterized_mask[CENTER_ROW, CENTER_COLUMN]
    assert not unrasterized_mask[:, :8].any()
