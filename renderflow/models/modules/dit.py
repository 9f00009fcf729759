"""The backbone: a video diffusion transformer (DiT) of Wan2.1 blocks, conditioned on an environment map.

Attribute names in this module are tensor keys that `base_checksum` depends on, and follow diffusers where it has one.
"""

import math
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import WORLD_SIZE, DiTConfig
from .attention import NORM_EPSILON, Attention, SourceFrames
from .lora import BlockAdapter, apply_with_lora

TIME_EMBEDDING_WIDTH = 256
TIMESTEP_SCALE = 1000  # Wan's timesteps run from 0 to 1000
MAX_TIME_PERIOD = 10_000
MODULATION_COUNT = 6  # shift, scale and gate, for self-attention and for the FFN
WORLD_PATCH_SIZE = 4
WORLD_POSITION_STD = 0.3


def features_to_tokens(features: Tensor) -> Tensor:
    """View (B, C, h, w) features as the (B, 1, h, w, C) tokens of a single frame."""
    return features.permute(0, 2, 3, 1)[:, None]


def tokens_to_features(tokens: Tensor) -> Tensor:
    """View the first frame of (B, T, h, w, C) tokens as (B, C, h, w) features."""
    return tokens[:, 0].permute(0, 3, 1, 2)


def compute_time_angles(t: Tensor) -> Tensor:
    """Return the (B, TIME_EMBEDDING_WIDTH / 2) phases of the sinusoidal embedding of (B,) flow times in [0, 1]."""
    frequency_count = TIME_EMBEDDING_WIDTH // 2
    exponents = torch.arange(frequency_count, device=t.device) / frequency_count
    return TIMESTEP_SCALE * t[:, None] * MAX_TIME_PERIOD**-exponents


def apply_adaptive_layer_norm(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Normalize the last dimension of `tokens`, then multiply by 1 + `scale` and add `shift` (adaLN)."""
    return F.layer_norm(tokens, tokens.shape[-1:], eps=NORM_EPSILON) * (1 + scale) + shift


class WanBlock(nn.Module):
    """Windowed self-attention, cross-attention and an FFN.

    Its state dict is that of a `blocks.N` of diffusers' WanTransformer3DModel.
    """

    def __init__(self, config: DiTConfig, window_shift: int = 0) -> None:
        super().__init__()
        width = config.width
        self.window_size, self.window_shift = config.window_size, window_shift
        self.attn1 = Attention(width, config.head_count)
        self.attn2 = Attention(width, config.head_count)
        self.norm2 = nn.LayerNorm(width, NORM_EPSILON)
        ffn_input = nn.ModuleDict({"proj": nn.Linear(width, config.ffn_width)})
        self.ffn = nn.ModuleDict({"net": nn.ModuleDict({"0": ffn_input, "2": nn.Linear(config.ffn_width, width)})})
        self.scale_shift_table = nn.Parameter(torch.randn(1, MODULATION_COUNT, width) / math.sqrt(width))

    def forward(
        self,
        tokens: Tensor,
        context: Tensor,
        modulation: Tensor,
        adapter: BlockAdapter | None = None,
        adapter_context: SourceFrames | Tensor | None = None,
    ) -> Tensor:
        """Update float32 (B, T, H, W, C) `tokens`, given (B, L, C) `context` and (B, 6, C) time `modulation`.

        `adapter` adds its LoRAs, and cross-attention to `adapter_context`: other frames or prompt tokens.
        """
        modulation = (self.scale_shift_table + modulation)[:, :, None, None, None]
        shift, scale, gate, ffn_shift, ffn_scale, ffn_gate = modulation.unbind(1)
        normalized = apply_adaptive_layer_norm(tokens, shift, scale)
        tokens = tokens + gate * self.attn1.attend_in_windows(
            normalized, self.window_size, self.window_shift, adapter=adapter
        )
        tokens = tokens + self.attn2(self.norm2(tokens).flatten(1, 3), context).view_as(tokens)
        if adapter is not None:
            tokens = tokens + adapter.attend(tokens, adapter_context)
        normalized = apply_adaptive_layer_norm(tokens, ffn_shift, ffn_scale)
        return tokens + ffn_gate * self._apply_ffn(normalized, adapter)

    def _apply_ffn(self, tokens: Tensor, adapter: BlockAdapter | None) -> Tensor:
        layers: Any = self.ffn["net"]
        hidden = F.gelu(apply_with_lora(layers["0"].proj, tokens, adapter, "lora_in"), approximate="tanh")
        return apply_with_lora(layers["2"], hidden, adapter, "lora_out")


class DiT(nn.Module):
    """A stack of `WanBlock`s. With windowed attention no operation spans the image, so a frame can be tiled."""

    def __init__(self, config: DiTConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        world_token_count = math.prod(WORLD_SIZE) // WORLD_PATCH_SIZE**2
        self.time_embedder = nn.Sequential(nn.Linear(TIME_EMBEDDING_WIDTH, width), nn.SiLU(), nn.Linear(width, width))
        self.time_proj = nn.Linear(width, MODULATION_COUNT * width)
        self.world_embedder = nn.Conv2d(3, width, WORLD_PATCH_SIZE, WORLD_PATCH_SIZE)
        self.world_positions = nn.Parameter(torch.randn(world_token_count, width) * WORLD_POSITION_STD)
        self.adain = nn.Linear(width, 2 * width * config.block_count)
        nn.init.zeros_(self.adain.weight)
        nn.init.zeros_(self.adain.bias)
        half_window = (config.window_size or 0) // 2  # every second block shifts its windows by this
        self.blocks = nn.ModuleList(WanBlock(config, half_window * (index % 2)) for index in range(config.block_count))
        self.scale_shift_table = nn.Parameter(torch.randn(1, 2, width) / math.sqrt(width))

    def forward(
        self,
        tokens: Tensor,
        t: Tensor,
        world: Tensor,
        adapters: Iterable[nn.Module] = (),
        adapter_context: SourceFrames | Tensor | None = None,
    ) -> Tensor:
        """Transform (B, T, H, W, C) `tokens` at (B,) flow times `t` in [0, 1].

        `world` is (B, 3, 16, 32) linear radiance. It scales and shifts each block's input (AdaIN), and is the context
        of each block's cross-attention. `adapters` is empty, or has one `BlockAdapter` per block.
        """
        angles = compute_time_angles(t)
        time_embedding = self.time_embedder(torch.cat([angles.cos(), angles.sin()], dim=1))
        modulation = self.time_proj(F.silu(time_embedding)).unflatten(1, (MODULATION_COUNT, -1))
        tone_mapped_world = world / (1 + world)  # Reinhard
        context = F.silu(self.world_embedder(tone_mapped_world).flatten(2).mT + self.world_positions)
        styles = self.adain(context.mean(1)).view(len(t), len(self.blocks), 2, 1, 1, 1, -1)

        for block, style, adapter in zip_longest(self.blocks, styles.unbind(1), adapters):
            scale, shift = style.unbind(1)
            tokens = block(tokens * (1 + scale.float()) + shift, context, modulation, adapter, adapter_context)
        shift, scale = (self.scale_shift_table + time_embedding[:, None])[:, :, None, None, None].unbind(1)
        return apply_adaptive_layer_norm(tokens, shift, scale)
