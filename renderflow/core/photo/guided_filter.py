"""Edge-aware upsampling and smoothing of maps, guided by a photo."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.photo.inputs import LOG_OFFSET
from ..common.geometry import resize_image

FLAT_GRADIENT_SCALE = 0.03  # the change of the guidance per pixel, below which a region counts as flat
GRADIENT_BLUR_RADIUS = 2  # pixels

# The bilateral grid of `smooth_flat_regions`.
GRID_CELL_SIZE = 4  # pixels
GRID_BLUR_RADIUS = 3  # cells
GRID_INTENSITY_RANGE = (-4, 0.5)  # of the guidance image
GRID_BIN_WIDTH = 0.4


def compute_guidance_image(color: Tensor) -> Tensor:
    """Return the (1, H, W) log intensity of linear (3, H, W) `color`."""
    intensity = color.mean(0, keepdim=True).clamp_(min=0)
    return intensity.add_(LOG_OFFSET).log_()


def apply_guided_filter(maps: Tensor, guidance_image: Tensor, epsilon: float) -> Tensor:
    """Resize (C, h, w) `maps` to the (1, H, W) `guidance_image`, preserving its edges, as a new tensor.

    This is the fast guided filter (He and Sun 2015): `maps = slope * guidance + intercept` is fitted in 3x3 windows at
    low resolution, and the coefficients are upsampled. `epsilon` regularizes the local variance of the guidance.
    If the guidance has no more pixels than `maps`, they are only resized.
    """
    size = guidance_image.shape[1], guidance_image.shape[2]
    if guidance_image.numel() <= maps[0].numel():
        return resize_image(maps, size).clone()

    coarse_guidance = resize_image(guidance_image, (maps.shape[1], maps.shape[2]))
    guidance_mean = _compute_local_mean(coarse_guidance)
    covariance = _compute_local_mean(maps * coarse_guidance) - _compute_local_mean(maps) * guidance_mean
    variance = _compute_local_mean(coarse_guidance**2) - guidance_mean**2
    slope = covariance / (variance + epsilon)
    intercept = maps - slope * coarse_guidance

    output = resize_image(intercept, size)
    for output_channel, channel_slope in zip(output[:, None], slope[:, None], strict=True):  # saves memory
        output_channel.addcmul_(resize_image(channel_slope, size), guidance_image)
    return output


def smooth_flat_regions(maps: Tensor, guidance_image: Tensor) -> Tensor:
    """Blur (C, H, W) `maps` where the (1, H, W) `guidance_image` is flat: there, predicted detail is spurious.

    The blur is a bilateral grid, so that adjacent flat regions of different intensity, such as two walls, do not mix.
    """
    gradient_magnitude = guidance_image.diff(dim=1).abs()[..., 1:] + guidance_image.diff(dim=2).abs()[:, 1:]
    gradient_magnitude = _apply_tent_blur(F.pad(gradient_magnitude, (1, 0, 1, 0)), GRADIENT_BLUR_RADIUS)
    flatness = (-((gradient_magnitude / FLAT_GRADIENT_SCALE) ** 2)).exp()

    bin_centers = torch.arange(*GRID_INTENSITY_RANGE, GRID_BIN_WIDTH)[:, None, None]
    bin_weights = (-(((guidance_image - bin_centers) / GRID_BIN_WIDTH) ** 2)).softmax(0)
    homogeneous_maps = torch.cat([maps, torch.ones_like(guidance_image)])
    grid = F.avg_pool2d((bin_weights * flatness)[:, None] * homogeneous_maps, GRID_CELL_SIZE)
    weighted_sums, weight_sums = _apply_tent_blur(grid, GRID_BLUR_RADIUS).split([len(maps), 1], 1)
    bin_means = F.interpolate(weighted_sums / (weight_sums + 1e-6), maps.shape[1:], mode="bilinear")
    return maps.lerp((bin_weights[:, None] * bin_means).sum(0), flatness)


def _compute_local_mean(image: Tensor) -> Tensor:
    return F.avg_pool2d(image, kernel_size=3, stride=1, padding=1, count_include_pad=False)


def _apply_tent_blur(image: Tensor, radius: int) -> Tensor:
    """Apply a separable box blur of `radius` twice to a (..., H, W) `image`."""
    for kernel_size, padding in [((2 * radius + 1, 1), (radius, 0)), ((1, 2 * radius + 1), (0, radius))] * 2:
        image = F.avg_pool2d(image, kernel_size, 1, padding, count_include_pad=False)
    return image
