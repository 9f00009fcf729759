"""The scene pipeline: a photo of a scene to its albedo, normals, material and depth."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..models.photo.adapter import MAP_CHANNEL_COUNTS, MAP_PROMPTS, MapPrompt
from ..models.photo.channels import LOG_DEPTH_CHANNELS, LOG_GAIN_CHANNELS, NORMAL_CHANNELS, NORMAL_X_CHANNEL
from ..models.photo.embedder import SIZE_MULTIPLE
from ..models.photo.inputs import apply_albedo_gain
from .common.geometry import resize_image
from .photo.base_pipeline import InverseRenderingPipeline, merge_frequency_bands
from .photo.guided_filter import apply_guided_filter, compute_guidance_image
from .photo.maps import SceneMaps, decode_material, normalize_normals
from .photo.photo import Photo, append_alpha
from .photo.scene.lens import DEFAULT_FOCAL_LENGTH, convert_focal_length_to_pixels
from .photo.surface_fusion import fuse_depth_and_normals

WORKING_PIXEL_COUNTS = (192 * 128, 384 * 256)  # the scales of every prediction; both below MAX_DENSE_DINO_PIXELS
MAX_ASPECT_RATIO = 4  # a more elongated photo is resized to this ratio
COARSE_WEIGHT = 0.6
LOG_DEPTH_GAIN = 1.15  # the adapter regresses toward a flat scene
GUIDED_FILTER_EPSILON = 0.01
RELIGHT_MAP_PROMPTS: tuple[MapPrompt, ...] = ("albedo", "normal", "depth")


class ScenePipeline(InverseRenderingPipeline):
    """Inverse rendering of a scene, such as a room or a street. The base class documents the constructor."""

    photo_type = "scene"

    @torch.inference_mode()
    def run(self, photo: Photo) -> SceneMaps:
        """Predict the maps of `photo` at low resolution, and upsample them to its own with a guided filter."""
        color = photo.normalize_exposure()
        maps = self.predict_low_resolution_maps(color, MAP_PROMPTS["scene"])
        maps[LOG_DEPTH_CHANNELS] = _refine_log_depth(maps, color)
        guidance_image = compute_guidance_image(color)

        def upsample_maps(channels: slice) -> Tensor:
            return apply_guided_filter(maps[channels], guidance_image, GUIDED_FILTER_EPSILON)

        # The gain is upsampled separately, so that it is freed before the other maps are allocated.
        albedo = apply_albedo_gain(color, upsample_maps(LOG_GAIN_CHANNELS)).clamp_(0, 1)
        channel_counts = [MAP_CHANNEL_COUNTS[prompt] for prompt in ("normal", "material", "depth")]
        normal, material, log_depth = upsample_maps(slice(NORMAL_CHANNELS.start, None)).split(channel_counts)
        roughness, metallic = decode_material(material).split(1)
        return SceneMaps(
            append_alpha(albedo, photo.alpha), normalize_normals(normal), roughness, metallic, log_depth.exp_()
        )

    @torch.no_grad()
    def predict_low_resolution_maps(
        self, color: Tensor, prompts: Sequence[MapPrompt], pixel_counts: Sequence[int] = WORKING_PIXEL_COUNTS
    ) -> Tensor:
        """Predict raw maps at each of `pixel_counts`, and return them merged, as (C, h, w) at the last scale.

        `color` is linear (3, H, W) in [0, 1]. `prompts` must start with albedo and normal, and end with depth.
        Every second scale is flipped horizontally, which gives different errors that partly cancel.
        """
        maps = None
        for scale_index, pixel_count in enumerate(pixel_counts):
            resized_color = resize_image(color, compute_working_size(color, pixel_count))
            fine_maps = self._predict_scale(resized_color, prompts, flip=scale_index % 2 == 1)
            maps = fine_maps if maps is None else merge_frequency_bands(maps, fine_maps, COARSE_WEIGHT)
        assert maps is not None
        maps[LOG_DEPTH_CHANNELS] -= maps[LOG_DEPTH_CHANNELS].median()
        return maps

    def _predict_scale(self, color: Tensor, prompts: Sequence[MapPrompt], *, flip: bool) -> Tensor:
        """Predict maps with unit normals. With `flip`, predict on the mirror image, and mirror the result back."""
        maps = self.predict_maps(color.flip(2) if flip else color, prompts)
        maps[NORMAL_CHANNELS] = F.normalize(maps[NORMAL_CHANNELS], dim=0)
        if flip:
            maps = maps.flip(2)
            maps[NORMAL_X_CHANNEL] *= -1
        return maps


def _refine_log_depth(maps: Tensor, color: Tensor) -> Tensor:
    """Return the (1, h, w) log depth of raw `maps`, fused with their normals. The result barely depends on the lens."""
    _, height, width = maps.shape
    focal_length = convert_focal_length_to_pixels(DEFAULT_FOCAL_LENGTH, height, width)
    normal, color = F.normalize(maps[NORMAL_CHANNELS], dim=0), resize_image(color, (height, width))
    log_depth = fuse_depth_and_normals(LOG_DEPTH_GAIN * maps[LOG_DEPTH_CHANNELS], normal, color, focal_length)
    return log_depth - log_depth.median()


def compute_working_size(image: Tensor, pixel_count: int) -> tuple[int, int]:
    """Return a (height, width) of about `pixel_count` pixels, in multiples of SIZE_MULTIPLE, for (C, H, W) `image`."""
    aspect_ratio = min(max(image.shape[2] / image.shape[1], 1 / MAX_ASPECT_RATIO), MAX_ASPECT_RATIO)
    height, width = (
        max(round(math.sqrt(pixel_count * ratio) / SIZE_MULTIPLE), 1) * SIZE_MULTIPLE
        for ratio in (1 / aspect_ratio, aspect_ratio)
    )
    return height, width
