"""Decode an image file to its samples, at their full precision, and the metadata that defines their meaning."""

import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
import pillow_heif
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile
from PIL.PngImagePlugin import ChunkStream
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from .color_encodings import (
    ADOBE_RGB_ENCODING,
    LINEAR_ENCODING,
    SRGB_ENCODING,
    ColorEncoding,
    get_cicp_encoding,
    get_gamma_encoding,
)

PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "HEIF", "AVIF", "BMP", "TGA")
PNG_SIGNATURE_LENGTH = 8
PNG_CRC_LENGTH = 4
TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # classic and BigTIFF, in both byte orders
CR2_SIGNATURE, CR2_SIGNATURE_OFFSET = b"CR\2\0", 8
TIFF_GRAY_AND_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
TIFF_SENSOR_DATA = (PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW)
EXIF_ADOBE_RGB_INDEX = "R03"  # the interoperability index with which cameras mark Adobe RGB, in place of a profile

Samples = NDArray[Any]  # (H, W, C): uint8 or uint16 over their full range, or float32

pillow_heif.register_heif_opener()
logging.getLogger("tifffile").addHandler(logging.NullHandler())  # otherwise it prints a line for each unusual tag


class CameraRawError(Exception):
    """The file holds sensor data, and at most a preview that could be decoded."""


class DecodedImage(NamedTuple):
    """The samples of an image, as they are stored."""

    color: Samples  # gray, RGB, or CMYK if there is an `icc_profile`
    alpha: Samples  # zero channels or one; `color` is not premultiplied by it
    encoding: ColorEncoding = SRGB_ENCODING  # applies unless there is a valid `icc_profile`
    icc_profile: bytes | None = None


class ImageSource(NamedTuple):
    """An open image file, of which only the header has been read."""

    width: int
    height: int
    decode: Callable[[], DecodedImage]
    get_orientation: Callable[[], int]  # EXIF's, for what `decode` returns; final only after `decode`


@contextmanager
def open_image(path: Path) -> Iterator[ImageSource]:
    """Open `path` by its contents, whatever its suffix. The decoders' exceptions propagate."""
    with path.open("rb") as file:
        header = file.read(CR2_SIGNATURE_OFFSET + len(CR2_SIGNATURE))
    with warnings.catch_warnings(action="ignore"):
        if header.startswith(TIFF_SIGNATURES):
            with tifffile.TiffFile(path) as tiff:
                pages = [page.aspage() for page in (tiff.pages.first, *(tiff.pages.first.pages or ()))]
                has_sensor_data = any(page.is_dng or page.photometric in TIFF_SENSOR_DATA for page in pages)
                if has_sensor_data or header.endswith(CR2_SIGNATURE):
                    raise CameraRawError
                page = next((page.aspage() for page in tiff.pages if not page.aspage().is_reduced), pages[0])
                # Pillow converts the other kinds, such as palette, CMYK and Lab, but misreads or rejects many of these.
                if page.photometric in TIFF_GRAY_AND_RGB and page.bitspersample != 1:
                    get_orientation = partial(page.tags.valueof, ExifTags.Base.Orientation, 1)
                    yield ImageSource(page.imagewidth, page.imagelength, partial(_decode_tiff, page), get_orientation)
                    return
        with Image.open(path, formats=PILLOW_FORMATS) as image:
            decode = {"PNG": _decode_png, "HEIF": _decode_heif, "AVIF": _decode_heif}.get(image.format or "")
            yield ImageSource(
                *image.size,
                partial(decode, image, path) if decode else partial(_decode_with_pillow, image),
                partial(_get_pillow_orientation, image),
            )


def _get_pillow_orientation(image: ImageFile) -> int:
    if image.format == "TIFF":  # Pillow applies it to both the size and the pixels
        return 1
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)  # PNG's override would decode the pixels


def _decode_with_pillow(image: ImageFile) -> DecodedImage:
    """Decode a file with at most 8 bits per sample."""
    icc_profile = image.info.get("icc_profile")
    if image.mode == "CMYK" and icc_profile and _is_cmyk_profile(icc_profile):
        samples = np.asarray(image)
        return DecodedImage(samples, samples[..., :0], icc_profile=icc_profile)
    mode = "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    samples = np.asarray(image.convert(f"{mode}A" if image.has_transparency_data else mode))
    is_adobe_rgb = image.format in ("JPEG", "MPO") and _has_adobe_rgb_index(image.getexif())
    return DecodedImage(*_split_alpha(samples), ADOBE_RGB_ENCODING if is_adobe_rgb else SRGB_ENCODING, icc_profile)


def _is_cmyk_profile(icc_profile: bytes) -> bool:
    try:
        imagecodecs.cms_profile_validate(icc_profile)
    except imagecodecs.CmsError:
        return False
    return icc_profile[16:20] == b"CMYK"  # the data color space, in the header


def _has_adobe_rgb_index(exif: Image.Exif) -> bool:
    has_index = ExifTags.IFD.Interop in exif.get_ifd(ExifTags.IFD.Exif)
    return has_index and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == EXIF_ADOBE_RGB_INDEX


