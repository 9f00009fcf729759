"""The `Photo` type. Images are (C, H, W), top row first."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..common.color import compute_auto_exposure
from ..common.color_space import REC709, ColorSpace
from ..common.geometry import resize_image

# The exposure range around middle gray, in stops, within which a photo is left unchanged.
MAX_OVEREXPOSURE_STOPS = 1
MAX_UNDEREXPOSURE_STOPS = 3
MAX_LDR_VALUE = 1.01  # a photo with a larger value is HDR
FLOAT_BIT_DEPTH = 32  # stands for any floating-point format


class Photo(NamedTuple):
    """An upright image in linear Rec. 709, with straight alpha."""

    color: Tensor  # (3, H, W); above 1 only if read from an HDR file
    alpha: Tensor | None = None  # (1, H, W)
    bit_depth: int = 8  # per channel, in the source file: 8, 16 or FLOAT_BIT_DEPTH
    exr_color_space: ColorSpace = REC709  # the source's, to which `color` is converted when it is written as EXR

    @classmethod
    def from_straight_alpha(cls, color: Tensor, alpha: Tensor, bit_depth: int) -> "Photo":
        """Build a photo, dropping an `alpha` that has no channel, or is fully opaque or fully transparent."""
        has_alpha = (alpha < 1).any() and (alpha > 0).any()
        return cls(color, alpha.clamp(0, 1) if has_alpha else None, bit_depth)

    @classmethod
    def from_premultiplied_alpha(cls, color: Tensor, alpha: Tensor, bit_depth: int) -> "Photo":
        """Build a photo from `color` that is premultiplied by `alpha`, which may have no channel."""
        return cls.from_straight_alpha(color / alpha.where(alpha > 0, 1) if len(alpha) else color, alpha, bit_depth)

    def normalize_exposure(self) -> Tensor:
        """Return a linear (3, H, W) copy in [0, 1], exposed like the adapters' training images.

        Only a bright HDR photo is darkened, and a dark photo is brightened no further than to its clipping point.
        Fully transparent pixels get the mean visible color.
        """
        color = self.color.clamp(min=0)
        if self.alpha is not None:
            mean_color = (color * self.alpha).sum((1, 2), keepdim=True) / (self.alpha.sum() + 1e-6)
            color = color.where(self.alpha > 0, mean_color)
        auto_exposure, max_value = compute_auto_exposure(color), float(color.max()) + 1e-6
        darkening_gain = min(auto_exposure * 2**MAX_OVEREXPOSURE_STOPS, 1) if max_value > MAX_LDR_VALUE else 1
        brightening_gain = min(auto_exposure / 2**MAX_UNDEREXPOSURE_STOPS, 1 / max_value)
        color *= max(darkening_gain, brightening_gain)
        return color.clamp_(max=1)


def make_thumbnail(image: Tensor, max_dimension: int) -> Tensor:
    """Downscale a (C, H, W) `image`, if necessary, so that neither H nor W exceeds `max_dimension`."""
    scale = min(max_dimension / max(image.shape[1:]), 1)
    height, width = (max(round(extent * scale), 1) for extent in image.shape[1:])
    return resize_image(image, (height, width))


def append_alpha(image: Tensor, alpha: Tensor | None) -> Tensor:
    """Return a (C, H, W) `image` with `alpha`, if there is one, as its last channel."""
    return image if alpha is None else torch.cat([image, alpha])
