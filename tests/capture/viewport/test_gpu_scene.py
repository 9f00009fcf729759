"""Incremental updates of the GPU scene, against a new traversal."""

import random

import bpy
import numpy as np
import pytest

from renderflow.capture.viewport.scene_snapshot import SceneSnapshot
from tests.helpers.gbuffer_rendering import open_renderer, rasterize_frame
from tests.helpers.scenes import get_cube_shader


@pytest.fixture
def scene(scene):
    """The default scene, with a sphere, and a collection that is instanced."""
    bpy.ops.mesh.primitive_ico_sphere_add(radius=0.3, location=(-1, -1, 0.3))
    bpy.context.object.name = "Sphere"
    bpy.ops.mesh.primitive_cone_add(radius1=0.3, depth=0.6, location=(1, -1, 0.3))
    bpy.context.object.name, collection = "Source", bpy.data.collections.new("Instanced")
    collection.objects.link(bpy.context.object)
    bpy.ops.object.collection_instance_add(collection=collection.name, location=(0.3, -0.3, 0.1))
    bpy.context.object.name = "Instancer"
    return scene


def move_object(name):
    def apply_edit(rng):
        obj = bpy.data.objects[name]
        obj.location.x, obj.rotation_euler.z = rng.uniform(-1, 1), rng.uniform(-1, 1)

    return apply_edit


def deform_sphere(rng):
    mesh = bpy.data.objects["Sphere"].data
    for vertex in mesh.vertices:
        vertex.co *= rng.uniform(0.8, 1.3)
    mesh.update()


def edit_material(rng):
    get_cube_shader().inputs["Base Color"].default_value = (rng.random(), rng.random(), rng.random(), 1)


def edit_light(rng):
    bpy.data.lights["Sun"].energy = rng.uniform(1, 5)


def deform_cube_and_edit_material(rng):
    mesh = bpy.data.objects["Cube"].data
    mesh.vertices[rng.randrange(len(mesh.vertices))].co.x += 0.5
    mesh.update()
    edit_material(rng)


def toggle_instancer_scale(_):
    instancer = bpy.data.objects["Instancer"]
    instancer.scale.z = 1 - instancer.scale.z


def toggle_hidden(_):
    sphere = bpy.data.objects["Sphere"]
    sphere.hide_set(not sphere.hide_get())


def toggle_material(_):
    materials = bpy.data.objects["Sphere"].data.materials
    materials.clear() if materials else materials.append(bpy.data.objects["Cube"].active_material)


LOCAL_EDITS = (*map(move_object, ("Cube", "Instancer", "Sun")), deform_sphere, edit_material, edit_light)
OTHER_EDITS = (
    move_object("Source"),
    toggle_instancer_scale,
    toggle_hidden,
    toggle_material,
    deform_cube_and_edit_material,
)


def test_local_edit_or_selection_does_not_traverse_instances(scene, monkeypatch):
    rng = random.Random(0)
    with open_renderer() as renderer:
        monkeypatch.setattr(SceneSnapshot, "_add_instances", lambda *_: pytest.fail("the instances were traversed"))
        for apply_edit in LOCAL_EDITS:
            stale_frame = rasterize_frame(renderer)
            apply_edit(rng)
            assert not np.array_equal(rasterize_frame(renderer).direct, stale_frame.direct), apply_edit
        bpy.data.objects["Cube"].select_set(True)
        rasterize_frame(renderer)


def test_random_edits_give_same_gbuffers_as_new_traversal(scene):
    rng, edits = random.Random(0), 2 * [*LOCAL_EDITS, *OTHER_EDITS]
    rng.shuffle(edits)
    with open_renderer() as renderer, open_renderer() as reference_renderer:
        for apply_edit in edits:
            apply_edit(rng)
            reference_renderer.scene = type(renderer.scene)()
            actual, expected = rasterize_frame(renderer), rasterize_frame(reference_renderer)
            assert actual.lighting.lights == expected.lighting.lights
            actual_colors, expected_colors = (np.dstack(frame.gbuffers[:3]).astype(int) for frame in (actual, expected))
            differences = np.abs(actual_colors - expected_colors).max(2)
            assert (differences > 2).mean() < 0.002
