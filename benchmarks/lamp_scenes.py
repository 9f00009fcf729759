"""Generated scenes for `photo_scene.py`, each rendered by Cycles before and after a point lamp is added."""

import math
import random
from typing import NamedTuple

import bpy
import torch
from torch import Tensor

from mathutils import Vector

from renderflow.capture.blend_files import create_with_node_tree, load_empty_scene, render_still
from renderflow.capture.console import suppress_blender_output
from renderflow.core.common.color import compute_auto_exposure
from renderflow.models.checkpoints import load_tensors, save_tensors
from renderflow.models.devices import CPU
from renderflow.training.common.batching import to_float32
from renderflow.training.photo.generate import configure_cycles, render_reference_frames
from renderflow.training.photo.storage import (
    PHOTOS_FILE,
    GroundTruthMaps,
    extract_ground_truth,
    read_ground_truth,
    write_ground_truth,
)
from renderflow.training.scenes.builder import NaturalColorSceneBuilder
from renderflow.training.scenes.viewpoints import build_multi_view_scene

LAMP_FILE = "lamp.safetensors"
WIDTH, HEIGHT = 240, 160
SAMPLE_COUNT = 8
LAMP_OFFSET = 0.6  # from the camera, as a multiple of the median depth
LAMP_SHADING = 0.6  # the radiance of a white surface that faces the lamp at the median depth, after exposure
MIN_LIT_RADIANCE = 0.01  # of the gray override material; excludes surfaces that face away from the lamp


class LampScene(NamedTuple):
    """The ground truth of one scene. Light is in the units of the auto-exposed photo."""

    maps: GroundTruthMaps
    relit: Tensor  # (3, H, W) linear
    shadow_mask: Tensor  # (H, W) bool
    lamp_position: Tensor  # in camera space
    lamp_power: Tensor  # watts
    focal_length: Tensor  # millimeters, on a sensor 36 wide


def load_lamp_scene(directory, seed, assets):
    """Return the scene of `seed`, which is cached in `directory`."""
    if not (directory / LAMP_FILE).exists():
        directory.mkdir(parents=True, exist_ok=True)
        with suppress_blender_output():
            render_lamp_scene(directory, seed, assets)
    [maps] = read_ground_truth(directory / PHOTOS_FILE)
    return LampScene(to_float32(maps, CPU), **load_tensors(directory / LAMP_FILE)[0])


def render_lamp_scene(directory, seed, assets):
    """Render a room, a landscape or a product. The lamp is beside and above the camera, and inside any walls."""
    scene, rng = load_empty_scene(), random.Random(seed)
    scene.render.engine, scene.render.threads_mode, scene.render.threads = "CYCLES", "FIXED", torch.get_num_threads()
    configure_cycles(scene, WIDTH, HEIGHT)
    build_multi_view_scene(NaturalColorSceneBuilder(scene, rng, assets), 1)
    [frame] = render_reference_frames(scene, 1, SAMPLE_COUNT, 1)
    write_ground_truth(directory, [frame])
    maps = extract_ground_truth(frame)
    exposure, median_depth = compute_auto_exposure(maps.radiance), float(maps.depth[maps.depth > 0].median())

    direction = Vector((rng.choice((-1, 1)), rng.uniform(0.2, 0.8), -rng.uniform(0.2, 0.8))).normalized()
    camera_matrix, offset = scene.camera.matrix_world, LAMP_OFFSET * median_depth
    ray = camera_matrix.translation, camera_matrix.to_3x3() @ direction
    is_hit, hit_position, *_ = scene.ray_cast(bpy.context.evaluated_depsgraph_get(), *ray)
    position = direction * (min(offset, 0.8 * (hit_position - camera_matrix.translation).length) if is_hit else offset)
    power = LAMP_SHADING * 4 * math.pi**2 * (position - Vector((0, 0, -median_depth))).length_squared
    lamp = add_point_lamp(scene, position, power / exposure)
    [frame] = render_reference_frames(scene, 1, SAMPLE_COUNT, 1)
    tensors = {
        "relit": extract_ground_truth(frame).radiance * exposure,
        "shadow_mask": render_shadow_mask(scene, lamp, power),
        "lamp_position": torch.tensor(position),
        "lamp_power": torch.tensor(power),
        "focal_length": torch.tensor(scene.camera.data.lens),
    }
    save_tensors(directory / LAMP_FILE, tensors, {})


def add_point_lamp(scene, camera_space_position, power):
    """Add a white lamp of radius zero."""
    lamp = bpy.data.objects.new("Lamp", bpy.data.lights.new("Lamp", "POINT"))
    lamp.data.energy, lamp.data.shadow_soft_size = power, 0
    scene.collection.objects.link(lamp)
    scene.view_layers[0].update()
    lamp.location = scene.camera.matrix_world @ Vector(camera_space_position)
    return lamp


def render_shadow_mask(scene, lamp, power):
    """Return the (H, W) pixels that face `lamp`, and lose over half of its light to a shadow. This alters `scene`."""
    for scene_object in scene.objects:
        scene_object.hide_render |= scene_object.type == "LIGHT" and scene_object != lamp
    scene.world, lamp.data.energy, scene.render.use_compositing = None, power, False
    scene.view_layers[0].material_override = create_with_node_tree(bpy.data.materials, "Gray")
    scene.cycles.samples, scene.cycles.max_bounces, scene.cycles.use_denoising = 2, 0, False
    shadowed = torch.from_numpy(render_still(scene, 0)[0])
    lamp.data.use_shadow = False
    unshadowed = torch.from_numpy(render_still(scene, 0)[0])
    return (unshadowed > MIN_LIT_RADIANCE) & (shadowed < unshadowed / 2)
