"""The training loop of every task: optimization, validation, checkpoint selection and resuming."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from torch import Tensor, nn
from tqdm import tqdm

from ...errors import RenderFlowError
from ...files import require_writable, write_atomically
from ...models.checkpoints import load_tensors, save_tensors
from ...models.tensor_keys import get_stored_state, load_stored_state
from .distributed import get_rank, synchronize_ranks
from .optimizer import MuonAdamW
from .scoring import ValidationScores
from .task import TrainingTask, ValidatedTask

STATE_FILE_NAME = "state.safetensors"
HISTORY_FILE_NAME = "history.json"
WARMUP_STEP_COUNT = 100
DECAY_FRACTION = 0.7  # of the steps


def get_learning_rate(step: int, step_count: int, peak_learning_rate: float) -> float:
    """Return the rate of a trapezoidal schedule: linear warmup, a constant phase, and linear decay to zero."""
    return peak_learning_rate * min(1, (step + 1) / WARMUP_STEP_COUNT, (1 - step / step_count) / DECAY_FRACTION)


@dataclass
class TrainerState:
    """The number of completed steps, and one history entry per validation."""

    step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class Trainer:
    """Trains one task, and resumes it if its directory holds a state file.

    The constructor checks the settings, so that a command with several tasks can fail before it trains the first.
    Under `torchrun`, every rank must call `train`; rank 0 alone validates and writes files.
    """

    def __init__(self, task: TrainingTask[Any]) -> None:
        self.task = task
        self.step_count = task.get_step_count()
        self.state = TrainerState()
        self._directory = task.run.output_directory / task.name
        self._stored_tensors: dict[str, Tensor] = {}
        self._check_settings()
        if (self._directory / STATE_FILE_NAME).exists():
            self._read_state()

    @property
    def is_finished(self) -> bool:
        return self.state.step >= self.step_count

    def train(self) -> Path:
        """Run the remaining steps, and return the path of the checkpoint."""
        if not self.is_finished:
            torch.manual_seed(self.task.run.config.seed)
            model = self.task.build_model()
            optimizer = MuonAdamW(model)
            if self._stored_tensors:
                self._restore_tensors(model, optimizer)
            self.task.load_data()
            self._run_steps(model, optimizer)
            synchronize_ranks()
        return self.task.checkpoint_path

    def _check_settings(self) -> None:
        run, crop_multiple = self.task.run, self.task.crop_multiple
        if run.validation_dataset.resolve() in [dataset.resolve() for dataset in run.training_datasets]:
            raise RenderFlowError(f"--validation must not be one of the training sets, got {run.validation_dataset}")
        if not self.step_count:
            raise RenderFlowError("there is nothing to train: --steps is 0")
        if run.config.crop_size % crop_multiple:
            raise RenderFlowError(f"--crop must be a multiple of {crop_multiple}, got {run.config.crop_size}")
        require_writable(run.output_directory)

    def _read_state(self) -> None:
        """Read the state file, and raise if it was written with other options."""
        path = self._directory / STATE_FILE_NAME
        self._stored_tensors, metadata = load_tensors(path)
        if "progress" not in metadata:
            raise RenderFlowError(f"{path} is not a trainer state file")
        self.state = TrainerState(metadata["progress"]["step"], metadata["progress"]["history"])
        stored_options = metadata.get("options", {})  # a format-1 file may have none
        differences = [
            f"--{key.replace('_', '-')} was {_format_option(stored_options[key])} and is now {_format_option(value)}"
            for key, value in self.task.get_fixed_options().items()
            if stored_options.get(key, value) != value
        ]
        if differences:
            raise RenderFlowError(
                f"cannot resume {self._directory}: {'; '.join(differences)}. "
                "Repeat the original options, or use a new output directory"
            )

    def _restore_tensors(self, model: nn.Module, optimizer: MuonAdamW) -> None:
        tensors, self._stored_tensors = self._stored_tensors, {}
        try:
            load_stored_state(model, {key: tensors.pop(key) for key in get_stored_state(model)})
            optimizer.load_state(tensors)
        except (KeyError, ValueError, RuntimeError) as error:
            raise RenderFlowError(
                f"cannot resume {self._directory}: its {STATE_FILE_NAME} is of another network architecture"
            ) from error

    def _run_steps(self, model: nn.Module, optimizer: MuonAdamW) -> None:
        task, config, rank = self.task, self.task.run.config, get_rank()
        losses = []  # since the last validation
        with tqdm(
            range(self.state.step, self.step_count),
            f"Training {task.name}",
            total=self.step_count,
            initial=self.state.step,
            unit="step",
            disable=rank > 0,
        ) as progress_bar:
            for step in progress_bar:
                # Seeding every step makes a resumed run draw the same batches as an uninterrupted one.
                rng = random.Random(f"{config.seed} {step + rank * self.step_count}")
                loss = task.compute_loss(task.sample_batch(step, rng), step, rng)
                loss.backward()
                optimizer.step(get_learning_rate(step, self.step_count, config.learning_rate))
                losses.append(loss.item())
                progress_bar.set_postfix_str(f"{losses[-1]:.4f}", refresh=False)
                self.state.step = step + 1
                if rank == 0 and (self.is_finished or self.state.step % config.validation_interval == 0):
                    if isinstance(task, ValidatedTask):
                        self._validate(task, mean(losses))
                        self._write_state(model, optimizer)
                    elif self.is_finished:
                        task.save_checkpoint(self._build_recipe())
                    losses.clear()

    def _validate(self, task: ValidatedTask[Any], mean_loss: float) -> None:
        """Append a history entry, and save the checkpoint if its mean score is the best so far."""
        step, history = self.state.step, self.state.history
        scores = task.validate(self._directory / "previews" / f"{step:06}.png")
        tqdm.write(f"step {step}: {_format_scores(scores)}")
        mean_score = mean(score for score, _ in scores.values())
        entry = {"step": step, "mean": mean_score, "scores": scores, "loss": mean_loss}
        if all(mean_score > previous_entry["mean"] for previous_entry in history):
            task.save_checkpoint(self._build_recipe() | {"validation": entry})
        history.append(entry)

    def _build_recipe(self) -> dict[str, Any]:
        return self.task.run.config.to_stored() | {"device": self.task.run.device.type}

    def _write_state(self, model: nn.Module, optimizer: MuonAdamW) -> None:
        metadata = {
            "progress": {"step": self.state.step, "history": self.state.history},
            "options": self.task.get_fixed_options(),
        }
        # The history comes first: a finished run is not repeated, so nothing would repair it.
        with write_atomically(self._directory / HISTORY_FILE_NAME) as staging_path:
            staging_path.write_text(json.dumps(self.state.history, indent=1), encoding="utf-8")
        save_tensors(self._directory / STATE_FILE_NAME, get_stored_state(model) | optimizer.get_state(), metadata)


def _format_option(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "unset" if value is None else str(value)


def _format_scores(scores: ValidationScores) -> str:
    return ", ".join(f"{case} {score:.2f} dB ({score - baseline:+.2f})" for case, (score, baseline) in scores.items())
