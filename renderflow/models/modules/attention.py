"""Wan2.1's multi-head attention, in shifted windows, with 3D rotary position embeddings (RoPE).

Parameter names are those of diffusers.
"""

from contextlib import nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from .lora import BlockAdapter, apply_with_lora

NORM_EPSILON = 1e-6
ROPE_THETA = 10_000.0


class SourceFrames(NamedTuple):
    """The tokens of S other frames, as keys and values for cross-attention."""

    tokens: Tensor  # (B, S, H, W, C)
    frame_offsets: Tensor  # (B, S): in frames, relative to the first frame of the queries


def compute_rope_angles(head_width: int, frame_offsets: Tensor, height: int, width: int) -> Tensor:
    """Return the (N, 1, T * height * width, head_width / 2) rotation angles for (N, T) `frame_offsets`.

    The y and x axes each get a third of the channels, rounded down to an even count. Time gets the remainder.
    """
    device = frame_offsets.device
    spatial_channels = 2 * (head_width // 6)
    channel_counts = (head_width - 2 * spatial_channels, spatial_channels, spatial_channels)
    y, x = torch.arange(height, device=device)[:, None], torch.arange(width, device=device)
    positions = torch.broadcast_tensors(frame_offsets[:, :, None, None], y, x)
    angles = []
    for position, channel_count in zip(positions, channel_counts, strict=True):
        frequencies = ROPE_THETA ** (-torch.arange(0, channel_count, 2, device=device) / channel_count)
        angles.append(position.flatten(1)[:, None, :, None] * frequencies)
    return torch.cat(angles, dim=-1)


def _apply_rope(vectors: Tensor, angles: Tensor) -> Tensor:
    """Rotate each pair of adjacent channels of the (..., D) `vectors` by its angle in the (..., D / 2) `angles`."""
    swapped_pairs = vectors.unflatten(-1, (-1, 2)).flip(-1).flatten(-2)
    sin = angles.sin()
    signed_sin = torch.stack([-sin, sin], -1).flatten(-2)
    return (vectors * angles.cos().repeat_interleave(2, -1)).addcmul_(swapped_pairs, signed_sin)


class Attention(nn.Module):
    """Multi-head attention whose queries and keys are RMS-normalized before they are split into heads."""

    def __init__(self, width: int, head_count: int) -> None:
        super().__init__()
        self.head_count = head_count
        self.to_q = nn.Linear(width, width)
        self.to_k = nn.Linear(width, width)
        self.to_v = nn.Linear(width, width)
        self.to_out = nn.Sequential(nn.Linear(width, width))
        self.norm_q = nn.RMSNorm(width, NORM_EPSILON)
        self.norm_k = nn.RMSNorm(width, NORM_EPSILON)

    def forward(
        self,
        tokens: Tensor,
        context: Tensor,
        rope_angles: tuple[Tensor, Tensor] | None = None,
        mask: Tensor | None = None,
        adapter: BlockAdapter | None = None,
    ) -> Tensor:
        """Attend from (B, L, C) `tokens` to (B, M, C) `context`, where the (B, 1, 1, M) `mask` is true.

        `rope_angles` are those of the queries and of the keys. `adapter` supplies LoRAs for the projections.
        """
        projections = (
            self.norm_q(apply_with_lora(self.to_q, tokens, adapter, "lora_q").float()),
            self.norm_k(apply_with_lora(self.to_k, context, adapter, "lora_k").float()),
            apply_with_lora(self.to_v, context, adapter, "lora_v"),
        )
        query, key, value = (rearrange(tensor, "b l (h d) -> b h l d", h=self.head_count) for tensor in projections)
        if rope_angles is not None:
            query_angles, key_angles = rope_angles
            query, key = _apply_rope(query, query_angles), _apply_rope(key, key_angles)
        # On a CPU, the fused kernel's backward pass is slow for short sequences.
        with sdpa_kernel(SDPBackend.MATH) if value.is_cpu and value.requires_grad else nullcontext():
            output = F.scaled_dot_product_attention(query.to(value.dtype), key.to(value.dtype), value, mask)
        return apply_with_lora(self.to_out, rearrange(output, "b h l d -> b l (h d)"), adapter, "lora_o")

    def attend_in_windows(
        self,
        tokens: Tensor,
        window_size: int | None,
        shift: int,
        sources: SourceFrames | None = None,
        adapter: BlockAdapter | None = None,
    ) -> Tensor:
        """Attend from (B, T, H, W, C) `tokens` to `sources`, or else to themselves, within each window.

        A window spans all frames and `window_size` tokens along y and x, or the whole image if that is None. The grid
        of windows starts at -`shift`, and its padding is masked out.
        """
        batch_size, frame_count, height, width, channel_count = tokens.shape
        head_width = channel_count // self.head_count
        window_height, window_width = (window_size, window_size) if window_size else (height, width)
        right_padding, bottom_padding = -(width + shift) % window_width, -(height + shift) % window_height
        padding = (0, 0, shift, right_padding, shift, bottom_padding)
        window_shape = {"h": window_height, "w": window_width}

        def partition_windows(grid: Tensor) -> Tensor:
            return rearrange(F.pad(grid, padding), "b t (y h) (x w) c -> (b y x) (t h w) c", **window_shape)

        windows = context = partition_windows(tokens)
        frame_offsets = torch.arange(frame_count, device=tokens.device)[None]
        query_angles = key_angles = compute_rope_angles(head_width, frame_offsets, window_height, window_width)
        if sources:
            context = partition_windows(sources.tokens)
            key_angles = compute_rope_angles(head_width, sources.frame_offsets, window_height, window_width)
            if batch_size > 1:
                key_angles = key_angles.repeat_interleave(len(windows) // batch_size, 0)
        mask = None
        if any(padding):
            key_mask = torch.ones_like((sources.tokens if sources else tokens)[..., :1])
            mask = partition_windows(key_mask)[:, None, None, :, 0] > 0
        output_windows = self(windows, context, (query_angles, key_angles), mask, adapter)
        windows_per_row = (shift + width + right_padding) // window_width
        output: Tensor = rearrange(
            output_windows, "(b y x) (t h w) c -> b t (y h) (x w) c", b=batch_size, x=windows_per_row, **window_shape
        )
        return output[:, :, shift : shift + height, shift : shift + width]
