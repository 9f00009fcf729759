"""Training of the viewport network, which shares no weights with the renderer."""

import random
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ...models.checkpoints import save_network
from ...models.config import ViewportNetworkConfig
from ...models.devices import use_mixed_precision
from ...models.file_names import VIEWPORT_FILE_NAME
from ...models.modules.layers import to_channels_last
from ...models.modules.transfer import encode_hdr
from ...models.viewport.loading import load_viewport_network
from ...models.viewport.network import ViewportNetwork
from ..common.batching import to_float32
from ..common.config import TrainingConfig
from ..common.losses import compute_refinement_loss
from ..common.scoring import ValidationResult, ValidationScores, compute_validation_scores
from ..common.task import TrainingRun, ValidatedTask
from .dataset import ViewportExample, load_viewport_examples, sample_viewport_batch


class ViewportTask(ValidatedTask[ViewportExample]):
    """Trains the viewport network on orbits, from random weights or from `run.model`."""

    run: TrainingRun[TrainingConfig]
    name = "viewport"

    def __init__(self, run: TrainingRun[TrainingConfig]) -> None:
        self.run = run
        self.checkpoint_path = run.output_directory / VIEWPORT_FILE_NAME

    def build_model(self) -> nn.Module:
        if self.run.model:
            self.network = load_viewport_network(self.run.model)
        else:
            self.network = to_channels_last(ViewportNetwork(ViewportNetworkConfig()))
        return self.network.to(self.run.device)

    def load_data(self) -> None:
        self.examples = list(chain.from_iterable(load_viewport_examples(self.run.training_datasets).values()))
        self.validation_examples = load_viewport_examples([self.run.validation_dataset])

    def sample_batch(self, step: int, rng: random.Random) -> ViewportExample:
        config = self.run.config
        return sample_viewport_batch(self.examples, config.batch_size, config.crop_size, rng, self.run.device)

    def compute_loss(self, batch: ViewportExample, step: int, rng: random.Random) -> Tensor:
        """Penalize regressions against the guide, which is what Cycles alone would display."""
        inputs, target, denoiser_residual = batch
        with use_mixed_precision(self.run.device, training=True):
            prediction, _ = self.network(inputs)
            return compute_refinement_loss(prediction, encode_hdr(inputs.guide), target, denoiser_residual)

    def validate(self, preview_path: Path) -> ValidationScores:
        return compute_validation_scores(self._render_validation_examples(), preview_path)

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        save_network(self.checkpoint_path, self.network, recipe | {"clips": self.run.count_samples()})

    def _render_validation_examples(self) -> Iterator[ValidationResult]:
        for scenario_name, examples in sorted(self.validation_examples.items()):
            for example in examples:
                inputs, target, _ = to_float32(example, self.run.device)
                with use_mixed_precision(self.run.device):
                    prediction, _ = self.network.render(inputs)
                yield ValidationResult(scenario_name, target, prediction, inputs.initial_estimate)
