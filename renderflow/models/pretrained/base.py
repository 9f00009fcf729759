"""Base class of the frozen Hugging Face transformers, which run directly from their weight files."""

from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from ...errors import DownloadError, RenderFlowError
from ..hub import download_hub_file, find_cached_hub_file

WEIGHTS_FILE_NAME = "model.safetensors"


class PretrainedSource(NamedTuple):
    """A model on the Hugging Face Hub, and how to recognize its weights."""

    repository: str
    revision: str  # a commit hash, since the bundled networks were trained on the features of exactly these weights
    embedding_key: str  # a tensor that these weights have
    width: int  # the size of that tensor's last dimension


class PretrainedTransformer:
    """Holds the weights of a transformer, and applies its layers by their keys."""

    def __init__(self, source: PretrainedSource, directory: str | Path | None, online: bool) -> None:
        """Load the weights of `source`. See `resolve_pretrained_file` for `directory` and `online`."""
        path = resolve_pretrained_file(source, WEIGHTS_FILE_NAME, directory, online)
        try:
            self._weights = load_file(path)
            matches_source = self._weights[source.embedding_key].shape[-1] == source.width
        except (OSError, SafetensorError, KeyError):
            matches_source = False
        if not matches_source:
            raise RenderFlowError(
                f"{path.parent} is not a copy of {source.repository}: {path.name} is damaged or has other weights"
            )

    def to(self, device: torch.device) -> Self:
        """Move the weights to `device`, in place, like `nn.Module.to`."""
        self._weights = {key: tensor.to(device) for key, tensor in self._weights.items()}
        return self

    def _get_weight_and_bias(self, layer_key: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{layer_key}.weight"], self._weights[f"{layer_key}.bias"]

    def _apply_linear(self, layer_key: str, tokens: Tensor) -> Tensor:
        return F.linear(tokens, *self._get_weight_and_bias(layer_key))

    def _apply_layer_norm(self, layer_key: str, tokens: Tensor, epsilon: float) -> Tensor:
        return F.layer_norm(tokens, tokens.shape[-1:], *self._get_weight_and_bias(layer_key), epsilon)

    def _apply_self_attention(
        self, layer_key: str, tokens: Tensor, head_count: int, mask: Tensor | None = None
    ) -> Tensor:
        """Return the multi-head self-attention of (B, L, C) `tokens`, before its output projection."""
        query, key, value = (
            self._apply_linear(f"{layer_key}.{projection}", tokens).unflatten(2, (head_count, -1)).transpose(1, 2)
            for projection in ("query", "key", "value")
        )
        return F.scaled_dot_product_attention(query, key, value, mask).transpose(1, 2).flatten(2)


def resolve_pretrained_file(
    source: PretrainedSource, file_name: str, directory: str | Path | None, online: bool
) -> Path:
    """Return the local path of a file of `source`.

    `directory` is a local copy of the repository. Without one, the file comes from the Hub cache, or is downloaded into
    it if `online`.
    """
    if directory:
        path = Path(directory, file_name)
        if not path.is_file():
            raise RenderFlowError(f"{directory} is not a copy of {source.repository}: it has no {file_name}")
        return path
    if cached_path := find_cached_hub_file(source.repository, file_name, source.revision):
        return cached_path
    if not online:
        raise DownloadError(f"downloading {source.repository} needs Allow Online Access in the preferences")
    return download_hub_file(source.repository, file_name, source.revision)
