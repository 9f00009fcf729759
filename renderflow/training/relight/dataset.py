"""The relighter's rendered subjects. Light is additive, so a subject's basis images give its image under any rig."""

import random
from collections.abc import Sequence
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ...core.common.color import linear_to_srgb
from ...core.common.geometry import resize_image
from ...core.lights import LightRig
from ...core.relight.gobos import compute_gobo
from ...core.relight_pipeline import load_scene_pipeline
from ...core.scene_pipeline import RELIGHT_MAP_PROMPTS, ScenePipeline
from ...models.checkpoints import load_tensors, save_tensors
from ...models.devices import CPU
from ...models.relight.inputs import HAZE_CHANNELS, TRANSMITTANCE_CHANNELS
from ...models.relight.network import SIZE_MULTIPLE
from ...models.relight.shading import combine_basis_images, compute_matching_exposure, compute_rec709_luminance
from ..common.batching import to_float32
from ..photo.camera_simulation import simulate_metering
from ..photo.dataset import compute_relative_depth
from ..photo.storage import check_image_size, list_photo_files, read_ground_truth
from .light_sampling import sample_light_weights
from .storage import read_basis_images

RANDOM_SOURCE_LIGHT_COUNT = 2  # per sample, in addition to its world
HAZE_STRENGTH = 0.6  # relative to the image's mean luminance
MAX_TARGET_VALUE = 1.5
DARK_LUMINANCE = 0.01
MAX_DARK_FRACTION = 0.6
MIN_MEAN_CHANGE = 0.015  # in sRGB
CACHE_CHECKSUM_LENGTH = 12  # hex digits of the adapter's checksum in the name of its cache file


class RelightSubject(NamedTuple):
    """One subject under the source light of its group. Colors are linear, and all tensors are float16."""

    photo: Tensor  # (3, H, W) in [0, 1]
    maps: Tensor  # (2, 7, H, W) predicted from `photo`, by each of the ScenePipelines
    basis_images: Tensor  # (L, 3, H, W)
    log_depth: Tensor  # (1, H, W) ground truth, relative to the median
    albedo: Tensor  # (3, H, W) ground truth; zero where it is undefined


class ScenePipelines(NamedTuple):
    """The scene adapter in both modes in which the relighter may get its maps."""

    with_dino: ScenePipeline
    without_dino: ScenePipeline


def load_scene_pipelines(model: str | None, device: str) -> ScenePipelines:
    """Load the scene adapter that belongs to the relighter `model`."""
    return ScenePipelines(load_scene_pipeline(model, device), load_scene_pipeline(model, device, use_dino=False))


def load_subject_groups(datasets: Sequence[Path], pipelines: ScenePipelines) -> list[list[RelightSubject]]:
    """Load the groups of subjects that share a source light, with their maps.

    Groups of one subject are dropped, because the transport loss needs a partner.
    """
    groups = []
    for path in tqdm(list_photo_files(datasets), "Reading subjects", leave=False):
        groups += [group for group in _attach_maps(path, read_subject_groups(path), pipelines) if len(group) > 1]
    return groups


def read_subject_groups(path: Path) -> list[list[RelightSubject]]:
    """Return one group per source light for the photos file at `path`: its world first, then random rigs.

    Subjects that a light leaves too dark are omitted, and `maps` are empty.
    """
    sample_name, sample_basis_images = path.parent.name, read_basis_images(path.parent)
    check_image_size(path, sample_basis_images, SIZE_MULTIPLE)
    rng = random.Random(sample_name)
    source_weights = [sample_light_weights(rng) for _ in range(RANDOM_SOURCE_LIGHT_COUNT)]
    groups: list[list[RelightSubject]] = [[] for _ in range(1 + RANDOM_SOURCE_LIGHT_COUNT)]
    for stored_maps, basis_images in zip(read_ground_truth(path), sample_basis_images, strict=True):
        ground_truth = to_float32(stored_maps, CPU)
        log_depth = compute_relative_depth(ground_truth)[0].half()
        albedo = (ground_truth.albedo * (ground_truth.albedo_valid_mask > 0)).half()
        rig_images = [torch.einsum("lchw,lc->chw", basis_images.float(), weights) for weights in source_weights]
        for group_index, radiance in enumerate([ground_truth.radiance, *rig_images]):
            metering_rng = random.Random(f"{sample_name} {group_index}")  # the same for all subjects of a group
            photo = simulate_metering(ground_truth._replace(radiance=radiance), metering_rng).clamp(0, 1).half()
            if not is_too_dark(photo):
                groups[group_index].append(RelightSubject(photo, torch.empty(0), basis_images, log_depth, albedo))
    return groups


def compose_relit_target(
    rig: LightRig, basis_images: Tensor, log_depth: Tensor, photo: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a subject's (3, H, W) linear image under `rig`, exposed to match `photo`, and the (2, H, W) gobo."""
    gobo = compute_gobo(rig, log_depth)
    image = combine_basis_images(basis_images[None], rig.weights[None], gobo[None, TRANSMITTANCE_CHANNELS])[0]
    image = image + HAZE_STRENGTH * compute_rec709_luminance(image).mean() * gobo[HAZE_CHANNELS]
    target = image * compute_matching_exposure(image, photo) * rig.brightness[:, None, None]
    return target.clamp(0, MAX_TARGET_VALUE), gobo


def is_too_dark(image: Tensor) -> bool:
    """Return whether most of a linear (..., 3, H, W) `image` is nearly black."""
    return bool((compute_rec709_luminance(image) < DARK_LUMINANCE).float().mean() > MAX_DARK_FRACTION)


def is_unchanged(photo: Tensor, target: Tensor) -> bool:
    """Return whether two linear images are too similar to be a useful training pair."""
    return bool((linear_to_srgb(photo) - linear_to_srgb(target)).abs().mean() < MIN_MEAN_CHANGE)


def _attach_maps(
    path: Path, groups: Sequence[Sequence[RelightSubject]], pipelines: ScenePipelines
) -> list[list[RelightSubject]]:
    """Fill in the `maps` of `groups`. They cost more than training does, so they are cached beside `path`.

    A key in the cache is a subject's index in the flattened groups.
    """
    cache_path = path.with_name(f"maps-{pipelines.with_dino.adapter_checksum[:CACHE_CHECKSUM_LENGTH]}.safetensors")
    if not cache_path.exists():
        predictions = [_predict_maps(subject.photo.float(), pipelines).half() for subject in chain(*groups)]
        save_tensors(cache_path, {str(index): maps for index, maps in enumerate(predictions)}, {})
    cached_maps, _ = load_tensors(cache_path)
    keys = map(str, count())
    return [[subject._replace(maps=cached_maps[next(keys)]) for subject in group] for group in groups]


def _predict_maps(photo: Tensor, pipelines: ScenePipelines) -> Tensor:
    """Return the (2, 7, H, W) maps that the two `pipelines` predict from a linear (3, H, W) `photo`."""
    _, height, width = photo.shape
    predictions = (
        pipeline.predict_low_resolution_maps(photo, RELIGHT_MAP_PROMPTS, [height * width]) for pipeline in pipelines
    )
    return torch.stack([resize_image(maps, (height, width)) for maps in predictions])
