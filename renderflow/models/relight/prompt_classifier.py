"""A small head on the text encoder, which classifies each field of `LightAttributes`."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import TEXT_EMBEDDING_WIDTH, PromptClassifierConfig
from ..pretrained.text_encoding import TextEncoding
from .light_attributes import ATTRIBUTE_CHOICES, LightAttributes

CONTEXT_RADIUS = 2  # tokens
CONTEXT_WINDOW = 2 * CONTEXT_RADIUS + 1
INPUT_DROPOUT = 0.3
CONTEXT_DROPOUT = 0.1


class PromptClassifier(nn.Module):
    """One classifier per attribute, each with attention pooling: a sentence embedding hardly tells left from right."""

    STORED_NAMES: ClassVar[dict[str, str]] = {
        "input_projection": "project",
        "context_projection": "phrases",
        "attention_scores": "relevance",
        "classifiers": "choosers",
    }

    def __init__(self, config: PromptClassifierConfig) -> None:
        super().__init__()
        self.config = config
        # The last classifier is binary: whether the text describes a light at all.
        class_counts = [*map(len, ATTRIBUTE_CHOICES.values()), 2]
        self.input_projection = nn.Linear(2 * TEXT_EMBEDDING_WIDTH, config.width)
        self.context_projection = nn.Linear(CONTEXT_WINDOW * config.width, config.width)
        self.attention_scores = nn.Linear(config.width, len(class_counts))
        self.classifiers = nn.ModuleList(nn.Linear(config.width, class_count) for class_count in class_counts)

    def forward(self, encoding: TextEncoding) -> list[Tensor]:
        """Return (B, class_count) logits for each key of ATTRIBUTE_CHOICES, and then for "describes a light"."""
        mask = encoding.attention_mask[..., None]
        # The word embedding and the contextual embedding are normalized separately.
        tokens = F.layer_norm(encoding.tokens.unflatten(2, (2, -1)), [TEXT_EMBEDDING_WIDTH]).flatten(2)
        tokens = self.input_projection(F.dropout(tokens, INPUT_DROPOUT, self.training)) * mask
        padded_tokens = F.pad(F.gelu(tokens), (0, 0, CONTEXT_RADIUS, CONTEXT_RADIUS))
        windows = padded_tokens.unfold(1, CONTEXT_WINDOW, 1).flatten(2)
        tokens = tokens + self.context_projection(F.dropout(windows, CONTEXT_DROPOUT, self.training))
        attention_weights = self.attention_scores(tokens).masked_fill(~mask, -torch.inf).softmax(1)
        pooled_features = (attention_weights.mT @ tokens).unbind(1)
        return [classifier(features) for classifier, features in zip(self.classifiers, pooled_features, strict=True)]

    @torch.no_grad()
    def predict_attributes(self, encoding: TextEncoding) -> list[LightAttributes | None]:
        """Return the most probable attributes of each text, or None for a text that describes no light."""
        predictions: list[LightAttributes | None] = []
        for *class_indices, is_light in torch.stack([logits.argmax(1) for logits in self(encoding)], 1).tolist():
            attributes = LightAttributes(
                *(choices[index] for choices, index in zip(ATTRIBUTE_CHOICES.values(), class_indices, strict=True))
            )
            predictions.append(attributes if is_light and any(attributes) else None)
        return predictions
