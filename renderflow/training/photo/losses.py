"""The losses of an inverse adapter, one per predicted map. Images and masks are (B, C, H, W)."""

from collections.abc import Mapping
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ...core.common.color import linear_to_srgb
from ...models.config import PhotoType
from ...models.photo.adapter import MapPrompt
from ...models.photo.channels import MATERIAL_OFFSET
from ...models.photo.inputs import LOG_OFFSET, apply_albedo_gain
from ..common.lpips import Lpips
from .dataset import PhotoBatch
from .storage import GroundTruthMaps

DISPLAY_GAMMA = 2.2
ALBEDO_GRADIENT_WEIGHT = 0.7
LPIPS_WEIGHT = 0.1
LPIPS_CROP_SIZE = 64
ROUGHNESS_L1_WEIGHT = 0.5
METALLIC_L1_WEIGHT = 0.125
METALLIC_L2_WEIGHT = 1.5
COSINE_WEIGHT = 2.5
MIN_NORMAL_LENGTH = 0.5  # shorter target normals belong to the background or to antialiased silhouettes
LIGHT_DIRECTION_WEIGHT = 0.08


class LossWeights(NamedTuple):
    """The weights of the loss terms, relative to the normal loss."""

    albedo: float
    tint: float  # within the albedo loss: of the error after matching brightness only
    brightness: float  # within the albedo loss: of the error before any matching
    material: float
    depth: float


# A photo of a surface says little about its mean color or roughness. Those errors have the same sign in every pixel,
# so at full weight their gradients would dominate those of the normals.
LOSS_WEIGHTS: dict[PhotoType, LossWeights] = {
    "surface": LossWeights(albedo=3, tint=0.2, brightness=0.04, material=0.08, depth=0),
    "scene": LossWeights(albedo=2, tint=0.6, brightness=0.3, material=0.2, depth=0.25),
}


def compute_map_loss(
    maps: Mapping[MapPrompt, Tensor], batch: PhotoBatch, weights: LossWeights, lpips: Lpips | None
) -> Tensor:
    """Return the weighted loss of the adapter's raw `maps`. Albedo and normal are required; the others are optional."""
    target, albedo = batch.target, apply_albedo_gain(batch.inputs.photo, maps["albedo"])
    loss = _compute_normal_loss(maps["normal"], target.normal)
    loss = loss + weights.albedo * _compute_albedo_loss(albedo, target, weights, lpips)
    if "material" in maps:
        loss = loss + weights.material * _compute_material_loss(maps["material"] + MATERIAL_OFFSET, target)
    if "depth" in maps:
        loss = loss + weights.depth * _compute_depth_loss(maps["depth"], target.depth, batch.depth_valid_mask)
    return loss


def compute_light_direction_loss(light_direction: Tensor, target: GroundTruthMaps) -> Tensor:
    """Return an auxiliary loss on the embedder's (B, 2, h, w) estimate of the light's x and y, per cell and averaged.

    Shading reveals the sign of a slope only given the light's direction, so without it the network learns neither.
    """
    target_direction = _estimate_light_direction(target)
    local_error = (light_direction - target_direction).square().mean()
    global_error = (light_direction.mean((2, 3), keepdim=True) - target_direction).square().mean()
    return LIGHT_DIRECTION_WEIGHT * (local_error + global_error)


def _estimate_light_direction(target: GroundTruthMaps) -> Tensor:
    """Regress the shading on the normal's x and y, and compress the (B, 2, 1, 1) slopes to a length below 1."""
    mask = target.albedo_valid_mask
    shading = ((target.radiance.mean(1, keepdim=True) + 1e-4) / (target.albedo.mean(1, keepdim=True) + 0.02)).sqrt()
    relative_shading = shading / (_compute_masked_mean(shading, mask) + 1e-6) - 1
    normal_xy, _ = target.normal.split([2, 1], dim=1)
    tilt = normal_xy - _compute_masked_mean(normal_xy, mask)
    tilt_variance = _compute_masked_mean(tilt**2, mask).mean(1, keepdim=True)
    slopes = 2 * _compute_masked_mean(relative_shading * tilt, mask) / (tilt_variance + 0.002)
    return slopes * (0.25 + slopes.square().sum(1, keepdim=True)).rsqrt()


