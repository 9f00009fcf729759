"""The output of the text encoder."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ..config import TEXT_EMBEDDING_WIDTH

CONTEXTUAL_FEATURES = slice(TEXT_EMBEDDING_WIDTH, None)  # of `TextEncoding.tokens`


class TextEncoding(NamedTuple):
    """A batch of B encoded texts, padded to T tokens. C is TEXT_EMBEDDING_WIDTH."""

    tokens: Tensor  # (B, T, 2 C): each token's word embedding, then its contextual embedding
    attention_mask: Tensor  # (B, T): False for padding

    @property
    def sentence_embeddings(self) -> Tensor:
        """The (B, C) mean-pooled contextual embeddings, normalized to unit length."""
        return F.normalize((self.tokens[..., CONTEXTUAL_FEATURES] * self.attention_mask[..., None]).sum(1), dim=1)
