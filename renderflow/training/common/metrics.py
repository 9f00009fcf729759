"""Image error metrics. Images are (C, H, W) and scene-linear unless a docstring says otherwise."""

import torch
from torch import Tensor

from ...core.common.color import compute_auto_exposure, error_to_psnr, linear_to_srgb
from ...core.common.frame import MOTION_TO_NEXT
from ...core.common.geometry import offsets_to_grid, sample_image
from ...models.modules.image_ops import RGB

MIN_SQUARED_NORMAL_LENGTH = 0.25  # a shorter normal belongs to a pixel that is mostly background
GAIN_SEARCH_RATIOS = (2, 2**0.25, 2**0.0625)  # between adjacent candidates, from coarse to fine


def to_display_srgb(image: Tensor, reference: Tensor) -> Tensor:
    """Convert the RGB of a (..., C, H, W) `image` to clipped sRGB, with the auto-exposure of `reference`."""
    return linear_to_srgb(image[..., RGB, :, :] * compute_auto_exposure(reference[..., RGB, :, :]))


def compute_temporal_psnr(errors: Tensor, motion: Tensor) -> float:
    """Return the PSNR of the change between two frames' (2, C, H, W) `errors`, along the first frame's `motion`."""
    first_error, second_error = errors[0], errors[1]
    return error_to_psnr(sample_image(second_error, offsets_to_grid(motion[MOTION_TO_NEXT])) - first_error)


def compute_albedo_psnr(albedo: Tensor, target: Tensor, valid_mask: Tensor) -> float:
    """Return the sRGB PSNR inside the (H, W) `valid_mask`, after scaling `albedo` to the mean of `target`."""
    albedo, target = albedo[:, valid_mask].clamp(min=0), target[:, valid_mask]
    return error_to_psnr(linear_to_srgb(albedo * target.mean() / (albedo.mean() + 1e-8)) - linear_to_srgb(target))


def compute_normal_error(normal: Tensor, target: Tensor) -> float:
    """Return the mean angle in degrees between two normal maps, over the pixels where `target` has a surface."""
    angles = torch.cosine_similarity(normal, target, 0).clamp(-1, 1).acos()
    return float(angles[target.square().sum(0) > MIN_SQUARED_NORMAL_LENGTH].mean().rad2deg())


def apply_best_color_gain(photo: Tensor, target: Tensor) -> Tensor:
    """Multiply `photo` by the RGB gain that minimizes its squared sRGB error to `target`, found by a grid search."""
    target_srgb = linear_to_srgb(target)
    gain = (target.mean((1, 2), keepdim=True) + 1e-6) / (photo.mean((1, 2), keepdim=True) + 1e-6)
    for ratio in GAIN_SEARCH_RATIOS:
        candidates = gain * ratio ** torch.arange(-2, 3, device=photo.device)[:, None, None, None]
        errors = (linear_to_srgb(photo * candidates) - target_srgb).square().mean((2, 3), keepdim=True)
        gain = candidates.gather(0, errors.argmin(0, keepdim=True))[0]
    return photo * gain