def _compute_albedo_loss(albedo: Tensor, target: GroundTruthMaps, weights: LossWeights, lpips: Lpips | None) -> Tensor:
    """Return the L1 loss of a linear `albedo` and of its gradients, on gamma-encoded values.

    A photo does not determine brightness or tint, so most of the loss is taken after matching them to the target.
    """
    mask = target.albedo_valid_mask
    encoded_albedo, encoded_target = (
        (image + LOG_OFFSET) ** (1 / DISPLAY_GAMMA) for image in (albedo.clamp(min=-0.99 * LOG_OFFSET), target.albedo)
    )
    albedo_mean, target_mean = (_compute_masked_mean(image, mask) + 1e-3 for image in (encoded_albedo, encoded_target))
    brightness_matched = encoded_albedo * target_mean.mean(1, keepdim=True) / albedo_mean.mean(1, keepdim=True)
    color_matched = encoded_albedo * target_mean / albedo_mean
    detail_error = color_matched - encoded_target
    brightness_error = weights.brightness * (encoded_albedo - encoded_target).abs()
    tint_error = weights.tint * (brightness_matched - encoded_target).abs()
    loss = _compute_masked_mean(brightness_error + tint_error + detail_error.abs(), mask).mean()
    loss = loss + ALBEDO_GRADIENT_WEIGHT * sum((detail_error * mask).diff(dim=dim).abs().mean() for dim in (2, 3))
    if lpips is not None:  # on one small crop, because VGG16 costs ten times as much as the adapter
        predicted_srgb, target_srgb = (
            linear_to_srgb((image * mask)[:1, :, :LPIPS_CROP_SIZE, :LPIPS_CROP_SIZE] ** DISPLAY_GAMMA)
            for image in (color_matched, encoded_target)
        )
        loss = loss + LPIPS_WEIGHT * lpips(predicted_srgb, target_srgb).mean()
    return loss


def _compute_material_loss(material: Tensor, target: GroundTruthMaps) -> Tensor:
    """Return L1 on roughness and mostly L2 on metallic: metal is rare, so L1 alone would always predict zero."""
    roughness_error, metallic_error = (material - target.material).split(1, dim=1)
    error = (
        ROUGHNESS_L1_WEIGHT * roughness_error.abs()
        + METALLIC_L1_WEIGHT * metallic_error.abs()
        + METALLIC_L2_WEIGHT * metallic_error.square()
    )
    return _compute_masked_mean(error, target.albedo_valid_mask).mean()


def _compute_normal_loss(normal: Tensor, target: Tensor) -> Tensor:
    """Return the cosine distance plus the chord length, which is nearly linear in the angle."""
    target_length = target.square().sum(1, keepdim=True).sqrt()
    projection = (normal * target).sum(1, keepdim=True) * (normal.square().sum(1, keepdim=True) + 1e-6).rsqrt()
    cosine_distance = F.relu(1 - projection / (target_length + 1e-6))
    error = COSINE_WEIGHT * cosine_distance + (2 * cosine_distance + 1e-4).sqrt()
    return _compute_masked_mean(error, target_length > MIN_NORMAL_LENGTH).mean()


def _compute_depth_loss(log_depth: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """Return the scale- and shift-invariant L1 loss (Ranftl et al. 2020), plus plain L1 to keep depth ratios."""
    centered_depth, centered_target = (image - _compute_masked_mean(image, mask) for image in (log_depth, target))
    covariance = _compute_masked_mean(centered_depth * centered_target, mask)
    variance = _compute_masked_mean(centered_depth * centered_depth, mask)
    scale = (covariance / (variance + 1e-3)).clamp(min=0)
    error = (scale * centered_depth - centered_target).abs() + (log_depth - target).abs()
    return _compute_masked_mean(error, mask).mean()


def _compute_masked_mean(image: Tensor, mask: Tensor) -> Tensor:
    """Return the (B, C, 1, 1) spatial mean of `image` inside a (B, 1, H, W) `mask`, or zero if the mask is empty."""
    return (image * mask).sum((2, 3), keepdim=True) / (mask.sum((2, 3), keepdim=True) + 1)
