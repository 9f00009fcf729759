"""The training task of an inverse adapter, on the renderer's frozen backbone."""

import math
import random
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ...errors import RenderFlowError
from ...files import write_atomically
from ...models.checkpoints import (
    DEFAULT_CHECKPOINT,
    compute_network_checksum,
    load_backbone,
    resolve_checkpoint,
    save_network,
)
from ...models.config import InverseAdapterConfig, PhotoType
from ...models.devices import use_mixed_precision
from ...models.file_names import RENDERER_FILE_NAME, get_adapter_file_name
from ...models.modules.dit import DiT
from ...models.photo.adapter import MAP_PROMPTS, InverseAdapter, MapPrompt
from ...models.photo.embedder import SIZE_MULTIPLE
from ...models.photo.loading import load_inverse_adapter
from ...models.pretrained.dino import FEATURE_WIDTH, Dino
from ..common.batching import derive_torch_generator, to_float32
from ..common.config import TrainingConfig
from ..common.lpips import Lpips, is_lpips_step
from ..common.scoring import ValidationScores
from ..common.task import TrainingRun, ValidatedTask
from .dataset import PhotoBatch, StoredPhoto, build_photo_batch, build_photo_example, count_surface_repeats, load_photos
from .losses import LOSS_WEIGHTS, compute_light_direction_loss, compute_map_loss
from .probe_fitting import collect_regions, fit_material_probe
from .scan_dataset import ScanExample, find_scans, load_scans, sample_scan_photo
from .scans import MATERIAL_CLASSES
from .validation import validate_inverse_adapter


@dataclass(frozen=True)
class InverseAdapterTrainingConfig(TrainingConfig):
    STORED_KEYS: ClassVar[dict[str, str]] = TrainingConfig.STORED_KEYS | {
        "lpips_interval": "lpips_every",
        "use_dino": "dino",
    }

    lpips_interval: int = 8  # in steps; 0 disables LPIPS
    use_dino: bool = True  # whether a new adapter takes DINOv2 features


class _Hyperparameters(NamedTuple):
    """The fixed settings that depend on the photo type."""

    widths: tuple[int, int, int]
    orientation_count: int
    feature_dropout: float  # the probability of dropping a channel of the DINOv2 features
    pooled_features_probability: float  # of a batch with only the spatial mean of the features
    no_features_probability: float  # of a batch without features: relighting must work if DINOv2 is unavailable


_HYPERPARAMETERS: dict[PhotoType, _Hyperparameters] = {
    "surface": _Hyperparameters(
        widths=(24, 40, 64),
        orientation_count=3,
        feature_dropout=0.25,
        pooled_features_probability=0.35,
        no_features_probability=0,
    ),
    "scene": _Hyperparameters(
        widths=(16, 32, 56),
        orientation_count=2,
        feature_dropout=0.15,
        pooled_features_probability=0,
        no_features_probability=0.12,
    ),
}
# The probability that a step trains a map. Each map costs one pass through the backbone.
MAP_PROBABILITIES: dict[MapPrompt, float] = {"albedo": 1, "normal": 1, "material": 0.3, "depth": 0.5}
FULL_IMAGE_INTERVAL = 4  # in steps; a crop hides how the lighting varies across the photo
NEW_LIGHTING_PROBABILITY = 0.6  # of a batch of newly lit scans; the others are stored photos, with dense features
MIN_PROBE_SCAN_COUNT = 200  # a probe that is fitted to fewer scans does not generalize


