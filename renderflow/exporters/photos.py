"""Read a photo in any common format as upright linear Rec. 709, applying the color encoding that it declares."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import imagecodecs
import numpy as np
import torch
from PIL import Image, UnidentifiedImageError

from ..core.common.color import to_finite_tensor
from ..core.photo.photo import FLOAT_BIT_DEPTH, MAX_LDR_VALUE, Photo
from ..errors import RenderFlowError
from ..limits import MAX_PHOTO_PIXELS
from .color_encodings import LINEAR_ENCODING, SRGB_ENCODING, ColorEncoding
from .hdri import HDR_SUFFIXES, read_radiance, read_radiance_size
from .image_decoders import CameraRawError, DecodedImage, ImageSource, Samples, open_image

PHOTO_SUFFIXES = (
    ".jpg",
    ".jpeg",
    ".png",
    ".tif",
    ".tiff",
    ".webp",
    ".heic",
    ".heif",
    ".avif",
    ".bmp",
    ".tga",
    *HDR_SUFFIXES,
)
READABLE_SUFFIXES = (*PHOTO_SUFFIXES, ".hif", ".jfif", ".jpe")  # other names of HEIF and JPEG
CAMERA_RAW_SUFFIXES = (
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq", ".kdc", ".mef", ".mos"),
    *(".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
)
MAX_MEGAPIXELS = MAX_PHOTO_PIXELS // 10**6
CMS_COLOR_SPACES = {1: "gray", 3: "rgb", 4: "cmyk"}  # by channel count
# EXIF orientation -> whether to transpose the image, and which of its axes to flip afterward.
EXIF_TRANSFORMS = {
    2: (False, (1,)),
    3: (False, (0, 1)),
    4: (False, (0,)),
    5: (True, ()),
    6: (True, (1,)),
    7: (True, (0, 1)),
    8: (True, (0,)),
}


def read_photo(path: Path) -> Photo:
    """Read the photo at `path`. Raise RenderFlowError if it is missing, damaged, unsupported or too large."""
    if path.suffix.lower() in HDR_SUFFIXES:
        return _read_hdr_photo(path)
    with _open_photo(path) as source:
        image = _apply_icc_profile(source.decode())
        is_transposed, flipped_axes = EXIF_TRANSFORMS.get(source.get_orientation(), (False, ()))
    color, alpha = (
        _to_linear_tensor(np.flip(samples.swapaxes(0, 1) if is_transposed else samples, flipped_axes), encoding)
        for samples, encoding in ((image.color, image.encoding), (image.alpha, LINEAR_ENCODING))
    )
    color, bit_depth = image.encoding.convert_to_rec709(color.expand(3, -1, -1)), 8 * image.color.itemsize
    if image.encoding.is_hdr and color.max() > MAX_LDR_VALUE:
        bit_depth = FLOAT_BIT_DEPTH
    if bit_depth != FLOAT_BIT_DEPTH and image.encoding != SRGB_ENCODING:
        color = color.clamp(0, 1)  # clips to the gamut, as the conversion from an ICC profile does
    return Photo.from_straight_alpha(color, alpha, bit_depth)


def read_photo_size(path: Path) -> tuple[int, int]:
    """Return the width and the height of the upright photo, from its header alone. Raise like `read_photo`."""
    if path.suffix.lower() in HDR_SUFFIXES:
        width, height = read_radiance_size(path)
        _validate_size(path, width, height)
        return width, height
    with _open_photo(path) as source:
        is_transposed, _ = EXIF_TRANSFORMS.get(source.get_orientation(), (False, ()))
        return (source.height, source.width) if is_transposed else (source.width, source.height)


def _read_hdr_photo(path: Path) -> Photo:
    read_photo_size(path)
    radiance, color_space = read_radiance(path)
    color, alpha = to_finite_tensor(np.ascontiguousarray(radiance)).tensor_split([3])
    photo = Photo.from_premultiplied_alpha(color, alpha, FLOAT_BIT_DEPTH)
    # Most applications ignore chromaticities, so only a color space with an ID is kept for writing.
    return photo._replace(exr_color_space=color_space) if color_space.interop_id else photo


@contextmanager
def _open_photo(path: Path) -> Iterator[ImageSource]:
    """Open `path`, validate its size, and translate the errors of opening and decoding it to RenderFlowError."""
    if not path.is_file():
        raise RenderFlowError(f"{path} is a directory, not a photo" if path.is_dir() else f"{path}: no such file")
    try:
        if path.suffix.lower() in CAMERA_RAW_SUFFIXES:
            raise CameraRawError
        with open_image(path) as source:
            _validate_size(path, source.width, source.height)
            yield source
    except RenderFlowError:
        raise
    except CameraRawError as error:
        raise RenderFlowError(f"{path} is a camera raw file: develop it, and export a 16-bit TIFF") from error
    except Image.DecompressionBombError as error:
        raise RenderFlowError(f"{path} is over the limit of {MAX_MEGAPIXELS} megapixels") from error
    except UnidentifiedImageError as error:
        raise RenderFlowError(f"{path} is not an image in a supported format ({', '.join(PHOTO_SUFFIXES)})") from error
    except NotImplementedError as error:
        raise RenderFlowError(f"{path} has an unsupported encoding ({error}): save it as sRGB") from error
    except Exception as error:  # on corrupt data, the decoders raise almost every built-in exception
        raise RenderFlowError(f"{path} is damaged or cannot be read ({error})") from error


def _validate_size(path: Path, width: int, height: int) -> None:
    if not width * height:
        raise RenderFlowError(f"{path} is {width}x{height}, and has no pixels")
    if width * height > MAX_PHOTO_PIXELS:
        raise RenderFlowError(f"{path} is {width}x{height}, over the limit of {MAX_MEGAPIXELS} megapixels")


def _apply_icc_profile(image: DecodedImage) -> DecodedImage:
    """Convert `image` from its profile, if it has a valid one, to sRGB of the same data type. Floats are unbounded."""
    if image.icc_profile:
        with suppress(imagecodecs.CmsError):  # editors leave RGB profiles in grayscale files, and viewers ignore them
            cms_color_space = CMS_COLOR_SPACES[image.color.shape[2]]
            color = imagecodecs.cms_transform(
                np.ascontiguousarray(image.color.squeeze(2) if cms_color_space == "gray" else image.color),
                image.icc_profile,
                imagecodecs.cms_profile("srgb"),
                colorspace=cms_color_space,
                planar=False,
                outcolorspace="rgb",
                outdtype=image.color.dtype,
            )
            return DecodedImage(color, image.alpha)
    return image


def _to_linear_tensor(samples: Samples, encoding: ColorEncoding) -> torch.Tensor:
    """Apply the transfer function of `encoding` to `samples`, and return them as float32 (C, H, W)."""
    channels = np.ascontiguousarray(np.moveaxis(samples, 2, 0))
    if np.issubdtype(channels.dtype, np.floating):
        return encoding.to_linear(to_finite_tensor(channels))
    return torch.from_numpy(encoding.compute_lookup_table(np.iinfo(channels.dtype).max).numpy()[channels])
