"""Image quality metrics of RenderFlow and its baselines, on single frames of a .blend file."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import mean

import bpy
import flip_evaluator
import torch
from skimage.metrics import structural_similarity
from torch import Tensor

from ...capture.device_report import DeviceReport, build_device_report
from ...capture.frame import capture_frame
from ...capture.headless import run_in_session
from ...capture.session import CyclesSession
from ...core.common.color import compute_auto_exposure, error_to_psnr, linear_to_srgb, to_finite_tensor
from ...core.common.frame import Frame
from ...core.common.render_request import RenderRequest, build_guide_request
from ...core.pipeline import Pipeline
from ...core.render.preprocessing import build_render_inputs
from ...errors import RenderFlowError
from ...exporters.contact_sheet import LabeledImage
from ...models.devices import CPU
from ...models.modules.image_ops import ALPHA, RGB
from ..common.lpips import MIN_IMAGE_SIZE, Lpips
from ..common.metrics import compute_temporal_psnr
from .protocol import SCORED_FRAMES, EvaluationProtocol, render_cycles, render_eevee

RELATIVE_ERROR_OFFSET = 0.05  # bounds the relative HDR error in dark pixels

MethodMetrics = dict[str, dict[str, float]]  # by method, then by metric
CapturedFrames = dict[tuple[int, int], Frame]  # by guide sample count and frame number


class StillEvaluator:
    """Scores `pipeline` and Cycles + OIDN at every one of `guide_sample_counts`, where 0 is paper mode."""

    def __init__(
        self, protocol: EvaluationProtocol, pipeline: Pipeline, guide_sample_counts: Sequence[int], with_eevee: bool
    ) -> None:
        width, height = protocol.size
        if min(width, height) < MIN_IMAGE_SIZE:
            raise RenderFlowError(f"--size must be at least {MIN_IMAGE_SIZE} pixels for LPIPS, got {width}x{height}")
        self.protocol = protocol
        self.pipeline = pipeline
        self.guide_sample_counts = list(dict.fromkeys(guide_sample_counts))
        self.with_eevee = with_eevee
        self.device_report: DeviceReport | None = None  # of the latest scene
        self._lpips = Lpips()

    def score_scene(self, path: Path) -> tuple[MethodMetrics, list[LabeledImage]]:
        """Return the metrics of every method over SCORED_FRAMES, and sRGB previews of the last of those frames."""
        scene = self.protocol.open_scene(path)
        self.device_report = build_device_report(scene, self.pipeline.device.type)
        references = torch.stack(
            [to_finite_tensor(self.protocol.get_reference(scene, path, frame_number)) for frame_number in SCORED_FRAMES]
        )
        frames = run_in_session(scene, self._capture_frames)
        exposure = compute_auto_exposure(references[-1, RGB])
        motion = frames[self.guide_sample_counts[0], SCORED_FRAMES[0]].gbuffers.motion
        assert motion is not None
        metrics: MethodMetrics = {}
        previews = [(f"{path.stem}: reference", linear_to_srgb(references[-1, RGB] * exposure))]
        for method, images in self._render_methods(scene, frames).items():
            metrics[method] = self._compute_metrics(torch.stack(images), references, exposure, to_finite_tensor(motion))
            previews.append((f"{method}: {metrics[method]['psnr']:.1f} dB", linear_to_srgb(images[-1][RGB] * exposure)))
        return metrics, previews

    def _capture_frames(self, session: CyclesSession) -> CapturedFrames:
        frames = {}
        for frame_number in SCORED_FRAMES:
            session.engine.frame_set(frame_number, 0)
            for sample_count in self.guide_sample_counts:
                frames[sample_count, frame_number] = capture_frame(
                    session, _build_request(sample_count, frame_number), with_world=sample_count == 0, with_motion=True
                )
        return frames

    def _render_methods(self, scene: bpy.types.Scene, frames: CapturedFrames) -> dict[str, list[Tensor]]:
        """Return the (4, H, W) scene-linear images of SCORED_FRAMES, by method."""
        images = defaultdict(list)
        for (sample_count, frame_number), frame in frames.items():
            prediction = to_finite_tensor(self.pipeline.render(frame))
            if frame.guide is None:
                inputs, exposure = build_render_inputs(frame, CPU)
                images["Deferred shading"].append(torch.cat([inputs.initial_estimate[0] / exposure, inputs.alpha[0]]))
                images["Paper mode"].append(prediction)
                continue
            # The baseline uses the seed of the guide, so that both methods start from the same noise.
            baseline = render_cycles(scene, frame_number, sample_count, _build_request(sample_count, frame_number).seed)
            raw_prediction = self.pipeline.render(frame.drop_denoised_guide())
            images[f"Cycles + OIDN {sample_count}"].append(to_finite_tensor(baseline))
            images[f"RenderFlow {sample_count}"].append(prediction)
            images[f"RenderFlow {sample_count} raw"].append(to_finite_tensor(raw_prediction))
        if self.with_eevee:
            images["EEVEE"] = [to_finite_tensor(render_eevee(scene, frame_number)) for frame_number in SCORED_FRAMES]
        return images

    def _compute_metrics(self, images: Tensor, references: Tensor, exposure: float, motion: Tensor) -> dict[str, float]:
        """Compare two consecutive frames, as (2, 4, H, W) scene-linear RGBA. `motion` is that of the first frame."""
        color, target_color = images[:, RGB] * exposure, references[:, RGB] * exposure
        predicted_srgb, target_srgb = linear_to_srgb(color), linear_to_srgb(target_color)
        error = predicted_srgb - target_srgb
        hwc_pairs = [
            [image.permute(1, 2, 0).contiguous().numpy() for image in pair]
            for pair in zip(target_srgb, predicted_srgb, strict=True)
        ]
        return {
            "psnr": error_to_psnr(error),
            "ssim": mean(float(structural_similarity(*pair, channel_axis=2, data_range=1)) for pair in hwc_pairs),
            "lpips": float(self._lpips(predicted_srgb, target_srgb).mean()),
            "flip": mean(float(flip_evaluator.evaluate(*pair, "LDR")[1]) for pair in hwc_pairs),
            "flicker": compute_temporal_psnr(error, motion),
            "hdr_error": float(((color - target_color).abs() / (target_color.abs() + RELATIVE_ERROR_OFFSET)).mean()),
            "alpha_error": float((images[:, ALPHA] - references[:, ALPHA]).abs().mean()),
        }


def _build_request(sample_count: int, frame_number: int) -> RenderRequest:
    return build_guide_request(sample_count, 0, frame_number, denoise=True)  # with a user seed of 0
