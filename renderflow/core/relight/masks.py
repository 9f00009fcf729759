"""The artist's mask: (1, H, W), where 1 is relit and 0 is unchanged."""

from torch import Tensor

from ...errors import RenderFlowError
from ..common.color import linear_to_srgb
from ..photo.photo import FLOAT_BIT_DEPTH, Photo

MAX_ASPECT_RATIO_ERROR = 0.02  # relative; allows for the rounding of a downscaled mask


def photo_to_mask(image: Photo) -> Tensor:
    """Return the alpha of `image` if it has one, and otherwise its gray level as stored, so 50% gray is 0.5."""
    if image.alpha is not None:
        return image.alpha
    gray_level = image.color.mean(0, keepdim=True)
    if image.bit_depth == FLOAT_BIT_DEPTH:
        return gray_level.clamp_(0, 1)
    return linear_to_srgb(gray_level)


def validate_mask(mask: Tensor, photo: Photo) -> None:
    """Raise RenderFlowError unless `mask` has the aspect ratio of `photo`."""
    (mask_height, mask_width), (height, width) = mask.shape[1:], photo.color.shape[1:]
    if abs(mask_width * height / (mask_height * width) - 1) > MAX_ASPECT_RATIO_ERROR:
        raise RenderFlowError(
            f"the mask is {mask_width}x{mask_height}, but must have the aspect ratio of the {width}x{height} photo"
        )
