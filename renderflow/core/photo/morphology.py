"""Morphological operations, connected components and hole filling."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.geometry import resize_image


def ramp_values(values: Tensor, start: float, end: float) -> Tensor:
    """Map `start` to 0 and `end` to 1 linearly, and clamp to [0, 1]. `end` may be less than `start`."""
    return (values - start).div_(end - start).clamp_(0, 1)


def dilate_image(image: Tensor, radius: int) -> Tensor:
    """Return the maximum within `radius` pixels each way of a (C, H, W) `image`."""
    for _ in range(radius):  # `max_pool2d` is several times slower, because it also computes indices
        padded = F.pad(image, (1, 1, 1, 1), "replicate")
        rows = padded[:, :-2].maximum(padded[:, 1:-1]).maximum(padded[:, 2:])
        image = rows[..., :-2].maximum(rows[..., 1:-1]).maximum(rows[..., 2:])
    return image


def erode_image(image: Tensor, radius: int) -> Tensor:
    """Return the minimum within `radius` pixels each way of a (C, H, W) `image`."""
    return -dilate_image(-image, radius)


def fill_enclosed_pixels(mask: Tensor) -> Tensor:
    """Raise each pixel of a (C, H, W) `mask` to the level that it reaches on all four sides of that pixel."""
    maxima = [mask.cummax(dim).values for dim in (1, 2)] + [
        mask.flip(dim).cummax(dim).values.flip(dim) for dim in (1, 2)
    ]
    return torch.stack(maxima).amin(0)


def label_components(mask: Tensor) -> Tensor:
    """Return (H, W) integers: a positive label for each 4-connected component of the boolean `mask`, and 0 elsewhere.

    The largest label spreads along whole rows and columns at once, so few iterations are needed.
    """
    labels = torch.arange(1, mask.numel() + 1).view(mask.shape) * mask
    while True:
        previous_labels = labels
        labels = _spread_along_rows(_spread_along_rows(labels, mask).T, mask.T).T
        if labels.equal(previous_labels):
            return labels


def fill_masked_pixels(image: Tensor, weights: Tensor) -> Tensor:
    """Extrapolate a (C, H, W) `image` smoothly into the pixels whose (1, H, W) `weights` are below 1 (push-pull)."""
    _, height, width = image.shape
    if height * width == 1:
        return image
    pooled = F.avg_pool2d(torch.cat([image * weights, weights]), 2, ceil_mode=True)
    weighted_sums, coarse_weights = pooled.split([len(image), 1])
    coarse_image = fill_masked_pixels(weighted_sums / (coarse_weights + 1e-12), (4 * coarse_weights).clamp(max=1))
    return resize_image(coarse_image, (height, width)).lerp(image, weights)


def _spread_along_rows(labels: Tensor, mask: Tensor) -> Tensor:
    """Give each horizontal run of `mask` its largest label."""
    is_run_start = ~mask
    is_run_start[:, 0] = True
    run_indices = is_run_start.flatten().cumsum(0)
    run_labels = labels.new_zeros(labels.numel() + 1).scatter_reduce_(0, run_indices, labels.flatten(), "amax")
    return run_labels[run_indices].view(mask.shape) * mask
