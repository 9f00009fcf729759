"""Measure the viewport's latency, and print Markdown tables.

    python benchmarks/viewport_speed.py network [--sizes 480x270 1920x1080] [--device auto]
    python benchmarks/viewport_speed.py edits [--instances 100000]
    RENDERFLOW_BLENDER_ROOT=... python benchmarks/viewport_speed.py stalls SCENE.blend... [--screen 1920x1080]

`network` times the inference thread: preprocessing, reprojection and the network, from host memory to host memory.
`edits` times the main thread when one object moves among many instances, in CPU time and without drawing.
`stalls` times the main thread in a real window, with the Blender installation of `make test-gui`.
"""

import argparse
import math
import resource
import time
from collections import Counter
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from statistics import median
from unittest.mock import patch

import bpy
from timing import measure_seconds

from renderflow.blender_addon import register_temporarily
from renderflow.capture.blend_files import open_blend_file
from renderflow.capture.console import suppress_blender_output
from renderflow.capture.viewport.cycles_session import CyclesViewportSession
from renderflow.capture.viewport.gbuffer_renderer import GBufferRenderer
from renderflow.capture.viewport.gpu_scene import GpuScene
from renderflow.core.common.threads import use_single_torch_thread
from renderflow.core.viewport.frame import CyclesViewportImage
from renderflow.core.viewport.pipeline import ViewportPipeline
from tests.helpers.blender_process import install_extension, run_window_script
from tests.helpers.headless_viewport import open_headless_viewport
from tests.helpers.scenes import build_scene
from tests.helpers.viewport_frames import make_wall_frame

DEFAULT_SIZES = [(240, 135), (480, 270), (1920, 1080), (3840, 2160)]
REPEAT_COUNT = 3


def parse_size(text: str) -> tuple[int, int]:
    width, height = map(int, text.split("x"))
    return width, height


def benchmark_network(options: argparse.Namespace) -> None:
    """Time a frame that has a keyframe, with and without a new Cycles image."""
    use_single_torch_thread()
    print("| Size | Device | Moving, ms | With a new guide, ms | Peak GB |\n" + "|---" * 5 + "|")
    for width, height in options.sizes:
        pipeline = ViewportPipeline(device=options.device)
        (keyframe, pixels), (guide_frame, _), (frame, _) = (
            make_wall_frame(x, size=(height, width)) for x in (0, 0.1, 0.2)
        )
        pipeline.render_frame(keyframe, CyclesViewportImage(keyframe, pixels, 64, is_denoised=True, is_final=True))
        guided_ms, moving_ms = (
            1000 * measure_seconds(partial(pipeline.render_frame, frame, cycles_image), REPEAT_COUNT)
            for cycles_image in (CyclesViewportImage(guide_frame, pixels, 1), None)
        )
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        print(
            f"| {width}x{height} | {pipeline.device} | {moving_ms:.0f} | {guided_ms:.0f} | {peak_gb:.1f} |", flush=True
        )


def benchmark_edits(options: argparse.Namespace) -> None:
    """Time Cycles' synchronization of an edit, which the viewport includes, and that of the viewport's GPU scene."""
    seconds: Counter[str] = Counter()

    def instrument_method(owner: type, name: str) -> AbstractContextManager[object]:
        def timed_method(*arguments: object, **keywords: object) -> object:
            start_time = time.thread_time()
            result = method(*arguments, **keywords)
            seconds["cycles" if owner is CyclesViewportSession else "own"] += time.thread_time() - start_time
            return result

        method = getattr(owner, name)
        return patch.object(owner, name, timed_method)

    samples = []
    with suppress_blender_output(), register_temporarily():
        scene, side = build_scene(), math.isqrt(options.instances)
        scene.cycles.preview_samples, scene.renderflow.use_denoiser = 1, False
        bpy.ops.mesh.primitive_grid_add(x_subdivisions=side, y_subdivisions=side, size=6, location=(0, 0, 0.01))
        grid = bpy.context.object
        bpy.ops.mesh.primitive_circle_add(vertices=3, radius=0.005, fill_type="NGON")
        bpy.context.object.parent, grid.instance_type = grid, "VERTS"
        with (
            open_headless_viewport(scene) as viewport,
            instrument_method(CyclesViewportSession, "handle_update"),
            instrument_method(GpuScene, "handle_update"),
            instrument_method(GBufferRenderer, "sync_scene"),
        ):
            for _ in range(REPEAT_COUNT):
                viewport.draw_until_converged()
                seconds.clear()
                bpy.data.objects["Cube"].location.x += 0.1
                viewport.draw()
                samples.append((seconds["cycles"], seconds["cycles"] + seconds["own"]))
    cycles_ms, renderflow_ms = (1000 * median(column) for column in zip(*samples, strict=True))
    print("| Instances | Cycles, ms | RenderFlow, ms |\n" + "|---" * 3 + "|")
    print(f"| {(side + 1) ** 2} | {cycles_ms:.1f} | {renderflow_ms:.1f} |")


def benchmark_stalls(options: argparse.Namespace) -> None:
    """Run viewport_stalls.py on each scene."""
    print("| Scene | Engine | Calls | Median, ms | 99th percentile | Maximum | Maximum thread CPU time |")
    print("|---" * 7 + "|")
    script = Path(__file__).with_name("viewport_stalls.py")
    for path in options.scenes:
        with suppress_blender_output(), register_temporarily():
            open_blend_file(path)
            with install_extension() as directory:
                # Mesa's no-op driver accepts every call and draws nothing, which excludes software rasterization.
                report = run_window_script(
                    directory, script, screen_size=options.screen, environment=["GALLIUM_NOOP=1"]
                )
        for engine, statistics in report.items():
            print(f"| {path.stem} | {engine} | {' | '.join(map(str, statistics))} |", flush=True)


def main() -> None:
    benchmarks = {"network": benchmark_network, "edits": benchmark_edits, "stalls": benchmark_stalls}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("scenes", type=Path, nargs="*")
    parser.add_argument("--sizes", type=parse_size, nargs="+", default=DEFAULT_SIZES)
    parser.add_argument("--instances", type=int, default=100_000)
    parser.add_argument("--screen", type=parse_size, default=(1920, 1080))
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    benchmarks[options.benchmark](options)


if __name__ == "__main__":
    main()
