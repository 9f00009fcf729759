"""The keyframe adapter: it improves the frozen base network's prediction with neighboring frames and keyframes."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from ..config import PATCH_SIZE, DiTConfig, RendererConfig
from ..modules.attention import NORM_EPSILON, Attention, SourceFrames
from ..modules.dit import DiT, features_to_tokens, tokens_to_features
from ..modules.image_ops import ALPHA, RGB, apply_signed_log, downsample_2x
from ..modules.layers import build_convolution
from ..modules.lora import BlockAdapter, LoRA
from ..modules.tiling import CACHE_TILE_SIZE, Tile, map_cache_tiles
from ..modules.transfer import compute_empty_mask, normalize_log_color
from .fusion import DECODER_HALO, TemporalFusion
from .temporal_inputs import (
    DIRECTION_COUNT,
    FUTURE,
    PAST,
    SOURCES_PER_DIRECTION,
    WARP_CONFIDENCE,
    WARP_FEATURE_CHANNELS,
    TemporalInputs,
)

SOURCE_PATCH_SIZE = PATCH_SIZE // 4  # sources are embedded at quarter resolution
SOURCE_CHANNELS = 3 + 4 + WARP_FEATURE_CHANNELS  # color, RGBA difference from the current frame, warp features
SOURCE_WINDOW_SIZE = 2  # tokens along each axis; small, since the sources are already aligned


class KeyframeBlockAdapter(BlockAdapter):
    """Cross-attention to the source frames and LoRA on the FFN, for one DiT block. Both are initially no-ops."""

    LORA_NAMES: ClassVar[tuple[str, ...]] = ("lora_in", "lora_out")

    def __init__(self, config: DiTConfig, rank: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(config.width, NORM_EPSILON)
        self.attention = Attention(config.width, config.head_count)
        self.gate = nn.Parameter(torch.zeros(config.width))
        self.lora_in = LoRA(config.width, config.ffn_width, rank)
        self.lora_out = LoRA(config.ffn_width, config.width, rank)

    def attend(self, tokens: Tensor, sources: SourceFrames) -> Tensor:
        """Return the gated residual of windowed cross-attention from (B, 1, h, w, C) `tokens` to `sources`."""

        def attend_tile(tile: Tile) -> list[Tensor]:
            queries = self.norm(tokens[:, :, tile.rows, tile.columns])
            tile_sources = sources._replace(tokens=sources.tokens[:, :, tile.rows, tile.columns])
            return [tokens_to_features(self.attention.attend_in_windows(queries, SOURCE_WINDOW_SIZE, 0, tile_sources))]

        # These tiles are measured in tokens. They need no halo, since no window crosses a tile border.
        [features] = map_cache_tiles(attend_tile, tokens[..., 0], halo=0, tile_size=CACHE_TILE_SIZE // PATCH_SIZE)
        return self.gate * features_to_tokens(features)


class KeyframeAdapter(nn.Module):
    """`TemporalFusion`'s U-Net around the base network's DiT, whose blocks also attend to the source frames."""

    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        width = config.dit.width
        self.fusion = TemporalFusion(config.fusion_widths, width)
        self.source_embedder = build_convolution(SOURCE_CHANNELS, width, SOURCE_PATCH_SIZE, SOURCE_PATCH_SIZE)
        self.blocks = nn.ModuleList(
            KeyframeBlockAdapter(config.dit, config.lora_rank) for _ in range(config.dit.block_count)
        )

    def forward(self, inputs: TemporalInputs, dit: DiT) -> Tensor:
        """Return the improved frame as log-encoded (B, 4, H, W) RGBA. H and W are multiples of PATCH_SIZE."""
        current_frame = inputs.current_frame
        batch_size = len(current_frame)

        def encode_tile(tile: Tile) -> list[Tensor]:
            tile_inputs = inputs.map_images(tile.crop)
            return [self._embed_sources(tile_inputs), *self.fusion.encode(tile_inputs)]

        source_tokens, tokens, *skip_features = map_cache_tiles(encode_tile, current_frame)
        frame_offsets = torch.cat([-inputs.frame_distances[:, PAST], inputs.frame_distances[:, FUTURE]], dim=1)
        sources = SourceFrames(source_tokens.permute(0, 2, 3, 1).unflatten(0, (batch_size, -1)), frame_offsets)
        t = current_frame.new_zeros(batch_size)
        dit_output = dit(features_to_tokens(inputs.tokens + tokens), t, inputs.world, self.blocks, sources)
        tokens = tokens + tokens_to_features(dit_output)

        def decode_tile(tile: Tile) -> list[Tensor]:
            tile_skip_features = [tile.crop(features) for features in skip_features]
            return [self.fusion.decode(tile.crop(tokens), inputs.map_images(tile.crop), tile_skip_features)]

        [image] = map_cache_tiles(decode_tile, current_frame, DECODER_HALO)
        # Radiance in an empty pixel would be added to the background in compositing.
        empty_mask = compute_empty_mask(current_frame) & (inputs.sources[:, :, :, ALPHA].amax((1, 2)) <= 0)
        return torch.where(empty_mask, current_frame, image)

    def _embed_sources(self, inputs: TemporalInputs) -> Tensor:
        """Return the (B * 6, C, H / 8, W / 8) tokens of the three sources in each direction."""
        sources, warp_features, current_frame = (
            downsample_2x(downsample_2x(image)).flatten(0, -4)
            for image in (inputs.sources[:, :, :SOURCES_PER_DIRECTION], inputs.warp_features, inputs.current_frame)
        )
        current_frame = current_frame.repeat_interleave(DIRECTION_COUNT * SOURCES_PER_DIRECTION, 0)
        channels = [normalize_log_color(sources[:, RGB]), apply_signed_log(sources - current_frame), warp_features]
        valid_mask = warp_features[:, WARP_CONFIDENCE] > 0
        return self.source_embedder(torch.cat(channels, dim=1) * valid_mask)
