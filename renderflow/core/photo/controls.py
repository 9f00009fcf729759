"""An artist's corrections to a texture set. `blender_addon.photo.material_group` applies the same ones with nodes."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import ALPHA, RGB, apply_box_blur
from .height_map import gradients_to_normals, height_to_normals, normals_to_gradients
from .maps import TextureSet
from .photo import make_thumbnail

COARSE_RELIEF_SIZE = 48  # cells along the longer side; the relief within about two cells is fine detail
COARSE_BLUR_PADDING = 3  # cells
ROUGHNESS_QUANTILES = (0.01, 0.99)
ROUGHNESS_SAMPLE_SIZE = 256  # pixels along the longer side
MIN_ROUGHNESS_SPAN = 0.04  # stretching a narrower range would only show quantization and noise


@dataclass(frozen=True)
class MaterialControls:
    """The defaults change nothing."""

    relief_strength: float = 1.0  # multiplies the height
    detail: float = 0.0  # from -1, which keeps only the coarse relief, to 1, which keeps only the fine one
    invert: bool = False  # swaps bumps and dents
    roughness_range: tuple[float, float] | None = None  # replaces that of `measure_roughness_range`
    metallic: float | None = None  # replaces the map
    delighting: float = 1.0  # from 0, which keeps the photo as the base color, to 1


DEFAULT_CONTROLS = MaterialControls()


class MaterialEstimate(NamedTuple):
    """A texture set before any controls, with what they need."""

    maps: TextureSet
    photo_color: Tensor | None  # (3, H, W) linear: the photo with its lighting, rectified and tiled like the maps
    tileable: bool


def apply_controls(estimate: MaterialEstimate, controls: MaterialControls) -> TextureSet:
    """Return the maps of `estimate` under `controls`. Those that are unaffected are not copied."""
    base_color, normal, roughness, metallic, height_map = estimate.maps
    if controls.delighting != 1:
        assert estimate.photo_color is not None
        base_color = torch.cat([estimate.photo_color.lerp(base_color[RGB], controls.delighting), base_color[ALPHA]])
    gain = -controls.relief_strength if controls.invert else controls.relief_strength
    if controls.detail or gain != 1:
        fine_gain, coarse_gain = gain * min(1 + controls.detail, 1), gain * min(1 - controls.detail, 1)
        relief = fine_gain * torch.cat([normals_to_gradients(normal), height_map])
        if controls.detail:
            relief.add_(compute_coarse_relief(height_map, tileable=estimate.tileable), alpha=coarse_gain - fine_gain)
        gradients, height_map = relief.split(2)
        normal = gradients_to_normals(gradients)
    if controls.roughness_range:
        (old_min, old_max), (new_min, new_max) = measure_roughness_range(roughness), controls.roughness_range
        roughness = (roughness - old_min).mul_((new_max - new_min) / (old_max - old_min)).add_(new_min).clamp_(0, 1)
    if controls.metallic is not None:
        metallic = torch.full_like(metallic, controls.metallic)
    return TextureSet(base_color, normal, roughness, metallic, height_map)


def compute_coarse_relief(height_map: Tensor, *, tileable: bool) -> Tensor:
    """Return the (3, H, W) gradients and height of the low frequencies of `height_map`, relative to its size."""
    cells = make_thumbnail(height_map, COARSE_RELIEF_SIZE)
    padding = min(COARSE_BLUR_PADDING, *cells.shape[1:])
    blurred_cells = apply_box_blur(F.pad(cells, (padding,) * 4, "circular" if tileable else "replicate"))

    def get_upsampling_matrix(cell_count: int, extent: int) -> Tensor:
        """Return the (extent, padded cells) weights of a cubic B-spline, whose slope has no visible creases."""
        positions = (torch.arange(extent)[:, None] + 0.5) * cell_count / extent + padding - 0.5
        distances = (positions - torch.arange(cell_count + 2 * padding)).abs()
        weights = (2 - distances).relu() ** 3 - 4 * (1 - distances).relu() ** 3
        return weights / weights.sum(1, keepdim=True)

    row_weights, column_weights = map(get_upsampling_matrix, cells.shape[1:], height_map.shape[1:])
    coarse_height_map = row_weights @ blurred_cells @ column_weights.T
    return torch.cat([normals_to_gradients(height_to_normals(coarse_height_map, tileable=tileable)), coarse_height_map])


def measure_roughness_range(roughness: Tensor) -> tuple[float, float]:
    """Return the range in [0, 1] that holds nearly all of a (1, H, W) `roughness` map."""
    low, high = make_thumbnail(roughness, ROUGHNESS_SAMPLE_SIZE).quantile(torch.tensor(ROUGHNESS_QUANTILES)).tolist()
    span = max(high - low, MIN_ROUGHNESS_SPAN)
    start = min(max((low + high - span) / 2, 0), 1 - span)
    return start, start + span
