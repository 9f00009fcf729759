"""The interface between the trainer and the code that is specific to one network."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar, runtime_checkable

import torch
from torch import Tensor, nn

from .config import TrainingConfig
from .scoring import ValidationScores
from .storage import list_sample_directories

ConfigT = TypeVar("ConfigT", bound=TrainingConfig, covariant=True)
BatchT = TypeVar("BatchT")

# The stored keys of the options that may change when a run resumes. The datasets and the device may change too.
ADJUSTABLE_OPTIONS = ("steps", "validate_every")


@dataclass(frozen=True)
class TrainingRun(Generic[ConfigT]):
    """The inputs, the output directory and the settings of one `renderflow train` command."""

    training_datasets: Sequence[Path]
    validation_dataset: Path
    output_directory: Path
    config: ConfigT
    device: torch.device
    model: str | None = None  # the checkpoint, directory or Hub repository to start from

    def count_samples(self) -> int:
        """Return the number of sample directories in the training datasets."""
        return sum(len(list_sample_directories(dataset)) for dataset in self.training_datasets)


class TrainingTask(Protocol[BatchT]):
    """A network with its data and its loss. Subclass it explicitly to inherit the defaults.

    The trainer calls `build_model`, then `load_data`, then `sample_batch` and `compute_loss` for every step. A task
    without validation is saved once, after its last step, and cannot resume.
    """

    run: TrainingRun[Any]
    name: str  # of the subdirectory that holds the trainer state, the history and the previews
    checkpoint_path: Path
    crop_multiple: int = 16  # the network's total downsampling factor

    def get_step_count(self) -> int:
        """Return the length of the learning rate schedule."""
        return self.run.config.step_count

    def get_fixed_options(self) -> dict[str, Any]:
        """Return the JSON values that must not change when the run resumes, by their stored keys."""
        options = self.run.config.to_stored() | {"model": self.run.model and Path(self.run.model).as_posix()}
        return {key: value for key, value in options.items() if key not in ADJUSTABLE_OPTIONS}

    def build_model(self) -> nn.Module:
        """Create or load the network on `run.device`, and return the module to optimize."""

    def load_data(self) -> None:
        """Load the training and validation examples, and any frozen network that the loss needs."""

    def sample_batch(self, step: int, rng: random.Random) -> BatchT:
        """Draw an augmented batch. `rng` depends only on the seed, the step and the rank."""

    def compute_loss(self, batch: BatchT, step: int, rng: random.Random) -> Tensor:
        """Return the scalar loss. `rng` continues from `sample_batch`."""

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        """Write `checkpoint_path`. `recipe` holds the stored config, the device type and any validation scores."""


@runtime_checkable
class ValidatedTask(TrainingTask[BatchT], Protocol):
    """A task whose checkpoint is that of the best mean validation score, and that resumes from its last validation."""

    def validate(self, preview_path: Path) -> ValidationScores:
        """Score the network on the validation set, and write a contact sheet to `preview_path`."""
