"""Build the viewport network's inputs from G-buffers, a keyframe and a guide, for both training and inference."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import RGB, apply_high_pass
from ...models.viewport.inputs import (
    REFERENCE_IRRADIANCE,
    WARP_FEATURE_CHANNELS,
    WARP_OCCLUDER_ERROR,
    WARP_VALID,
    ViewportInputs,
)
from ..common.color import compute_auto_exposure
from ..common.geometry import compute_view_directions, dot
from .frame import BACKGROUND_DEPTH
from .gbuffers import ViewportGBuffers
from .shading import DeferredShader
from .warping import HistoryBuffer, ReprojectedBuffer, reproject_buffer

# The channels of `HistoryBuffer.image`. A guide has only the first four.
RGBA = slice(0, 4)
KEYFRAME_ALBEDO = slice(4, 7)

ALBEDO_EPSILON = 0.02  # keeps demodulation finite on black surfaces
DEPTH_HIGH_PASS_SCALE = 60
MAX_DEMODULATED_BACKGROUND = 16  # in units of `REFERENCE_IRRADIANCE`

BACKGROUND_GAIN_PRIOR = 0.5  # the radiance of a few pixels, added to both sums: it pulls the gain towards 1
BACKGROUND_GAIN_STRIDE = 3  # pixels
BACKGROUND_GAIN_MAX_RADIANCE = 4

FILL_CELL_SIZE = 4  # pixels per texel of the push-pull pyramid's finest level
FILL_MAX_RADIANCE = 20  # demodulated; clamps fireflies
FILL_PRIOR_WEIGHT = 1e-4  # of the default value in the coarsest level
FILL_COARSE_WEIGHT = 0.05  # of each level in the next finer one
FILL_GUIDE_SAMPLE_WEIGHT = 0.25  # relative to a keyframe pixel
FILL_MAX_GUIDE_SAMPLES = 2


def append_albedo(image: Tensor, gbuffers: ViewportGBuffers) -> Tensor:
    """Return a keyframe's (7, H, W) image: converged RGBA, and the albedo, which reveals the blur of reprojection."""
    return torch.cat([image, gbuffers.albedo])


def build_viewport_inputs(
    gbuffers: ViewportGBuffers, shader: DeferredShader, keyframe: HistoryBuffer | None, guide: HistoryBuffer | None
) -> tuple[ViewportInputs, float]:
    """Return the network's inputs as a batch of one, and the exposure by which their radiance was multiplied."""
    best_source = keyframe or guide
    return assemble_viewport_inputs(
        gbuffers,
        shader,
        reproject_buffer(keyframe, gbuffers, "bicubic") if keyframe else None,
        reproject_buffer(guide, gbuffers) if guide else None,
        metered_image=best_source.image[RGB] if best_source else None,
    )


def assemble_viewport_inputs(
    gbuffers: ViewportGBuffers,
    shader: DeferredShader,
    keyframe: ReprojectedBuffer | None,
    guide: ReprojectedBuffer | None,
    *,
    metered_image: Tensor | None,
) -> tuple[ViewportInputs, float]:
    """Like `build_viewport_inputs`, from reprojected sources. The RGB `metered_image` determines the exposure."""
    depth, is_surface = gbuffers.depth, gbuffers.depth < BACKGROUND_DEPTH
    view_direction = compute_view_directions(gbuffers.camera, gbuffers.position)
    has_source = bool(keyframe or guide)
    shading = shader.compute_radiance(gbuffers, view_direction, stride=2 if has_source else 1)
    shading += gbuffers.emission
    exposure = compute_auto_exposure(shading if metered_image is None else metered_image)
    shading *= exposure

    warped_keyframe = keyframe or _build_empty_buffer(KEYFRAME_ALBEDO.stop, depth)
    warped_guide = guide or _build_empty_buffer(RGBA.stop, depth)
    sources = warped_keyframe, warped_guide
    rgba_gain = depth.new_tensor([exposure, exposure, exposure, 1])[:, None, None]
    keyframe_image, guide_image = images = [
        (source.image[RGBA] * rgba_gain).mul_(source.valid_mask) for source in sources
    ]
    if has_source and not is_surface.all():
        background_gain = _estimate_background_gain(images, sources, shading, is_surface)
        shading = torch.where(is_surface, shading, shading * background_gain)

    # A sun disc that the rasterizer lacks must count as emission, or the filter would spread it over nearby pixels.
    background_radiance = keyframe_image[RGB].maximum(guide_image[RGB]).mul_(~is_surface)
    emission = (gbuffers.emission * exposure).maximum(background_radiance.div_(MAX_DEMODULATED_BACKGROUND))
    albedo = gbuffers.albedo + ALBEDO_EPSILON
    demodulation_albedo = albedo + emission.div_(REFERENCE_IRRADIANCE)

    filled_radiance = shading
    if has_source:
        guide_weight = warped_guide.sample_counts.clamp(max=FILL_MAX_GUIDE_SAMPLES) * FILL_GUIDE_SAMPLE_WEIGHT
        weights = [warped_keyframe.valid_mask * is_surface, guide_weight * is_surface]
        filled_radiance = torch.where(is_surface, _fill_radiance(images, weights, demodulation_albedo), shading)

    albedo_ratio = albedo / (warped_keyframe.image[KEYFRAME_ALBEDO] + ALBEDO_EPSILON)
    inputs = ViewportInputs(
        demodulation_albedo=demodulation_albedo,
        surface_features=_build_surface_features(gbuffers, view_direction, albedo),
        alpha=gbuffers.alpha,
        deferred_shading=shading,
        filled_radiance=filled_radiance,
        keyframe=keyframe_image,
        guide=guide_image,
        warp_features=torch.cat([source.warp_features for source in sources]),
        albedo_residual=albedo_ratio.log_().mul_(warped_keyframe.valid_mask),
    )
    return inputs.map(lambda image: image[None]), exposure


