"""Combine a surface adapter's maps with the material priors of the photo's regions.

The adapter sees a few dozen pixels at a time, which shows how a property varies but hardly what its mean is. So the
priors supply the low frequencies of roughness and metallic, and the depth of the relief.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.config import PATCH_SIZE
from ...models.photo.channels import MATERIAL_OFFSET
from ...models.photo.priors import MaterialPriors, average_regions
from ..common.geometry import resize_image

ROUGHNESS_PRIOR_WEIGHT = 0.5
# The relief is scaled by (SLOPE_FRACTION * prior slope / predicted slope) ** RELIEF_EXPONENT, within the range.
# The fraction is below 1 because part of a true relief is invisible in a photo.
SLOPE_FRACTION = 0.4
RELIEF_EXPONENT = 0.5
RELIEF_GAIN_RANGE = (0.2, 2.0)
LOW_PASS_PIXELS_PER_PATCH = 4  # the resolution of the broad shapes, which are not scaled


def apply_material_priors(material: Tensor, priors: MaterialPriors) -> None:
    """Move the low frequencies of an adapter's raw (2, H, W) `material` toward `priors`, in place."""
    target = torch.cat([priors.roughness[0], priors.metal_logit[0].sigmoid()]) - MATERIAL_OFFSET
    difference = target - average_regions(resize_image(material, target.shape[1:]))
    difference[0] *= ROUGHNESS_PRIOR_WEIGHT
    material += resize_image(difference, material.shape[1:])


def apply_relief_prior(gradients: Tensor, priors: MaterialPriors) -> None:
    """Scale the fine detail of (2, H, W) height `gradients`, in place, toward the slope that `priors` expect.

    Broad shapes keep their depth: their shading is better evidence than the material is.
    """
    log_slope, size = priors.log_slope[0], gradients.shape[1:]
    thumbnail = resize_image(gradients, tuple(PATCH_SIZE * extent for extent in log_slope.shape[1:]))
    squared_slope = average_regions(F.avg_pool2d(thumbnail.square().sum(0, keepdim=True), PATCH_SIZE))
    gain = (SLOPE_FRACTION * log_slope.exp() * (squared_slope + 1e-8).rsqrt()) ** RELIEF_EXPONENT
    low_pass_size = tuple(LOW_PASS_PIXELS_PER_PATCH * extent for extent in log_slope.shape[1:])
    low_pass = resize_image(resize_image(gradients, low_pass_size), size).clone()
    gradients.sub_(low_pass).mul_(resize_image(gain.clamp(*RELIEF_GAIN_RANGE), size)).add_(low_pass)
