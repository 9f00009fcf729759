"""Read HDR images, such as equirectangular HDRIs, from OpenEXR and Radiance RGBE files."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch

from ..core.common.color_space import CHROMATICITIES_BY_INTEROP_ID, REC709, ColorSpace
from ..core.common.frame import ChwArray
from ..errors import RenderFlowError
from .color_encodings import ColorEncoding, find_interop_encoding, keep_linear
from .exr import (
    CHROMATICITIES_ATTRIBUTE,
    DATA_INTEROP_ID,
    INTEROP_ID_ATTRIBUTE,
    ExrHeader,
    get_color_space,
    read_header,
    read_parts,
)

HDR_SUFFIXES = (".exr", ".hdr")
MAX_HDRI_WIDTH, MAX_HDRI_HEIGHT = 32768, 16384  # only their product is enforced
MAX_RGBE_HEADER_BYTES = 2**16
UNCONVERTED_INTEROP_IDS = ("", "unknown", DATA_INTEROP_ID)


def read_hdri(path: Path) -> ChwArray:
    """Read (3, H, W) scene-linear Rec. 709 radiance, without alpha. Colors outside that gamut have negative values."""
    width, height = read_radiance_size(path)
    if not 0 < width * height <= MAX_HDRI_WIDTH * MAX_HDRI_HEIGHT:
        raise RenderFlowError(f"{path} is {width}x{height}: an HDRI must be 1x1 to {MAX_HDRI_WIDTH}x{MAX_HDRI_HEIGHT}")
    radiance, _ = read_radiance(path)
    return radiance[:3]


def read_radiance(path: Path) -> tuple[ChwArray, ColorSpace]:
    """Return scene-linear Rec. 709 radiance, and the color space from which it was converted.

    The radiance is (4, H, W) premultiplied RGBA if the file has alpha, and otherwise (3, H, W) RGB.
    """
    return (_read_rgbe(path), REC709) if path.suffix.lower() == ".hdr" else _read_exr_radiance(path)


def read_radiance_size(path: Path) -> tuple[int, int]:
    """Return the width and the height of an HDR image, from its header alone."""
    if not path.is_file():
        raise RenderFlowError(f"{path}: no such file")
    if path.suffix.lower() != ".hdr":
        (min_x, min_y), (max_x, max_y) = read_header(path)["dataWindow"]
        return int(max_x) - int(min_x) + 1, int(max_y) - int(min_y) + 1
    with path.open("rb") as file:
        match = re.search(rb"\n-Y (?P<height>\d+) \+X (?P<width>\d+)\s", file.read(MAX_RGBE_HEADER_BYTES))
    if not match:
        raise RenderFlowError(f"{path} is not a readable Radiance .hdr file")
    return int(match["width"]), int(match["height"])


def _read_rgbe(path: Path) -> ChwArray:
    import imagecodecs  # slow to import

    try:
        return np.moveaxis(imagecodecs.rgbe_decode(path.read_bytes()), 2, 0)
    except (imagecodecs.RgbeError, ValueError) as error:
        raise RenderFlowError(f"{path} is not a readable Radiance .hdr file") from error


def _read_exr_radiance(path: Path) -> tuple[ChwArray, ColorSpace]:
    """Read the first plain RGB or luminance channels, or Combined pass. Single-channel parts are tried last."""
    parts = read_parts(path)
    for part in sorted(parts, key=lambda part: len(part.channels) == 1):
        combined_prefixes = [name.removesuffix("R") for name in part.channels if f".{name}".endswith(".Combined.R")]
        for prefix in ("", *combined_prefixes):
            channels = {name.removeprefix(prefix): channel.pixels for name, channel in part.channels.items()}
            if len(channels) == 1:  # luminance, whatever its name
                channels = {"Y": next(iter(channels.values()))}
            if {"R", "G", "B"} <= channels.keys() or "Y" in channels:
                # The color attributes of the first part apply to every part that has none.
                encoding = _require_encoding(path, {**parts[0].header, **part.header})
                return _convert_to_rec709(channels, encoding), encoding.color_space
    raise RenderFlowError(f"{path} has neither RGB channels nor a Combined pass")


def _require_encoding(path: Path, header: ExrHeader) -> ColorEncoding:
    """Return the encoding that `header` declares. Raise RenderFlowError if it names an unsupported one."""
    interop_id = header.get(INTEROP_ID_ATTRIBUTE, "")
    if encoding := find_interop_encoding(interop_id):
        return encoding
    is_known = interop_id in (*UNCONVERTED_INTEROP_IDS, *CHROMATICITIES_BY_INTEROP_ID)
    if not is_known and CHROMATICITIES_ATTRIBUTE not in header:
        raise RenderFlowError(
            f"{path} has the unsupported {INTEROP_ID_ATTRIBUTE} {interop_id!r}: "
            "convert it to ACEScg, ACES2065-1, or linear Rec. 709, Rec. 2020 or P3"
        )
    return ColorEncoding(keep_linear, get_color_space(header))


def _convert_to_rec709(channels: Mapping[str, ChwArray], encoding: ColorEncoding) -> ChwArray:
    """Stack EXR `channels` in `encoding` as linear float32 Rec. 709 RGB, or RGBA if they include "A"."""
    color: ChwArray
    if {"R", "G", "B"} <= channels.keys():
        color = np.stack([channels[name] for name in "RGB"], dtype=np.float32)
    else:
        color = _luminance_chroma_to_rgb(channels, luminance_weights=encoding.color_space.compute_xyz_matrix()[1])
    if encoding.to_linear is not keep_linear:  # the transfer function applies to straight color
        opacity = np.where(channels["A"] > 0, channels["A"], 1).astype(np.float32) if "A" in channels else 1
        color = encoding.to_linear(torch.from_numpy(color / opacity)).numpy() * opacity
    color = encoding.color_space.convert_to_rec709(color)
    return np.concatenate([color, channels["A"][None]], dtype=np.float32) if "A" in channels else color


def _luminance_chroma_to_rgb(channels: Mapping[str, ChwArray], luminance_weights: ChwArray) -> ChwArray:
    """Convert "Y", and the optional subsampled chroma "RY" = (R - Y) / Y and "BY" = (B - Y) / Y, to (3, H, W) RGB."""
    luminance = channels["Y"].astype(np.float32)
    red, blue = (
        luminance * (1 + _upsample_chroma(channels[name], luminance)) if name in channels else luminance
        for name in ("RY", "BY")
    )
    red_weight, green_weight, blue_weight = luminance_weights
    green = (luminance - red_weight * red - blue_weight * blue) / green_weight
    return np.stack([red, green, blue], dtype=np.float32)


def _upsample_chroma(chroma: ChwArray, luminance: ChwArray) -> ChwArray:
    """Repeat the pixels of `chroma` up to the (H, W) of `luminance`."""
    (height, width), (chroma_height, chroma_width) = luminance.shape, chroma.shape
    return chroma.repeat(height // chroma_height, 0).repeat(width // chroma_width, 1)
