"""The base's shadowed direct lighting, against Cycles without bounces."""

import bpy
import numpy as np
import pytest

from renderflow.capture.viewport.rasterizer import Rasterizer
from renderflow.training.evaluation.protocol import render_cycles
from renderflow.training.scenes.builder import aim_object
from renderflow.training.scenes.materials import create_principled_material
from tests.helpers.gbuffer_rendering import open_renderer, rasterize_frame
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import get_cube_shader

# The light's type, its location, and its settings.
LIGHTS = {
    "sun": ("SUN", (-3, -1, 3), {"energy": 3}),
    "soft sun": ("SUN", (-3, -1, 3), {"energy": 3, "angle": 0.4}),
    "point among the objects": ("POINT", (-1, -0.5, 1.5), {"energy": 100, "shadow_soft_size": 0.05}),
    "spot": ("SPOT", (-3, -1, 3), {"energy": 500, "spot_size": 0.8, "spot_blend": 0.3}),
    "area": ("AREA", (-3, -1, 3), {"energy": 150, "size": 1}),
}


@pytest.fixture
def scene(scene):
    scene.world, scene.cycles.max_bounces = None, 0
    return scene


def compute_base_psnr(scene):
    """Return the PSNR of the base against Cycles."""
    with open_renderer() as renderer:
        frame = rasterize_frame(renderer)
    base = (frame.direct + frame.gbuffers.emission)[..., :3].transpose(2, 0, 1)
    return compute_psnr(base, render_cycles(scene, 1, 32, seed=0, denoise=False)[:3])


@pytest.mark.parametrize("name", LIGHTS)
def test_base_matches_cycles_direct_lighting(scene, name):
    light_type, location, settings = LIGHTS[name]
    light = bpy.data.objects["Sun"]
    light.data.type, light.location = light_type, location
    aim_object(light, (0, 0, 0))
    for setting, value in settings.items():
        setattr(light.data, setting, value)
    assert compute_base_psnr(scene) > 29


def test_emissive_mesh_lights_scene(scene):
    bpy.data.objects.remove(bpy.data.objects["Sun"])
    bpy.ops.mesh.primitive_plane_add(size=1, location=(-3, -1, 3), rotation=(0, -0.8, 0))
    material, _ = create_principled_material((0, 0, 0), {"Emission Color": (1, 1, 1, 1), "Emission Strength": 50})
    bpy.context.object.data.materials.append(material)
    assert compute_base_psnr(scene) > 29


@pytest.mark.parametrize("visibility", ["visible_shadow", "visible_camera"])
def test_shadow_follows_ray_visibility(scene, visibility):
    setattr(bpy.data.objects["Cube"], visibility, False)
    assert compute_base_psnr(scene) > 29


def test_shadow_map_is_drawn_again_only_if_its_light_or_geometry_changes(scene, monkeypatch):
    calls, draw_shadow_casters = [], Rasterizer.draw_shadow_casters
    with open_renderer() as renderer:
        monkeypatch.setattr(Rasterizer, "draw_shadow_casters", lambda *args: calls.append(draw_shadow_casters(*args)))
        scene.camera.location.x += 0.1
        bpy.data.lights["Sun"].energy = 1
        get_cube_shader().inputs["Roughness"].default_value = 0.2
        stale_frame = rasterize_frame(renderer)
        assert not calls
        bpy.data.objects["Cube"].location.x = 1
        frame = rasterize_frame(renderer)
    is_floor = (frame.gbuffers.diffuse == stale_frame.gbuffers.diffuse).all(2)
    assert np.abs(frame.direct - stale_frame.direct)[is_floor, 0].max() > 0.05
