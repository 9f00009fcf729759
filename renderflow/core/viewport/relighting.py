"""Carry radiance across an edit: relight it with the new base, and correct that with Cycles' new samples.

Images are scene-linear (C, H, W). A correction is a `BaseCorrection` as one tensor, with the channels below.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import ALPHA, RGB
from .frame import BACKGROUND_DEPTH, CORRECTION_ALBEDO_EPSILON, ViewportFrame, compute_indirect_gain
from .gbuffers import ViewportGBuffers
from .preprocessing import fill_holes
from .warping import HistoryBuffer, ReprojectedBuffer, reproject_buffer

DIRECT_GAIN, INDIRECT, ALPHA_OFFSET = slice(0, 3), slice(3, 6), slice(6, 7)
DIRECT_IRRADIANCE = slice(7, 8)  # of the base that the correction was computed for; it locates that base's shadows

MIN_INDIRECT_FRACTION = 0.1  # of a pixel's radiance, even where the base is brighter than the image
MAX_EMISSION_GAIN = 4  # a pixel within this factor of its emission has no indirect light
MAX_DETAIL_GAIN = 1.5  # what is brighter than this, such as a reflection, counts as indirect light
INDIRECT_FILTER_SIZE = 5  # pixels
DEFAULT_INDIRECT = 0.2  # per unit of `SceneLighting.estimate_irradiance`, until there is a keyframe
SHADOW_EDGE_CONTRAST = 0.3  # the range of the logarithmic irradiance in 3x3 pixels
RADIANCE_EPSILON = 1e-7

RATIO_OFFSET_FRACTION = 0.05  # of the mean radiance; added to both sides of a ratio
WEIGHT_OFFSET_FRACTION = 0.5  # of the mean radiance; a sample's weight is the inverse of its prediction plus this
MAX_SAMPLE_RATIO = 30  # clamps fireflies
NOISE_MARGIN = 2.0  # a level's detail counts as signal above this multiple of its expected noise variance


class Prediction(NamedTuple):
    """The keyframe, relit for one frame."""

    image: Tensor  # (4, H, W) RGBA, without holes
    keyframe: ReprojectedBuffer | None  # of the correction
    is_reliable: Tensor  # (1, H, W) bool: False on the outlines of shadows that have moved


def compute_correction(image: Tensor, gbuffers: ViewportGBuffers) -> Tensor:
    """Return the (8, H, W) correction that turns the base of `gbuffers` into the RGBA `image`.

    What the base lacks, averaged over a few pixels, is indirect light. The remaining detail, such as a procedural
    texture, scales both terms. Neither is negative, so a shadow that moves leaves no negative trace.
    """
    radiance, base = image[RGB].clamp(min=0) + RADIANCE_EPSILON, gbuffers.direct + gbuffers.emission
    albedo = gbuffers.albedo + CORRECTION_ALBEDO_EPSILON
    # An emitter or the background says nothing about the indirect light, and takes its neighbors'.
    weight = (1 - MAX_EMISSION_GAIN * gbuffers.emission / radiance).clamp_(min=0)
    residual = torch.maximum(radiance - base, MIN_INDIRECT_FRACTION * radiance)
    mean_residual, mean_albedo = _apply_box_filter(torch.cat([residual * weight, albedo * weight])).chunk(2)
    indirect = torch.minimum(albedo * mean_residual / (mean_albedo + RADIANCE_EPSILON), radiance)
    indirect = torch.maximum(indirect, weight * radiance / MAX_DETAIL_GAIN - base)
    direct_gain = radiance / (base + indirect)
    alpha_offset = image[ALPHA] - gbuffers.alpha
    return torch.cat([direct_gain, direct_gain * indirect / albedo, alpha_offset, _demodulate_direct(gbuffers)])


def apply_correction(correction: Tensor, gbuffers: ViewportGBuffers) -> Tensor:
    """Return the (4, H, W) RGBA image that `correction` makes of the base of `gbuffers`."""
    radiance = correction[DIRECT_GAIN] * (gbuffers.direct + gbuffers.emission)
    radiance.addcmul_(correction[INDIRECT], gbuffers.albedo + CORRECTION_ALBEDO_EPSILON)
    return torch.cat([radiance, (gbuffers.alpha + correction[ALPHA_OFFSET]).clamp_(0, 1)])


def predict_image(
    frame: ViewportFrame, gbuffers: ViewportGBuffers, keyframe: tuple[ViewportFrame, HistoryBuffer] | None
) -> Prediction:
    """Relight a `keyframe`, given as its frame and its correction, for `frame`. Without one, add ambient light."""
    is_surface = gbuffers.depth < BACKGROUND_DEPTH
    ambient = DEFAULT_INDIRECT * frame.lighting.estimate_irradiance(frame.focus_radius)
    default = gbuffers.depth.new_tensor([1, 1, 1, *ambient, 0, 0])[:, None, None]
    background = gbuffers.depth.new_tensor([1, 1, 1, 0, 0, 0, 0, 0])[:, None, None]
    if keyframe is None:
        image = apply_correction(torch.where(is_surface, default, background), gbuffers)
        return Prediction(image, None, torch.zeros_like(is_surface))

    keyframe_frame, buffer = keyframe
    reprojected = reproject_buffer(buffer, gbuffers)
    correction, is_valid = reprojected.image.clone(), reprojected.sample_counts > 0
    indirect_gain = correction.new_tensor(compute_indirect_gain(keyframe_frame, frame.lighting))[:, None, None]
    correction[INDIRECT] *= torch.where(is_surface, indirect_gain, 1)
    is_reliable = ~_find_moved_shadow_edges(correction, gbuffers) | ~is_valid
    is_valid &= is_reliable
    filled = fill_holes(correction * (is_valid & is_surface), (is_valid & is_surface).float(), default)
    correction = torch.where(is_valid, correction, torch.where(is_surface, filled, background))
    return Prediction(apply_correction(correction, gbuffers), reprojected, is_reliable)


def compute_ratio_offset(*images: Tensor) -> Tensor:
    """Return the scalar radiance to add to both sides of a ratio of RGB `images`. It is robust to highlights."""
    mean_radiance = torch.stack([image.sqrt().mean() for image in images]).mean().square()
    return RATIO_OFFSET_FRACTION * mean_radiance + RADIANCE_EPSILON


def estimate_gain(samples: Tensor, predicted: Tensor, valid_mask: Tensor, cell_size: int) -> Tensor:
    """Return the smooth (3, H, W) ratio of Cycles' noisy RGB `samples` to their `predicted` values. Both are positive.

    This is a Wiener filter on a pyramid: each level refines the coarser ones by as much as its detail exceeds the
    noise, which is measured between the finest cells, of `cell_size` pixels, and falls fourfold with each level.
    """
    cells = F.avg_pool2d((torch.cat([samples, predicted]) * valid_mask)[None], cell_size, ceil_mode=True)
    samples, predicted = cells.chunk(2, 1)
    brightness = predicted.mean(1, keepdim=True)
    weights = 1 / (brightness + WEIGHT_OFFSET_FRACTION * brightness.sqrt().mean().square() + RADIANCE_EPSILON)
    samples = torch.minimum(samples, MAX_SAMPLE_RATIO * samples.mean() + MAX_SAMPLE_RATIO * predicted)
    levels = [torch.cat([samples, predicted], 1) * weights]
    while len(levels) < 2 or max(levels[-1].shape[2:]) > 1:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))

    def compute_detail(level: Tensor, coarse_gain: Tensor) -> tuple[Tensor, Tensor]:
        """Return `coarse_gain` at the size of `level`, and the change to it that `level` asks for."""
        level_samples, level_predicted = level.chunk(2, 1)
        gain = F.interpolate(coarse_gain, level.shape[2:], mode="bilinear")
        return gain, (level_samples - gain * level_predicted) / (level_predicted + 1e-3)

    unit_gain = torch.ones_like(levels[-1][:, RGB])
    _, noise = compute_detail(levels[0], sum(compute_detail(levels[1], unit_gain)))  # type: ignore[arg-type]
    noise_variances = [noise.square().mean(1, keepdim=True)]
    for _ in levels[1:]:
        noise_variances.append(F.avg_pool2d(noise_variances[-1], 2, ceil_mode=True) / 4)
    gain = unit_gain
    for level, noise_variance in zip(levels[:0:-1], noise_variances[:0:-1], strict=True):
        gain, detail = compute_detail(level, gain)
        variances = torch.cat([noise_variance, detail.square().mean(1, keepdim=True)], 1)
        local_noise, local_detail = F.avg_pool2d(F.pad(variances, (1, 1, 1, 1), "replicate"), 3, 1).chunk(2, 1)
        gain = gain + detail * (1 - NOISE_MARGIN * local_noise / (local_detail + 1e-12)).clamp_(min=0)
    return F.interpolate(gain, valid_mask.shape[1:], mode="bilinear")[0].clamp_(min=1e-3)


def _apply_box_filter(image: Tensor) -> Tensor:
    size, padding = INDIRECT_FILTER_SIZE, INDIRECT_FILTER_SIZE // 2
    return F.avg_pool2d(F.avg_pool2d(image, (size, 1), 1, (padding, 0)), (1, size), 1, (0, padding))


def _demodulate_direct(gbuffers: ViewportGBuffers) -> Tensor:
    return (gbuffers.direct / (gbuffers.albedo + CORRECTION_ALBEDO_EPSILON)).mean(0, keepdim=True)


def _find_moved_shadow_edges(correction: Tensor, gbuffers: ViewportGBuffers) -> Tensor:
    """Return a (1, H, W) mask of the edges in the correction's base that the base of `gbuffers` lacks.

    No shadow map matches Cycles exactly, so the correction holds a line along each shadow's edge.
    """
    indirect = correction[INDIRECT].mean(0, keepdim=True) + RADIANCE_EPSILON
    before, after = (
        (direct + indirect).log_() for direct in (correction[DIRECT_IRRADIANCE], _demodulate_direct(gbuffers))
    )
    signals = torch.cat([before, after - before])
    contrast = F.max_pool2d(signals, 3, 1, 1) + F.max_pool2d(-signals, 3, 1, 1)
    return contrast.amin(0, keepdim=True) > SHADOW_EDGE_CONTRAST
