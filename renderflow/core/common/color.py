"""Exposure, the sRGB transfer function, and sanitizing of captured images."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .frame import ALPHA, RGB, ChwArray

MAX_RADIANCE = 1e9  # keeps weighted sums of radiance finite

MIDDLE_GRAY = 0.18
EXPOSURE_BLOCK_SIZE = 16  # pixels
MAX_METERED_LUMINANCE = 1e3
METERING_OFFSET_FRACTION = 0.05  # of the mean luminance; stops black regions from dominating the geometric mean

# The sRGB transfer function of IEC 61966-2-1.
SRGB_LINEAR_THRESHOLD = 0.0031308
SRGB_ENCODED_THRESHOLD = 0.04045
SRGB_SLOPE = 12.92
SRGB_SCALE = 1.055
SRGB_OFFSET = 0.055
SRGB_GAMMA = 2.4


def to_finite_tensor(array: ChwArray, device: torch.device | None = None) -> Tensor:
    """Copy a (C, H, W) array to a float32 tensor on `device`.

    Each NaN or infinite value is replaced with the mean of its finite 3x3 neighbors, so it affects no other pixel.
    """
    image = torch.from_numpy(array).to(device, torch.float32, copy=True)
    if image.sum().isfinite():
        return image
    finite_mask = image.isfinite()
    local_sum, local_weight = (
        F.avg_pool2d(F.pad(tensor, (1, 1, 1, 1)), 3, 1) for tensor in (image.nan_to_num(0, 0, 0), finite_mask.float())
    )
    return torch.where(finite_mask, image, local_sum / local_weight.clamp(min=1e-6))


def compute_auto_exposure(image: Tensor) -> float:
    """Return the factor that scales a scene-linear (..., 3, H, W) `image` to middle gray.

    The metered value is the geometric mean of the luminance of blocks of `EXPOSURE_BLOCK_SIZE` pixels.
    """
    luminance = image.mean(-3, keepdim=True).clamp(0, MAX_METERED_LUMINANCE)
    block_luminance = F.avg_pool2d(luminance, EXPOSURE_BLOCK_SIZE, ceil_mode=True)
    offset = METERING_OFFSET_FRACTION * block_luminance.mean() + 1e-6
    return MIDDLE_GRAY / float((block_luminance + offset).log().mean().exp())


def remove_exposure(image: Tensor, exposure: float) -> Tensor:
    """Divide the color of a scene-linear (4, H, W) RGBA `image` by `exposure`, and keep its alpha."""
    return torch.cat([image[RGB] / exposure, image[ALPHA]])


def linear_to_srgb(linear: Tensor) -> Tensor:
    """Clamp linear values to [0, 1], and encode them as sRGB."""
    linear = linear.clamp(0, 1)
    power_segment = SRGB_SCALE * linear.clamp(min=SRGB_LINEAR_THRESHOLD) ** (1 / SRGB_GAMMA) - SRGB_OFFSET
    return torch.where(linear < SRGB_LINEAR_THRESHOLD, SRGB_SLOPE * linear, power_segment)


def srgb_to_linear(encoded: Tensor) -> Tensor:
    """Decode sRGB values to linear values."""
    power_segment = ((encoded.clamp(min=SRGB_ENCODED_THRESHOLD) + SRGB_OFFSET) / SRGB_SCALE) ** SRGB_GAMMA
    return torch.where(encoded < SRGB_ENCODED_THRESHOLD, encoded / SRGB_SLOPE, power_segment)


def error_to_psnr(error: Tensor) -> float:
    """Return the PSNR in dB, at most 100, of the difference between two images whose peak value is 1."""
    return float(-10 * torch.log10(error.square().mean() + 1e-10))