def _decode_png(image: ImageFile, path: Path) -> DecodedImage:
    """Decode a PNG. Its color chunks take precedence in the order cICP, iCCP, sRGB, and gAMA with cHRM."""
    if ";16" in str(image.tile):  # Pillow would truncate 16-bit color to 8 bits
        color, alpha = _split_alpha(imagecodecs.png_decode(path.read_bytes()))
    else:
        color, alpha, *_ = _decode_with_pillow(image)
    if cicp := _read_cicp_chunk(path):
        primaries, transfer, _, is_full_range = cicp
        return DecodedImage(color, alpha, get_cicp_encoding(primaries, transfer, is_narrow_range=not is_full_range))
    info = image.info
    encoding = SRGB_ENCODING if "srgb" in info else get_gamma_encoding(info.get("gamma"), info.get("chromaticity"))
    return DecodedImage(color, alpha, encoding, info.get("icc_profile"))


def _read_cicp_chunk(path: Path) -> bytes | None:
    """Return the data of a PNG's cICP chunk, which Pillow skips."""
    with path.open("rb") as file:
        file.seek(PNG_SIGNATURE_LENGTH)
        for chunk_type, position, length in iter(ChunkStream(file).read, None):
            if chunk_type in (b"cICP", b"IDAT"):
                break
            file.seek(position + length + PNG_CRC_LENGTH)
        return file.read(length) if chunk_type == b"cICP" else None


def _decode_heif(image: ImageFile, path: Path) -> DecodedImage:
    """Decode HEIC or AVIF, which share their container. An ICC profile takes precedence over an SDR nclx box."""
    heif = pillow_heif.open_heif(path, convert_hdr_to_8bit=False, hdr_to_16bit=False)
    bit_count = heif.info["bit_depth"]
    if image.format == "HEIF":
        color, alpha = _split_alpha(_expand_range(np.asarray(heif), bit_count))
        color = _unpremultiply(color, alpha) if heif.premultiplied_alpha else color
    elif bit_count > 8:  # pillow-heif has no AV1 decoder, and Pillow's returns 8 bits
        color, alpha = _split_alpha(_expand_range(imagecodecs.avif_decode(path.read_bytes(), index=0), bit_count))
    else:
        color, alpha, *_ = _decode_with_pillow(image)
    nclx = heif.info.get("nclx_profile")
    encoding = get_cicp_encoding(nclx["color_primaries"], nclx["transfer_characteristics"]) if nclx else SRGB_ENCODING
    return DecodedImage(color, alpha, encoding, None if encoding.is_hdr else image.info.get("icc_profile"))


def _decode_tiff(page: tifffile.TiffPage) -> DecodedImage:
    """Decode a gray or RGB `page` of any sample format. Floats without a profile are linear."""
    data_end = max(offset + length for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True))
    if data_end > page.parent.filehandle.size:
        raise EOFError("the file is truncated")
    planes = page.asarray(squeeze=False)[:, 0]  # (planar samples, H, W, interleaved samples)
    samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    is_float = samples.dtype.kind == "f"
    samples = samples.astype(np.float32, copy=False) if is_float else _expand_range(samples, page.bitspersample)

    color, extra_samples = np.split(samples, [3 if page.photometric == PHOTOMETRIC.RGB else 1], 2)
    extra_types = page.extrasamples or (EXTRASAMPLE.UNASSALPHA,) * extra_samples.shape[2]
    # An unspecified extra sample, such as a saved selection, is not transparency.
    alpha_indices = [index for index, extra_type in enumerate(extra_types) if extra_type != EXTRASAMPLE.UNSPECIFIED]
    alpha = extra_samples[..., alpha_indices[:1]]
    if alpha_indices and extra_types[alpha_indices[0]] == EXTRASAMPLE.ASSOCALPHA:
        color = _unpremultiply(color, alpha)
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        color = _get_white_level(color) - color
    return DecodedImage(color, alpha, LINEAR_ENCODING if is_float else SRGB_ENCODING, page.iccprofile)


def _split_alpha(samples: NDArray[Any]) -> tuple[Samples, Samples]:
    """Split gray or RGB `samples`, with or without alpha, into color and alpha."""
    samples = np.atleast_3d(samples)
    color, alpha = np.split(samples, [3 if samples.shape[2] >= 3 else 1], 2)
    return color, alpha


def _get_white_level(samples: Samples) -> int:
    return 1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max


def _expand_range(samples: NDArray[Any], bit_count: int) -> Samples:
    """Scale integer `samples` of `bit_count` bits to the full range of uint8, or of uint16 if they have more."""
    white_level = 2 ** (bit_count - (samples.dtype.kind == "i")) - 1
    if bit_count > 16:  # libraries store 8-bit and 16-bit images in wider integers unscaled, which would be black
        max_sample = samples.max()
        white_level = next((level for level in (2**8 - 1, 2**16 - 1) if max_sample <= level), white_level)
    dtype = np.uint8 if bit_count <= 8 else np.uint16
    max_code = np.iinfo(dtype).max
    if samples.dtype == dtype and white_level == max_code:
        return samples
    return (samples.astype(np.float32) * (max_code / white_level)).round().clip(0, max_code).astype(dtype)


def _unpremultiply(color: Samples, alpha: Samples) -> Samples:
    """Divide encoded `color` by `alpha`, where that is not 0, and keep its data type."""
    white_level = _get_white_level(color)
    straight = color / np.where(alpha > 0, alpha / np.float32(white_level), 1)
    return straight if color.dtype.kind == "f" else straight.round().clip(0, white_level).astype(color.dtype)
