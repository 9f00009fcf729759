"""Evaluate a function with a small receptive field on overlapping tiles of an image."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from ..config import PATCH_SIZE

CACHE_TILE_SIZE = 384  # pixels; the activations of such a tile fit in a CPU's cache


@dataclass  # not frozen, since torch.compile cannot trace a frozen dataclass
class Tile:
    """A rectangle of an image, in full-resolution pixels."""

    rows: slice
    columns: slice
    image_size: tuple[int, int]  # height and width of the whole image

    @property
    def size(self) -> tuple[int, int]:
        """Height and width of the tile."""
        return self.rows.stop - self.rows.start, self.columns.stop - self.columns.start

    def crop(self, image: Tensor) -> Tensor:
        """Return a view of this tile of a (..., h, w) `image`, which may be downsampled by a power of two."""
        factor = _get_downsampling_factor(image, self.image_size)
        return image[..., _downsample_slice(self.rows, factor), _downsample_slice(self.columns, factor)]


# Returns (..., h, w) tensors that cover the tile, each at full resolution or downsampled by a power of two.
TileFunction = Callable[[Tile], Sequence[Tensor]]


def map_cache_tiles(
    function: TileFunction, image: Tensor, halo: int = PATCH_SIZE, tile_size: int = CACHE_TILE_SIZE
) -> Sequence[Tensor]:
    """Evaluate `function` over the area of `image`: in tiles for inference on a CPU, and otherwise in one call.

    Tiles are twice as fast on a CPU, since their activations stay in the cache and reuse memory that is already mapped.
    """
    image_size = image.shape[-2], image.shape[-1]
    if not image.is_cpu or torch.is_grad_enabled():
        tile_size = max(image_size)
    return map_tiles(function, image_size, (tile_size, tile_size), halo, PATCH_SIZE)


def map_tiles(
    function: TileFunction, image_size: tuple[int, int], max_tile_size: tuple[int, int], halo: int, alignment: int
) -> Sequence[Tensor]:
    """Evaluate `function` on each tile, and stitch the results into tensors that cover `image_size`.

    Sizes are (height, width). Tiles start at multiples of `alignment`, and are at most `max_tile_size`, rounded up to
    such a multiple. Each is extended by `halo` pixels of context on every side, which are cropped from its results.
    """
    (height, width), (max_tile_height, max_tile_width) = image_size, max_tile_size
    row_slices = _split_axis(height, max_tile_height, alignment)
    column_slices = _split_axis(width, max_tile_width, alignment)
    if len(row_slices) == len(column_slices) == 1:
        return function(Tile(slice(0, height), slice(0, width), image_size))

    outputs: list[Tensor] = []
    for rows, columns in product(row_slices, column_slices):
        padded_rows, interior_rows = _add_halo(rows, halo, height)
        padded_columns, interior_columns = _add_halo(columns, halo, width)
        padded_tile = Tile(padded_rows, padded_columns, image_size)
        tile_outputs = function(padded_tile)
        if not outputs:
            outputs = [_allocate_output(tile_output, padded_tile) for tile_output in tile_outputs]
        destination = Tile(rows, columns, image_size)
        interior = Tile(interior_rows, interior_columns, padded_tile.size)
        for output, tile_output in zip(outputs, tile_outputs, strict=True):
            destination.crop(output).copy_(interior.crop(tile_output))
    return outputs


def _split_axis(length: int, max_tile_length: int, alignment: int) -> list[slice]:
    """Split `range(length)` into slices of similar length that start at multiples of `alignment`."""
    tile_count = math.ceil(length / max_tile_length)
    tile_length = math.ceil(length / tile_count / alignment) * alignment
    return [slice(start, min(start + tile_length, length)) for start in range(0, length, tile_length)]


def _add_halo(interval: slice, halo: int, length: int) -> tuple[slice, slice]:
    """Return `interval` extended by `halo` within `range(length)`, and `interval` relative to that extension."""
    padded = slice(max(interval.start - halo, 0), min(interval.stop + halo, length))
    return padded, slice(interval.start - padded.start, interval.stop - padded.start)


def _allocate_output(tile_output: Tensor, tile: Tile) -> Tensor:
    """Allocate the whole-image tensor for `tile_output`, with its scale, dtype, device and memory format."""
    factor = _get_downsampling_factor(tile_output, tile.size)
    shape = *tile_output.shape[:-2], *(math.ceil(length / factor) for length in tile.image_size)
    is_channels_last = tile_output.ndim == 4 and tile_output.stride(1) == 1
    memory_format = torch.channels_last if is_channels_last else torch.contiguous_format
    return torch.empty(shape, dtype=tile_output.dtype, device=tile_output.device, memory_format=memory_format)


def _get_downsampling_factor(image: Tensor, full_size: tuple[int, int]) -> int:
    return 2 ** round(math.log2(max(full_size) / max(image.shape[-2:])))


def _downsample_slice(interval: slice, factor: int) -> slice:
    return slice(interval.start // factor, math.ceil(interval.stop / factor))
