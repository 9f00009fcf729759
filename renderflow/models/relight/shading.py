"""Lambertian shading under the basis lights. L is their count, and `light_weights` are (B, L, 3)."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from .light_basis import AMBIENT_RADIANCE, BASIS_DIRECTIONS, BASIS_LIGHTS, IS_AMBIENT, IS_HARD, DiskLight

REC709_LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)
OCCLUSION_CONTRAST = 6  # per unit of log depth
# The width of a light's terminator, in units of the cosine.
MIN_TERMINATOR_WIDTH = 0.1
TERMINATOR_WIDTH_PER_DEGREE = 1 / 300


def compute_rec709_luminance(image: Tensor) -> Tensor:
    """Return the (..., 1, H, W) luminance of a linear (..., 3, H, W) `image`."""
    return (image * image.new_tensor(REC709_LUMINANCE_WEIGHTS)[:, None, None]).sum(-3, keepdim=True)


def compute_matching_exposure(image: Tensor, reference: Tensor, weights: Tensor | float = 1) -> Tensor:
    """Return the (..., 1, 1, 1) factor that gives `image` the mean square-root luminance of `reference`.

    Both are linear (..., 3, H, W). The scale of the albedo is unknown, so a light's absolute intensity cannot be used.
    `weights` are (..., 1, H, W) and positive.
    """
    brightness, target_brightness = (
        (weights * (compute_rec709_luminance(color) + 1e-5).sqrt()).mean((-2, -1), keepdim=True)
        for color in (image, reference)
    )
    return (target_brightness / brightness).square()


def compute_disk_shading(normal: Tensor, lights: Collection[DiskLight], terminator_scale: float = 1) -> Tensor:
    """Return the (B, N, H, W) shading of a (B, 3, H, W) `normal` under N `lights`: a smooth max(cosine, 0)."""
    cosine = torch.einsum("lc,bchw->blhw", normal.new_tensor([light.direction for light in lights]), normal)
    diameters = normal.new_tensor([light.angular_diameter for light in lights])[:, None, None]
    terminator_widths = terminator_scale * (MIN_TERMINATOR_WIDTH + TERMINATOR_WIDTH_PER_DEGREE * diameters)
    return (cosine + (cosine.square() + terminator_widths.square()).sqrt()) / 2


def compute_basis_shading(normal: Tensor) -> Tensor:
    """Return the (B, L, H, W) shading of a (B, 3, H, W) `normal` under each basis light."""
    shading = compute_disk_shading(normal, BASIS_LIGHTS.values())
    return shading.masked_fill(IS_AMBIENT.to(normal.device)[:, None, None], AMBIENT_RADIANCE)


def combine_basis_images(basis_images: Tensor, light_weights: Tensor, transmittance: Tensor) -> Tensor:
    """Return the (B, 3, H, W) weighted sum of (B, L, 3 or 1, H, W) `basis_images`.

    The (B, 1, H, W) `transmittance` of the gobo attenuates the hard lights only.
    """
    is_hard = IS_HARD.to(light_weights.device)[:, None]
    soft_image, hard_image = (
        torch.einsum("blchw,blc->bchw", basis_images, light_weights * mask) for mask in (~is_hard, is_hard)
    )
    return soft_image + transmittance * hard_image


def compute_key_direction(light_weights: Tensor) -> Tensor:
    """Return the (B, 3) weighted sum of the non-ambient lights' directions. It is short for omnidirectional light."""
    return (light_weights.mean(2) * ~IS_AMBIENT.to(light_weights.device)) @ BASIS_DIRECTIONS.to(light_weights)


def compute_occlusion_feature(log_depth: Tensor, light_weights: Tensor, distance: float) -> Tensor:
    """Compare (B, 1, H, W) `log_depth` with its value `distance` pixels toward the key light.

    The result is in (-1, 1): positive where that point is nearer (a shadow), negative where it is farther (a rim).
    """
    batch_size, _, height, width = log_depth.shape
    direction_xy = compute_key_direction(light_weights)[:, :2]
    translation = direction_xy * log_depth.new_tensor([2 * distance / width, -2 * distance / height])
    affine = torch.cat([torch.eye(2).to(log_depth).expand(batch_size, 2, 2), translation[..., None]], 2)
    grid = F.affine_grid(affine, list(log_depth.shape), align_corners=False)
    occluder_log_depth = F.grid_sample(log_depth, grid, padding_mode="border", align_corners=False)
    return F.softsign(OCCLUSION_CONTRAST * (log_depth - occluder_log_depth))
