"""The training task of the prompt classifier, on synthetic prompts."""

import math
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from tqdm import trange

from ...models.checkpoints import save_network
from ...models.config import PromptClassifierConfig
from ...models.devices import CPU
from ...models.file_names import PROMPT_CLASSIFIER_FILE_NAME
from ...models.pretrained.minilm import MiniLM
from ...models.pretrained.text_encoding import TextEncoding
from ...models.relight.light_attributes import ATTRIBUTE_CHOICES, LightAttributes
from ...models.relight.prompt_classifier import PromptClassifier
from ..common.config import TrainingConfig
from ..common.task import TrainingRun, TrainingTask
from .prompt_dataset import LabeledPrompt, list_filler_words, sample_prompt

BATCH_SIZE = 48
LEARNING_RATE = 2e-3
STEPS_PER_BATCH = 6  # batches are reused, because the text encoder costs far more than the classifier
LABEL_SMOOTHING = 0.02
IGNORED_LABEL = -100


class PromptBatch(NamedTuple):
    encoding: TextEncoding
    labels: Tensor  # (B, A + 1): the class index of each of the A attributes, then 1 if the text describes a light


class PromptClassifierTask(TrainingTask[PromptBatch]):
    """Trains a new classifier on the CPU, in the output directory of `relighter_run`. It takes a few minutes.

    It has no validation, so it cannot resume. Under `torchrun` all ranks draw the same batches, so the result does not
    depend on their number.
    """

    name = "prompt classifier"

    def __init__(self, relighter_run: TrainingRun[Any], step_count: int) -> None:
        config = TrainingConfig(
            step_count=step_count,
            batch_size=BATCH_SIZE,
            learning_rate=LEARNING_RATE,
            validation_interval=step_count,
            seed=relighter_run.config.seed,
        )
        self.run = replace(relighter_run, config=config, device=CPU, model=None)
        self.checkpoint_path = relighter_run.output_directory / PROMPT_CLASSIFIER_FILE_NAME
        self._rng = random.Random(config.seed)

    def build_model(self) -> nn.Module:
        self._classifier = PromptClassifier(PromptClassifierConfig())
        return self._classifier

    def load_data(self) -> None:
        """Generate and encode all batches, grouping prompts of similar length to reduce padding."""
        encoder, rng = MiniLM(), self._rng
        filler_words = list_filler_words(encoder.tokenizer.get_vocab())
        prompt_count = BATCH_SIZE * math.ceil(self.run.config.step_count / STEPS_PER_BATCH)
        prompts = [sample_prompt(rng, filler_words) for _ in range(prompt_count)]
        prompts.sort(key=lambda prompt: len(prompt.text) * rng.uniform(0.7, 1.3))
        self._batches = [
            _encode_prompts(encoder, prompts[start : start + BATCH_SIZE])
            for start in trange(0, prompt_count, BATCH_SIZE, desc="Encoding prompts")
        ]

    def sample_batch(self, step: int, rng: random.Random) -> PromptBatch:
        """Draw an encoded batch. The per-step `rng` is unused, because it differs between ranks."""
        encoding, labels = self._rng.choice(self._batches)
        return PromptBatch(encoding._replace(tokens=encoding.tokens.float()), labels)

    def compute_loss(self, batch: PromptBatch, step: int, rng: random.Random) -> Tensor:
        """Return the cross-entropy, summed over the classifier's heads and averaged over the batch."""
        head_losses = [
            F.cross_entropy(
                logits, labels, ignore_index=IGNORED_LABEL, reduction="sum", label_smoothing=LABEL_SMOOTHING
            )
            for logits, labels in zip(self._classifier(batch.encoding), batch.labels.T, strict=True)
        ]
        return torch.stack(head_losses).sum() / BATCH_SIZE

    def save_checkpoint(self, recipe: dict[str, Any]) -> None:
        recipe = {key: value for key, value in recipe.items() if key != "crop"}  # a prompt has no crop
        save_network(self.checkpoint_path, self._classifier, recipe | {"texts": BATCH_SIZE * len(self._batches)})


def _encode_prompts(encoder: MiniLM, prompts: Sequence[LabeledPrompt]) -> PromptBatch:
    """Encode `prompts`, with their tokens in float16 to save memory."""
    tokens, attention_mask = encoder([prompt.text for prompt in prompts])
    labels = torch.tensor([_encode_labels(prompt.attributes) for prompt in prompts])
    return PromptBatch(TextEncoding(tokens.half(), attention_mask), labels)


def _encode_labels(attributes: LightAttributes | None) -> list[int]:
    """Return one row of `PromptBatch.labels`. A negative supervises only the last head."""
    if attributes is None:
        return [*[IGNORED_LABEL] * len(ATTRIBUTE_CHOICES), 0]
    return [*(choices.index(getattr(attributes, name)) for name, choices in ATTRIBUTE_CHOICES.items()), 1]
