"""Measurement of RenderFlow's render time and error against Cycles + OIDN, on a sequence of the user's scene."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import mean
from typing import Any

import bpy
import numpy as np
from torch import Tensor
from tqdm import tqdm

from ...blender_addon.render.final import RenderJobState, activate_job
from ...blender_addon.render.planning import get_guide_samples, get_keyframe_samples
from ...capture.blend_files import render_still
from ...capture.console import suppress_blender_output
from ...capture.overrides import override_properties
from ...capture.session import HAS_DENOISER, compute_sampling_limits
from ...core.common.color import error_to_psnr, to_finite_tensor
from ...core.common.frame import ChwArray
from ...core.common.render_request import compute_render_seed
from ...errors import RenderFlowError
from ...exporters.contact_sheet import LabeledImage
from ...training.common.metrics import to_display_srgb
from ...training.evaluation.protocol import render_cycles
from .scene_options import get_enabled_view_layers

SCORED_FRAME_COUNT = 3
REFERENCE_SAMPLE_FACTOR = 4  # default reference sample count / keyframe sample count
MIDDLE_BASELINE_SAMPLE_DIVISOR = 3  # keyframe sample count / sample count of the middle baseline


@dataclass(frozen=True)
class MethodScore:
    """The render time and the error of one method."""

    name: str
    seconds_per_frame: float
    psnr_by_frame: dict[int, float]

    @property
    def psnr(self) -> float:
        return mean(self.psnr_by_frame.values())

    def to_json(self) -> dict[str, Any]:
        """Return this method's entry in `savings.json`."""
        return {"name": self.name, "seconds": self.seconds_per_frame, "psnr_by_frame": self.psnr_by_frame}


@dataclass(frozen=True)
class SavingsReport:
    """RenderFlow's score, and the scores of the Cycles + OIDN baselines in order of increasing sample count."""

    renderflow: MethodScore
    baselines: list[MethodScore]

    def estimate_equal_error_seconds(self) -> float:
        """Return the seconds per frame at which Cycles reaches RenderFlow's PSNR.

        The logarithm of the time is interpolated between the baselines, and is clamped to their range.
        """
        monotonic_psnrs = np.maximum.accumulate([baseline.psnr for baseline in self.baselines])
        log_seconds = [math.log(baseline.seconds_per_frame) for baseline in self.baselines]
        return math.exp(np.interp(self.renderflow.psnr, monotonic_psnrs, log_seconds))

    def format_summary(self) -> str:
        """Return a sentence that states RenderFlow's speedup at equal error."""
        speedup = self.estimate_equal_error_seconds() / self.renderflow.seconds_per_frame
        if self.renderflow.psnr > self.baselines[-1].psnr:
            error_clause = f"RenderFlow has less error than {self.baselines[-1].name}, and"
        else:
            error_clause = "At equal error, RenderFlow"
        speed_clause = f"{speedup:.1f} times faster" if speedup > 1 else f"{1 / speedup:.1f} times slower"
        return f"{error_clause} is {speed_clause} on this sequence."

    def to_json(self) -> dict[str, Any]:
        """Return the contents of `savings.json`."""
        return {
            "renderflow": self.renderflow.to_json(),
            "cycles": [baseline.to_json() for baseline in self.baselines],
            "verdict": self.format_summary(),
        }


