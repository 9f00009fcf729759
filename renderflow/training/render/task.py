"""The two training stages of the compact renderer: the base network, then the keyframe adapter on the frozen base."""

import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...core.render.compact_pipeline import CompactPipeline
from ...errors import RenderFlowError
from ...models.checkpoints import load_tensors, resolve_checkpoint, save_network
from ...models.config import RendererConfig
from ...models.devices import use_mixed_precision
from ...models.file_names import RENDERER_FILE_NAME
from ...models.modules.transfer import decode_hdr_rgba
from ...models.render.inputs import GuideMode
from ...models.render.loading import load_renderer
from ...models.render.network import SIZE_MULTIPLE, Renderer
from ..common.batching import to_float32
from ..common.losses import compute_refinement_loss
from ..common.lpips import Lpips, is_lpips_step
from ..common.scoring import ValidationResult, ValidationScores, compute_validation_scores
from ..common.storage import list_sample_directories
from ..common.task import TrainingRun, ValidatedTask
from ..common.trainer import Trainer
from .config import RendererTrainingConfig
from .dataset import RenderExample, is_lit_from_screen_space, load_render_examples, sample_render_batch
from .losses import compute_flow_loss
from .storage import has_keyframes
from .temporal_dataset import TemporalExample, cache_on_device, load_temporal_examples, sample_temporal_batch

# The percentage of the steps that use each guide mode.
BASE_MODE_WEIGHTS: dict[GuideMode, int] = {"raw": 60, "denoised": 13, "paper": 27}
KEYFRAME_MODE_WEIGHTS: dict[GuideMode, int] = {"denoised": 80, "raw": 12, "paper": 8}
VALIDATION_SAMPLE_COUNTS = (4, 16)  # of the guides


def train_renderer(run: TrainingRun[RendererTrainingConfig]) -> Path:
    """Train or resume the stages that have a positive step count, and return the path of the best checkpoint."""
    # Constructing both trainers first checks the settings of stage 2 before stage 1 starts.
    trainers = [Trainer(BaseNetworkTask(run))] if run.config.step_count else []
    if run.config.keyframe_step_count:
        base_checkpoint = trainers[0].task.checkpoint_path if trainers else resolve_checkpoint(run.model)
        trainers.append(Trainer(KeyframeAdapterTask(run, base_checkpoint)))
    if not trainers:
        raise RenderFlowError("there is nothing to train: both --steps and --keyframe-steps are 0")
    while trainers:
        trainers.pop(0).train()  # releases a stage's examples before the next stage loads its own
    return run.output_directory / RENDERER_FILE_NAME


class BaseNetworkTask(ValidatedTask[RenderExample]):
    """Stage 1: trains the codec and the DiT on single frames."""

    run: TrainingRun[RendererTrainingConfig]
    name = "base"
    crop_multiple = SIZE_MULTIPLE

    def __init__(self, run: TrainingRun[RendererTrainingConfig]) -> None:
        self.run = run
        directory = run.output_directory / self.name if run.config.keyframe_step_count else run.output_directory
        self.checkpoint_path = directory / RENDERER_FILE_NAME

    def get_fixed_options(self) -> dict[str, Any]:
        """Allow another length of stage 2, but not adding or removing it, which would move `checkpoint_path`."""
        keyframe_steps = "positive" if self.run.config.keyframe_step_count else 0
        return super().get_fixed_options() | {"keyframe_steps": keyframe_steps}

    def build_model(self) -> nn.Module:
        self.renderer = _load_compact_renderer(self.run.model) if self.run.model else Renderer(RendererConfig())
        self.renderer.to(self.run.device)
        return nn.ModuleDict({"codec": self.renderer.get_submodule("codec"), "dit": self.renderer.dit})

    def load_data(self) -> None:
        self.lpips = Lpips().to(self.run.device) if self.run.config.lpips_interval else None
        self.examples = load_render_examples(self.run.training_datasets)
        paper_examples = self.examples["paper"]
        self.examples["paper"] = list(filter(is_lit_from_screen_space, paper_examples)) or paper_examples
        self.validation_examples = load_render_examples([self.run.validation_dataset])

    def sample_batch(self, step: int, rng: random.Random) -> RenderExample:
        examples, config = self.examples[_sample_guide_mode(BASE_MODE_WEIGHTS, rng)], self.run.config
        return sample_render_batch(examples, config.batch_size, config.crop_size, rng, self.run.device)

    def compute_loss(self, batch: RenderExample, step: int, rng: random.Random) -> Tensor:
        lpips = self.lpips if is_lpips_step(step, self.run.config.lpips_interval) else None
        with use_mixed_precision(self.run.device, training=True):
            return compute_flow_loss(self.renderer, batch, self.run.config, rng, lpips)

    def validate(self, preview_path: Path) -> ValidationScores:
        return compute_validation_scores(self._render_validation_examples(), preview_path)

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        save_network(self.checkpoint_path, self.renderer, {self.name: recipe | {"clips": self.run.count_samples()}})

    def _render_validation_examples(self) -> Iterator[ValidationResult]:
        for mode, examples in sorted(self.validation_examples.items()):
            for example in examples:
                sample_count = int(example.inputs.sample_count)
                if mode != "paper" and sample_count not in VALIDATION_SAMPLE_COUNTS:
                    continue
                inputs, target = to_float32(example, self.run.device)
                if mode != "paper":  # a render with a guide does not capture the world
                    inputs = inputs._replace(world=torch.zeros_like(inputs.world))
                with use_mixed_precision(self.run.device):
                    prediction = self.renderer.render(inputs).image
                case = f"{mode} {sample_count}" if sample_count else mode
                yield ValidationResult(case, target, prediction, inputs.initial_estimate)


