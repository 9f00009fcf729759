"""Frozen DINOv2 (Oquab et al. 2023), which supplies semantic image features.

It runs without `transformers`, whose import alone would take a third of the time for a photo. A test compares the two.
"""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ..config import PATCH_SIZE
from ..modules.image_ops import normalize_for_imagenet
from .base import PretrainedSource, PretrainedTransformer

REPOSITORY = "facebook/dinov2-small"
REVISION = "ed25f3a31f01632728cabb09d1542f84ab7b0056"
DINO_PATCH_SIZE = 14
WIDTH = 384
HEAD_COUNT = 6
LAYER_NORM_EPSILON = 1e-6
FEATURE_LAYERS = (4, 8, 12)  # the blocks whose outputs are returned, counted from 1
FEATURE_WIDTH = WIDTH * len(FEATURE_LAYERS)
SOURCE = PretrainedSource(REPOSITORY, REVISION, "embeddings.cls_token", WIDTH)

# The token sequence.
CLASS_TOKEN = slice(0, 1)
PATCH_TOKENS = slice(1, None)


class Dino(PretrainedTransformer):
    """The DINOv2 ViT-S/14 image encoder."""

    def __init__(self, directory: str | Path | None = None, *, online: bool = True) -> None:
        """Load the weights from `directory`, a copy of REPOSITORY. Without one, download them once, if `online`."""
        super().__init__(SOURCE, directory, online)

    def __call__(self, srgb: Tensor) -> Tensor:
        """Return (B, FEATURE_WIDTH, H / 8, W / 8) features of a (B, 3, H, W) sRGB image in [0, 1]."""
        grid_height, grid_width = (length // PATCH_SIZE for length in srgb.shape[2:])
        tokens = self._embed_patches(srgb, grid_height, grid_width)
        features = []
        for index in range(FEATURE_LAYERS[-1]):
            tokens = self._apply_block(f"encoder.layer.{index}", tokens)
            if index + 1 in FEATURE_LAYERS:
                features.append(F.layer_norm(tokens[:, PATCH_TOKENS], [WIDTH]))
        return torch.cat(features, -1).mT.unflatten(2, (grid_height, grid_width))

    def _embed_patches(self, srgb: Tensor, grid_height: int, grid_width: int) -> Tensor:
        """Upsample `srgb` to a grid of that many patches, and return its (B, 1 + patches, WIDTH) tokens."""
        position_embeddings = self._weights["embeddings.position_embeddings"]
        image_size = grid_height * DINO_PATCH_SIZE, grid_width * DINO_PATCH_SIZE
        image = normalize_for_imagenet(F.interpolate(srgb.to(position_embeddings), image_size, mode="bicubic"))
        weight, bias = self._get_weight_and_bias("embeddings.patch_embeddings.projection")
        patches = F.conv2d(image, weight, bias, stride=DINO_PATCH_SIZE)
        trained_grid_size = math.isqrt(position_embeddings.shape[1])
        position_grid = position_embeddings[:, PATCH_TOKENS].mT.unflatten(2, (trained_grid_size, -1))
        patches = patches + F.interpolate(position_grid, (grid_height, grid_width), mode="bicubic")
        class_token = self._weights["embeddings.cls_token"] + position_embeddings[:, CLASS_TOKEN]
        return torch.cat([class_token.expand(len(patches), -1, -1), patches.flatten(2).mT], 1)

    def _apply_block(self, block_key: str, tokens: Tensor) -> Tensor:
        """Apply one pre-norm transformer block with LayerScale."""
        hidden = self._apply_layer_norm(f"{block_key}.norm1", tokens, LAYER_NORM_EPSILON)
        hidden = self._apply_self_attention(f"{block_key}.attention.attention", hidden, HEAD_COUNT)
        hidden = self._apply_linear(f"{block_key}.attention.output.dense", hidden)
        tokens = tokens + self._weights[f"{block_key}.layer_scale1.lambda1"] * hidden

        hidden = self._apply_layer_norm(f"{block_key}.norm2", tokens, LAYER_NORM_EPSILON)
        hidden = F.gelu(self._apply_linear(f"{block_key}.mlp.fc1", hidden))
        hidden = self._apply_linear(f"{block_key}.mlp.fc2", hidden)
        return tokens + self._weights[f"{block_key}.layer_scale2.lambda1"] * hidden
