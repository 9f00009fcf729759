"""Training of the `wan` preset, in paper mode."""

import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...core.common.color import remove_exposure
from ...core.render.preprocessing import build_clip_inputs
from ...core.render.timeline import WINDOW_FRAME_COUNT
from ...errors import RenderFlowError
from ...models.checkpoints import save_network
from ...models.devices import use_mixed_precision
from ...models.file_names import RENDERER_FILE_NAME
from ...models.render.loading import load_renderer
from ...models.render.network import SIZE_MULTIPLE, WanRenderer
from ..common.lpips import Lpips, is_lpips_step
from ..common.scoring import ValidationResult, ValidationScores, compute_validation_scores
from ..common.task import TrainingRun, ValidatedTask
from .config import WanTrainingConfig
from .dataset import RenderExample, sample_example_crop
from .losses import compute_flow_loss
from .storage import get_denoised_rgba, list_render_samples, read_render_sample
from .wan_conversion import load_pretrained_wan


class WanTask(ValidatedTask[list[RenderExample]]):
    """Trains from pretrained Wan2.1, or fine-tunes `run.model`.

    A batch is a list of clips, whose first dimension is time. Clips are read on demand, so a dataset may exceed memory.
    """

    run: TrainingRun[WanTrainingConfig]
    name = "base"
    crop_multiple = SIZE_MULTIPLE

    def __init__(self, run: TrainingRun[WanTrainingConfig]) -> None:
        self.run = run
        self.checkpoint_path = run.output_directory / RENDERER_FILE_NAME
        self.training_directories = list_render_samples(run.training_datasets)
        self.validation_directories = list_render_samples([run.validation_dataset])

    def build_model(self) -> nn.Module:
        model = self.run.model
        renderer = load_renderer(model) if model else load_pretrained_wan(self.run.config.wan_source)
        if not isinstance(renderer, WanRenderer):
            raise RenderFlowError(f"--model {model} is not a `wan` model")
        self.renderer = renderer.to(self.run.device)
        return self.renderer

    def load_data(self) -> None:
        self.lpips = Lpips().to(self.run.device) if self.run.config.lpips_interval else None

    def sample_batch(self, step: int, rng: random.Random) -> list[RenderExample]:
        return [
            sample_example_crop(self._load_clip(directory), self.run.config.crop_size, rng)
            for directory in rng.choices(self.training_directories, k=self.run.config.batch_size)
        ]

    def compute_loss(self, batch: list[RenderExample], step: int, rng: random.Random) -> Tensor:
        lpips = self.lpips if is_lpips_step(step, self.run.config.lpips_interval) else None
        with use_mixed_precision(self.run.device, training=True):
            losses = [compute_flow_loss(self.renderer, clip, self.run.config, rng, lpips) for clip in batch]
        return torch.stack(losses).mean()

    def validate(self, preview_path: Path) -> ValidationScores:
        return compute_validation_scores(self._render_validation_clips(), preview_path)

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        recipe = {key: value for key, value in recipe.items() if key != "wan"}  # it may be a local path
        save_network(self.checkpoint_path, self.renderer, {self.name: recipe | {"clips": self.run.count_samples()}})

    def _load_clip(self, directory: Path) -> RenderExample:
        """Load all frames of a dense sample, or the first frame with a target of any other sample."""
        sample = read_render_sample(directory)
        target_frames = sample.references or sample.keyframes
        frame_count = WINDOW_FRAME_COUNT if len(sample.references) == WINDOW_FRAME_COUNT else 1
        frame_numbers = sorted(target_frames)[:frame_count]
        frames = [replace(sample.guides[frame_number][-1], guide=None) for frame_number in frame_numbers]
        inputs, exposure = build_clip_inputs(frames, self.run.device)
        targets = [
            remove_exposure(get_denoised_rgba(target_frames[frame_number]), 1 / exposure)
            for frame_number in frame_numbers
        ]
        return RenderExample(inputs, torch.stack(targets).to(self.run.device))

    def _render_validation_clips(self) -> Iterator[ValidationResult]:
        for directory in self.validation_directories:
            inputs, targets = self._load_clip(directory)
            with use_mixed_precision(self.run.device):
                predictions = self.renderer.render(inputs).image
            for target, prediction, baseline in zip(targets, predictions, inputs.initial_estimate, strict=True):
                yield ValidationResult("paper", target[None], prediction[None], baseline[None])
