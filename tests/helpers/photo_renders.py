"""Cycles renders with known ground truth, for the photo and relight tests. Rendering one replaces the open scene."""

import random
from functools import cache

import bpy
import torch

from mathutils import Vector

from renderflow.capture.blend_files import create_with_node_tree, load_empty_scene
from renderflow.core.photo.height_map import height_to_normals
from renderflow.training.photo.camera_simulation import simulate_ideal_camera
from renderflow.training.photo.close_ups import build_close_up_scene
from renderflow.training.photo.generate import configure_cycles, render_reference_frames
from renderflow.training.photo.storage import extract_ground_truth
from renderflow.training.photo.swatches import Swatch
from renderflow.training.scenes.assets import Assets
from renderflow.training.scenes.builder import SceneBuilder, aim_object
from renderflow.training.scenes.materials import create_principled_material, set_inputs
from renderflow.training.scenes.props import add_mesh_object, make_primitive
from tests.helpers.photos import CLAY_COLOR, make_quilt_height_map

SAMPLE_COUNT = 16
SWATCH_SIZE = 160
SUN_LOCATIONS = {"front": (0, -3, 2.5), "left": (-3, -0.7, 1.2), "right": (3, -0.7, 1.2)}

# Where the spheres are in `render_lit_spheres`' photos, in pixels.
SPHERE_CENTER_COLUMNS = (53, 139)
SPHERE_ROWS = slice(50, 76)


def render_ground_truth(scene, sample_count=SAMPLE_COUNT):
    """Render one frame of `scene`, and return its `GroundTruthMaps`."""
    return extract_ground_truth(render_reference_frames(scene, 1, sample_count, 0)[0])


@cache
def render_quilted_wall():
    """Return a linear (3, 128, 128) photo of a displaced wall lit from the upper left, and its ground truth."""
    height_map = make_quilt_height_map(SWATCH_SIZE)
    base_color = torch.tensor(CLAY_COLOR)[:, None, None] * torch.ones_like(height_map)
    material = torch.tensor([0.8, 0])[:, None, None] * torch.ones_like(height_map)
    swatch = Swatch(base_color, height_to_normals(height_map, tileable=False), material, height_map)
    scene = load_empty_scene()
    builder = SceneBuilder(scene, random.Random(0), Assets())
    configure_cycles(scene, 128, 128)
    build_close_up_scene(builder, swatch, visible_fraction=0.8, roll=0, is_displaced=True)

    # Replace the random lights and shadow casters with one point light.
    bpy.data.batch_remove([obj for obj in scene.objects if obj.type == "LIGHT" or not obj.visible_camera])
    scene.world = create_with_node_tree(bpy.data.worlds, "dim")
    light = builder.add_object(bpy.data.lights.new("light", "POINT"))
    light.location, light.data.energy = scene.camera.rotation_euler.to_matrix() @ Vector((-0.7, 1, 1)), 40
    ground_truth = render_ground_truth(scene)
    return simulate_ideal_camera(ground_truth), ground_truth


@cache
def render_lit_spheres():
    """Return linear (3, 128, 192) photos of two spheres on a floor, for each key of SUN_LOCATIONS."""
    scene = load_empty_scene()
    builder = SceneBuilder(scene, random.Random(0), Assets())
    configure_cycles(scene, 192, 128)
    floor_material = create_principled_material((0.3, 0.3, 0.3), {"Roughness": 1})[0]
    add_mesh_object(builder, [make_primitive("box", (0, 0, -0.05), (60, 60, 0.1))], floor_material)
    for x, color in ((-0.75, (0.6, 0.35, 0.25)), (0.75, (0.25, 0.4, 0.5))):
        material = create_principled_material(color, {"Roughness": 0.8})[0]
        add_mesh_object(builder, [make_primitive("sphere", (x, 0, 0.55), (1.1, 1.1, 1.1))], material)
    scene.world = create_with_node_tree(bpy.data.worlds, "sky")
    set_inputs(scene.world.node_tree.nodes["Background"], {"Color": (0.2, 0.2, 0.2, 1)})
    scene.camera = builder.add_object(bpy.data.cameras.new("camera"), (0, -4.5, 2.2))
    aim_object(scene.camera, (0, 0, 0.5))
    sun = builder.add_object(bpy.data.lights.new("sun", "SUN"))
    sun.data.energy, sun.data.angle = 3, 0.7
    photos = {}
    for direction, location in SUN_LOCATIONS.items():
        sun.location = location
        aim_object(sun, (0, 0, 0))
        photos[direction] = simulate_ideal_camera(render_ground_truth(scene))
    return photos


def assert_spheres_lit_from(side, image, min_ratio=1.3):
    """Assert that each sphere in `image` is brighter on `side`. A gradient over the whole image cannot pass."""
    for center in SPHERE_CENTER_COLUMNS:
        left_mean = image[:, SPHERE_ROWS, center - 24 : center - 10].mean()
        right_mean = image[:, SPHERE_ROWS, center + 10 : center + 24].mean()
        lit_mean, shaded_mean = (left_mean, right_mean) if side == "left" else (right_mean, left_mean)
        assert lit_mean > min_ratio * shaded_mean
