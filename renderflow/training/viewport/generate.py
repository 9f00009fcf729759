"""The sample generator of the viewport's dataset. It runs in a worker process, and needs OpenGL."""

import random
from pathlib import Path

import bpy
import numpy as np

from ...capture.blend_files import match_viewport_to_render, set_resolution
from ...capture.camera import build_camera
from ...capture.headless import initialize_gpu, run_in_session
from ...capture.overrides import override_properties
from ...capture.session import NOISY_PASS, CyclesSession
from ...capture.viewport.gbuffer_renderer import GBufferRenderer
from ...core.common.frame import ChwArray
from ...core.viewport.frame import ViewportFrame
from ..common.batching import FLOAT16_LIMIT
from ..common.storage import ADAPTIVE_SAMPLING_THRESHOLD, DatasetConfig
from ..scenes.assets import Assets
from ..scenes.builder import MIDDLE_FRAME, SceneBuilder
from ..scenes.layouts import build_random_scene
from ..scenes.navigation import add_animated_camera, sample_navigation_poses
from .storage import ImageKey, write_orbit

VIEW_COUNT = 7
REFERENCE_VIEWS = (0, 3, 6)  # a reference is the target for its view, and a keyframe for the other views


def generate_orbit_sample(
    directory: Path, scene: bpy.types.Scene, rng: random.Random, assets: Assets, config: DatasetConfig
) -> None:
    """Rasterize and render the views of a camera that moves through a random static scene, into `directory`."""
    _build_orbit_scene(scene, rng, assets, config)
    frames = _rasterize_views(scene)
    write_orbit(directory, frames, _render_views(scene, _plan_images(rng, config.reference_sample_count), rng))


def _build_orbit_scene(scene: bpy.types.Scene, rng: random.Random, assets: Assets, config: DatasetConfig) -> None:
    """Build a scene in which only the camera is animated, and the frame number is the view index."""
    build_random_scene(scene, rng, assets)
    set_resolution(scene, config.width, config.height)
    scene.frame_set(MIDDLE_FRAME)
    bpy.data.batch_remove(list(bpy.data.actions))
    match_viewport_to_render(scene)
    scene.render.use_motion_blur = False
    scene.cycles.adaptive_threshold = ADAPTIVE_SAMPLING_THRESHOLD
    add_animated_camera(scene, sample_navigation_poses(SceneBuilder(scene, rng, assets), VIEW_COUNT - 1))
    scene.frame_set(0)


def _rasterize_views(scene: bpy.types.Scene) -> list[ViewportFrame]:
    """Return the G-buffers of every view, and leave the scene at view 0."""
    initialize_gpu()
    depsgraph, renderer = bpy.context.evaluated_depsgraph_get(), GBufferRenderer()
    width, height = size = scene.render.resolution_x, scene.render.resolution_y
    projection = scene.camera.calc_matrix_camera(depsgraph, x=width, y=height)
    renderer.sync_scene(depsgraph)
    frames = []
    for view_index in reversed(range(VIEW_COUNT)):
        scene.frame_set(view_index)
        renderer.rasterize(build_camera(scene.camera.matrix_world, projection), size, use_supersampling=True)
        frames.append(renderer.read_frame(size))
    return frames[::-1]


def _plan_images(rng: random.Random, reference_sample_count: int) -> list[ImageKey]:
    """Choose the Cycles renders of an orbit, in order of increasing sample count."""
    keys = [
        ImageKey(view_index, "raw", 1 if view_index in REFERENCE_VIEWS else rng.choice((1, 1, 2, 4)))
        for view_index in range(VIEW_COUNT)
    ]
    keys += [ImageKey(view_index, "raw", rng.choice((2, 4, 8))) for view_index in REFERENCE_VIEWS]
    denoised_sample_count = rng.choice((16, 16, 32))
    keys.append(ImageKey(rng.choice(REFERENCE_VIEWS), "denoised", denoised_sample_count))
    keys += [ImageKey(view_index, "reference", reference_sample_count) for view_index in REFERENCE_VIEWS]
    return sorted(keys, key=lambda key: (key.sample_count, key.view_index, key.image_type))


def _render_views(scene: bpy.types.Scene, keys: list[ImageKey], rng: random.Random) -> dict[ImageKey, ChwArray]:
    """Return float16 (4, H, W) linear RGBA for `keys`, and the image before denoising for every denoised one."""
    images = {}

    def render_all(session: CyclesSession) -> None:
        session.request_pass(NOISY_PASS, "RGBA")
        for key in keys:
            is_reference, denoise = key.image_type == "reference", key.image_type != "raw"
            session.set_frame(key.view_index)
            with override_properties(
                lambda: session.scene.cycles,
                use_adaptive_sampling=is_reference,
                adaptive_min_samples=key.sample_count // 2,
            ):
                session.render_samples(key.sample_count, rng.getrandbits(31), denoise=denoise)
            images[key._replace(image_type="unfiltered" if is_reference else "raw")] = session.read_noisy_image()
            if denoise:
                images[key] = session.read_pass("Combined")

    run_in_session(scene, render_all)
    return {key: image.clip(0, FLOAT16_LIMIT).astype(np.float16) for key, image in images.items()}
