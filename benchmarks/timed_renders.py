"""The renders that `speed.py` times. Each runs in a subprocess, and imports lazily to keep its peak memory accurate.

A `size` is WIDTHxHEIGHT in pixels.
"""

import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING
from unittest.mock import patch

from timing import measure_seconds

if TYPE_CHECKING:
    import bpy

    from renderflow.core.common.frame import Frame

KEYFRAME_INTERVAL = 2  # the shortest that has a frame between keyframes, to bound the time at 4K
KEYFRAME_SAMPLE_FACTOR = 2  # keyframe sample count / guide sample count
WARM_UP_RESOLUTION = (32, 32)
EXTENSION_MODULE = "bl_ext.user_default.renderflow"


@contextmanager
def open_scene(
    blend_path: str, size: str, sample_count: int, engine: str = "RENDERFLOW"
) -> Iterator["bpy.types.Scene"]:
    """Yield the file's scene after a small warm-up render, which loads the geometry, the denoiser and torch."""
    from renderflow.blender_addon import register_temporarily
    from renderflow.blender_addon.render.planning import set_guide_samples
    from renderflow.capture.blend_files import open_blend_file, run_render, set_resolution
    from renderflow.capture.console import suppress_blender_output

    with suppress_blender_output(), register_temporarily():
        scene = open_blend_file(Path(blend_path))
        scene.render.engine, scene.render.use_persistent_data, scene.render.use_compositing = engine, True, False
        scene.cycles.denoiser, scene.cycles.denoising_prefilter = "OPENIMAGEDENOISE", "ACCURATE"
        scene.cycles.samples, scene.cycles.use_denoising = sample_count, True
        set_guide_samples(scene, sample_count)
        set_resolution(scene, *WARM_UP_RESOLUTION)
        run_render()
        set_resolution(scene, *map(int, size.split("x")))
        yield scene


def time_still(blend_path: str, size: str, sample_count: int, repeat_count: int, engine: str, denoise: bool) -> float:
    """Return the seconds that Render Image takes with `engine`."""
    from renderflow.capture.blend_files import run_render

    with open_scene(blend_path, size, sample_count, engine) as scene:
        scene.cycles.use_denoising = scene.renderflow.use_denoiser = denoise
        return measure_seconds(run_render, repeat_count)


def time_animation(blend_path: str, size: str, sample_count: int) -> tuple[float, float]:
    """Return Render Animation's seconds per frame, in total and outside Cycles.

    They are averaged over one keyframe interval, after the first frame.
    """
    import bpy

    from renderflow.capture import session
    from renderflow.capture.blend_files import run_render, set_output_format

    run_cycles = session.run_cycles
    cycles_durations: list[float] = []
    timestamps: list[tuple[float, float]] = []  # the wall clock and the total time in Cycles, as each frame is written

    def run_cycles_timed(*arguments: object) -> None:
        cycles_durations.append(measure_seconds(partial(run_cycles, *arguments)))

    def record_timestamp(*_: object) -> None:
        timestamps.append((time.perf_counter(), sum(cycles_durations)))

    with open_scene(blend_path, size, sample_count) as scene, tempfile.TemporaryDirectory() as output_directory:
        scene.renderflow.keyframe_interval = KEYFRAME_INTERVAL
        scene.renderflow.keyframe_samples = KEYFRAME_SAMPLE_FACTOR * sample_count
        scene.frame_start, scene.frame_end, scene.frame_step = 0, KEYFRAME_INTERVAL, 1
        scene.render.filepath = f"{output_directory}/"
        set_output_format(scene, "exr")
        bpy.app.handlers.render_write.append(record_timestamp)
        with patch.object(session, "run_cycles", run_cycles_timed):
            run_render(animation=True)
        bpy.app.handlers.render_write.remove(record_timestamp)
    total_seconds, cycles_seconds = (
        (end - start) / KEYFRAME_INTERVAL for start, end in zip(timestamps[0], timestamps[-1], strict=True)
    )
    return total_seconds, total_seconds - cycles_seconds


def capture_benchmark_frame(blend_path: str, size: str) -> "Frame":
    """Capture a frame at one sample. Its raw guide is also its denoised guide: pixel values do not affect the time."""
    from renderflow.capture.frame import capture_frame
    from renderflow.capture.headless import run_in_session
    from renderflow.core.common.render_request import build_guide_request

    request = build_guide_request(1, 0, 1, denoise=False)
    with open_scene(blend_path, size, sample_count=1) as scene:
        frame = run_in_session(scene, partial(capture_frame, request=request, with_world=True, with_motion=True))
    assert frame.guide is not None
    return replace(frame, guide=replace(frame.guide, denoised=frame.guide.raw))


def time_library(blend_path: str, size: str, repeat_count: int) -> dict[str, float]:
    """Return the seconds of preprocessing and inference, for a still and for a frame of a sequence."""
    from renderflow.core.pipeline import Pipeline
    from renderflow.core.render.compact_pipeline import CompactPipeline
    from renderflow.core.render.timeline import TemporalWindow

    frame = capture_benchmark_frame(blend_path, size)
    pipeline = Pipeline().backend
    assert isinstance(pipeline, CompactPipeline)
    window = TemporalWindow(frame_number=4, neighbors=range(2, 7), previous_keyframe=0, next_keyframe=8)

    def render_sequence_frame() -> None:
        prediction = pipeline.predict_base(frame)
        predictions = dict.fromkeys(window.frame_range, prediction)
        pipeline.fuse_window(window, predictions, dict.fromkeys(window.keyframes, prediction.image))

    return {
        "a still": measure_seconds(partial(pipeline.render, frame), repeat_count),
        "with neighbors and keyframes": measure_seconds(render_sequence_frame, repeat_count),
    }


def save_passes(blend_path: str, size: str, passes_path: str) -> None:
    """Write the passes file that the functions of `timed_networks.py` read."""
    from renderflow.exporters.passes_file import write_frame

    write_frame(Path(passes_path), capture_benchmark_frame(blend_path, size))


def time_extension_enable(zip_path: str) -> float:
    """Install the extension in the current Blender profile, and return the seconds that enabling it takes."""
    import bpy

    from renderflow.capture.console import suppress_blender_output

    with suppress_blender_output():
        bpy.ops.extensions.package_install_files(filepath=zip_path, repo="user_default", enable_on_install=False)
        seconds = measure_seconds(partial(bpy.ops.preferences.addon_enable, module=EXTENSION_MODULE))
        bpy.ops.preferences.addon_disable(module=EXTENSION_MODULE)
    return seconds
