"""Render one sample of a relighting dataset: a few subjects, under a shared world and under each basis light.

This module imports bpy, and runs in a worker process.
"""

import math
import random
from dataclasses import replace
from pathlib import Path

import bpy
import numpy as np

from bpy_extras.object_utils import world_to_camera_view
from mathutils import Vector

from ...capture.blend_files import create_with_node_tree
from ...capture.frame import capture_image
from ...capture.headless import run_in_session
from ...capture.overrides import override_properties
from ...capture.session import CyclesSession
from ...core.common.frame import ChwArray, Frame
from ...core.common.render_request import RenderRequest
from ...models.modules.image_ops import RGB
from ...models.relight.light_basis import AMBIENT_RADIANCE, BASIS_LIGHTS
from ..common.storage import DatasetConfig
from ..photo.generate import PHOTOS_PER_SAMPLE, configure_cycles, render_reference_frame
from ..photo.storage import write_ground_truth
from ..scenes.assets import Assets
from ..scenes.builder import NaturalColorSceneBuilder, SceneBuilder
from ..scenes.lighting import add_world
from ..scenes.navigation import compute_orbit_pivot
from ..scenes.people import PERSON_MESH_NAME, build_portrait_scene
from ..scenes.viewpoints import build_multi_view_scene
from .storage import write_basis_images

PORTRAIT_PROBABILITY = 0.45
MEAN_BACKGROUND_RADIANCE = 0.12  # in each basis image
MAX_BACKGROUND_RADIANCE = 0.72
# An object casts no shadow if its center is outside this range around the frame's center, in frame widths...
MAX_OCCLUDER_OFFSET = 0.7
# ...or if it is larger than both a size in meters and a fraction of the distance to the subject.
MAX_OCCLUDER_SIZE = 3
MAX_OCCLUDER_RELATIVE_SIZE = 0.6
MAX_FLOOR_HEIGHT = 0.05


def generate_relight_sample(
    directory: Path, scene: bpy.types.Scene, rng: random.Random, assets: Assets, config: DatasetConfig
) -> None:
    """Render PHOTOS_PER_SAMPLE subjects into `directory`. All have the same world, relative to their camera."""
    builder, sample_count = NaturalColorSceneBuilder(scene, rng, assets), config.reference_sample_count
    world_seed = rng.getrandbits(63)
    configure_cycles(scene, config.width, config.height)
    scene.cycles.max_bounces = 4
    scene.cycles.diffuse_bounces = 1
    scene.cycles.denoising_quality = "FAST"
    frames, basis_images = [], []
    for _ in range(PHOTOS_PER_SAMPLE):
        if assets.body_meshes and builder.sample_bool(PORTRAIT_PROBABILITY):
            build_portrait_scene(builder)
        else:
            build_multi_view_scene(builder, view_count=1)
        scene.frame_set(0)
        _remove_scene_lights(scene)
        _disable_large_occluders(scene)
        heading = scene.camera.matrix_world.to_euler().z
        add_world(replace(builder, rng=random.Random(world_seed)), strength=1, hdri_probability=0.9, heading=heading)
        frame = render_reference_frame(builder, 2 * sample_count)
        frames.append(frame)
        basis_images.append(_render_basis_images(builder, sample_count) + _normalize_background(frame))
    write_ground_truth(directory, frames)
    write_basis_images(directory, basis_images)


def _remove_scene_lights(scene: bpy.types.Scene) -> None:
    """Remove all light objects, and turn off all emission."""
    bpy.data.batch_remove([scene_object for scene_object in scene.objects if scene_object.type == "LIGHT"])
    for material in bpy.data.materials:
        for node in material.node_tree.nodes:
            if node.type == "BSDF_PRINCIPLED":
                node.inputs["Emission Strength"].default_value = 0


def _disable_large_occluders(scene: bpy.types.Scene) -> None:
    """Let distant light pass through walls and off-screen objects. People still cast shadows, and floors reflect."""
    subject_distance = (compute_orbit_pivot(scene) - scene.camera.matrix_world.translation).length
    max_size = max(MAX_OCCLUDER_RELATIVE_SIZE * subject_distance, MAX_OCCLUDER_SIZE)
    mesh_objects = [scene_object for scene_object in scene.objects if scene_object.type == "MESH"]
    for mesh_object in mesh_objects:
        if mesh_object.data.name.startswith(PERSON_MESH_NAME):
            continue
        corners = [mesh_object.matrix_world @ Vector(corner) for corner in mesh_object.bound_box]
        x, y, depth = world_to_camera_view(scene, scene.camera, sum(corners, Vector()) / len(corners))
        is_in_view = depth > 0 and max(abs(x - 0.5), abs(y - 0.5)) < MAX_OCCLUDER_OFFSET
        if max(mesh_object.dimensions) > max_size or not is_in_view:
            is_floor = max(corner.z for corner in corners) < MAX_FLOOR_HEIGHT
            mesh_object.visible_shadow = False
            mesh_object.visible_diffuse = mesh_object.visible_glossy = is_floor


def _render_basis_images(builder: SceneBuilder, sample_count: int) -> ChwArray:
    """Return the (L, 3, H, W) scene-linear images under each basis light alone, with a black background."""
    scene, request = builder.scene, RenderRequest("reference", sample_count, seed=0, denoise=True)
    _keyframe_basis_lights(builder)

    def render_image(session: CyclesSession, light_index: int) -> ChwArray:
        session.set_frame(light_index)
        return capture_image(session, request)[RGB]

    with override_properties(lambda: scene.render, film_transparent=True):
        images = run_in_session(
            scene, lambda session: [render_image(session, index) for index in range(len(BASIS_LIGHTS))]
        )
    return np.stack(images)


def _keyframe_basis_lights(builder: SceneBuilder) -> None:
    """Animate a white world and a sun so that frame i has basis light i, and one Cycles session renders them all."""
    scene = builder.scene
    camera_rotation = scene.camera.matrix_world.to_3x3()
    scene.world = create_with_node_tree(bpy.data.worlds, "world")
    scene.world.cycles.sampling_method = "NONE"
    background_inputs = scene.world.node_tree.nodes["Background"].inputs
    background_inputs["Color"].default_value = (1, 1, 1, 1)
    sun = builder.add_object(bpy.data.lights.new("sun", "SUN"))
    for frame_number, (name, light) in enumerate(BASIS_LIGHTS.items()):
        is_ambient = name == "ambient"
        sun_rotation = (camera_rotation @ Vector(light.direction)).to_track_quat("Z", "Y").to_euler()
        for owner, property_name, value in (
            (background_inputs["Strength"], "default_value", AMBIENT_RADIANCE if is_ambient else 0),
            (sun, "rotation_euler", sun_rotation),
            (sun.data, "energy", 0 if is_ambient else math.pi),
            (sun.data, "angle", math.radians(light.angular_diameter)),
        ):
            setattr(owner, property_name, value)
            owner.keyframe_insert(property_name, frame=frame_number)


def _normalize_background(frame: Frame) -> ChwArray:
    """Return the (3, H, W) visible world of `frame`, at a fixed mean radiance.

    It is added to every basis image, so that a relit background keeps its content and takes the color of the rig.
    """
    background = frame.gbuffers.background
    mean_radiance = background.mean(0)[background.any(0)].mean() if background.any() else 1
    return np.minimum(MEAN_BACKGROUND_RADIANCE * background / mean_radiance, MAX_BACKGROUND_RADIANCE)
