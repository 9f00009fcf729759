"""Dataset generation in a pool of worker processes."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from tqdm import tqdm

from ..capture.console import suppress_blender_output
from ..errors import MESSAGE_PREFIX, RenderFlowError
from .common.storage import DatasetConfig, find_missing_samples, initialize_dataset, remove_partial_samples
from .scenes.assets import Assets

MAX_GPU_WORKERS = 2  # by default; each Cycles session reserves about a gigabyte of GPU memory


def generate_dataset(
    dataset: Path,
    indices: range,
    config: DatasetConfig,
    assets: Assets,
    worker_count: int | None,
    cycles_device: str | None = None,
) -> None:
    """Render those samples of `indices` that `dataset` lacks.

    A sample depends only on its index, `config` and `assets`. The calling process must not have imported bpy.
    `worker_count` defaults to one per core, or `MAX_GPU_WORKERS` on a GPU, and `cycles_device` to a GPU if one works.
    """
    initialize_dataset(dataset, config, assets.list_names())
    missing_indices = find_missing_samples(dataset, indices)
    core_count = os.cpu_count() or 1
    pool = _create_pool(worker_count or core_count)
    try:
        if missing_indices:
            device_summary, uses_gpu = pool.submit(_select_devices, cycles_device).result()
            print(MESSAGE_PREFIX + device_summary, file=sys.stderr)
            if uses_gpu and not worker_count:
                pool.shutdown()
                pool = _create_pool(worker_count := MAX_GPU_WORKERS)
        thread_count = max(1, core_count // (worker_count or core_count))
        futures = [
            pool.submit(_run_worker, dataset, index, config, assets, thread_count, cycles_device)
            for index in missing_indices
        ]
        for future in tqdm(as_completed(futures), total=len(indices), initial=len(indices) - len(futures), unit="clip"):
            future.result()
    except BrokenProcessPool as error:
        raise RenderFlowError("a render worker crashed; run the same command again to resume") from error
    finally:
        pool.shutdown(cancel_futures=True)
    remove_partial_samples(dataset)


def _create_pool(worker_count: int) -> ProcessPoolExecutor:
    """Return a pool that spawns its processes on demand. Forking after Blender has started threads would deadlock."""
    return ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"))


def _select_devices(cycles_device: str | None) -> tuple[str, bool]:
    """Enable `cycles_device` in this worker. Return the summary of its devices, and whether Cycles uses a GPU."""
    # These modules import bpy, which only the workers may load.
    from ..capture.device_report import build_device_report
    from ..capture.devices import enable_gpus, list_render_gpus
    from .sample_generators import get_worker_scene

    with suppress_blender_output():
        enable_gpus(cycles_device)
        scene = get_worker_scene()
    return build_device_report(scene, None).format_summary(), bool(list_render_gpus(scene))


def _run_worker(
    dataset: Path, index: int, config: DatasetConfig, assets: Assets, thread_count: int, cycles_device: str | None
) -> None:
    from .sample_generators import generate_sample  # imports bpy

    _select_devices(cycles_device)
    with suppress_blender_output():
        generate_sample(dataset, index, config, assets, thread_count)
