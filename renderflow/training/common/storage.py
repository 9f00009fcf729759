"""The layout of a dataset: `dataset.json`, and one directory `clip-NNNNN` per sample."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

from ...errors import RenderFlowError
from ...files import remove_stale_staging_directories, write_atomically

FORMAT_VERSION = 1
METADATA_FILE_NAME = "dataset.json"
SAMPLE_PREFIX = "clip-"
ADAPTIVE_SAMPLING_THRESHOLD = 0.012  # the noise threshold of Cycles for keyframes and references


class DatasetType(StrEnum):
    """The contents of a dataset's samples."""

    RENDER = "render"  # a still or a sequence, for the base network and the keyframe adapter
    DENSE = "dense"  # five frames that all have a reference, for the `wan` preset
    VIEWPORT = "viewport"  # an orbit, for the viewport network
    SURFACE_PHOTOS = "surface"  # photos of surfaces with their maps, for an inverse adapter
    SCENE_PHOTOS = "scene"  # photos of scenes with their maps, for an inverse adapter
    RELIGHT = "relight"  # photos of scenes, and the same scenes under every basis light, for the relighter


@dataclass(frozen=True)
class DatasetConfig:
    """The settings that, with the assets and its index, determine a sample."""

    dataset_type: DatasetType = DatasetType.RENDER
    seed: int = 0
    width: int = 160
    height: int = 96
    reference_sample_count: int = 64
    # The next two apply only to DatasetType.RENDER.
    still_probability: float = 0.7  # stills train only the base network; a sequence takes four times as long to render
    reference_frame_count: int = 0  # per sequence, with far less noise than its keyframes; slow without a GPU


# Field of DatasetConfig -> key in dataset.json.
_STORED_KEYS = {
    "seed": "seed",
    "width": "width",
    "height": "height",
    "reference_sample_count": "reference_samples",
    "still_probability": "still_share",
    "reference_frame_count": "true_frames",
}
# Format 1 stores the dataset type as four keys, of which at most one differs from its default.
_DEFAULT_TYPE_ENTRIES = {"dense": False, "viewport": False, "photos": None, "relight": False}
_STORED_TYPE_ENTRIES: dict[DatasetType, dict[str, Any]] = {
    DatasetType.RENDER: {},
    DatasetType.DENSE: {"dense": True},
    DatasetType.VIEWPORT: {"viewport": True},
    DatasetType.SURFACE_PHOTOS: {"photos": "surface"},
    DatasetType.SCENE_PHOTOS: {"photos": "scene"},
    DatasetType.RELIGHT: {"relight": True},
}


def get_sample_directory(dataset: Path, index: int) -> Path:
    return dataset / f"{SAMPLE_PREFIX}{index:05}"


def list_sample_directories(dataset: Path) -> list[Path]:
    """Return the sample directories of `dataset`, in index order."""
    return sorted(dataset.glob(f"{SAMPLE_PREFIX}*"))


def list_sample_files(dataset: Path, file_name: str) -> list[Path]:
    """Return the file `file_name` of every sample that has one, in index order."""
    return sorted(dataset.glob(f"{SAMPLE_PREFIX}*/{file_name}"))


def find_missing_samples(dataset: Path, indices: range) -> list[int]:
    """Return those of `indices` that have no sample directory."""
    return [index for index in indices if not get_sample_directory(dataset, index).exists()]


def remove_partial_samples(dataset: Path) -> None:
    """Remove the staging directories that killed workers left, for samples that have since been completed."""
    remove_stale_staging_directories(dataset, lambda name: name.startswith(SAMPLE_PREFIX) and (dataset / name).exists())


def initialize_dataset(dataset: Path, config: DatasetConfig, asset_names: Sequence[str]) -> None:
    """Write the metadata of a new dataset. Raise RenderFlowError if `dataset` exists with other settings or assets."""
    path = dataset / METADATA_FILE_NAME
    metadata = {"format_version": FORMAT_VERSION, **_config_to_stored(config), "assets": list(asset_names)}
    if not path.exists():
        with write_atomically(path) as staged_path:
            staged_path.write_text(json.dumps(metadata, indent=1), encoding="utf-8")
    try:
        stored_metadata = _config_to_stored(DatasetConfig()) | json.loads(path.read_text(encoding="utf-8"))
    except (TypeError, ValueError) as error:
        raise RenderFlowError(f"{path} is not a valid JSON object ({error})") from error
    if config.dataset_type is not DatasetType.RENDER:
        # A format-1 dataset of another type may store any value, which has no effect on its samples.
        del metadata[_STORED_KEYS["still_probability"]]
    if changed_keys := [key for key, value in metadata.items() if stored_metadata.get(key) != value]:
        raise RenderFlowError(
            f"{dataset} was started with other settings ({', '.join(changed_keys)}): "
            f"repeat those in {METADATA_FILE_NAME}, or use a new output directory"
        )


def _config_to_stored(config: DatasetConfig) -> dict[str, Any]:
    entries = {key: getattr(config, field_name) for field_name, key in _STORED_KEYS.items()}
    return entries | _DEFAULT_TYPE_ENTRIES | _STORED_TYPE_ENTRIES[config.dataset_type]
