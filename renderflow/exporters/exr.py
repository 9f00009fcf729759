"""Read and write EXR files as named passes: (channels, height, width) arrays, top row first."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import OpenEXR

from ..core.common.color_space import CHROMATICITIES_BY_INTEROP_ID, REC709, ColorSpace
from ..core.common.frame import ChwArray
from ..errors import RenderFlowError
from ..files import write_atomically

ExrHeader = dict[str, Any]

CHANNEL_ORDER = "RGBAXYZW"  # within a pass
DERIVED_ATTRIBUTES = ("channels", "chunkCount", "name")  # OpenEXR sets these itself when it writes a part
INTEROP_ID_ATTRIBUTE, CHROMATICITIES_ATTRIBUTE = "colorInteropID", "chromaticities"
DATA_INTEROP_ID = "data"  # the pixels are not colors


def read_parts(path: Path) -> list[OpenEXR.Part]:
    """Read every part of an EXR file, with one (height, width) array per channel."""
    if not path.is_file():
        raise RenderFlowError(f"{path}: no such file")
    with _translate_read_errors(path):
        parts = OpenEXR.File(str(path), separate_channels=True).parts
    if not parts or not all(part.channels for part in parts):
        raise RenderFlowError(f"{path} is a damaged or truncated EXR file")
    if any(part.type() in (OpenEXR.deepscanline, OpenEXR.deeptile) for part in parts):
        raise RenderFlowError(f"{path} is a deep EXR file: flatten it")
    return list(parts)


def read_header(path: Path) -> ExrHeader:
    """Read the header of the first part, without decoding any pixels."""
    return read_part_headers(path)[0]


def read_part_headers(path: Path) -> list[ExrHeader]:
    """Read the header of every part, without decoding any pixels."""
    with _translate_read_errors(path):
        return [dict(part.header) for part in OpenEXR.File(str(path), header_only=True).parts]


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise RenderFlowError(f"{path} is not a readable EXR file") from error
    except ValueError as error:
        raise RenderFlowError(f"{path} is not a readable EXR file: its path or its header is not UTF-8") from error


def read_passes(path: Path) -> tuple[dict[str, ChwArray], ExrHeader]:
    """Return the float32 passes by name, and the header of the first part.

    The channel "Layer.Pass.R" belongs to the pass "Pass", and a plain "R" to the pass "".
    """
    parts = read_parts(path)
    channels_by_pass: dict[str, dict[str, ChwArray]] = {}
    for part in parts:
        for channel_name, channel in part.channels.items():
            if (channel.xSampling, channel.ySampling) != (1, 1):
                raise RenderFlowError(f"{path} has subsampled channels (luminance and chroma): save it as RGB")
            pass_name, channel_id = f".{channel_name}".split(".")[-2:]
            channels_by_pass.setdefault(pass_name, {}).setdefault(channel_id, channel.pixels)
    passes: dict[str, ChwArray] = {}
    for pass_name, channels in channels_by_pass.items():
        channel_ids = sorted(channels, key=CHANNEL_ORDER.find)
        passes[pass_name] = np.stack([channels[channel_id] for channel_id in channel_ids], dtype=np.float32)
    return passes, dict(parts[0].header)


def read_combined(path: Path) -> ChwArray:
    """Read the Combined pass as (4, H, W) scene-linear, premultiplied RGBA."""
    passes, _ = read_passes(path)
    return passes["Combined"]


def get_color_space(header: ExrHeader) -> ColorSpace:
    """Return the linear color space of a known `colorInteropID` or of valid `chromaticities`; default: Rec. 709."""
    interop_id = header.get(INTEROP_ID_ATTRIBUTE, "")
    if interop_id in CHROMATICITIES_BY_INTEROP_ID:
        return ColorSpace.from_interop_id(interop_id)
    with suppress(KeyError, ValueError):
        return ColorSpace.from_chromaticities(header[CHROMATICITIES_ATTRIBUTE], interop_id)
    return REC709


def build_color_attributes(color_space: ColorSpace) -> ExrHeader:
    """Return the header attributes that declare `color_space`. A standard one needs only its ID."""
    attributes: ExrHeader = {INTEROP_ID_ATTRIBUTE: color_space.interop_id} if color_space.interop_id else {}
    if color_space.interop_id not in CHROMATICITIES_BY_INTEROP_ID:
        attributes[CHROMATICITIES_ATTRIBUTE] = color_space.chromaticities
    return attributes


def split_into_channels(pass_name: str, image: ChwArray, channel_ids: str = "RGBA") -> dict[str, ChwArray]:
    """Return the (H, W) channels of a (C, H, W) `image` under names such as "`pass_name`.R", for `write_channels`."""
    return {f"{pass_name}.{channel_id}": channel for channel_id, channel in zip(channel_ids, image, strict=False)}


def write_channels(path: Path, parts: Sequence[Mapping[str, ChwArray]], header: ExrHeader) -> None:
    """Write one part for each mapping of channel name to (H, W) pixels. Every part gets the attributes in `header`."""
    height, width = next(iter(parts[0].values())).shape
    display_window = (np.zeros(2, np.int32), np.array([width - 1, height - 1], np.int32))
    part_header = {"compression": OpenEXR.ZIP_COMPRESSION, "displayWindow": display_window, **header}
    exr_parts = []
    for index, channels in enumerate(parts):
        contiguous_channels = {name: np.ascontiguousarray(pixels) for name, pixels in channels.items()}
        exr_parts.append(OpenEXR.Part(dict(part_header), contiguous_channels, f"part{index}"))
    _write_parts(path, exr_parts)


def write_combined(path: Path, image: ChwArray, color_space: ColorSpace = REC709) -> None:
    """Write (4, H, W) premultiplied RGBA under the pass name that Blender uses, and declare it as `color_space`."""
    write_channels(path, [split_into_channels("ViewLayer.Combined", image)], build_color_attributes(color_space))


def compress_file(path: Path) -> None:
    """Rewrite an EXR file with ZIP compression. Everything else is preserved."""
    rewrite_parts(path, read_parts(path), {"compression": OpenEXR.ZIP_COMPRESSION})


def rewrite_parts(path: Path, parts: Sequence[OpenEXR.Part], changed_attributes: ExrHeader) -> None:
    """Write `parts` from `read_parts`, each with its own header and `changed_attributes`."""
    new_parts = []
    for part in parts:
        channels = {name: channel.pixels for name, channel in part.channels.items()}
        header = {key: value for key, value in part.header.items() if key not in DERIVED_ATTRIBUTES}
        new_parts.append(OpenEXR.Part(header | changed_attributes, channels, part.name()))
    _write_parts(path, new_parts)


def _write_parts(path: Path, parts: list[OpenEXR.Part]) -> None:
    """Write atomically, compressing on every core. The thread pool is then stopped, so it cannot outlive the add-on."""
    OpenEXR.set_global_thread_count(os.cpu_count() or 1)
    try:
        with write_atomically(path) as temporary_path:
            try:
                OpenEXR.File(parts).write(str(temporary_path))
            except RuntimeError as error:  # "Failed to write pixel data to image file "PATH". CAUSE."
                raise OSError(str(error).rpartition('". ')[2].rstrip(".")) from error
    finally:
        OpenEXR.set_global_thread_count(0)
