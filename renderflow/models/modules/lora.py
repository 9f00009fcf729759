"""Low-rank adaptation of frozen layers (LoRA; Hu et al. 2021), and the base class of DiT block adapters."""

from typing import Any, ClassVar, Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The layers of a DiT block that can be adapted: self-attention's four projections, and the FFN's two layers.
LoRAName = Literal["lora_q", "lora_k", "lora_v", "lora_o", "lora_in", "lora_out"]
VALID_LORA_NAMES = get_args(LoRAName)


class LoRA(nn.Module):
    """A low-rank linear map whose output is initially zero."""

    def __init__(self, in_features: int, out_features: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Linear(in_features, rank, bias=False)
        self.up = nn.Parameter(torch.zeros(out_features, rank))

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(self.down(tokens), self.up)


class BlockAdapter(nn.Module):
    """Trainable additions to one frozen DiT block: a cross-attention layer and LoRAs.

    A subclass lists its `LoRA` attributes in `LORA_NAMES`. The block looks them up by name, so a mismatch raises
    ValueError instead of leaving a layer unadapted.
    """

    LORA_NAMES: ClassVar[tuple[str, ...]] = ()

    def attend(self, tokens: Tensor, context: Any, /) -> Tensor:
        """Return the residual of cross-attention from the (B, T, H, W, C) `tokens` to the adapter's `context`."""
        raise NotImplementedError

    def get_lora(self, name: LoRAName) -> LoRA | None:
        """Return the LoRA `name`, or None if this adapter does not adapt that layer."""
        for requested_name in (name, *self.LORA_NAMES):
            if requested_name not in VALID_LORA_NAMES:
                raise ValueError(f"LoRA name must be one of {VALID_LORA_NAMES}, got {requested_name!r}")
        loras = {attribute: child for attribute, child in self.named_children() if isinstance(child, LoRA)}
        if loras.keys() != set(self.LORA_NAMES):
            raise ValueError(
                f"{type(self).__name__}.LORA_NAMES is {self.LORA_NAMES}, but its LoRA attributes are {tuple(loras)}"
            )
        return loras.get(name)


def apply_with_lora(layer: nn.Module, tokens: Tensor, adapter: BlockAdapter | None, lora_name: LoRAName) -> Tensor:
    """Return `layer(tokens)`, plus the output of the LoRA `lora_name` if `adapter` has it."""
    lora = None if adapter is None else adapter.get_lora(lora_name)
    return layer(tokens) if lora is None else layer(tokens) + lora(tokens)
