"""Denoise linear radiance with predicted per-pixel kernels on an image pyramid.

The filter is a normalized convolution on (weight * RGB, weight), so a pixel with zero weight, or outside the frame,
contributes nothing. The result is always a convex combination of the input, so it cannot introduce a new color.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .image_ops import downsample_2x, upsample_2x

TapOffsets = tuple[tuple[int, int], ...]  # (y, x) in pixels

FINE_TAPS: TapOffsets = tuple((y, x) for y in (-1, 0, 1) for x in (-1, 0, 1))
# Taps on the upsampled coarser level. The outer ones sample beyond an edge that the upsampling has blurred.
COARSE_TAPS: TapOffsets = ((0, 0), (-2, 0), (2, 0), (0, -2), (0, 2))

# The logits of one level: one for each fine and coarse tap, then the pixel's weight in the next coarser level.
TAP_COUNT = len(FINE_TAPS) + len(COARSE_TAPS)
TAP_LOGITS = slice(0, TAP_COUNT)
POOLING_LOGIT = slice(TAP_COUNT, TAP_COUNT + 1)
KERNEL_CHANNELS = TAP_COUNT + 1
LOGIT_LIMIT = 8.0  # unbounded logits saturate during training, which lowers quality


def filter_pyramid(radiance: Tensor, weight: Tensor, logits: Sequence[Tensor]) -> Tensor:
    """Filter (N, 3, H, W) `radiance` with a positive (N, 1, H, W) `weight` per pixel.

    `logits` has one (N, KERNEL_CHANNELS, h, w) tensor per pyramid level, finest first.
    """
    if len(logits) == 1:
        return filter_level(radiance, weight, logits[0])
    coarse_radiance, coarse_weight = pool_level(radiance, weight, logits[0])
    filtered_coarse_radiance = filter_pyramid(coarse_radiance, coarse_weight, logits[1:])
    return filter_level(radiance, weight, logits[0], (filtered_coarse_radiance, coarse_weight))


def pool_level(radiance: Tensor, weight: Tensor, logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return the radiance and the weight of the next coarser level, given this level's `logits`."""
    pooling_weight = weight * _logits_to_weights(logits[:, POOLING_LOGIT])
    return _unpremultiply(downsample_2x(_premultiply(radiance, pooling_weight))), downsample_2x(weight)


def filter_level(
    radiance: Tensor, weight: Tensor, logits: Tensor, coarse_level: tuple[Tensor, Tensor] | None = None
) -> Tensor:
    """Filter one level. `coarse_level` is the filtered radiance and the weight of the next coarser level."""
    tap_weights = _logits_to_weights(logits[:, TAP_LOGITS])
    fine_kernel, coarse_kernel = tap_weights.split([len(FINE_TAPS), len(COARSE_TAPS)], 1)
    weighted_sum = sum_weighted_taps(_premultiply(radiance, weight), fine_kernel, FINE_TAPS)
    if coarse_level:
        upsampled = upsample_2x(_premultiply(*coarse_level))
        weighted_sum = weighted_sum + sum_weighted_taps(upsampled, coarse_kernel, COARSE_TAPS)
    return _unpremultiply(weighted_sum)


def sum_weighted_taps(image: Tensor, weights: Tensor, offsets: TapOffsets) -> Tensor:
    """Apply per-pixel kernels to a zero-padded (..., C, H, W) `image`. `weights` is (..., len(offsets), H, W)."""
    return _WeightedTapSum.apply(image, weights, offsets)


def sum_tap_differences(image: Tensor, weights: Tensor) -> Tensor:
    """Return the sum of `weight * (neighbor - pixel)` over the FINE_TAPS that lie inside the (B, C, H, W) `image`.

    `weights` is (B, 9, H, W). Adding the result blurs the image for positive weights, and sharpens it for negative.
    """
    # An extra channel of ones sums the weights of the taps that lie inside the image.
    sums = sum_weighted_taps(F.pad(image, (0, 0, 0, 0, 0, 1), value=1), weights, FINE_TAPS)
    neighbor_sum, weight_sum = sums[:, :-1], sums[:, -1:]
    return neighbor_sum - weight_sum * image


class _WeightedTapSum(torch.autograd.Function):
    """`sum_weighted_taps` with an explicit gradient. Autograd would allocate and zero a whole image for each tap."""

    @staticmethod
    def forward(ctx: Any, image: Tensor, weights: Tensor, offsets: TapOffsets) -> Tensor:
        ctx.save_for_backward(image, weights)
        ctx.offsets = offsets
        output = torch.zeros_like(image)
        for weight, (y, x) in zip(weights.split(1, -3), offsets, strict=True):
            (rows, source_rows), (columns, source_columns) = _get_overlap(y), _get_overlap(x)
            output[..., rows, columns].addcmul_(weight[..., rows, columns], image[..., source_rows, source_columns])
        return output

    @staticmethod
    def backward(ctx: Any, output_gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        image, weights = ctx.saved_tensors
        image_gradient, weights_gradient = torch.zeros_like(image), torch.zeros_like(weights)
        for index, (y, x) in enumerate(ctx.offsets):
            (rows, source_rows), (columns, source_columns) = _get_overlap(y), _get_overlap(x)
            gradient, weight = output_gradient[..., rows, columns], weights[..., index : index + 1, rows, columns]
            image_gradient[..., source_rows, source_columns].addcmul_(weight, gradient)
            weights_gradient[..., index, rows, columns] = (gradient * image[..., source_rows, source_columns]).sum(-3)
        return image_gradient, weights_gradient, None


def _get_overlap(offset: int) -> tuple[slice, slice]:
    """Return the slice of the pixels that have a neighbor at `offset` along an axis, and that of those neighbors."""
    pixels = slice(max(-offset, 0), -offset if offset > 0 else None)
    neighbors = slice(max(offset, 0), offset if offset < 0 else None)
    return pixels, neighbors


def _premultiply(radiance: Tensor, weight: Tensor) -> Tensor:
    return torch.cat([radiance * weight, weight], dim=1)


def _unpremultiply(premultiplied: Tensor) -> Tensor:
    weighted_radiance, weight = premultiplied.split([3, 1], 1)
    return weighted_radiance / weight


def _logits_to_weights(logits: Tensor) -> Tensor:
    return logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).float().exp_()
