"""Training examples for an inverse adapter: stored renders passed through a random camera, and batches of crops."""

import random
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ...core.common.color import linear_to_srgb
from ...models.checkpoints import load_tensors, save_tensors
from ...models.config import PATCH_SIZE
from ...models.devices import CPU
from ...models.photo.embedder import SIZE_MULTIPLE
from ...models.photo.inputs import PhotoInputs, compute_log_mean
from ...models.pretrained.dino import Dino
from ..common.batching import sample_crop_window, to_float32
from .camera_simulation import simulate_camera
from .storage import GroundTruthMaps, check_image_size, list_photo_files, read_ground_truth

ORIGINAL, MIRRORED, TRANSPOSED = range(3)  # the orientations of a photo
FEATURES_KEY = "features"  # in the cache of DINOv2 features
GRAYSCALE_PROBABILITY = 0.05
MAX_LOG_DEPTH = 2.5  # on either side of the median
MAX_SKY_GRADIENT = 0.02  # the mean difference in log radiance between adjacent pixels of a featureless background
TILT_PER_REPEAT = 0.07  # in standard deviations of the normal's x and y
MAX_REPEAT_COUNT = 5


class StoredPhoto(NamedTuple):
    """One orientation of one render, in float16."""

    ground_truth: GroundTruthMaps
    dino_features: Tensor | None  # (C, H / 8, W / 8)


class PhotoBatch(NamedTuple):
    inputs: PhotoInputs
    target: GroundTruthMaps  # its `depth` is the log depth relative to the median
    depth_valid_mask: Tensor  # (B, 1, H, W)


def load_photos(datasets: Sequence[Path], dino: Dino | None, orientation_count: int = 1) -> list[StoredPhoto]:
    """Load every photo in its first `orientation_count` orientations, with DINOv2 features if `dino` is given."""
    stored_photos: list[StoredPhoto] = []
    file_orientations = list(product(list_photo_files(datasets), range(orientation_count)))
    for path, orientation in tqdm(file_orientations, "Reading photos", leave=False):
        photos = [
            _orient_maps(maps, orientation, mirror_transposed=index % 2 == 1)
            for index, maps in enumerate(read_ground_truth(path))
        ]
        check_image_size(path, photos[0].depth, SIZE_MULTIPLE)
        features = _load_dino_features(path, orientation, photos, dino) if dino else [None] * len(photos)
        stored_photos += map(StoredPhoto, photos, features)
    return stored_photos


def count_surface_repeats(photo: StoredPhoto) -> int:
    """Return how often to repeat `photo`: more if its normals vary, as flat surfaces give little training signal."""
    normal_xy, _ = photo.ground_truth.normal.split([2, 1])
    tilt = float(normal_xy.float().std((1, 2)).norm())
    return min(1 + int(tilt / TILT_PER_REPEAT), MAX_REPEAT_COUNT)


def build_photo_example(stored_photo: StoredPhoto, rng: random.Random) -> PhotoBatch:
    """Simulate a random camera for the whole photo, and return it as a batch of one on the CPU."""
    ground_truth = to_float32(stored_photo.ground_truth, CPU)
    photo, albedo = simulate_camera(ground_truth, rng), ground_truth.albedo
    if rng.random() < GRAYSCALE_PROBABILITY:
        photo, albedo = (image.mean(0, keepdim=True).expand(3, -1, -1) for image in (photo, albedo))
    log_depth, depth_valid_mask = compute_relative_depth(ground_truth)
    features = stored_photo.dino_features
    return PhotoBatch(
        PhotoInputs(photo[None], compute_log_mean(photo[None]), None if features is None else features[None]),
        GroundTruthMaps(*(tensor[None] for tensor in ground_truth._replace(albedo=albedo, depth=log_depth))),
        depth_valid_mask[None],
    )


