"""The inverse embedder: a U-Net that encodes a photo as backbone tokens, and as features for the map heads."""

from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import InverseAdapterConfig
from ..modules.layers import (
    LEAKY_SLOPE,
    DownsampleBlock,
    OutputHead,
    PlanarProjection,
    UpsampleBlock,
    apply_residual_layer,
    build_convolution,
)
from .inputs import LOG_OFFSET, PhotoInputs, compute_fine_detail

TOKEN_SIZE = 16  # pixels
SIZE_MULTIPLE = 2 * TOKEN_SIZE
INPUT_CHANNEL_COUNT = 8
LIGHT_CHANNEL_COUNT = 2  # x and y of the light direction
LIGHT_OUTPUT_SCALE = 0.3
CONTEXT_WIDTH = 32

# The layout of `PhotoEmbedding.global_features`.
LIGHT_FEATURES = slice(0, LIGHT_CHANNEL_COUNT)
CONTEXT_FEATURES = slice(LIGHT_CHANNEL_COUNT, None)


class PhotoEmbedding(NamedTuple):
    """The embedder's output for a batch of (H, W) photos."""

    tokens: Tensor  # (B, C, H / 16, W / 16)
    feature_pyramid: list[Tensor]  # at 1/8, 1/4, 1/2 and full resolution
    light_direction: Tensor  # (B, 2, H / 8, W / 8): local estimate of brightness' slope in a normal's x and y
    global_features: Tensor  # (B, 2 + CONTEXT_WIDTH), pooled over the whole photo


def get_pyramid_widths(config: InverseAdapterConfig) -> list[int]:
    """Return the channel counts of `PhotoEmbedding.feature_pyramid`, from coarse to fine."""
    return [config.dit.width, *reversed(config.widths)]


class InverseEmbedder(nn.Module):
    """A U-Net whose skip connections are scaled by global features, since a slope's appearance depends on the light."""

    STORED_NAMES: ClassVar[dict[str, str]] = {
        "stem_residual": "stem_mix",
        "down_blocks": "downs",
        "dino_input": "from_features",
        "dino_output": "feature_mix",
        "bottleneck_down_blocks": "context_downs",
        "bottleneck_up_blocks": "context_ups",
        "light_head": "light",
        "context_projection": "to_summary",
        "context_scales": "summary_scales",
        "up_blocks": "ups",
        "residual_layers": "refiners",
    }

    def __init__(self, config: InverseAdapterConfig) -> None:
        super().__init__()
        widths, token_width = get_pyramid_widths(config), config.dit.width
        self.stem = build_convolution(INPUT_CHANNEL_COUNT, widths[-1])
        self.stem_residual = build_convolution(widths[-1], widths[-1])
        self.down_blocks = nn.ModuleList(DownsampleBlock(fine, coarse) for fine, coarse in pairwise(reversed(widths)))
        if config.feature_width:
            self.dino_input = PlanarProjection(config.feature_width, 2 * token_width)
            self.dino_output = build_convolution(2 * token_width, token_width, 1)
        self.bottleneck_down_blocks = nn.ModuleList(DownsampleBlock(token_width, token_width) for _ in range(2))
        self.bottleneck_up_blocks = nn.ModuleList(UpsampleBlock(token_width, token_width) for _ in range(2))
        self.light_head = OutputHead(token_width, LIGHT_CHANNEL_COUNT)
        self.context_projection = nn.Linear(token_width, CONTEXT_WIDTH)
        self.light_scales = nn.ParameterList(torch.randn(LIGHT_CHANNEL_COUNT, width) for width in widths)
        self.context_scales = nn.ModuleList(nn.Linear(CONTEXT_WIDTH, width) for width in widths)
        self.up_blocks = nn.ModuleList(UpsampleBlock(coarse, fine) for coarse, fine in pairwise(widths))
        self.residual_layers = nn.ModuleList(build_convolution(width, width) for width in widths[:-1])

    def forward(self, inputs: PhotoInputs, global_features: Tensor | None = None) -> PhotoEmbedding:
        """Embed `inputs`, whose height and width are multiples of SIZE_MULTIPLE.

        Pass the same `global_features` for every tile of one photo. By default they are pooled from `inputs`.
        """
        skips = [apply_residual_layer(self.stem_residual, self.stem(_build_input_features(inputs)), LEAKY_SLOPE)]
        for down_block in self.down_blocks:
            skips.append(down_block(skips[-1]))
        stride_8 = skips.pop()
        if inputs.dino_features is not None:
            stride_8 = stride_8 + self.dino_output(F.gelu(self.dino_input(inputs.dino_features)))

        stride_16 = self.bottleneck_down_blocks[0](stride_8)
        stride_32 = self.bottleneck_down_blocks[1](stride_16)
        tokens = self.bottleneck_up_blocks[0](stride_32, stride_16)
        stride_8 = self.bottleneck_up_blocks[1](tokens, stride_8)

        light_direction = LIGHT_OUTPUT_SCALE * self.light_head(stride_8).float()
        if global_features is None:
            mean_direction = light_direction.mean((2, 3))
            context = self.context_projection(stride_8.mean((2, 3))).tanh()
            global_features = torch.cat([mean_direction, context], 1)
        feature_pyramid = self._decode([stride_8, *reversed(skips)], global_features)
        return PhotoEmbedding(tokens.float(), feature_pyramid, light_direction, global_features)

    def _decode(self, skips: list[Tensor], global_features: Tensor) -> list[Tensor]:
        """Return the decoder's features at the resolution of each of `skips`, from coarse to fine."""
        feature_pyramid: list[Tensor] = []
        for level, skip in enumerate(skips):
            scale = 1 + global_features[:, LIGHT_FEATURES] @ self.light_scales[level]
            scale = scale + self.context_scales[level](global_features[:, CONTEXT_FEATURES])
            features = skip * scale[..., None, None].to(skip)
            if level:
                features = self.up_blocks[level - 1](feature_pyramid[-1], features)
            if level < len(self.residual_layers):
                features = features + self.residual_layers[level](F.relu(features))
            feature_pyramid.append(features)
        return feature_pyramid


def _build_input_features(inputs: PhotoInputs) -> Tensor:
    """Return the (B, INPUT_CHANNEL_COUNT, H, W) stem input. The factors bring each feature to about unit range."""
    log_photo = (inputs.photo + LOG_OFFSET).log() - inputs.log_mean
    features = [
        1.5 * log_photo,
        4 * inputs.photo.sqrt() - 2,
        2 * F.softsign(10 * compute_fine_detail(log_photo)),
        2 * F.softsign(6 * log_photo.mean(1, keepdim=True)),
    ]
    return torch.cat(features, 1).contiguous(memory_format=torch.channels_last)
