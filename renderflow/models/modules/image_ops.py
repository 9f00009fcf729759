"""Parameter-free operations on (..., H, W) images.

Operations are in place where possible: on a CPU, allocating memory costs more than the arithmetic.
"""

import math

import torch.nn.functional as F
from torch import Tensor

# Channels of an RGBA image.
RGB = slice(0, 3)
ALPHA = slice(3, 4)

DIFFERENCE_THRESHOLD = 0.004  # about one 8-bit step; smaller differences are encoded almost linearly
MEAN_SQUARE_OFFSET = 0.03 * DIFFERENCE_THRESHOLD**2
MEAN_SQUARE_SCALE, MEAN_SQUARE_BIAS = 0.4, 4  # center the logarithm of typical mean squares on zero
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def apply_signed_log(difference: Tensor) -> Tensor:
    """Return sign(d) log(1 + |d| / DIFFERENCE_THRESHOLD) for a difference d of log-encoded colors.

    On this scale, the features of a clean image and of a noisy one differ only by an offset.
    """
    log_magnitude = difference.abs().add_(DIFFERENCE_THRESHOLD).log_()
    return log_magnitude.sub_(math.log(DIFFERENCE_THRESHOLD)).copysign_(difference)


def encode_mean_square(mean_square: Tensor) -> Tensor:
    """Encode a mean squared difference as a network feature, on a logarithmic scale like `apply_signed_log`."""
    log_mean_square = (mean_square + MEAN_SQUARE_OFFSET).log_()
    return log_mean_square.mul_(MEAN_SQUARE_SCALE).add_(MEAN_SQUARE_BIAS)


def apply_box_blur(image: Tensor) -> Tensor:
    """Return the mean of each 3x3 neighborhood of a (C, H, W) or (B, C, H, W) image, with replicated borders."""
    padded = F.pad(image, (1, 1, 1, 1), "replicate")
    vertical_sum = (padded[..., :-2, :] + padded[..., 1:-1, :]).add_(padded[..., 2:, :])
    box_sum = (vertical_sum[..., :-2] + vertical_sum[..., 1:-1]).add_(vertical_sum[..., 2:])
    return box_sum.div_(9)


def apply_high_pass(image: Tensor) -> Tensor:
    """Return `image` minus its 3x3 box blur."""
    return image - apply_box_blur(image)


def downsample_2x(image: Tensor) -> Tensor:
    """Average 2x2 blocks; H and W must be even. `avg_pool2d` is several times slower on channels-first images."""
    vertical_sum = image[..., ::2, :] + image[..., 1::2, :]
    return (vertical_sum[..., ::2] + vertical_sum[..., 1::2]).mul_(0.25)


def upsample_2x(image: Tensor) -> Tensor:
    """Upsample a (B, C, H, W) image bilinearly to (B, C, 2 H, 2 W)."""
    return F.interpolate(image, scale_factor=2, mode="bilinear")


def pad_to_multiple(image: Tensor, multiple: int) -> Tensor:
    """Pad the bottom and the right of `image` so that its height and width are divisible by `multiple`."""
    height, width = image.shape[-2:]
    padding = (0, -width % multiple, 0, -height % multiple)
    if not any(padding):
        return image
    # Reflection preserves the statistics of noise, but needs an image larger than the padding.
    mode = "reflect" if min(height, width) >= multiple else "replicate"
    return F.pad(image.flatten(0, -3), padding, mode).unflatten(0, image.shape[:-2])


def normalize_for_imagenet(srgb: Tensor) -> Tensor:
    """Standardize a (..., 3, H, W) sRGB image in [0, 1] with the statistics that pretrained networks expect."""
    mean, std = srgb.new_tensor([IMAGENET_MEAN, IMAGENET_STD])[..., None, None]
    return (srgb - mean) / std