class KeyframeAdapterTask(ValidatedTask[TemporalExample]):
    """Stage 2: trains the keyframe adapter on sequences, with the base network of `base_checkpoint` frozen."""

    run: TrainingRun[RendererTrainingConfig]
    name = "keyframes"
    crop_multiple = SIZE_MULTIPLE

    def __init__(self, run: TrainingRun[RendererTrainingConfig], base_checkpoint: Path) -> None:
        self.run = run
        self.base_checkpoint = base_checkpoint
        self.checkpoint_path = run.output_directory / RENDERER_FILE_NAME
        for datasets in (run.training_datasets, [run.validation_dataset]):
            directories = [directory for dataset in datasets for directory in list_sample_directories(dataset)]
            if directories and not any(map(has_keyframes, directories)):
                raise RenderFlowError(f"{datasets[0]} holds only stills: add sequences, or use --keyframe-steps 0")

    def get_step_count(self) -> int:
        return self.run.config.keyframe_step_count

    def get_fixed_options(self) -> dict[str, Any]:
        """Fix the length of stage 1, because the adapter is specific to its base network."""
        options = super().get_fixed_options() | {"steps": self.run.config.step_count}
        del options["keyframe_steps"]
        return options

    def build_model(self) -> nn.Module:
        self.renderer = _load_compact_renderer(self.base_checkpoint).to(self.run.device).requires_grad_(False)
        self.base_recipe = load_tensors(self.base_checkpoint)[1]["recipe"]
        return self.renderer.keyframe_adapter.requires_grad_()

    def load_data(self) -> None:
        # The pipeline moves its network between devices, so it gets a separate copy.
        pipeline = CompactPipeline(_load_compact_renderer(self.base_checkpoint).requires_grad_(False), self.run.device)
        examples = load_temporal_examples(self.run.training_datasets, pipeline.predict_base)
        self.examples = cache_on_device(examples, self.run.device)
        self.validation_examples = load_temporal_examples(
            [self.run.validation_dataset], pipeline.predict_base, for_validation=True
        )

    def sample_batch(self, step: int, rng: random.Random) -> TemporalExample:
        examples, config = self.examples[_sample_guide_mode(KEYFRAME_MODE_WEIGHTS, rng)], self.run.config
        return sample_temporal_batch(examples, config.batch_size, config.crop_size, rng, self.run.device)

    def compute_loss(self, batch: TemporalExample, step: int, rng: random.Random) -> Tensor:
        inputs, target, denoiser_residual = batch
        with use_mixed_precision(self.run.device, training=True):
            prediction = self.renderer.keyframe_adapter(inputs, self.renderer.dit)
            return compute_refinement_loss(prediction, inputs.current_frame, target, denoiser_residual)

    def validate(self, preview_path: Path) -> ValidationScores:
        return compute_validation_scores(self._render_validation_examples(), preview_path)

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        recipes = self.base_recipe | {self.name: recipe | {"clips": self.run.count_samples()}}
        save_network(self.checkpoint_path, self.renderer, recipes)

    def _render_validation_examples(self) -> Iterator[ValidationResult]:
        for mode, examples in sorted(self.validation_examples.items()):
            for example in examples:
                inputs, target, _ = to_float32(example, self.run.device)
                with use_mixed_precision(self.run.device):
                    prediction = self.renderer.fuse_sources(inputs)
                yield ValidationResult(mode, target, prediction, decode_hdr_rgba(inputs.current_frame))


def _load_compact_renderer(model: str | Path) -> Renderer:
    renderer = load_renderer(model)
    if not isinstance(renderer, Renderer):
        raise RenderFlowError(f"{model} is a `wan` model: train it with --preset wan")
    return renderer


def _sample_guide_mode(weights: dict[GuideMode, int], rng: random.Random) -> GuideMode:
    return rng.choices(list(weights), list(weights.values()))[0]