def build_photo_batch(
    photos: Sequence[StoredPhoto], crop_size: int, rng: random.Random, *, pool_features: bool
) -> PhotoBatch:
    """Take a random crop of each photo, on the CPU. `pool_features` averages the features, as for a large photo."""
    crops = []
    for photo in photos:
        if pool_features and photo.dino_features is not None:
            photo = photo._replace(dino_features=photo.dino_features.float().mean((1, 2), keepdim=True))
        crops.append(_crop_example(build_photo_example(photo, rng), crop_size, rng))
    features = [crop.inputs.dino_features for crop in crops if crop.inputs.dino_features is not None]
    return PhotoBatch(
        PhotoInputs(
            photo=torch.cat([crop.inputs.photo for crop in crops]),
            log_mean=torch.cat([crop.inputs.log_mean for crop in crops]),
            dino_features=torch.cat(features) if features else None,
        ),
        GroundTruthMaps(*map(torch.cat, zip(*(crop.target for crop in crops), strict=True))),
        torch.cat([crop.depth_valid_mask for crop in crops]),
    )


def compute_relative_depth(ground_truth: GroundTruthMaps) -> tuple[Tensor, Tensor]:
    """Return the (1, H, W) log depth relative to its median, and a mask of where it is a valid target.

    The background gets the maximum depth. That is valid only if it is featureless, because an HDRI may show a room or
    a street that is not far away.
    """
    is_foreground = ground_truth.depth > 0
    log_depth = ground_truth.depth.clamp(min=1e-3).log()
    relative_log_depth = (log_depth - log_depth[is_foreground].median()).clamp(-MAX_LOG_DEPTH, MAX_LOG_DEPTH)
    _, green, _ = ground_truth.radiance.split(1)
    gradients = (green + 0.01).log().diff(dim=2).abs()
    background_gradients = gradients[~is_foreground[..., 1:] & ~is_foreground[..., :-1]]
    is_background_featureless = background_gradients.mean() < MAX_SKY_GRADIENT
    return relative_log_depth.where(is_foreground, MAX_LOG_DEPTH), is_foreground | is_background_featureless


def _load_dino_features(path: Path, orientation: int, photos: Sequence[GroundTruthMaps], dino: Dino) -> Tensor:
    """Return (N, C, H / 8, W / 8) float16 features, cached beside `path` because they cost more than training does."""
    cache_path = path.with_name(
        "features.safetensors" if orientation == ORIGINAL else f"features{orientation}.safetensors"
    )
    if not cache_path.exists():
        rng = random.Random(path.parent.name)
        images = torch.stack([simulate_camera(to_float32(maps, CPU), rng) for maps in photos])
        save_tensors(cache_path, {FEATURES_KEY: dino(linear_to_srgb(images)).half()}, {})
    tensors, _ = load_tensors(cache_path)
    return tensors[FEATURES_KEY]


def _orient_maps(maps: GroundTruthMaps, orientation: int, *, mirror_transposed: bool) -> GroundTruthMaps:
    """Transpose or mirror (C, H, W) `maps`, and their normals to match.

    They are never flipped vertically: the prior that light comes from above distinguishes a bump from a dent.
    """
    if orientation == TRANSPOSED:
        maps = GroundTruthMaps(*(tensor.mT for tensor in maps))
        x, y, z = maps.normal
        maps = maps._replace(normal=torch.stack([-y, -x, z]))
    if orientation == MIRRORED or (orientation == TRANSPOSED and mirror_transposed):
        maps = GroundTruthMaps(*(tensor.flip(-1) for tensor in maps))
        x, y, z = maps.normal
        maps = maps._replace(normal=torch.stack([-x, y, z]))
    return maps


def _crop_example(example: PhotoBatch, crop_size: int, rng: random.Random) -> PhotoBatch:
    """Take a random square crop. It is aligned with the DINOv2 patches, unless the features are pooled or absent."""
    inputs, features = example.inputs, example.inputs.dino_features
    if features is not None and features.shape[2] > 1:
        rows, columns = sample_crop_window(inputs.size, crop_size, rng, alignment=PATCH_SIZE)
        patch_rows, patch_columns = (
            slice(span.start // PATCH_SIZE, span.stop // PATCH_SIZE) for span in (rows, columns)
        )
        features = features[..., patch_rows, patch_columns]
    else:
        rows, columns = sample_crop_window(inputs.size, crop_size, rng)
    return PhotoBatch(
        PhotoInputs(inputs.photo[..., rows, columns], inputs.log_mean, features),
        GroundTruthMaps(*(tensor[..., rows, columns] for tensor in example.target)),
        example.depth_valid_mask[..., rows, columns],
    )
