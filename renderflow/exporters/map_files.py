"""Write the maps of a photo as STEM_MAP files, and choose stems that overwrite no other file."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import chain, count
from pathlib import Path

import imagecodecs
import numpy as np
import torch
from PIL.PngImagePlugin import PngImageFile, PngInfo
from torch import Tensor

from ..core.common.color import linear_to_srgb
from ..core.photo.maps import SceneMaps, TextureSet
from ..files import write_all_atomically
from ..models.config import PhotoType
from ..models.modules.image_ops import ALPHA, RGB
from .exr import DATA_INTEROP_ID, INTEROP_ID_ATTRIBUTE, read_header, write_channels
from .hdri import read_radiance_size
from .photo_files import PNG_COMPRESSION_LEVEL, encode_with_pillow, quantize_channels

# In the order of the fields of `TextureSet` and `SceneMaps`.
MAP_SUFFIXES: dict[PhotoType, tuple[str, ...]] = {
    "surface": ("_basecolor.png", "_normal.png", "_roughness.png", "_metallic.png", "_height.png"),
    "scene": ("_albedo.png", "_normal.png", "_roughness.png", "_metallic.png", "_depth.exr"),
}
HEIGHT_RANGE_KEY = "Height range"  # PNG text of a height map: the height from black to white, in image widths
MAX_STEM_BYTES = 230  # leaves room for a number and a suffix in a file name of 255 bytes
WRITER_THREAD_COUNT = 2
MAX_SET_WRITE_SECONDS = 60  # between the modification times of the maps of one set
MIN_HEIGHT_RANGE = 1e-9  # avoids a division by zero for a flat surface


def write_maps(maps: TextureSet | SceneMaps, output_directory: Path, stem: str, *, directx: bool = False) -> list[Path]:
    """Write all `maps` into `output_directory`, or none if one fails. Return their paths, in field order.

    `directx` inverts the green channel of the normal map, which otherwise follows OpenGL.
    """
    photo_type: PhotoType = "surface" if isinstance(maps, TextureSet) else "scene"
    writers: list[Callable[[Tensor, Path], None]] = [
        write_color_map,
        partial(_write_normal_map, directx=directx),
        write_data_map,
        write_data_map,
        _write_height_map if photo_type == "surface" else _write_depth_map,
    ]
    paths = get_map_paths(output_directory, stem, photo_type)
    with write_all_atomically(paths) as staging_paths, ThreadPoolExecutor(WRITER_THREAD_COUNT) as executor:
        futures = [
            executor.submit(write_map, image, staging_path)
            for write_map, image, staging_path in zip(writers, maps, staging_paths, strict=True)
        ]
        for future in futures:
            future.result()
    return paths


def get_map_paths(output_directory: Path, stem: str, photo_type: PhotoType) -> list[Path]:
    """Return the paths that `write_maps` writes, in field order."""
    return [output_directory / (stem + suffix) for suffix in MAP_SUFFIXES[photo_type]]


def find_legacy_maps(paths: Sequence[Path], size: tuple[int, int]) -> list[Path]:
    """Return those of one set's `paths` that RenderFlow 0.1 wrote at `size`, which is a width and a height.

    That version kept no records. Its height or depth map has a distinctive header, and its other maps have no metadata
    and were written at the same time.
    """
    *png_paths, relief_path = paths
    if not _is_legacy_map(relief_path, size, {HEIGHT_RANGE_KEY}):
        return []
    write_time = relief_path.stat().st_mtime
    legacy_paths = [path for path in png_paths if _is_legacy_map(path, size, set())]
    return [
        relief_path,
        *(path for path in legacy_paths if abs(path.stat().st_mtime - write_time) < MAX_SET_WRITE_SECONDS),
    ]


def _is_legacy_map(path: Path, size: tuple[int, int], png_metadata_keys: set[str]) -> bool:
    if not path.is_file():
        return False
    with suppress(Exception):  # an unreadable file is not one
        if path.suffix == ".exr":
            header = read_header(path)
            is_untagged = header.get("name") == "part0" and INTEROP_ID_ATTRIBUTE not in header
            return is_untagged and read_radiance_size(path) == size
        with PngImageFile(path) as image:
            return image.size == size and image.info.keys() == png_metadata_keys
    return False


def reserve_unique_stem(
    photo_path: Path, photo_type: PhotoType, reserved_names: set[str], extra_suffixes: Sequence[str] = ()
) -> str:
    """Return the stem of `photo_path`, with a number appended if a map's file name would be in `reserved_names`.

    The maps' file names, and those with `extra_suffixes`, are then added to `reserved_names`. They are casefolded,
    since some file systems ignore case.
    """
    stem = base_stem = os.fsencode(photo_path.stem)[:MAX_STEM_BYTES].decode(errors="ignore")
    stem_numbers, suffixes = count(2), (*MAP_SUFFIXES[photo_type], *extra_suffixes)
    while (file_names := {(stem + suffix).casefold() for suffix in suffixes}) & reserved_names:
        stem = f"{base_stem}_{next(stem_numbers)}"
    reserved_names |= file_names
    return stem


def compute_height_range(height_map: Tensor) -> float:
    """Return the range of a (1, H, W) `height_map` in pixels, as a fraction of the image's width."""
    return float(height_map.max() - height_map.min()) / height_map.shape[2]


