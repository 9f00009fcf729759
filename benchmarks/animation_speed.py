"""The wall time of Render Animation, against that of Cycles + OIDN at the same PSNR.

    python benchmarks/animation_speed.py SCENE.blend [--size 640 360] [--frames 25]

RenderFlow renders every frame. Cycles renders only the scored frame, midway between two keyframes, and its time is
multiplied by the frame count.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bpy
from markdown_tables import print_header, print_row
from scored_sequence import GUIDE_SAMPLE_COUNT, KEYFRAME_SAMPLE_COUNT

from renderflow import blender_addon
from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.blender_addon.settings import ENGINE_ID
from renderflow.capture.blend_files import run_render, set_output_format
from renderflow.capture.console import suppress_blender_output
from renderflow.cli.render.savings import MethodScore, SavingsReport, compute_display_psnr, time_render
from renderflow.core.common.color import to_finite_tensor
from renderflow.core.common.frame import ChwArray
from renderflow.exporters.exr import read_combined
from renderflow.training.evaluation.protocol import SCORED_FRAMES, EvaluationProtocol, render_cycles

SCORED_FRAME = SCORED_FRAMES[-1]
ADAPTIVE_NOISE_THRESHOLD = 0.02


def render_animation(scene: bpy.types.Scene, frame_count: int) -> ChwArray:
    """Run Render Animation with RenderFlow from frame 0, and return the scored frame as (4, H, W) scene-linear RGBA."""
    scene.render.engine = ENGINE_ID
    scene.renderflow.keyframe_samples = KEYFRAME_SAMPLE_COUNT
    set_guide_samples(scene, GUIDE_SAMPLE_COUNT)
    set_output_format(scene, "exr")
    scene.frame_start, scene.frame_end, scene.frame_step = 0, frame_count - 1, 1
    with tempfile.TemporaryDirectory() as output_directory:
        scene.render.filepath = f"{output_directory}/"
        run_render(animation=True)
        return read_combined(Path(output_directory, f"{SCORED_FRAME:04}.exr"))


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("--size", type=int, nargs=2, default=(640, 360))
    parser.add_argument("--frames", type=int, default=25, help="frame count")
    parser.add_argument(
        "--samples", type=int, nargs="+", default=(128, 192), help="Cycles sample counts that bracket RenderFlow's PSNR"
    )
    parser.add_argument("--model", default="")
    parser.add_argument("--cycles-device", help="as for `renderflow render`; OIDN also runs on it")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    protocol = EvaluationProtocol(size=tuple(options.size), cycles_device=options.cycles_device or "CPU")

    def score_method(name: str, render: Callable[[], ChwArray], rendered_frame_count: int = 1) -> MethodScore:
        image, seconds = time_render(render)
        score = MethodScore(
            name, seconds / rendered_frame_count, {SCORED_FRAME: compute_display_psnr(image, reference)}
        )
        print_row(name, f"{score.seconds_per_frame * options.frames:.0f}", f"{score.psnr:.2f}")
        return score

    with blender_addon.register_temporarily():
        with suppress_blender_output():
            scene = protocol.open_scene(options.scene)
            reference = to_finite_tensor(protocol.get_reference(scene, options.scene, SCORED_FRAME))
            scene = protocol.open_scene(options.scene)  # discards the state that the reference render left
            # Warm-up: with Persistent Data, later renders do not load the scene again.
            render_cycles(scene, SCORED_FRAME - 1, sample_count=1, seed=0)
        print_header(f"{options.frames} frames", "Seconds", f"PSNR of frame {SCORED_FRAME}")
        render_baseline = partial(render_cycles, scene, SCORED_FRAME, seed=SCORED_FRAME)
        baselines = [
            score_method(f"Cycles + OIDN, {sample_count} samples", partial(render_baseline, sample_count))
            for sample_count in sorted(options.samples)
        ]
        scene.renderflow.model = options.model
        renderflow_score = score_method("RenderFlow", partial(render_animation, scene, options.frames), options.frames)
        print(SavingsReport(renderflow_score, baselines).format_summary())
        scene.cycles.use_adaptive_sampling, scene.cycles.adaptive_threshold = True, ADAPTIVE_NOISE_THRESHOLD
        score_method("Cycles + OIDN, adaptive", partial(render_baseline, max(options.samples)))


if __name__ == "__main__":
    main()
