"""Score Cryptomatte coverage against a converged Cycles render, and time the render of camera rays.

    python benchmarks/mattes.py SCENE.blend... [--size 320 176] [--samples 128] [--reference-samples 2048]

A render's coverage is scored as one matte per object. The reference has no bounces, which do not change coverage.
"""

import argparse
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import bpy
import numpy as np
from markdown_tables import print_header, print_row

from renderflow import blender_addon
from renderflow.blender_addon.render import mattes
from renderflow.blender_addon.settings import ENGINE_ID
from renderflow.capture.blend_files import run_render, set_output_format
from renderflow.capture.console import suppress_blender_output
from renderflow.capture.frame import render_camera_rays
from renderflow.capture.session import CyclesSession
from renderflow.core.common.frame import ChwArray
from renderflow.exporters.exr import read_passes
from renderflow.training.evaluation.protocol import REFERENCE_SEED, EvaluationProtocol

FRAME_NUMBERS = range(11, 13)  # a frame between keyframes, and a keyframe
KEYFRAME_INTERVAL = 2
GUIDE_SAMPLE_DIVISOR = 8


def render_ranks(scene: bpy.types.Scene, engine: str, sample_count: int) -> list[ChwArray]:
    """Render `FRAME_NUMBERS`, and return the (ranks, 2, H, W) object IDs and coverages of each."""
    scene.render.engine, scene.cycles.samples = engine, sample_count
    with tempfile.TemporaryDirectory() as directory, suppress_blender_output():
        scene.render.filepath = f"{directory}/"
        run_render(animation=True)
        frames = [read_passes(path)[0] for path in sorted(Path(directory).iterdir())]
    layers = [[passes[name] for name in sorted(passes) if name.startswith("CryptoObject")] for passes in frames]
    # The reader sorts the channels "rgba" as it finds them in the file, which is alphabetically.
    return [np.concatenate([layer[::-1].reshape(2, 2, *layer.shape[1:]) for layer in frame]) for frame in layers]


def compute_coverage_psnr(ranks: ChwArray, reference: ChwArray) -> float:
    """Return the PSNR in dB of the squared coverage error of all objects in a pixel."""

    def correlate(first: ChwArray, second: ChwArray) -> float:
        is_same_object = first[:, None, 0] == second[None, :, 0]
        return float((is_same_object * first[:, None, 1] * second[None, :, 1]).sum((0, 1), np.float64).mean())

    squared_error = correlate(ranks, ranks) + correlate(reference, reference) - 2 * correlate(ranks, reference)
    return float(-10 * np.log10(squared_error))


def score_scene(scene: bpy.types.Scene, sample_count: int, reference_sample_count: int) -> list[str]:
    """Return the cells of one scene's row."""
    scene.frame_start, scene.frame_end = FRAME_NUMBERS[0], FRAME_NUMBERS[-1]
    scene.view_layers[0].use_pass_cryptomatte_object, scene.renderflow.keyframe_interval = True, KEYFRAME_INTERVAL
    scene.cycles.use_denoising = scene.renderflow.use_denoiser = False
    set_output_format(scene, "exr")
    scene.render.image_settings.color_depth = "32"
    camera_ray_seconds, full_seconds = [], []

    def time_camera_rays(session: CyclesSession, sample_count: int, seed: int) -> None:
        start_time = time.process_time()
        session.render_samples(sample_count, seed, denoise=False)
        full_seconds.append(time.process_time() - start_time)
        render_camera_rays(session, sample_count, seed)
        camera_ray_seconds.append(time.process_time() - start_time - full_seconds[-1])

    with patch.object(mattes, "render_camera_rays", time_camera_rays):
        renders = [render_ranks(scene, ENGINE_ID, sample_count)]
    renders += [render_ranks(scene, "CYCLES", count) for count in (sample_count, sample_count // GUIDE_SAMPLE_DIVISOR)]
    scene.cycles.max_bounces, scene.cycles.seed = 0, REFERENCE_SEED
    references = render_ranks(scene, "CYCLES", reference_sample_count)
    cells = [" / ".join(f"{psnr:.1f}" for psnr in map(compute_coverage_psnr, ranks, references)) for ranks in renders]
    return [*cells, f"{min(camera_ray_seconds) / min(full_seconds):.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--size", type=int, nargs=2, default=(320, 176))
    parser.add_argument("--samples", type=int, default=128)
    parser.add_argument("--reference-samples", type=int, default=2048)
    options = parser.parse_args()
    blender_addon.register()
    print_header(
        "Scene", "RenderFlow, dB", "Cycles, dB", "Cycles at the guide's samples, dB", "CPU time of camera rays"
    )
    for path in options.scenes:
        with suppress_blender_output():
            scene = EvaluationProtocol(tuple(options.size)).open_scene(path)
        print_row(path.stem, *score_scene(scene, options.samples, options.reference_samples))
    blender_addon.unregister()


if __name__ == "__main__":
    main()
