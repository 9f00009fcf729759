"""The training task of the relighter, on rendered subjects and on a user's image pairs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from ...core.common.color import error_to_psnr, linear_to_srgb
from ...core.relight_pipeline import DEFAULT_STEP_COUNT
from ...errors import RenderFlowError
from ...exporters.contact_sheet import write_contact_sheet
from ...models.checkpoints import save_network
from ...models.config import RelighterConfig
from ...models.devices import use_mixed_precision
from ...models.file_names import RELIGHTER_FILE_NAME
from ...models.relight.loading import load_relighter
from ...models.relight.network import SIZE_MULTIPLE, Relighter
from ..common.batching import derive_torch_generator, to_float32
from ..common.config import TrainingConfig
from ..common.metrics import apply_best_color_gain
from ..common.scoring import ValidationScores
from ..common.task import TrainingRun, ValidatedTask
from ..photo.validation import select_preview_rows
from .batching import PairBatch, RelightGroups, build_validation_pairs, sample_pair_batch
from .dataset import ScenePipelines, load_scene_pipelines, load_subject_groups
from .losses import LOSS_VARIANTS, compute_relight_loss
from .pairs_file import PAIRS_FILE
from .user_pairs import load_user_groups

MAX_STORED_PROMPTS = 256  # a checkpoint stores the user's prompts, so that inference can recognize similar ones


@dataclass(frozen=True)
class RelighterTrainingConfig(TrainingConfig):
    STORED_KEYS: ClassVar[dict[str, str]] = TrainingConfig.STORED_KEYS | {
        "start_probability": "start_share",
        "loss": "loss",
    }

    start_probability: float = 0.9  # of t = 0; at later times z_t reveals the target, and there is little to learn
    loss: str = "l1+lamps+ssim"  # a key of LOSS_VARIANTS


class RelighterTask(ValidatedTask[PairBatch]):
    """Trains a new relighter, or fine-tunes `run.model`."""

    run: TrainingRun[RelighterTrainingConfig]
    name = "relighter"
    crop_multiple = SIZE_MULTIPLE

    def __init__(self, run: TrainingRun[RelighterTrainingConfig]) -> None:
        self.run = run
        self.checkpoint_path = run.output_directory / RELIGHTER_FILE_NAME

    def build_model(self) -> nn.Module:
        relighter = load_relighter(self.run.model) if self.run.model else Relighter(RelighterConfig())
        self._relighter = relighter.to(self.run.device)
        return self._relighter

    def load_data(self) -> None:
        """Load the pairs, add the user's prompts to the network's config, and limit the crop to the smallest photo."""
        run, network_config = self.run, self._relighter.config
        pipelines = load_scene_pipelines(run.model, run.device.type)
        self._groups, user_prompts = _load_groups(run.training_datasets, pipelines)
        validation_groups, _ = _load_groups([run.validation_dataset], pipelines)
        self._validation_pairs = build_validation_pairs(validation_groups)
        unique_prompts = tuple(dict.fromkeys([*user_prompts, *network_config.prompts]))
        self._relighter.config = replace(network_config, prompts=unique_prompts[:MAX_STORED_PROMPTS])
        min_dimension = min(min(member.photo.shape[1:]) for group in self._groups for member in group)
        self._crop_size = min(run.config.crop_size, min_dimension)

    def sample_batch(self, step: int, rng: random.Random) -> PairBatch:
        batch = sample_pair_batch(self._groups, self.run.config.batch_size, self._crop_size, rng)
        return to_float32(batch, self.run.device)

    def compute_loss(self, batch: PairBatch, step: int, rng: random.Random) -> Tensor:
        config, generator = self.run.config, derive_torch_generator(rng)
        terms = LOSS_VARIANTS[config.loss]
        with use_mixed_precision(self.run.device, training=True):
            return compute_relight_loss(self._relighter, batch, terms, config.start_probability, generator)

    @torch.no_grad()
    def validate(self, preview_path: Path) -> ValidationScores:
        """Return the mean sRGB PSNR, with that of the best global color gain as the baseline."""
        psnrs, preview_rows = [], []
        for pair in self._validation_pairs:
            pair = to_float32(pair, self.run.device)
            with use_mixed_precision(self.run.device):
                output = self._relighter.sample(pair.inputs, DEFAULT_STEP_COUNT, seed=0)
                predicted_srgb = linear_to_srgb(output.apply_to(pair.inputs.photo)[0])
            photo, target = pair.inputs.photo[0], pair.target[0]
            baseline_srgb, target_srgb = linear_to_srgb(apply_best_color_gain(photo, target)), linear_to_srgb(target)
            psnrs.append([error_to_psnr(srgb - target_srgb) for srgb in (predicted_srgb, baseline_srgb)])
            preview_rows.append([("photo", linear_to_srgb(photo)), ("relit", predicted_srgb), ("target", target_srgb)])
        write_contact_sheet(preview_path, list(zip(*select_preview_rows(preview_rows), strict=True)))
        score, baseline = torch.tensor(psnrs).mean(0).tolist()
        return {"relit": (score, baseline)}

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        recipe = recipe | {"crop": self._crop_size, "groups": len(self._groups)}
        save_network(self.checkpoint_path, self._relighter, recipe)


def _load_groups(datasets: Sequence[Path], pipelines: ScenePipelines) -> tuple[RelightGroups, list[str]]:
    """Return the groups of `datasets`, and the user's prompts. A directory with PAIRS_FILE holds a user's pairs."""
    user_datasets = [dataset for dataset in datasets if (dataset / PAIRS_FILE).exists()]
    rendered_datasets = [dataset for dataset in datasets if dataset not in user_datasets]
    user_groups, user_prompts = load_user_groups(user_datasets, pipelines.with_dino)
    groups: RelightGroups = [*load_subject_groups(rendered_datasets, pipelines), *user_groups]
    if not groups:
        raise RenderFlowError(f"{datasets[0]} has no two subjects that are bright enough under one light to train on")
    return groups, user_prompts
