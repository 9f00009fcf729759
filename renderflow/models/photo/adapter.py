"""The inverse adapter: it runs the frozen backbone on a photo's tokens once per prompt, and decodes that map."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import WORLD_SIZE, DiTConfig, InverseAdapterConfig, PhotoType
from ..modules.attention import NORM_EPSILON, Attention
from ..modules.dit import DiT, features_to_tokens, tokens_to_features
from ..modules.image_ops import upsample_2x
from ..modules.layers import OutputHead, build_convolution, to_channels_last
from ..modules.lora import BlockAdapter, LoRA
from .embedder import InverseEmbedder, PhotoEmbedding, get_pyramid_widths
from .priors import MaterialProbe

MapPrompt = Literal["albedo", "normal", "material", "depth"]  # `channels` defines the values of each map
MAP_PROMPTS: dict[PhotoType, tuple[MapPrompt, ...]] = {
    "surface": ("albedo", "normal", "material"),
    "scene": ("albedo", "normal", "material", "depth"),
}
MAP_CHANNEL_COUNTS: dict[MapPrompt, int] = {"albedo": 3, "normal": 3, "material": 2, "depth": 1}
PROMPT_TOKEN_COUNT = 4
MODULATED_LEVEL_COUNT = 2
MODULATION_SCALE = 0.3
OUTPUT_SCALE = 0.3
Z_AXIS = 2


class PromptAdapter(BlockAdapter):
    """The trainable additions to one DiT block: LoRA on its self-attention, and gated cross-attention to the prompt."""

    LORA_NAMES: ClassVar = ("lora_q", "lora_k", "lora_v", "lora_o")

    def __init__(self, config: DiTConfig, rank: int) -> None:
        super().__init__()
        width = config.width
        self.lora_q, self.lora_k, self.lora_v, self.lora_o = (LoRA(width, width, rank) for _ in self.LORA_NAMES)
        self.norm = nn.LayerNorm(width, NORM_EPSILON)
        self.attention = Attention(width, config.head_count)
        self.gate = nn.Parameter(torch.zeros(width))

    def attend(self, tokens: Tensor, prompt_tokens: Tensor) -> Tensor:
        """Return the residual from cross-attention of (B, T, H, W, C) `tokens` to (B, N, C) `prompt_tokens`."""
        return self.gate * self.attention(self.norm(tokens).flatten(1, 3), prompt_tokens).view_as(tokens)


class MapHead(nn.Module):
    """The decoder of one map: a sum of linear heads over the feature pyramid."""

    STORED_NAMES: ClassVar[dict[str, str]] = {"modulations": "steering", "level_heads": "outputs"}

    def __init__(self, config: InverseAdapterConfig, channel_count: int) -> None:
        super().__init__()
        widths = get_pyramid_widths(config)
        self.modulations = nn.ModuleList(
            build_convolution(config.dit.width, 2 * width, 1) for width in widths[:MODULATED_LEVEL_COUNT]
        )
        self.level_heads = nn.ModuleList(OutputHead(width, channel_count) for width in widths)

    def forward(self, backbone_features: Tensor, feature_pyramid: list[Tensor]) -> Tensor:
        """Return the (B, C, H, W) map. `backbone_features` scale and shift the coarsest levels (FiLM)."""
        prediction = None
        for level, (head, features) in enumerate(zip(self.level_heads, feature_pyramid, strict=True)):
            if level < MODULATED_LEVEL_COUNT:
                modulation = self.modulations[level](backbone_features)
                scale, shift = F.interpolate(modulation, features.shape[2:], mode="bilinear").chunk(2, 1)
                features = F.relu(features * (1 + MODULATION_SCALE * scale) + MODULATION_SCALE * shift)
            residual = head(features).float()
            prediction = residual if prediction is None else residual + upsample_2x(prediction)
        assert prediction is not None
        return OUTPUT_SCALE * prediction


class InverseAdapter(nn.Module):
    """The trainable layers of inverse rendering. The backbone is an argument of `forward`, and is never modified."""

    def __init__(self, config: InverseAdapterConfig) -> None:
        super().__init__()
        self.config = config
        prompts = MAP_PROMPTS[config.photo_type]
        self.embedder = InverseEmbedder(config)
        self.prompts = nn.ParameterDict(
            {prompt: torch.randn(1, PROMPT_TOKEN_COUNT, config.dit.width) for prompt in prompts}
        )
        self.blocks = nn.ModuleList(PromptAdapter(config.dit, config.lora_rank) for _ in range(config.dit.block_count))
        self.heads = nn.ModuleDict({prompt: MapHead(config, MAP_CHANNEL_COUNTS[prompt]) for prompt in prompts})
        if config.material_classes:
            self.add_probe(config.material_classes)
        to_channels_last(self)

    def add_probe(self, material_classes: tuple[str, ...]) -> None:
        """Give the adapter a new, unfitted probe for material priors. `forward` does not use it."""
        self.config = replace(self.config, material_classes=material_classes)
        self.probe = MaterialProbe(self.config.feature_width, len(material_classes))

    def forward(self, dit: DiT, embedding: PhotoEmbedding, prompts: Sequence[MapPrompt]) -> dict[MapPrompt, Tensor]:
        """Predict a (B, C, H, W) map per prompt from the `embedding` that `self.embedder` returned.

        All prompts go through `dit` as one batch, with a black environment map, at t = 0.
        """
        batch_size = len(embedding.tokens)
        tokens = features_to_tokens(embedding.tokens).repeat(len(prompts), 1, 1, 1, 1)
        prompt_tokens = torch.cat([self.prompts[prompt].expand(batch_size, -1, -1) for prompt in prompts])
        t, world = tokens.new_zeros(len(tokens)), tokens.new_zeros(len(tokens), 3, *WORLD_SIZE)
        backbone_features = tokens_to_features(dit(tokens, t, world, self.blocks, prompt_tokens))
        maps = {
            prompt: self.heads[prompt](features, embedding.feature_pyramid)
            for prompt, features in zip(prompts, backbone_features.split(batch_size), strict=True)
        }
        if "normal" in maps:
            maps["normal"][:, Z_AXIS] += 1  # a zero output faces the camera
        return maps
