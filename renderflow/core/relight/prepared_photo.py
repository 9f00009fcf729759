"""The part of relighting that does not depend on the light. A live preview computes it once."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.photo.channels import LOG_DEPTH_CHANNELS, LOG_GAIN_CHANNELS, NORMAL_CHANNELS, NORMAL_X_CHANNEL
from ..common.geometry import resize_image
from ..photo.guided_filter import compute_guidance_image, smooth_flat_regions
from ..photo.photo import Photo, make_thumbnail
from ..photo.shapeless_regions import ShapelessRegions, detect_shapeless_regions
from ..scene_pipeline import compute_working_size
from .geometry import RelightGeometry, build_relight_geometry

FLOW_PIXEL_COUNT = 160**2
NORMAL_X_GAIN = 1.4  # the scene adapter biases uncertain normals toward the camera, which weakens side light
MIN_SUBJECT_WEIGHT = 1e-3  # keeps weighted means defined if the whole photo is masked


class PreparedPhoto(NamedTuple):
    """A photo's maps and masks at the scene pipeline's size, (h, w), and the flow's conditions at its own size."""

    color: Tensor  # (3, h, w) linear, in [0, 1]
    exposure: float  # of the photo, relative to `color`
    log_albedo_gain: Tensor  # (3, h, w)
    geometry: RelightGeometry
    regions: ShapelessRegions
    subject_weights: Tensor  # (1, h, w), positive: near zero where the photo is shapeless, transparent or masked
    flow_color: Tensor
    flow_maps: Tensor


def make_photo_thumbnail(photo: Photo, max_dimension: int) -> Photo:
    """Downscale the color and the alpha of `photo` to at most `max_dimension` pixels each way."""
    alpha = None if photo.alpha is None else make_thumbnail(photo.alpha, max_dimension)
    return photo._replace(color=make_thumbnail(photo.color, max_dimension), alpha=alpha)


def prepare_photo(photo: Photo, normalized_color: Tensor, maps: Tensor, mask: Tensor | None) -> PreparedPhoto:
    """Combine the (7, h, w) `maps` of `normalized_color` with the alpha of `photo` and the artist's `mask`."""
    size = maps.shape[1:]
    color = resize_image(normalized_color, size)
    alpha = torch.ones(1, *size) if photo.alpha is None else resize_image(photo.alpha, size)
    coverage = alpha if mask is None else alpha * resize_image(mask, size)
    exposure = (resize_image(photo.color, size).clamp(min=0) * alpha).mean() / ((color * alpha).mean() + 1e-9)

    flow_color = resize_image(normalized_color, compute_working_size(photo.color, FLOW_PIXEL_COUNT))
    flow_maps = _regularize_maps(resize_image(maps, flow_color.shape[1:]), flow_color)
    regions = detect_shapeless_regions(color, maps[LOG_DEPTH_CHANNELS])
    maps = _regularize_maps(maps, color)
    return PreparedPhoto(
        color=color,
        exposure=float(exposure),
        log_albedo_gain=maps[LOG_GAIN_CHANNELS],
        geometry=build_relight_geometry(color, maps, regions.backdrop, coverage),
        regions=regions,
        subject_weights=coverage * (1 - regions.backdrop) * (1 - regions.emitter) + MIN_SUBJECT_WEIGHT,
        flow_color=flow_color,
        flow_maps=flow_maps,
    )


def _regularize_maps(maps: Tensor, color: Tensor) -> Tensor:
    """Return a copy of `maps` that is smooth where `color` is flat, with its normals turned further sideways."""
    maps = smooth_flat_regions(maps, compute_guidance_image(color))
    maps[NORMAL_X_CHANNEL] *= NORMAL_X_GAIN
    maps[NORMAL_CHANNELS] = F.normalize(maps[NORMAL_CHANNELS], dim=0)
    return maps
