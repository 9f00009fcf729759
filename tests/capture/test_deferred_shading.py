"""The analytic and screen-space lighting of paper mode, compared with Cycles."""

import bpy
import numpy as np
import pytest

from renderflow.core.common.frame import RGB
from renderflow.core.render.preprocessing import build_render_inputs
from renderflow.models.devices import CPU
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import capture_scene, render_reference


def shade_scene(scene):
    """Return the unshadowed and the traced (3, H, W) scene-linear image of `scene`."""
    inputs, exposure = build_render_inputs(capture_scene(scene, 0, world=True), CPU)
    return (inputs.initial_estimate[0] / exposure).numpy(), (inputs.noisy_radiance[0] / exposure).numpy()


@pytest.mark.parametrize(
    ("light_type", "settings"),
    [
        ("SUN", {"energy": 2}),
        ("POINT", {"energy": 300, "color": (1, 0.5, 0.2)}),
        ("POINT", {"energy": 100, "exposure": 1.5, "use_temperature": True, "temperature": 3000}),
        ("SPOT", {"energy": 400, "spot_size": 0.8, "spot_blend": 0.5}),
        ("AREA", {"energy": 100, "size": 1}),
        ("AREA", {"energy": 100, "size": 0.3, "spread": 1.5}),
        ("AREA", {"energy": 100, "size": 0.5, "normalize": False}),
    ],
)
def test_direct_lighting_of_a_floor_matches_cycles(scene, light_type, settings):
    bpy.data.objects.remove(bpy.data.objects["Cube"])
    scene.world = None
    light = bpy.data.lights.new("Light", light_type)
    for name, value in settings.items():
        setattr(light, name, value)
    light_object, sun = bpy.data.objects.new("Light", light), bpy.data.objects["Sun"]
    light_object.location, light_object.rotation_euler = sun.location, sun.rotation_euler
    bpy.data.objects.remove(sun)
    scene.collection.objects.link(light_object)
    unshadowed, _ = shade_scene(scene)
    reference = render_reference(scene)[RGB]
    np.testing.assert_allclose(unshadowed.mean((1, 2)), reference.mean((1, 2)), rtol=0.05)
    assert compute_psnr(unshadowed, reference) > 30


def test_environment_lighting_of_a_floor_matches_cycles(scene):
    bpy.data.batch_remove([bpy.data.objects["Cube"], bpy.data.objects["Sun"]])
    gradient = add_node(scene.world.node_tree, "ShaderNodeTexGradient", {})
    set_inputs(scene.world.node_tree.nodes["Background"], {"Color": gradient.outputs["Color"]})
    unshadowed, _ = shade_scene(scene)
    assert compute_psnr(unshadowed, render_reference(scene)) > 30


@pytest.mark.parametrize("camera_type", ["PERSP", "ORTHO"])
def test_screen_space_shadows_reduce_the_error(scene, camera_type):
    scene.camera.data.type, scene.camera.data.ortho_scale = camera_type, 4
    unshadowed, traced = shade_scene(scene)
    reference = render_reference(scene)
    assert compute_psnr(traced, reference) > compute_psnr(unshadowed, reference) + 1


def test_light_is_not_occluded_by_its_fixture(scene):
    bpy.data.batch_remove([bpy.data.objects["Cube"], bpy.data.objects["Sun"]])
    scene.world = None
    bpy.ops.mesh.primitive_cone_add(radius1=0.4, depth=0.6, end_fill_type="NOTHING", location=(0, 0, 1.3))
    bpy.ops.object.light_add(type="SPOT", location=(0, 0, 1.25))
    bpy.context.object.data.energy = 100
    _, traced = shade_scene(scene)
    assert traced.mean() == pytest.approx(render_reference(scene)[RGB].mean(), rel=0.2)
