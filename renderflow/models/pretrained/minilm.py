"""Frozen MiniLM (Wang et al. 2020), the text encoder.

It runs without `transformers`, whose import alone would take half of the time for a photo. A test compares the two.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...errors import RenderFlowError
from ..config import TEXT_EMBEDDING_WIDTH
from .base import PretrainedSource, PretrainedTransformer, resolve_pretrained_file
from .text_encoding import TextEncoding

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
REVISION = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
BLOCK_COUNT = 6
HEAD_COUNT = 12
MAX_TOKEN_COUNT = 256
LAYER_NORM_EPSILON = 1e-12
SOURCE = PretrainedSource(REPOSITORY, REVISION, "embeddings.word_embeddings.weight", TEXT_EMBEDDING_WIDTH)


class MiniLM(PretrainedTransformer):
    """The MiniLM tokenizer and its BERT encoder."""

    def __init__(self, directory: str | Path | None = None, *, online: bool = True) -> None:
        """Load the model from `directory`, a copy of REPOSITORY. Without one, download it once, if `online`."""
        try:
            from tokenizers import Tokenizer
        except ImportError as error:
            raise RenderFlowError(
                "a free-text prompt needs the `tokenizers` package, from RenderFlow's `photo` extra"
            ) from error
        super().__init__(SOURCE, directory, online)
        self.tokenizer = Tokenizer.from_file(str(resolve_pretrained_file(SOURCE, "tokenizer.json", directory, online)))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(MAX_TOKEN_COUNT)

    def __call__(self, texts: Sequence[str]) -> TextEncoding:
        """Encode `texts`, each truncated to MAX_TOKEN_COUNT tokens."""
        # The tokenizer rejects lone surrogates, which undecodable bytes in a command line become.
        encodings = self.tokenizer.encode_batch([text.encode(errors="replace").decode() for text in texts])
        token_ids = torch.tensor([encoding.ids for encoding in encodings])
        attention_mask = torch.tensor([encoding.attention_mask for encoding in encodings]).bool()
        word_embeddings = self._weights["embeddings.word_embeddings.weight"][token_ids]
        position_embeddings = self._weights["embeddings.position_embeddings.weight"][: token_ids.shape[1]]
        token_type_embedding = self._weights["embeddings.token_type_embeddings.weight"][0]
        tokens = word_embeddings + position_embeddings + token_type_embedding
        tokens = self._apply_layer_norm("embeddings.LayerNorm", tokens, LAYER_NORM_EPSILON)
        for index in range(BLOCK_COUNT):
            tokens = self._apply_block(f"encoder.layer.{index}", tokens, attention_mask)
        return TextEncoding(torch.cat([word_embeddings, tokens], 2), attention_mask)

    def _apply_block(self, block_key: str, tokens: Tensor, attention_mask: Tensor) -> Tensor:
        """Apply one post-norm transformer block."""
        key_mask = attention_mask[:, None, None]
        hidden = self._apply_self_attention(f"{block_key}.attention.self", tokens, HEAD_COUNT, key_mask)
        tokens = tokens + self._apply_linear(f"{block_key}.attention.output.dense", hidden)
        tokens = self._apply_layer_norm(f"{block_key}.attention.output.LayerNorm", tokens, LAYER_NORM_EPSILON)

        hidden = F.gelu(self._apply_linear(f"{block_key}.intermediate.dense", tokens))
        tokens = tokens + self._apply_linear(f"{block_key}.output.dense", hidden)
        return self._apply_layer_norm(f"{block_key}.output.LayerNorm", tokens, LAYER_NORM_EPSILON)
