"""Estimate, from a render with few samples, how many samples Cycles takes for a frame and how noisy it ends up."""

import math
from typing import NamedTuple

import torch.nn.functional as F

from ..common.color import compute_auto_exposure, error_to_psnr, linear_to_srgb, to_finite_tensor
from ..common.frame import RGB, ChwArray
from ..common.render_request import AdaptiveSampling

SURVEY_SAMPLE_COUNT = 8
SAMPLE_COUNT_CORRECTION = 1.5  # few samples miss rare bright paths; fitted to Cycles' counts on the demo scene
# Constants of Cycles' adaptive sampling.
THRESHOLD_SCALE = 5  # from the scene's noise threshold to that of a pixel's error
SAMPLE_STEP = 16  # between two checks of a pixel


class NoiseSurvey(NamedTuple):
    mean_sample_count: float  # per pixel, in Cycles' own render
    psnr: float  # dB, of the survey's raw image

    @property
    def final_psnr(self) -> float:
        """The PSNR of Cycles' own render before denoising."""
        return self.psnr + 10 * math.log10(self.mean_sample_count / SURVEY_SAMPLE_COUNT)


def survey_noise(raw: ChwArray, denoised: ChwArray, sampling: AdaptiveSampling) -> NoiseSurvey:
    """Extrapolate from the scene-linear (4, H, W) `raw` and `denoised` images of `SURVEY_SAMPLE_COUNT` samples.

    Cycles' Sample Count pass cannot replace this, since it is relative to a maximum that Cycles does not report.
    """
    noisy, clean = (to_finite_tensor(image)[RGB].clamp(min=0) for image in (raw, denoised))
    mean_sample_count = float(sampling.max_sample_count)
    if sampling.is_enabled:
        intensity = clean.sum(0, keepdim=True)
        error = (noisy - clean).abs().sum(0, keepdim=True) / (intensity.sqrt().maximum(intensity) + 1e-4)
        error = F.max_pool2d(error, 3, 1, 1)  # a pixel is sampled until its neighbors have converged too
        relative_error = error / (THRESHOLD_SCALE * sampling.threshold)
        sample_counts = SAMPLE_COUNT_CORRECTION * SURVEY_SAMPLE_COUNT * relative_error.square()
        sample_counts = SAMPLE_STEP * (sample_counts.clamp(min=sampling.min_sample_count) / SAMPLE_STEP).ceil()
        mean_sample_count = float(sample_counts.clamp(max=sampling.max_sample_count).mean())
    exposure = compute_auto_exposure(clean)
    psnr = error_to_psnr(linear_to_srgb(noisy * exposure) - linear_to_srgb(clean * exposure))
    return NoiseSurvey(mean_sample_count, psnr)
