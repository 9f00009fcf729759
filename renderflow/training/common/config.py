"""The hyperparameters that every training task has."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar


@dataclass(frozen=True)
class TrainingConfig:
    """Hyperparameters of a run. A task with more of them subclasses this, and extends STORED_KEYS.

    The fields of a task's config are the `renderflow train` options that apply to that task.
    """

    # Field name -> key in a checkpoint's recipe. A key is also the option's flag, with underscores for hyphens.
    STORED_KEYS: ClassVar[dict[str, str]] = {
        "step_count": "steps",
        "batch_size": "batch",
        "crop_size": "crop",
        "learning_rate": "learning_rate",
        "validation_interval": "validate_every",
        "seed": "seed",
    }

    step_count: int = 20_000
    batch_size: int = 8  # per process
    crop_size: int = 64  # in pixels
    learning_rate: float = 2e-3  # the peak of the schedule
    validation_interval: int = 1000  # in steps
    seed: int = 0

    def to_stored(self) -> dict[str, Any]:
        """Return the values by their stored keys."""
        return {self.STORED_KEYS[field.name]: getattr(self, field.name) for field in fields(self)}