class InverseAdapterTask(ValidatedTask[PhotoBatch]):
    """Trains the adapter for `photo_type`. `run.model` is a base model, or a directory with an adapter to fine-tune."""

    run: TrainingRun[InverseAdapterTrainingConfig]
    crop_multiple = SIZE_MULTIPLE

    def __init__(self, run: TrainingRun[InverseAdapterTrainingConfig], photo_type: PhotoType) -> None:
        self.run = run
        self.name = photo_type
        self.checkpoint_path = run.output_directory / get_adapter_file_name(photo_type)
        self._photo_type = photo_type
        self._hyperparameters = _HYPERPARAMETERS[photo_type]

    def build_model(self) -> nn.Module:
        adapter, backbone = self._load_or_create_networks()
        scan_count = sum(len(self._find_scans(dataset)) for dataset in self.run.training_datasets)
        self._fits_probe = scan_count >= MIN_PROBE_SCAN_COUNT and adapter.config.feature_width > 0
        if self._fits_probe:
            adapter.add_probe(MATERIAL_CLASSES)
        self._adapter, self._backbone = adapter.to(self.run.device), backbone.to(self.run.device)
        return self._adapter

    def load_data(self) -> None:
        """Load the renders and the scans, and fit the probe for material priors if there are enough scans."""
        run, orientation_count = self.run, self._hyperparameters.orientation_count
        dino = Dino().to(run.device) if self._adapter.config.feature_width else None
        photos, scans = self._load_datasets(run.training_datasets, dino, orientation_count)
        self._photo_count, self._scan_count = len(photos) // orientation_count, len(scans)
        if self._fits_probe:
            self._adapter.probe.load_state_dict(fit_material_probe(collect_regions(scans)).state_dict())
        photos += [view for scan in scans for view in scan.views]
        self._max_crop_size = min(min(photo.ground_truth.depth.shape[1:]) for photo in photos)
        self._photos = photos
        if self._photo_type == "surface":
            self._photos = [photo for photo in photos for _ in range(count_surface_repeats(photo))]
        self._scans = [scan for scan in scans for _ in range(count_surface_repeats(scan.views[0]))]
        self._lpips = Lpips().to(run.device) if run.config.lpips_interval else None
        photos, scans = self._load_datasets([run.validation_dataset], dino)
        self._validation_examples = [
            build_photo_example(photo, random.Random(index))
            for index, photo in enumerate(photos + [scan.views[0] for scan in scans])
        ]

    def sample_batch(self, step: int, rng: random.Random) -> PhotoBatch:
        """Draw crops, or fewer full images with about as many pixels, and apply dropout to their DINOv2 features."""
        config, hyperparameters = self.run.config, self._hyperparameters
        crop_size = self._max_crop_size if step % FULL_IMAGE_INTERVAL == 1 else config.crop_size
        batch_size = math.ceil(config.batch_size * (config.crop_size / crop_size) ** 2)
        pool_features = rng.random() < hyperparameters.pooled_features_probability
        if self._scans and rng.random() < NEW_LIGHTING_PROBABILITY:
            photos = [sample_scan_photo(scan, crop_size, rng) for scan in rng.choices(self._scans, k=batch_size)]
        else:
            photos = rng.choices(self._photos, k=batch_size)
            pool_features &= not self._scans  # the newly lit batches already have pooled features
        batch = build_photo_batch(photos, crop_size, rng, pool_features=pool_features)
        batch = to_float32(batch, self.run.device)
        if rng.random() < hyperparameters.no_features_probability:
            return batch._replace(inputs=batch.inputs._replace(dino_features=None))
        if (features := batch.inputs.dino_features) is not None:
            dropout = hyperparameters.feature_dropout
            keep_mask = torch.rand(features.shape[:2], generator=derive_torch_generator(rng)) > dropout
            features *= keep_mask.to(features.device)[..., None, None] / (1 - dropout)
        return batch

    def compute_loss(self, batch: PhotoBatch, step: int, rng: random.Random) -> Tensor:
        prompts = [prompt for prompt in MAP_PROMPTS[self._photo_type] if rng.random() < MAP_PROBABILITIES[prompt]]
        with use_mixed_precision(self.run.device, training=True):
            embedding = self._adapter.embedder(batch.inputs)
            maps = self._adapter(self._backbone, embedding, prompts)
        lpips = self._lpips if is_lpips_step(step, self.run.config.lpips_interval) else None
        loss = compute_map_loss(maps, batch, LOSS_WEIGHTS[self._photo_type], lpips)
        if self._photo_type == "surface":
            loss = loss + compute_light_direction_loss(embedding.light_direction, batch.target)
        return loss

    def validate(self, preview_path: Path) -> ValidationScores:
        return validate_inverse_adapter(
            self._adapter, self._backbone, self._validation_examples, self.run.device, preview_path
        )

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        uses_dino = self._adapter.config.feature_width > 0  # a fine-tuned adapter keeps its own setting
        counts = {"photos": self._photo_count} | ({"scans": self._scan_count} if self._scan_count else {})
        save_network(self.checkpoint_path, self._adapter, recipe | {"dino": uses_dino} | counts)

    def _find_scans(self, dataset: Path) -> list[Path]:
        return find_scans(dataset) if self._photo_type == "surface" else []

    def _load_datasets(
        self, datasets: Sequence[Path], dino: Dino | None, orientation_count: int = 1
    ) -> tuple[list[StoredPhoto], list[ScanExample]]:
        """Return the photos of the generated `datasets`, and the scans of the others."""
        photos: list[StoredPhoto] = []
        scans: list[ScanExample] = []
        for dataset in datasets:
            if scan_paths := self._find_scans(dataset):
                scans += load_scans(scan_paths, dino)
            else:
                photos += load_photos([dataset], dino, orientation_count)
        if not photos and not scans:
            raise RenderFlowError(f"{datasets[0]} contains only scans that are reserved for scoring")
        return photos, scans

    def _load_or_create_networks(self) -> tuple[InverseAdapter, DiT]:
        """Return the adapter in `run.model`, or else a new one, and its frozen backbone."""
        model, output_directory = self.run.model, self.run.output_directory
        adapter_path = Path(model or output_directory, self.checkpoint_path.name)
        is_adapter_only = adapter_path.exists() and not adapter_path.with_name(RENDERER_FILE_NAME).exists()
        base_path = DEFAULT_CHECKPOINT if is_adapter_only else resolve_checkpoint(model)
        if base_path != DEFAULT_CHECKPOINT and not (output_directory / RENDERER_FILE_NAME).exists():
            with write_atomically(output_directory / RENDERER_FILE_NAME) as staging_path:
                shutil.copyfile(base_path, staging_path)  # makes the output a complete model
        if adapter_path.exists() and adapter_path.parent.resolve() != output_directory.resolve():
            adapter, backbone = load_inverse_adapter(self._photo_type, model)
            if adapter.config.feature_width and not self.run.config.use_dino:
                raise RenderFlowError(f"--no-dino applies only to a new adapter, and {adapter_path} uses DINOv2")
            return adapter, backbone
        backbone = load_backbone(base_path).requires_grad_(False)
        config = InverseAdapterConfig(
            photo_type=self._photo_type,
            base_checksum=compute_network_checksum(backbone),
            dit=backbone.config,
            widths=self._hyperparameters.widths,
            feature_width=FEATURE_WIDTH if self.run.config.use_dino else 0,
        )
        return InverseAdapter(config), backbone
