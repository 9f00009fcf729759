"""The sample generator of every dataset type. This module imports bpy, and runs in a worker process."""

import random
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

import bpy

from ..capture.blend_files import load_empty_scene
from ..capture.devices import assign_enabled_device
from ..files import write_atomically
from .common.storage import DatasetConfig, DatasetType, get_sample_directory
from .photo.generate import generate_photo_sample
from .relight.generate import generate_relight_sample
from .render.generate import generate_dense_sample, generate_render_sample
from .scenes.assets import Assets
from .viewport.generate import generate_orbit_sample

# A generator builds a random scene in the given Blender scene, renders it, and writes the files into the directory.
SampleGenerator = Callable[[Path, bpy.types.Scene, random.Random, Assets, DatasetConfig], None]

SAMPLE_GENERATORS: dict[DatasetType, SampleGenerator] = {
    DatasetType.RENDER: generate_render_sample,
    DatasetType.DENSE: generate_dense_sample,
    DatasetType.VIEWPORT: generate_orbit_sample,
    DatasetType.SURFACE_PHOTOS: partial(generate_photo_sample, photo_type="surface"),
    DatasetType.SCENE_PHOTOS: partial(generate_photo_sample, photo_type="scene"),
    DatasetType.RELIGHT: generate_relight_sample,
}


def generate_sample(dataset: Path, index: int, config: DatasetConfig, assets: Assets, thread_count: int) -> None:
    """Render sample `index` of `dataset`. Its directory appears only when it is complete."""
    rng = random.Random(f"{config.seed} {index}")
    scene = get_worker_scene()
    scene.render.threads_mode, scene.render.threads = "FIXED", thread_count
    with write_atomically(get_sample_directory(dataset, index)) as staged_directory:
        SAMPLE_GENERATORS[config.dataset_type](staged_directory, scene, rng, assets, config)


@cache
def get_worker_scene() -> bpy.types.Scene:
    """Return the one scene of this process. Reusing it keeps imported models and images loaded between samples."""
    scene = load_empty_scene()
    assign_enabled_device(scene)
    return scene
