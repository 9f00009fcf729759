"""Running an inverse adapter on a photo of any size, and merging its predictions at several scales."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import product
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from ...models.checkpoints import compute_network_checksum
from ...models.config import PATCH_SIZE, PhotoType
from ...models.devices import CPU, run_with_cpu_fallback, select_device, use_mixed_precision
from ...models.modules.image_ops import pad_to_multiple
from ...models.photo.adapter import MapPrompt
from ...models.photo.channels import LOG_GAIN_CHANNELS
from ...models.photo.embedder import SIZE_MULTIPLE, TOKEN_SIZE, PhotoEmbedding
from ...models.photo.inputs import PhotoInputs, compute_log_mean
from ...models.photo.loading import load_inverse_adapter
from ...models.photo.priors import MaterialPriors, average_regions
from ...models.pretrained.dino import Dino
from ..common.color import linear_to_srgb
from ..common.geometry import resize_image
from ..common.tiling import get_max_tile_pixels, run_tiled

# DINOv2 is too slow for a larger photo, which gets the mean features of four crops instead.
MAX_DENSE_DINO_PIXELS = 340**2
DINO_CROP_SIZE = 128
DINO_CROP_POSITIONS = tuple(product((0.25, 0.75), repeat=2))
GLOBAL_CROP_SIZE = 768  # the center crop from which a tiled photo's global features are computed
PRIOR_PATCH_COUNT = 14**2  # of the thumbnail from which material priors are predicted
MAX_PRIOR_ASPECT_RATIO = 4
FREQUENCY_CUTOFF = 8  # pixels; see `merge_frequency_bands`


class InverseRenderingPipeline:
    """The base of the texture and scene pipelines: the inverse adapter for `photo_type`, its backbone and DINOv2.

    `model` is a checkpoint, its directory or a Hugging Face repository; the default is the shipped weights.
    `dino` is a directory with a copy of facebook/dinov2-small; by default that is downloaded once, if `online`.
    With `use_dino=False`, DINOv2 is not loaded, and the maps are less accurate.
    `memory_limit` is in gigabytes, and sets the tile size; 0 is automatic.
    """

    photo_type: ClassVar[PhotoType]

    def __init__(
        self,
        model: str | Path | None = None,
        device: str = "auto",
        dino: str | Path | None = None,
        online: bool = True,
        *,
        use_dino: bool = True,
        memory_limit: float = 0.0,
    ) -> None:
        self.device = select_device(device)
        self.memory_limit = memory_limit
        self._adapter, self._dit = load_inverse_adapter(self.photo_type, model)
        self._dino = Dino(dino, online=online) if use_dino and self._adapter.config.feature_width else None

    @cached_property
    def adapter_checksum(self) -> str:
        """The checksum of the adapter's weights, for use as a cache key."""
        return compute_network_checksum(self._adapter)

    def predict_maps(self, color: Tensor, prompts: Sequence[MapPrompt]) -> Tensor:
        """Return the adapter's raw (C, H, W) maps for `prompts`, concatenated, on the CPU.

        `color` is linear (3, H, W) in [0, 1]. If the GPU runs out of memory, this and later calls use the CPU.
        """
        predict = partial(self._predict_on_device, color, prompts)
        maps = run_with_cpu_fallback(predict, self.device, on_fallback=partial(self._move_to, CPU))
        red, green, blue = color
        if prompts[0] == "albedo" and red.equal(green) and red.equal(blue):
            maps[LOG_GAIN_CHANNELS] = maps[LOG_GAIN_CHANNELS].mean(0)  # a grayscale photo must not be tinted
        return maps

    def predict_priors(self, color: Tensor) -> MaterialPriors | None:
        """Return the material priors of a linear (3, H, W) `color`, on the CPU; None without DINOv2 or a probe."""
        if not (self._dino and self._adapter.config.material_classes):
            return None
        aspect_ratio = min(max(color.shape[2] / color.shape[1], 1 / MAX_PRIOR_ASPECT_RATIO), MAX_PRIOR_ASPECT_RATIO)
        size = tuple(PATCH_SIZE * round(math.sqrt(PRIOR_PATCH_COUNT * aspect_ratio**power)) for power in (-1, 1))
        self._move_to(self.device)
        features = self._dino(linear_to_srgb(resize_image(color, size))[None])
        return MaterialPriors(*(prior.cpu() for prior in self._adapter.probe(average_regions(features))))

    def _move_to(self, device: torch.device) -> None:
        self.device = device
        self._adapter.to(device)
        self._dit.to(device)
        if self._dino:
            self._dino.to(device)

    def _predict_on_device(self, color: Tensor, prompts: Sequence[MapPrompt], device: torch.device) -> Tensor:
        """Predict the maps on `device`, in tiles that share their global features if the photo is too large."""
        self._move_to(device)
        inputs = PhotoInputs(color[None], compute_log_mean(color[None]))
        pixel_count, max_tile_pixels = math.prod(inputs.size), get_max_tile_pixels(device, self.memory_limit)
        alignment = math.lcm(SIZE_MULTIPLE, TOKEN_SIZE * (self._adapter.config.dit.window_size or 1))
        global_features = None
        with use_mixed_precision(device):
            if self._dino and pixel_count > MAX_DENSE_DINO_PIXELS:
                inputs = inputs._replace(dino_features=_compute_mean_dino_features(self._dino, inputs))
            if pixel_count > max_tile_pixels:
                global_features = self._embed(_crop_square(inputs, GLOBAL_CROP_SIZE, (0.5, 0.5))).global_features
            predict_tile = partial(self._predict_tile, prompts, global_features)
            [maps] = run_tiled(predict_tile, inputs, alignment, max_tile_pixels)
        return maps[0]

    def _predict_tile(
        self, prompts: Sequence[MapPrompt], global_features: Tensor | None, tile: PhotoInputs
    ) -> list[Tensor]:
        height, width = tile.size
        maps = self._adapter(self._dit, self._embed(tile, global_features), prompts)
        return [torch.cat(list(maps.values()), 1)[..., :height, :width].cpu()]

    def _embed(self, inputs: PhotoInputs, global_features: Tensor | None = None) -> PhotoEmbedding:
        """Upload and pad `inputs`, add dense DINOv2 features unless it has mean ones, and run the embedder."""
        photo = pad_to_multiple(inputs.photo.to(self.device), SIZE_MULTIPLE)
        dino_features = inputs.dino_features
        if self._dino and dino_features is None:
            dino_features = self._dino(linear_to_srgb(photo))
        return self._adapter.embedder(PhotoInputs(photo, inputs.log_mean.to(photo), dino_features), global_features)