def write_color_map(color: Tensor, path: Path) -> None:
    """Write linear RGB or RGBA as an 8-bit sRGB PNG."""
    channels = chain(map(linear_to_srgb, color[RGB]), color[ALPHA])
    path.write_bytes(imagecodecs.png_encode(quantize_channels(channels, np.uint8), level=PNG_COMPRESSION_LEVEL))


def _write_normal_map(normal: Tensor, path: Path, *, directx: bool) -> None:
    """Write (3, H, W) unit normals as a 16-bit PNG."""
    signs = (1, -1 if directx else 1, 1)
    channels = (0.5 + 0.5 * sign * component for sign, component in zip(signs, normal, strict=True))
    path.write_bytes(imagecodecs.png_encode(quantize_channels(channels, np.uint16), level=PNG_COMPRESSION_LEVEL))


def write_data_map(image: Tensor, path: Path) -> None:
    """Write (1 or 3, H, W) values in [0, 1] as a linear 8-bit PNG."""
    pixels = quantize_channels(image, np.uint8)
    pixels = pixels.squeeze(2) if len(image) == 1 else pixels
    path.write_bytes(encode_with_pillow(pixels, ".png", compress_level=PNG_COMPRESSION_LEVEL))


def _write_height_map(height_map: Tensor, path: Path) -> None:
    """Write (1, H, W) heights as a 16-bit PNG from black to white, with their range under HEIGHT_RANGE_KEY."""
    min_height, max_height = torch.aminmax(height_map)
    centered = height_map - (min_height + max_height) / 2
    normalized = centered.div_(max_height - min_height + MIN_HEIGHT_RANGE).add_(0.5)
    png_info = PngInfo()
    png_info.add_text(HEIGHT_RANGE_KEY, f"{compute_height_range(height_map):.6g}")
    png_info.add_text("Software", "RenderFlow")  # also distinguishes the set from those of `find_legacy_maps`
    pixels = quantize_channels(normalized, np.uint16).squeeze(2)
    path.write_bytes(encode_with_pillow(pixels, ".png", compress_level=PNG_COMPRESSION_LEVEL, pnginfo=png_info))


def _write_depth_map(depth: Tensor, path: Path) -> None:
    """Write (1, H, W) depth as a gray float32 EXR."""
    write_channels(path, [dict.fromkeys("RGB", depth[0].numpy())], {INTEROP_ID_ATTRIBUTE: DATA_INTEROP_ID})
