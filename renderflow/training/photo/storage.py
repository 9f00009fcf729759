"""The file format of a photo dataset sample: a few Cycles renders, each with its ground-truth maps."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...core.common.color import to_finite_tensor
from ...core.common.frame import Frame
from ...errors import RenderFlowError
from ...models.checkpoints import load_tensors, save_tensors
from ..common.batching import to_float16
from ..common.storage import list_sample_files

PHOTOS_FILE = "photos.safetensors"
# Field of GroundTruthMaps -> key of an (N, C, H, W) float16 tensor in PHOTOS_FILE.
STORED_KEYS = {
    "radiance": "radiance",
    "albedo": "albedo",
    "normal": "normal",
    "depth": "depth",
    "material": "material",
    "albedo_valid_mask": "known",
}
NON_REFLECTIVE_THRESHOLD = 0.01  # a pixel with more emission, background or transmission than this has no albedo


class GroundTruthMaps(NamedTuple):
    """A render and the maps that an inverse adapter should predict from it. All fields are (..., C, H, W)."""

    radiance: Tensor  # 3: scene-linear
    albedo: Tensor  # 3: linear base color
    normal: Tensor  # 3: camera space; zero on the background
    depth: Tensor  # 1: along the camera's axis; zero on the background
    material: Tensor  # 2: roughness and metallic
    albedo_valid_mask: Tensor  # 1: zero on the background, emitters and glass, and one elsewhere


def extract_ground_truth(frame: Frame) -> GroundTruthMaps:
    """Return the (C, H, W) float32 maps of a `frame` that was captured with a guide."""
    assert frame.guide
    gbuffers = frame.gbuffers
    non_reflective = (gbuffers.emission + gbuffers.background + gbuffers.transmission_color).max(0, keepdims=True)
    is_albedo_valid = (non_reflective < NON_REFLECTIVE_THRESHOLD) & gbuffers.position.any(0)
    _, _, position_z = gbuffers.position
    roughness, metallic, _ = gbuffers.material
    return GroundTruthMaps(
        radiance=to_finite_tensor(frame.guide.denoised_or_raw),
        albedo=to_finite_tensor(gbuffers.base_color),
        normal=to_finite_tensor(gbuffers.normal),
        depth=to_finite_tensor(-position_z[None]),
        material=to_finite_tensor(np.stack([roughness, metallic])),
        albedo_valid_mask=to_finite_tensor(is_albedo_valid.astype(np.float32)),
    )


def write_ground_truth(directory: Path, frames: Sequence[Frame]) -> None:
    """Write the maps of equally sized `frames` to PHOTOS_FILE in `directory`."""
    photos = [extract_ground_truth(frame) for frame in frames]
    tensors = {
        key: to_float16(torch.stack([getattr(photo, field_name) for photo in photos]))
        for field_name, key in STORED_KEYS.items()
    }
    save_tensors(directory / PHOTOS_FILE, tensors, {})


def read_ground_truth(path: Path) -> list[GroundTruthMaps]:
    """Return the (C, H, W) float16 maps of each photo in the file at `path`."""
    tensors, _ = load_tensors(path)
    return [
        GroundTruthMaps(**{field_name: tensors[key][index] for field_name, key in STORED_KEYS.items()})
        for index in range(len(tensors[STORED_KEYS["radiance"]]))
    ]


def list_photo_files(datasets: Sequence[Path]) -> list[Path]:
    """Return the PHOTOS_FILE of every sample in `datasets`. Raise RenderFlowError for a dataset that has none."""
    paths = []
    for dataset in datasets:
        dataset_paths = list_sample_files(dataset, PHOTOS_FILE)
        if not dataset_paths:
            raise RenderFlowError(f"{dataset} contains no photos: generate them with `renderflow dataset --photos`")
        paths += dataset_paths
    return paths


def check_image_size(path: Path, image: Tensor, size_multiple: int) -> None:
    """Raise RenderFlowError unless the size of a (..., H, W) `image` from `path` is a multiple of `size_multiple`."""
    height, width = image.shape[-2:]
    if height % size_multiple or width % size_multiple:
        raise RenderFlowError(
            f"{path}: width and height must be a multiple of {size_multiple} pixels, got {width}x{height}"
        )