def merge_frequency_bands(coarse_maps: Tensor, fine_maps: Tensor, coarse_weight: float) -> Tensor:
    """Blend the low frequencies of (C, h, w) `coarse_maps` into (C, H, W) `fine_maps`, in place, and return those.

    Detail smaller than FREQUENCY_CUTOFF pixels is kept. An adapter's effective receptive field is a few dozen pixels,
    so each scale of a photo supplies the frequencies that it resolves best. Extra coarse channels are ignored.
    """
    _, height, width = fine_maps.shape
    low_pass_size = max(round(height / FREQUENCY_CUTOFF), 1), max(round(width / FREQUENCY_CUTOFF), 1)
    for fine_channel, coarse_channel in zip(fine_maps[:, None], coarse_maps[:, None], strict=False):
        difference = resize_image(coarse_channel, low_pass_size) - resize_image(fine_channel, low_pass_size)
        fine_channel.add_(resize_image(difference, (height, width)), alpha=coarse_weight)
    return fine_maps


def _compute_mean_dino_features(dino: Dino, inputs: PhotoInputs) -> Tensor:
    """Return the (1, C, 1, 1) mean features of the crops at DINO_CROP_POSITIONS."""
    crops = torch.cat([_crop_square(inputs, DINO_CROP_SIZE, position).photo for position in DINO_CROP_POSITIONS])
    return dino(linear_to_srgb(pad_to_multiple(crops, SIZE_MULTIPLE))).mean((0, 2, 3), keepdim=True)


def _crop_square(inputs: PhotoInputs, crop_size: int, position: tuple[float, ...]) -> PhotoInputs:
    """Crop at most `crop_size` pixels each way. `position` is (y, x), from 0 at the top left to 1."""
    top, left = (
        round(fraction * max(extent - crop_size, 0)) for extent, fraction in zip(inputs.size, position, strict=True)
    )
    return inputs.crop(slice(top, top + crop_size), slice(left, left + crop_size))
