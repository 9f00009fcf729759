"""Tiled inference, for images whose activations would not fit in memory."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Protocol, Self, TypeVar

import torch
from torch import Tensor

from ...models.modules.tiling import map_tiles

TILE_HALO = 96  # pixels of context around a tile; more distant pixels affect the output less than rounding does
MIN_TILE_SIZE_IN_HALOS = 4
MIN_TILE_PIXELS = (MIN_TILE_SIZE_IN_HALOS * TILE_HALO) ** 2
DEFAULT_TILE_PIXELS = {"cpu": 2**20, "cuda": 2**22, "mps": 2**21}
PIXELS_PER_GIGABYTE = 2**20  # of activations


class Croppable(Protocol):
    """Network inputs that can be split into tiles."""

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width in pixels."""

    def crop(self, rows: slice, columns: slice) -> Self:
        """Return the inputs of a rectangle of pixels."""


InputsT = TypeVar("InputsT", bound=Croppable)


def get_max_tile_pixels(device: torch.device, memory_limit: float, default_pixel_count: int = 0) -> int:
    """Return the pixel count of the largest tile whose activations fit in `memory_limit` gigabytes.

    If `memory_limit` is 0, return `default_pixel_count`; if that is 0 too, the default for `device`.
    """
    return round(memory_limit * PIXELS_PER_GIGABYTE) or default_pixel_count or DEFAULT_TILE_PIXELS[device.type]


def run_tiled(
    network: Callable[[InputsT], Sequence[Tensor]], inputs: InputsT, alignment: int, max_pixels: int
) -> Sequence[Tensor]:
    """Evaluate `network(inputs)` in overlapping tiles of at most about `max_pixels` pixels.

    Tiles start at multiples of `alignment` pixels. Each output of `network` is (..., h, w), at the size of its inputs
    or smaller by a power of two.
    """
    halo = math.ceil(TILE_HALO / alignment) * alignment
    max_pixels = max(max_pixels, (MIN_TILE_SIZE_IN_HALOS * halo) ** 2)
    if math.prod(inputs.size) <= max_pixels:
        return network(inputs)
    tile_size = _select_tile_size(inputs.size, halo, max_pixels)
    return map_tiles(
        lambda tile: network(inputs.crop(tile.rows, tile.columns)), inputs.size, tile_size, halo, alignment
    )


def _select_tile_size(image_size: tuple[int, int], halo: int, max_pixels: int) -> tuple[int, int]:
    """Return the tile size, without halo, that processes the fewest pixels in total within `max_pixels` per tile."""

    def count_tile_pixels(tile_counts: tuple[int, ...]) -> float:
        axes = zip(image_size, tile_counts, strict=True)
        return math.prod(extent / count + min(count - 1, 2) * halo for extent, count in axes)

    def count_total_pixels(tile_counts: tuple[int, ...]) -> int:
        axes = zip(image_size, tile_counts, strict=True)
        return math.prod(extent + 2 * halo * (count - 1) for extent, count in axes)

    layouts = product(*(range(1, math.ceil(extent / halo) + 1) for extent in image_size))
    row_count, column_count = min(
        (layout for layout in layouts if count_tile_pixels(layout) <= max_pixels), key=count_total_pixels
    )
    height, width = image_size
    return math.ceil(height / row_count), math.ceil(width / column_count)
