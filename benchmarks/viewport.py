"""Compare the viewport with Cycles' viewport and EEVEE in a light drag, a material edit, playback and an orbit.

    python benchmarks/viewport.py SCENE.blend... [--size 320x176] [--samples 256] [--fps 15] [-o DIRECTORY]

The viewport runs in real time without a window, and is scored on the first redraw after each step. Cycles gets the
same time per step, and each step a whole frame ahead. It prints a Markdown table, and writes a strip for each action.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from unittest.mock import patch

import bpy
import torch
import torch.nn.functional as F
from viewport_actions import ACTIONS, STEP_COUNT
from viewport_speed import parse_size

from cycles import engine as cycles_engine

from renderflow.blender_addon import register_temporarily
from renderflow.blender_addon.viewport.controller import ViewportController
from renderflow.capture.blend_files import match_viewport_to_render
from renderflow.capture.console import suppress_blender_output
from renderflow.capture.viewport.cycles_session import DrawContext
from renderflow.core.common.color import error_to_psnr, to_finite_tensor
from renderflow.core.common.frame import ChwArray
from renderflow.exporters.contact_sheet import LabeledImage, write_contact_sheet
from renderflow.exporters.exr import read_combined, write_combined
from renderflow.training.common.metrics import to_display_srgb
from renderflow.training.evaluation.protocol import REFERENCE_SEED, EvaluationProtocol, render_cycles, render_eevee
from tests.helpers.headless_viewport import HeadlessViewport, open_headless_viewport

SCORED_STEPS = (STEP_COUNT,)
VIEWPORT_SAMPLE_COUNT = 16
EEVEE_SAMPLE_COUNT = 4  # its viewport adds one sample per frame, and restarts at each edit
POLL_INTERVAL = 0.03  # seconds
CYCLES_WARMUP_SECONDS = 1
EDGE_CONTRAST = 0.15  # the range of display values in 3x3 pixels of the reference
EDGE_RADIUS = 2  # pixels

ImagesByAction = dict[str, list[ChwArray]]  # scene-linear (4, H, W), at `SCORED_STEPS`


class ViewportBenchmark:
    """One scene, its actions, and their reference images."""

    def __init__(self, path: Path, protocol: EvaluationProtocol) -> None:
        self.path, self.protocol = path, protocol
        scene = self.scene = protocol.open_scene(path)
        match_viewport_to_render(scene)
        camera_data, pose = scene.camera.data, scene.camera.matrix_world.normalized()
        camera_data.shift_x = camera_data.shift_y = 0
        camera_data.dof.use_dof = scene.render.use_motion_blur = False
        scene.timeline_markers.clear()
        scene.camera = bpy.data.objects.new("View", camera_data)
        scene.collection.objects.link(scene.camera)
        scene.camera.matrix_world = pose
        scene.cycles.preview_samples, scene.cycles.use_preview_adaptive_sampling = VIEWPORT_SAMPLE_COUNT, False
        self.actions = {name: create_action(scene) for name, create_action in ACTIONS.items()}
        scene.frame_set(scene.frame_current)
        sample_count = protocol.reference_sample_count
        self.references = self._render_cached(
            str(sample_count), lambda: render_cycles(scene, scene.frame_current, sample_count, REFERENCE_SEED)
        )

    def render_eevee_baseline(self) -> ImagesByAction:
        scene = self.scene
        return self._render_cached("eevee", lambda: render_eevee(scene, scene.frame_current, EEVEE_SAMPLE_COUNT))

    def run_renderflow(self, frame_rate: int) -> tuple[ImagesByAction, dict[str, float]]:
        """Return the images, and the mean seconds per step of each action. Each starts from a converged view.

        The interval of `frame_rate` is added to each draw: software OpenGL holds the GIL, which blocks the network.
        """
        self.scene.renderflow.viewport_fps, images, step_seconds = frame_rate, {}, {}

        def draw_step() -> ChwArray:
            image = viewport.draw()
            time.sleep(1 / frame_rate)
            return image

        with open_headless_viewport(self.scene) as viewport:
            for name in self.actions:
                viewport.draw_until_converged()
                start_time = time.perf_counter()
                images[name] = self._run_action(viewport, name, draw_step)
                step_seconds[name] = (time.perf_counter() - start_time) / STEP_COUNT
        return images, step_seconds

    def run_cycles_baseline(self, step_seconds: dict[str, float], *, use_denoising: bool) -> ImagesByAction:
        """Return the images of Cycles' own viewport, with `step_seconds` for each step of an action."""

        def draw_step() -> ChwArray:
            """Redraw often, so that Cycles accepts the step as early as it can."""
            deadline = time.perf_counter() + step_seconds[name]
            while time.perf_counter() < deadline:
                viewport.draw(draw_cycles_view)
                time.sleep(max(min(POLL_INTERVAL, deadline - time.perf_counter()), 0))
            return viewport.draw(draw_cycles_view)

        self.scene.cycles.use_preview_denoising, self.scene.cycles.preview_denoising_start_sample = use_denoising, 1
        images = {}
        with (
            patch.object(ViewportController, "update", staticmethod(sync_cycles_scene)),
            open_headless_viewport(self.scene) as viewport,
        ):
            for name in self.actions:
                while not viewport.draw(draw_cycles_view).any():
                    time.sleep(POLL_INTERVAL)
                time.sleep(CYCLES_WARMUP_SECONDS)
                viewport.draw(draw_cycles_view)
                images[name] = self._run_action(viewport, name, draw_step)
        return images

    def _run_action(self, viewport: HeadlessViewport, name: str, draw_step: Callable[[], ChwArray]) -> list[ChwArray]:
        """Return the images of `draw_step` at `SCORED_STEPS`, and restore the scene."""
        images = {}
        for step in (*range(1, STEP_COUNT + 1), 0):
            self.actions[name](step)
            viewport.set_pose(self.scene.camera.matrix_world)
            if step:
                images[step] = draw_step()
        return [images[step] for step in SCORED_STEPS]

    def _render_cached(self, cache_key: str, render_image: Callable[[], ChwArray]) -> ImagesByAction:
        """Return the result of `render_image` at the scored steps of each action, through the protocol's cache."""
        images: ImagesByAction = {name: [] for name in self.actions}
        for name, apply_step in self.actions.items():
            for step in SCORED_STEPS:
                path = self.protocol.get_cache_path(self.path, f"viewport-{name}-{cache_key}-{step}")
                if not path.exists():
                    apply_step(step)
                    write_combined(path, render_image())
                    apply_step(0)
                images[name].append(read_combined(path))
        return images


