"""Correct a final image with the alpha and the emission of a render of camera rays that has more samples.

Images are scene-linear and premultiplied.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import apply_box_blur
from .frame import ALPHA, RGB

# Thin emission replaces the image from the first to the second of these fractions of the surrounding radiance.
MIN_SPARK_CONTRAST, FULL_SPARK_CONTRAST = 0.1, 0.5
MIN_VALID_WEIGHT = 1e-3


def replace_alpha(image: Tensor, alpha: Tensor, emission: Tensor) -> Tensor:
    """Return the (4, H, W) `image` with the (1, H, W) `alpha`. Away from any coverage, only `emission` remains.

    An edge keeps its color: that is denoised, so following the change of a noisy alpha would add error.
    """
    return torch.cat([torch.where(_dilate_image(alpha) > 0, image[RGB], emission), alpha])


def restore_sparks(image: Tensor, emission: Tensor) -> Tensor:
    """Return the (4, H, W) `image` with the parts of the (3, H, W) `emission` that are thinner than three pixels.

    A guide has too few samples for them, and no motion vector follows them, so the image has any amount of their
    light. There, it is replaced with `emission` plus the reflected light of the surrounding pixels.
    """
    color, intensity = image[RGB], emission.mean(0, keepdim=True)
    thin_intensity = intensity - _open_image(intensity)
    contrast = thin_intensity / (_open_image(color.mean(0, keepdim=True)) + 1e-6)
    weight = ((contrast - MIN_SPARK_CONTRAST) / (FULL_SPARK_CONTRAST - MIN_SPARK_CONTRAST)).clamp_(0, 1)
    weight = _dilate_image(weight)  # the network spreads a spark over its neighbors
    reflected = (color - emission).clamp_(min=0)
    # A normalized convolution over 7x7 pixels. Inside a dense cloud of sparks, it falls back to the local minimum.
    sums = torch.cat([reflected * (1 - weight), 1 - weight])
    for _ in range(3):
        sums = apply_box_blur(sums)
    surrounding = (sums[RGB] - MIN_VALID_WEIGHT * _dilate_image(-reflected)) / (sums[ALPHA] + MIN_VALID_WEIGHT)
    return torch.cat([torch.lerp(color, emission + surrounding, weight), image[ALPHA]])


def _dilate_image(image: Tensor) -> Tensor:
    """Return the maximum of each 3x3 neighborhood. `max_pool2d` is several times slower on a CPU."""
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    vertical_maximum = padded[:, :-2].maximum(padded[:, 1:-1]).maximum(padded[:, 2:])
    return vertical_maximum[..., :-2].maximum(vertical_maximum[..., 1:-1]).maximum(vertical_maximum[..., 2:])


def _open_image(image: Tensor) -> Tensor:
    """Return the morphological opening of `image`, which lacks its peaks and ridges of under three pixels."""
    return _dilate_image(-_dilate_image(-image))
