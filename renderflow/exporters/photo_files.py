"""Write a photo with its alpha, at the highest bit depth that both it and the file format have."""

from collections.abc import Iterable
from io import BytesIO
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from ..core.common.color import linear_to_srgb
from ..core.photo.photo import Photo
from ..errors import RenderFlowError
from ..files import write_atomically
from .exr import build_color_attributes, write_channels
from .photos import PHOTO_SUFFIXES

PNG_COMPRESSION_LEVEL = 1  # higher levels take several times as long, and barely compress noisy images further
LOSSY_QUALITY = 95
OPAQUE_SUFFIXES = (".jpg", ".jpeg", ".bmp", ".hdr")  # formats without alpha
TIFF_SUFFIXES = (".tif", ".tiff")
# The largest width or height, in pixels, that a format's common encoder and decoder both support.
MAX_DIMENSIONS = {
    ".webp": 16383,
    ".heic": 16384,
    ".heif": 16384,
    ".avif": 32768,
    ".jpg": 65500,
    ".jpeg": 65500,
    ".tga": 65535,
}


def validate_output_format(photo: Photo, path: Path) -> None:
    """Raise RenderFlowError unless the suffix of `path` names a format that can store `photo`."""
    suffix = path.suffix.lower()
    if suffix not in PHOTO_SUFFIXES:
        raise RenderFlowError(f"{path} must end in one of {', '.join(PHOTO_SUFFIXES)}")
    if photo.alpha is not None and suffix in OPAQUE_SUFFIXES:
        raise RenderFlowError(f"{path} cannot hold the photo's alpha: use .png, .tif, .webp or .exr")
    _, height, width = photo.color.shape
    if suffix in MAX_DIMENSIONS and max(width, height) > MAX_DIMENSIONS[suffix]:
        raise RenderFlowError(
            f"{path} cannot hold {width}x{height} pixels, as its format allows {MAX_DIMENSIONS[suffix]} a side: "
            "use .png, .tif or .exr"
        )


def write_photo(photo: Photo, path: Path) -> None:
    """Write `photo` atomically, in the format of the suffix of `path`: linear in .exr and .hdr, and otherwise sRGB."""
    validate_output_format(photo, path)
    suffix = path.suffix.lower()
    with write_atomically(path) as temporary_path:
        if suffix == ".exr":
            _write_exr(photo, temporary_path)
        elif suffix == ".hdr":
            _write_rgbe(photo, temporary_path)
        else:
            _write_srgb(photo, temporary_path)


def quantize_channels(channels: Iterable[Tensor], dtype: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    """Clamp (H, W) `channels` to [0, 1], scale them to the range of `dtype`, and stack them as (H, W, C)."""
    max_value = np.iinfo(dtype).max
    scaled_channels = (channel.clamp(0, 1).mul_(max_value) for channel in channels)
    return np.dstack([channel.round_().numpy().astype(dtype) for channel in scaled_channels])


def encode_with_pillow(pixels: NDArray[Any], suffix: str, **options: Any) -> bytes:
    """Encode `pixels` in the format of `suffix`, in memory: Pillow ignores a short write to a file descriptor."""
    buffer = BytesIO()
    try:
        Image.fromarray(pixels).save(buffer, Image.registered_extensions()[suffix], **options)
    except (RuntimeError, ValueError) as error:
        height, width = pixels.shape[:2]
        raise OSError(f"the {suffix} encoder failed on {width}x{height} pixels ({error})") from error
    return buffer.getvalue()


def _write_exr(photo: Photo, path: Path) -> None:
    """Write float32 color in `photo.exr_color_space`, premultiplied by any alpha."""
    color = photo.exr_color_space.convert_from_rec709(photo.color.numpy())
    channels = [*color] if photo.alpha is None else [*(color * photo.alpha.numpy()), *photo.alpha.numpy()]
    write_channels(path, [dict(zip("RGBA", channels, strict=False))], build_color_attributes(photo.exr_color_space))


def _write_rgbe(photo: Photo, path: Path) -> None:
    pixels = photo.color.clamp(min=0).permute(1, 2, 0).contiguous().numpy()
    path.write_bytes(imagecodecs.rgbe_encode(pixels))


def _write_srgb(photo: Photo, path: Path) -> None:
    """Write sRGB with straight alpha: in 16 bits if `photo` has more than 8 and the format is PNG or TIFF."""
    suffix = path.suffix.lower()
    use_16_bits = photo.bit_depth > 8 and suffix in (".png", *TIFF_SUFFIXES)
    channels = [linear_to_srgb(channel) for channel in photo.color]
    if photo.alpha is not None:
        channels.extend(photo.alpha)
    pixels = quantize_channels(channels, np.uint16 if use_16_bits else np.uint8)
    if suffix == ".png":
        path.write_bytes(imagecodecs.png_encode(pixels, level=PNG_COMPRESSION_LEVEL))
    elif use_16_bits:
        extra_sample = None if photo.alpha is None else imagecodecs.TIFF.EXTRASAMPLE.UNASSALPHA
        path.write_bytes(imagecodecs.tiff_encode(pixels, photometric="rgb", extrasample=extra_sample))
    else:
        options = {} if suffix in TIFF_SUFFIXES else {"quality": LOSSY_QUALITY, "subsampling": "4:4:4"}
        path.write_bytes(encode_with_pillow(pixels, suffix, **options))