def measure_savings(
    scene: bpy.types.Scene, frame_range: range, reference_sample_count: int | None
) -> tuple[SavingsReport, list[LabeledImage]]:
    """Score RenderFlow and up to three Cycles baselines on the first enabled view layer.

    `scene` must use the RenderFlow engine. Its settings are changed, and are not restored. Return the report, and the
    last scored frame of the reference and of each method as (3, H, W) sRGB images.
    """
    if not HAS_DENOISER:
        raise RenderFlowError("the Cycles baselines need OpenImageDenoise, which this Blender build lacks")
    scene.render.use_compositing = scene.render.use_sequencer = False
    view_layer, *other_layers = get_enabled_view_layers(scene)
    for other_layer in other_layers:
        other_layer.use = False
    keyframe_sample_count = get_keyframe_samples(scene, view_layer)
    baseline_sample_counts = {
        max(1, min(get_guide_samples(scene, view_layer), keyframe_sample_count)),
        max(1, keyframe_sample_count // MIDDLE_BASELINE_SAMPLE_DIVISOR),
        keyframe_sample_count,
    }
    scored_frames = sorted(
        {frame_range[len(frame_range) * index // (SCORED_FRAME_COUNT + 1)] for index in range(SCORED_FRAME_COUNT)}
    )
    renders = {"RenderFlow": render_sequence(scene, frame_range, scored_frames)}

    scene.cycles.use_layer_samples = "IGNORE"
    scene.cycles.denoiser = "OPENIMAGEDENOISE"
    view_layer.cycles.use_denoising = True
    render_baseline = partial(_render_with_cycles, scene, scored_frames, keyframe_sample_count)
    # The order is ascending because Cycles keeps the sample pattern of its largest render so far.
    for sample_count in sorted(baseline_sample_counts):
        renders[f"Cycles + OIDN at {sample_count} samples"] = render_baseline(sample_count)
    references, _ = render_baseline(reference_sample_count or REFERENCE_SAMPLE_FACTOR * keyframe_sample_count)

    scores = []
    labeled_images = [(f"Reference, frame {scored_frames[-1]}", to_display_srgb(references[-1], references[-1]))]
    for name, (images, seconds_per_frame) in renders.items():
        psnrs = map(compute_display_psnr, images, references)
        score = MethodScore(name, seconds_per_frame, dict(zip(scored_frames, psnrs, strict=True)))
        scores.append(score)
        labeled_images.append((f"{name}: {score.psnr:.1f} dB", to_display_srgb(images[-1], references[-1])))
    renderflow_score, *baseline_scores = scores
    return SavingsReport(renderflow_score, baseline_scores), labeled_images


def compute_display_psnr(image: Tensor, reference: Tensor) -> float:
    """Return the PSNR in dB of a (4, H, W) scene-linear `image`, measured in sRGB at the exposure of `reference`."""
    return error_to_psnr(to_display_srgb(image, reference) - to_display_srgb(reference, reference))


def time_render(render: Callable[[], ChwArray]) -> tuple[Tensor, float]:
    """Call `render` with Blender's output suppressed, and return its image and the wall time in seconds."""
    start_time = time.perf_counter()
    with suppress_blender_output():
        image = to_finite_tensor(render())
    return image, time.perf_counter() - start_time


def render_sequence(scene: bpy.types.Scene, frame_range: range, scored_frames: list[int]) -> tuple[list[Tensor], float]:
    """Render `frame_range` with RenderFlow, and return the (4, H, W) scene-linear images of `scored_frames`.

    Also return the amortized seconds per frame of a long sequence.
    """
    images = []
    with activate_job(RenderJobState(list(frame_range))) as job:
        for frame_number in tqdm(frame_range, "RenderFlow", unit="frame", disable=None, leave=False):
            with suppress_blender_output():
                image = render_still(scene, frame_number)
            if frame_number in scored_frames:
                images.append(to_finite_tensor(image))
    [sequence] = job.sequences.values()
    return images, sequence.eta_estimator.estimate_frame_seconds()


def _render_with_cycles(
    scene: bpy.types.Scene, frame_numbers: list[int], keyframe_sample_count: int, sample_count: int
) -> tuple[list[Tensor], float]:
    """Return the denoised (4, H, W) scene-linear images of `frame_numbers`, and the mean seconds per frame.

    The scene's noise threshold and time limit are scaled for `sample_count` / `keyframe_sample_count` of its budget.
    """
    images, durations = [], []
    sampling_limits = compute_sampling_limits(scene, sample_count / keyframe_sample_count, sample_count, sample_count)
    with override_properties(lambda: scene.cycles, **sampling_limits):
        description = f"Cycles, {sample_count} samples"
        for frame_number in tqdm(frame_numbers, description, unit="frame", disable=None, leave=False):
            seed = compute_render_seed(sample_count, frame_number, "reference")
            image, seconds = time_render(partial(render_cycles, scene, frame_number, sample_count, seed))
            images.append(image)
            durations.append(seconds)
    return images, mean(durations)
