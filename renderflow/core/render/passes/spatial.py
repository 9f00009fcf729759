"""Spatial filtering: edge-avoiding wavelets (Dammertz et al. 2010), with kernels that all passes share.

The kernels stop at the edges of the surface and of the final image, which has no noise. Each pass then keeps as much of
each frequency band as stands out from its noise, so a sharp shadow survives beside blurred indirect light.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ....models.modules.kernel_prediction import FINE_TAPS, TapOffsets, sum_weighted_taps
from .temporal import compute_mean_square


class BandGain(NamedTuple):
    """The coefficients of the logit of the fraction of a band that is kept. Each multiplies a log ratio of energies."""

    bias: float
    over_finest_band: float  # the band over the pass's finest band, which is mostly noise
    over_image_noise: float  # the band over the noise of the whole image, which bounds that of any pass
    smoothness: float  # the pass over its finest band
    temporal_bias: float  # this and the next one apply where the sources have independent noise
    over_variance: float  # the band over the pass's variance between the sources


class NoiseLevel(NamedTuple):
    """What is known about the noise of a term of the final image, as (1, H, W) images."""

    log_image_noise: Tensor  # the log energy of the accumulated noisy image minus the final image
    variance: Tensor  # of the term, from the differences between its sources
    independence: Tensor  # from 0, for a single source or sources with the same noise, to 1


# The constants below were fitted on generated scenes.
BAND_GAINS = (
    BandGain(-1.9, 0.0, 1.14, -0.03, 0.65, 2.2),
    BandGain(2.4, 3.9, 0.29, 0.02, 1.0, 1.14),
    BandGain(3.9, 1.9, 0.35, 0.33, 1.5, 0.61),
    BandGain(5.6, 1.1, 0.22, 0.28, 1.2, 0.37),
)
# Per unit of difference in the albedo, the normal, the log distance and the lighting.
FEATURE_FALLOFFS = (*[0.65] * 3, *[1.25] * 3, 4.8, *[2.0] * 3)
FALLOFF_RATIO = 0.68  # from one level to the next
TAP_FALLOFF = 0.95  # per step from the center, horizontally or vertically
MAX_LOG_SMOOTHNESS = 8
MIN_ENERGY = 1e-10  # at the exposure of middle gray
OUTSIDE_FEATURE = 1e4  # gives the taps outside the image no weight
MAX_FEATURE_DISTANCE = 50  # avoids denormal weights


def build_kernels(surface: Tensor, log_lighting: Tensor) -> list[Tensor]:
    """Return each level's (9, H, W) normalized kernels, from the (7, H, W) `surface` and (3, H, W) `log_lighting`."""
    features = torch.cat([surface, log_lighting]).mul_(surface.new_tensor(FEATURE_FALLOFFS)[:, None, None])
    _, height, width = features.shape
    margin = 2 ** (len(BAND_GAINS) - 1)
    padded_features = F.pad(features, (margin,) * 4, value=OUTSIDE_FEATURE)
    tap_distances = features.new_tensor([TAP_FALLOFF * (abs(y) + abs(x)) for y, x in FINE_TAPS])[:, None, None]
    kernels = []
    for level in range(len(BAND_GAINS)):
        distances = features.new_zeros(len(FINE_TAPS), height, width)
        for distance, (y, x) in zip(distances, _get_tap_offsets(level), strict=True):
            neighbors = padded_features[:, margin + y : margin + y + height, margin + x : margin + x + width]
            for neighbor, center in zip(neighbors, features, strict=True):  # by channel, for the CPU's cache
                distance += (neighbor - center).abs_()
        kernel = distances.mul_(FALLOFF_RATIO**level).add_(tap_distances).clamp_(max=MAX_FEATURE_DISTANCE).neg_().exp_()
        kernels.append(kernel.div_(kernel.sum(0)))
    return kernels


def compute_log_energy(image: Tensor, blur_count: int = 2) -> Tensor:
    """Return the (1, H, W) logarithm of the local mean square of a (C, H, W) `image`."""
    return compute_mean_square(image, blur_count).add_(MIN_ENERGY).log_()


def filter_image(image: Tensor, albedo: Tensor, kernels: list[Tensor], noise: NoiseLevel | None) -> Tensor:
    """Denoise a (3, H, W) `image`, demodulated by a positive `albedo`, at the exposure of middle gray.

    `noise` is None if `image` is not part of the final image.
    """
    lighting, kept_detail = image / albedo, torch.zeros_like(image)
    for level, (kernel, gain) in enumerate(zip(kernels, BAND_GAINS, strict=True)):
        blurred = sum_weighted_taps(lighting, kernel, _get_tap_offsets(level))
        band = lighting.sub_(blurred).mul_(albedo)
        log_energy = compute_log_energy(band)
        if level == 0:
            log_finest_energy = log_energy
            smoothness = compute_log_energy(blurred * albedo, blur_count=1).sub_(log_energy)
            smoothness.clamp_(-MAX_LOG_SMOOTHNESS, MAX_LOG_SMOOTHNESS)
        logit = gain.bias + gain.smoothness * smoothness
        logit.add_(log_energy - log_finest_energy, alpha=gain.over_finest_band)
        logit.add_(log_energy - (noise.log_image_noise if noise else log_finest_energy), alpha=gain.over_image_noise)
        if noise:
            log_ratio = log_energy - (noise.variance + MIN_ENERGY).log_()
            logit.addcmul_(log_ratio.mul_(gain.over_variance).add_(gain.temporal_bias), noise.independence)
        kept_detail.addcmul_(band, logit.sigmoid_())
        lighting = blurred
    return kept_detail.addcmul_(lighting, albedo).clamp_(min=0)


def _get_tap_offsets(level: int) -> TapOffsets:
    return tuple((y * 2**level, x * 2**level) for y, x in FINE_TAPS)
