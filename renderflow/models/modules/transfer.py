"""An invertible HDR transfer function: close to sRGB up to white, and logarithmic above."""

import math

import torch
from torch import Tensor

from .image_ops import ALPHA, RGB

LOG_GAIN = 16.0
LOG_WHITE = math.log1p(LOG_GAIN)
EMPTY_THRESHOLD = 0.02  # log-encoded; OIDN leaves a little radiance in empty pixels


def encode_hdr(linear: Tensor) -> Tensor:
    """Return log(1 + LOG_GAIN x) / log(1 + LOG_GAIN) for linear radiance x. It maps 0 to 0 and 1 to 1."""
    logarithm = (linear * LOG_GAIN).add_(1).log_()
    return logarithm.div_(LOG_WHITE)


def decode_hdr(encoded: Tensor) -> Tensor:
    """Invert `encode_hdr`. Negative values decode to 0."""
    return torch.expm1(encoded.clamp(min=0) * LOG_WHITE) / LOG_GAIN


def decode_hdr_rgba(encoded: Tensor) -> Tensor:
    """Convert (..., 4, H, W) RGBA with log-encoded color to linear RGBA, with alpha clamped to [0, 1]."""
    return torch.cat([decode_hdr(encoded[..., RGB, :, :]), encoded[..., ALPHA, :, :].clamp(0, 1)], dim=-3)


def compute_empty_mask(encoded: Tensor) -> Tensor:
    """Return the (B, 1, H, W) mask of pixels with neither coverage nor radiance in log-encoded (B, 4, H, W) RGBA."""
    return (encoded[:, ALPHA] == 0) & (encoded[:, RGB].amax(1, keepdim=True) < EMPTY_THRESHOLD)


def normalize_log_color(encoded: Tensor) -> Tensor:
    """Map log-encoded color from [0, 1] to [-2, 2], which centers middle gray on zero, for use as a network input."""
    return 4 * encoded - 2