def fill_holes(weighted_image: Tensor, weight: Tensor, default: Tensor | float) -> Tensor:
    """Return a smooth (C, H, W) `weighted_image / weight`, extended to where the (1, H, W) `weight` is 0.

    This is push-pull: both are averaged into a pyramid, and each level's holes are filled from the next coarser level.
    The coarsest is filled with `default`.
    """
    levels = [F.avg_pool2d(torch.cat([weighted_image, weight])[None], FILL_CELL_SIZE, ceil_mode=True)]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))

    filled, coarse_weight = torch.zeros_like(levels[-1][:, :-1]) + default, FILL_PRIOR_WEIGHT
    for level in reversed(levels):
        level_image, level_weight = level.split([len(weighted_image), 1], 1)
        upsampled = F.interpolate(filled, level.shape[2:], mode="bilinear")
        filled = (level_image + coarse_weight * upsampled) / (level_weight + coarse_weight)
        coarse_weight = FILL_COARSE_WEIGHT
    return F.interpolate(filled, weight.shape[1:], mode="bilinear")[0]


def _fill_radiance(images: Sequence[Tensor], weights: Sequence[Tensor], albedo: Tensor) -> Tensor:
    """Return the smooth (3, H, W) weighted mean of the RGBA `images` without holes, with the texture of `albedo`."""
    weighted_radiance = sum(
        (image[RGB] / albedo).clamp_(max=FILL_MAX_RADIANCE) * weight
        for image, weight in zip(images, weights, strict=True)
    )
    return fill_holes(weighted_radiance, sum(weights), REFERENCE_IRRADIANCE).mul_(albedo)  # type: ignore[arg-type]


def _build_surface_features(gbuffers: ViewportGBuffers, view_direction: Tensor, albedo: Tensor) -> Tensor:
    """Return the (8, H, W) `ViewportInputs.surface_features`, each scaled to about unit range."""
    n_dot_v = -dot(gbuffers.normal, view_direction)
    log_depth = gbuffers.depth.abs().clamp_(1e-6, BACKGROUND_DEPTH).log_()
    features = [
        2 * gbuffers.normal,
        2 * gbuffers.roughness - 1,
        2 * gbuffers.glossy.sum(0, keepdim=True) / albedo.sum(0, keepdim=True) - 1,
        2 * gbuffers.transparency,
        2 * n_dot_v - 1,
        2 * F.softsign(DEPTH_HIGH_PASS_SCALE * apply_high_pass(log_depth)),
    ]
    return torch.cat(features)


def _build_empty_buffer(channel_count: int, depth: Tensor) -> ReprojectedBuffer:
    """Return a buffer with no valid pixel, with the size and device of the (1, H, W) `depth`."""
    zeros = torch.zeros_like(depth)
    return ReprojectedBuffer(zeros.expand(channel_count, -1, -1), zeros, zeros.expand(WARP_FEATURE_CHANNELS, -1, -1))


def _estimate_background_gain(
    images: Sequence[Tensor], sources: Sequence[ReprojectedBuffer], shading: Tensor, is_surface: Tensor
) -> Tensor:
    """Return the (3, 1, 1) ratio of the background in Cycles' `images` to the background in `shading`.

    The rasterizer only approximates a procedural world.
    """
    strided = (..., slice(None, None, BACKGROUND_GAIN_STRIDE), slice(None, None, BACKGROUND_GAIN_STRIDE))
    cycles_sum, rasterized_sum = torch.full((2, 3, 1, 1), BACKGROUND_GAIN_PRIOR, device=shading.device)
    for image, source in zip(images, sources, strict=True):
        features = source.warp_features[strided]
        # Valid pixels have a 1 in `WARP_VALID`, so this also excludes those next to an occluder.
        is_clear_background = (features[WARP_VALID] > features[WARP_OCCLUDER_ERROR]) & ~is_surface[strided]
        for total, radiance in ((cycles_sum, image[RGB]), (rasterized_sum, shading)):
            clamped = radiance[strided].clamp(max=BACKGROUND_GAIN_MAX_RADIANCE)
            total += (clamped * is_clear_background).sum((1, 2), keepdim=True)
    return cycles_sum / rasterized_sum
