"""The ambient occlusion of a height map."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.geometry import resize_image

# The (row, column) steps toward the horizon in eight directions, which are taken at each level of a pyramid.
HORIZON_STEPS = ((0, 2), (1, 1), (2, 0), (1, -1), (0, -2), (-1, -1), (-2, 0), (-1, 1))
PADDING = 2  # pixels: the longest step
MIN_LEVEL_EXTENT = 16  # pixels


def compute_ambient_occlusion(height_map: Tensor, *, tileable: bool) -> Tensor:
    """Return the cosine-weighted share of the sky that each pixel of a (1, H, W) `height_map` sees, in [0, 1].

    The horizon is searched on a pyramid, so the cost is linear in the pixel count at any distance.
    """
    levels = [height_map]
    while min(levels[-1].shape[1:]) >= 2 * MIN_LEVEL_EXTENT:
        levels.append(resize_image(levels[-1], tuple(math.ceil(extent / 2) for extent in levels[-1].shape[1:])))
    if min(height_map.shape[1:]) < PADDING:
        return torch.ones_like(height_map)
    padded_levels = [F.pad(level, (PADDING,) * 4, "circular" if tileable else "replicate") for level in levels]
    visibility = torch.zeros_like(height_map)
    for row_step, column_step in HORIZON_STEPS:
        horizon_slope = torch.zeros_like(levels[-1])
        for level, padded_level in zip(reversed(levels), reversed(padded_levels), strict=True):
            _, height, width = level.shape
            neighbor = padded_level.narrow(1, PADDING + row_step, height).narrow(2, PADDING + column_step, width)
            distance = math.hypot(row_step, column_step) * height_map.shape[2] / width
            slope = (neighbor - level).div_(distance)
            horizon_slope = slope.clamp_(min=resize_image(horizon_slope, (height, width)))
        visibility += horizon_slope.square_().add_(1).reciprocal_()  # the squared cosine of the horizon's elevation
    return visibility.div_(len(HORIZON_STEPS))
