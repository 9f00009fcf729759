"""Render one sample of a photo dataset. This module imports bpy, and runs in a worker process."""

import math
import random
from pathlib import Path

import bpy

from mathutils import Vector

from ...capture.blend_files import set_resolution
from ...capture.frame import capture_frame
from ...capture.headless import run_in_session
from ...capture.session import CyclesSession
from ...core.common.frame import Frame
from ...core.common.render_request import RenderRequest
from ...models.config import PhotoType
from ..common.storage import DatasetConfig
from ..scenes.assets import Assets
from ..scenes.builder import NaturalColorSceneBuilder, SceneBuilder
from ..scenes.lighting import add_light, add_world
from ..scenes.people import build_portrait_scene
from ..scenes.viewpoints import build_multi_view_scene
from .close_ups import build_close_up_scene
from .storage import write_ground_truth
from .swatches import sample_swatch

PHOTOS_PER_SAMPLE = 4
PORTRAIT_PROBABILITY = 0.4
SWATCH_RESOLUTION_SCALE = 1.5  # the swatch's width in texels, relative to the photo's width in pixels
MAX_VISIBLE_FRACTION = 0.95  # of the swatch's width, so that its border stays out of frame


def generate_photo_sample(
    directory: Path,
    scene: bpy.types.Scene,
    rng: random.Random,
    assets: Assets,
    config: DatasetConfig,
    *,
    photo_type: PhotoType,
) -> None:
    """Render PHOTOS_PER_SAMPLE photos into `directory`: close-ups of surfaces, portraits, or views of one scene."""
    builder, sample_count = NaturalColorSceneBuilder(scene, rng, assets), config.reference_sample_count
    configure_cycles(scene, config.width, config.height)
    if photo_type == "surface":
        scene.cycles.diffuse_bounces = 1
        frames = [_render_close_up(builder, config) for _ in range(PHOTOS_PER_SAMPLE)]
    elif assets.body_meshes and builder.sample_bool(PORTRAIT_PROBABILITY):
        frames = [_render_portrait(builder, sample_count) for _ in range(PHOTOS_PER_SAMPLE)]
    else:
        build_multi_view_scene(builder, PHOTOS_PER_SAMPLE)
        frames = render_reference_frames(scene, PHOTOS_PER_SAMPLE, sample_count, sample_cycles_seed(rng))
    write_ground_truth(directory, frames)


def configure_cycles(scene: bpy.types.Scene, width: int, height: int) -> None:
    """Set the resolution and fast light path settings: many approximate images train better than a few exact ones."""
    set_resolution(scene, width, height)
    cycles = scene.cycles
    cycles.max_bounces = 5
    cycles.diffuse_bounces = 3
    cycles.use_adaptive_sampling = cycles.use_light_tree = False
    cycles.caustics_reflective = cycles.caustics_refractive = False
    cycles.denoising_prefilter = "NONE"
    cycles.denoising_quality = "BALANCED"


def render_reference_frames(scene: bpy.types.Scene, frame_count: int, sample_count: int, seed: int) -> list[Frame]:
    """Render and denoise frames 0 to `frame_count - 1`, with their G-buffers."""
    request = RenderRequest("reference", sample_count, seed, denoise=True)

    def render_frame(session: CyclesSession, frame_number: int) -> Frame:
        session.set_frame(frame_number)
        return capture_frame(session, request, with_world=False, with_motion=False)

    scene.frame_set(0)
    return run_in_session(scene, lambda session: [render_frame(session, index) for index in range(frame_count)])


def render_reference_frame(builder: SceneBuilder, sample_count: int) -> Frame:
    """Render frame 0 of the builder's scene with a random seed."""
    [frame] = render_reference_frames(builder.scene, 1, sample_count, sample_cycles_seed(builder.rng))
    return frame


def sample_cycles_seed(rng: random.Random) -> int:
    return rng.getrandbits(31)  # Cycles' seed is a signed 32-bit integer


def _render_close_up(builder: SceneBuilder, config: DatasetConfig) -> Frame:
    """Render a random swatch, which is usually nearly aligned with the frame."""
    rng = builder.rng
    even_resolution = 2 * round(SWATCH_RESOLUTION_SCALE * max(config.width, config.height) / 2)
    swatch = sample_swatch(builder, even_resolution)
    if builder.sample_bool(0.2):
        roll = rng.uniform(0, math.tau)
    else:
        roll = rng.choice((0, 0, 0, math.pi / 2)) + rng.gauss(0, 0.015)
    max_fraction = MAX_VISIBLE_FRACTION / (abs(math.cos(roll)) + abs(math.sin(roll)))
    build_close_up_scene(
        builder,
        swatch,
        visible_fraction=rng.uniform(1 / SWATCH_RESOLUTION_SCALE, max_fraction),
        roll=roll,
        is_displaced=builder.sample_bool(0.7),
    )
    return render_reference_frame(builder, config.reference_sample_count)


def _render_portrait(builder: SceneBuilder, sample_count: int) -> Frame:
    """Render a random portrait under a world, and usually a key light in front of the subject."""
    build_portrait_scene(builder)
    add_world(builder, strength=1, hdri_probability=0.85)
    if builder.sample_bool(0.7):
        location = builder.sample_in_box(2, 0.5, 0.8) + Vector((0, -1, 0.6))
        key_light = add_light(builder, location, target=(0, 0, 0), irradiance=builder.sample_log_uniform(1, 6))
        key_light.visible_camera = False
    return render_reference_frame(builder, sample_count)
