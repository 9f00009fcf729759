"""The inputs of an inverse adapter, and the log encoding that relates a photo to its albedo."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ..modules.inputs import NetworkInputs

LOG_OFFSET = 0.004  # added to a photo or an albedo before its logarithm is taken
DETAIL_RADIUS = 2  # pixels


class _PhotoFields(NamedTuple):
    photo: Tensor  # (B, 3, H, W) linear, in [0, 1]
    log_mean: Tensor  # (B, 3, 1, 1): mean logarithm of the whole photo, of which `photo` may be a tile
    dino_features: Tensor | None = None  # (B, C, H / 8, W / 8), or their spatial mean as (B, C, 1, 1)


class PhotoInputs(_PhotoFields, NetworkInputs):
    """A batch of photos. `crop` changes `photo` alone, so it requires `dino_features` to be a mean or None."""

    image_fields = ("photo",)


def compute_log_mean(photo: Tensor) -> Tensor:
    """Return the (..., 1, 1) spatial mean of the logarithm of a linear (..., H, W) `photo`."""
    return (photo + LOG_OFFSET).log_().mean((-2, -1), keepdim=True)


def compute_fine_detail(log_photo: Tensor) -> Tensor:
    """Return the (B, 1, H, W) high-pass of the channel mean of a (B, 3, H, W) `log_photo`."""
    gray = log_photo.mean(1, keepdim=True)
    return gray - F.avg_pool2d(gray, 2 * DETAIL_RADIUS + 1, 1, DETAIL_RADIUS, count_include_pad=False)


def apply_albedo_gain(photo: Tensor, log_gain: Tensor) -> Tensor:
    """Return the linear, unclamped albedo that the predicted `log_gain` gives for a linear `photo`."""
    return (photo + LOG_OFFSET) * log_gain.exp() - LOG_OFFSET