def draw_cycles_view(draw_context: DrawContext) -> None:
    """Draw as Cycles' engine does. Blender would repeat an update that Cycles has declined."""
    engine, context, depsgraph = draw_context
    cycles_engine.view_draw(engine, depsgraph, context.region, context.space_data, context.region_data)
    cycles_engine.sync(engine, depsgraph, bpy.data)


def sync_cycles_scene(draw_context: DrawContext) -> None:
    engine, _, depsgraph = draw_context
    cycles_engine.reset(engine, bpy.data, depsgraph)
    cycles_engine.sync(engine, depsgraph, bpy.data)


def convert_to_display(image: ChwArray, reference: ChwArray) -> torch.Tensor:
    return to_display_srgb(to_finite_tensor(image), to_finite_tensor(reference))


def score_image(image: ChwArray, reference: ChwArray) -> tuple[float, float]:
    """Return the display-referred PSNR in dB of the whole image, and of the pixels near the reference's edges."""
    expected = convert_to_display(reference, reference)
    error = convert_to_display(image, reference) - expected
    contrast = (F.max_pool2d(expected, 3, 1, 1) + F.max_pool2d(-expected, 3, 1, 1)).amax(0, keepdim=True)
    edge_mask = F.max_pool2d(contrast, 2 * EDGE_RADIUS - 1, 1, EDGE_RADIUS - 1)[0] > EDGE_CONTRAST
    return error_to_psnr(error), error_to_psnr(error[:, edge_mask])


def format_score(images: list[ChwArray], references: list[ChwArray]) -> str:
    """Format the mean PSNR, and in parentheses that near edges."""
    psnr, edge_psnr = map(mean, zip(*map(score_image, images, references), strict=True))
    return f"{psnr:.1f} ({edge_psnr:.1f})"


def evaluate_scene(benchmark: ViewportBenchmark, frame_rate: int) -> dict[str, list[LabeledImage]]:
    """Print a table row for each action, and return the row of its strip, which shows the last step."""
    eevee_images = benchmark.render_eevee_baseline()
    renderflow_images, step_seconds = benchmark.run_renderflow(frame_rate)
    methods = {
        "Cycles": benchmark.run_cycles_baseline(step_seconds, use_denoising=False),
        "Cycles + OIDN": benchmark.run_cycles_baseline(step_seconds, use_denoising=True),
        "EEVEE": eevee_images,
        "RenderFlow": renderflow_images,
    }
    strip_rows = {}
    for name, references in benchmark.references.items():
        cells = " | ".join(format_score(images[name], references) for images in methods.values())
        print(f"| {benchmark.path.stem} | {name} | {step_seconds[name] * 1000:.0f} | {cells} |", flush=True)
        strip_rows[name] = [
            (label, convert_to_display(images[name][-1], references[-1]))
            for label, images in {**methods, "Converged": benchmark.references}.items()
        ]
    return strip_rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, default=Path("viewport-benchmark"))
    parser.add_argument("--size", type=parse_size, default=(320, 176))
    parser.add_argument("--samples", type=int, default=256, help="of the references")
    parser.add_argument("--fps", type=int, default=15)
    parser.add_argument("--model", default="")
    options = parser.parse_args()
    protocol = EvaluationProtocol(options.size, options.samples, is_camera_locked=True)
    print("| Scene | Action | ms per step | Cycles | Cycles + OIDN | EEVEE | RenderFlow |\n" + "|---" * 7 + "|")
    strip_rows = []
    with suppress_blender_output(), register_temporarily():
        for path in options.scenes:
            benchmark = ViewportBenchmark(path, protocol)
            benchmark.scene.renderflow.model = options.model
            strip_rows.append(evaluate_scene(benchmark, options.fps))
    for name in ACTIONS:
        write_contact_sheet(options.output / f"{name}.png", [rows[name] for rows in strip_rows])


if __name__ == "__main__":
    main()
