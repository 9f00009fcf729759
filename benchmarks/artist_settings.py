"""RenderFlow's defaults against Cycles + OIDN, with the adaptive sampling that artists use.

    python benchmarks/artist_settings.py SCENE.blend... [--settings typical factory] [--frames 0 32] [--size 320 176]

Both engines render the range with Persistent Data, by Render Animation or by the command line, and one frame by Render
Image. `heavy_scene.py` writes a scene whose updates take time. On a GPU:

    python benchmarks/artist_settings.py white_room.blend --settings fixed --size 1920 1080 --cycles-device CUDA
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import bpy
import torch
from markdown_tables import print_header, print_row
from timing import BYTES_PER_GIGABYTE, measure_command, measure_seconds
from torch import Tensor

from renderflow import blender_addon
from renderflow.blender_addon.settings import ENGINE_ID
from renderflow.capture import session
from renderflow.capture.blend_files import render_still, run_render, save_blend_copy, set_output_format
from renderflow.capture.console import suppress_blender_output
from renderflow.capture.frame import capture_frame
from renderflow.capture.headless import run_in_session
from renderflow.core.common.color import error_to_psnr, to_finite_tensor
from renderflow.core.common.render_request import RenderRequest
from renderflow.exporters.exr import read_combined
from renderflow.outputs.file_names import CYCLES_SUFFIX
from renderflow.training.common.metrics import compute_temporal_psnr, to_display_srgb
from renderflow.training.evaluation.protocol import SCORED_FRAMES, EvaluationProtocol

SAMPLING_SETTINGS = {"typical": (256, 0.05), "factory": (4096, 0.01), "fixed": (128, 0.0)}  # samples, noise threshold
ENGINES = {"Cycles + OIDN": "CYCLES", "RenderFlow": ENGINE_ID}
MOTION_REQUEST = RenderRequest("guide", 16, seed=0, denoise=False)


def load_ground_truth(protocol: EvaluationProtocol, blend_path: Path) -> tuple[Tensor, Tensor]:
    """Return the (2, 4, H, W) references of the scored frames, and the (4, H, W) motion vectors of the first."""
    scene = protocol.open_scene(blend_path)
    references = [to_finite_tensor(protocol.get_reference(scene, blend_path, number)) for number in SCORED_FRAMES]
    scene.frame_set(SCORED_FRAMES[0])
    frame = run_in_session(scene, partial(capture_frame, request=MOTION_REQUEST, with_world=False, with_motion=True))
    assert frame.gbuffers.motion is not None
    return torch.stack(references), to_finite_tensor(frame.gbuffers.motion)


class RangeResult(NamedTuple):
    images: Tensor  # (2, 4, H, W): the scored frames
    seconds: float
    seconds_outside_cycles: float | None = None  # RenderFlow's own work, if it ran in this process


def read_scored_frames(directory: str, suffix: str = ".exr") -> Tensor:
    paths = [Path(directory, f"{frame_number:04}{suffix}") for frame_number in SCORED_FRAMES]
    return torch.stack([to_finite_tensor(read_combined(path)) for path in paths])


def render_in_blender(scene: bpy.types.Scene, options: argparse.Namespace) -> RangeResult:
    """Run Render Animation."""
    set_output_format(scene, "exr")
    cycles_seconds, run_cycles = [], session.run_cycles

    def time_cycles(*arguments: object) -> None:
        cycles_seconds.append(measure_seconds(partial(run_cycles, *arguments)))

    with tempfile.TemporaryDirectory() as output_directory, patch.object(session, "run_cycles", time_cycles):
        scene.render.filepath = f"{output_directory}/"
        seconds = measure_seconds(partial(run_render, animation=True))
        images = read_scored_frames(output_directory)
    return RangeResult(images, seconds, seconds - sum(cycles_seconds) if cycles_seconds else None)


def render_by_command(scene: bpy.types.Scene, options: argparse.Namespace) -> RangeResult:
    """Run `renderflow render` on a copy of the scene. The time includes the start of the process."""
    is_cycles = scene.render.engine == "CYCLES"
    with tempfile.TemporaryDirectory() as directory:
        blend_path = Path(directory, "scene.blend")
        save_blend_copy(blend_path)
        flags = ["--cycles-device", options.cycles_device, *(["--cycles"] if is_cycles else [])]
        seconds = measure_command("render", blend_path, "-o", directory, *flags).wall_seconds
        return RangeResult(read_scored_frames(directory, CYCLES_SUFFIX if is_cycles else ".exr"), seconds)


INTERFACES = {"animation": render_in_blender, "command-line": render_by_command}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--settings", nargs="+", choices=SAMPLING_SETTINGS, default=["typical", "factory"])
    parser.add_argument("--preset", choices=("MATCH_CYCLES", "DRAFT", "BEST"), default="MATCH_CYCLES")
    parser.add_argument("--interface", choices=INTERFACES, default="animation")
    parser.add_argument("--frames", type=int, nargs=2, default=(1, 33), help="first and last; must include 11 and 12")
    parser.add_argument(
        "--cycles-frames", type=int, nargs=2, help="a shorter range for Cycles, whose time is then extrapolated"
    )
    parser.add_argument("--no-still", action="store_true", help="skip Render Image")
    parser.add_argument("--size", type=int, nargs=2, default=(320, 176))
    parser.add_argument("--reference-samples", type=int, default=2048)
    parser.add_argument("--locked", action="store_true", help="add no camera orbit to a scene without animation")
    parser.add_argument("--cycles-device", default="CPU", help="as for `renderflow render`")
    return parser.parse_args()


def score_scene(protocol: EvaluationProtocol, blend_path: Path, options: argparse.Namespace) -> None:
    """Print one row for each of the sampling settings and each engine."""
    with suppress_blender_output():
        references, motion = load_ground_truth(protocol, blend_path)
    to_srgb = partial(to_display_srgb, reference=references[-1])
    for settings_name in options.settings:
        for engine_name, engine_id in ENGINES.items():
            first_frame, last_frame = (engine_id == "CYCLES" and options.cycles_frames) or options.frames
            with suppress_blender_output():
                scene = protocol.open_scene(blend_path)
                scene.render.engine, cycles = engine_id, scene.cycles
                scene.renderflow.preset = options.preset
                scene.frame_start, scene.frame_end, scene.frame_step = first_frame, last_frame, 1
                cycles.samples, cycles.adaptive_threshold = SAMPLING_SETTINGS[settings_name]
                cycles.use_adaptive_sampling, cycles.adaptive_min_samples = cycles.adaptive_threshold > 0, 0
                cycles.use_denoising = True
                result = INTERFACES[options.interface](scene, options)
                still = None if options.no_still else to_finite_tensor(render_still(scene, SCORED_FRAMES[-1]))
            errors, frame_count = to_srgb(result.images) - to_srgb(references), last_frame - first_frame + 1
            values = (
                result.seconds / frame_count,
                result.seconds_outside_cycles and result.seconds_outside_cycles / frame_count,
                error_to_psnr(errors),
                compute_temporal_psnr(errors, motion),
                None if still is None else error_to_psnr(to_srgb(still) - to_srgb(references[-1])),
            )
            cells = ("" if value is None else f"{value:.2f}" for value in values)
            print_row(blend_path.stem, settings_name, engine_name, *cells)


def main() -> None:
    options = parse_options()
    protocol = EvaluationProtocol(
        size=tuple(options.size),
        reference_sample_count=options.reference_samples,
        is_camera_locked=options.locked,
        cycles_device=options.cycles_device,
    )
    time_columns = ("Seconds per frame", "Outside Cycles")
    print_header("Scene", "Settings", "Engine", *time_columns, "PSNR", "Temporal PSNR", "PSNR of a still")
    with blender_addon.register_temporarily():
        for blend_path in options.scenes:
            score_scene(protocol, blend_path, options)
    if torch.cuda.is_initialized():
        print(f"Peak GPU memory of torch: {torch.cuda.max_memory_reserved() / BYTES_PER_GIGABYTE:.2f} GB")


if __name__ == "__main__":
    main()
