"""Conversion of Wan2.1's weights, in the format of diffusers, to a renderer."""

from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel
from torch import Tensor

from ...errors import RenderFlowError
from ...models.config import DiTConfig, RendererConfig
from ...models.hub import is_hub_repository_name, limit_hub_timeout
from ...models.modules.dit import TIME_EMBEDDING_WIDTH, compute_time_angles
from ...models.render.network import WanRenderer
from ...models.render.wan_codec import LATENT_PATCH_SIZE
from ...models.tensor_keys import get_stored_state, load_stored_state

DEFAULT_REPOSITORY = "Wan-AI/Wan2.1-T2V-1.3B-Diffusers"
# Key prefix in diffusers -> stored key prefix here. The text embedder is omitted: the HDRI replaces the text.
KEY_PREFIXES = {
    "blocks.": "dit.blocks.",
    "scale_shift_table": "dit.scale_shift_table",
    "condition_embedder.time_embedder.linear_1": "dit.time_embedder.0",
    "condition_embedder.time_embedder.linear_2": "dit.time_embedder.2",
    "condition_embedder.time_proj": "dit.time_proj",
    "patch_embedding": "codec.render_embedder",
    "proj_out": "codec.head",
}


def load_pretrained_wan(source: str | None) -> WanRenderer:
    """Load and convert Wan2.1 from a directory or a Hub repository with the subdirectories `vae` and `transformer`."""
    source = source or DEFAULT_REPOSITORY
    if not Path(source).is_dir() and not is_hub_repository_name(source):
        raise RenderFlowError(f"--wan {source}: no such directory")
    limit_hub_timeout()
    model_classes: dict[str, Any] = {"vae": AutoencoderKLWan, "transformer": WanTransformer3DModel}
    try:
        vae, transformer = (
            model_class.from_pretrained(source, subfolder=name, use_safetensors=True)
            for name, model_class in model_classes.items()
        )
    except (OSError, ValueError) as error:
        raise RenderFlowError(f"cannot load Wan2.1 from {source}: {error}") from error
    return convert_wan_to_renderer(vae, transformer)


def convert_wan_to_renderer(vae: Any, transformer: Any) -> WanRenderer:
    """Build a renderer from diffusers' two models. Layers that Wan2.1 lacks keep their initial weights."""
    renderer = WanRenderer(_build_renderer_config(vae.config, transformer.config))
    weights = {f"codec.vae.{key}": tensor for key, tensor in vae.state_dict().items()}
    for key, tensor in transformer.state_dict().items():
        for wan_prefix, renderer_prefix in KEY_PREFIXES.items():
            if key.startswith(wan_prefix):
                weights[renderer_prefix + key.removeprefix(wan_prefix)] = tensor
    # Wan's patch embedding is a 3D convolution with a temporal size of 1.
    weights["codec.render_embedder.weight"] = weights["codec.render_embedder.weight"][:, :, 0]
    # Wan's flow runs in the opposite direction: its time is 1 - t, and its velocity points toward the noise.
    weights["dit.time_embedder.0.weight"] = _reverse_time_embedding(weights["dit.time_embedder.0.weight"])
    weights |= {key: -weights[key] for key in ("codec.head.weight", "codec.head.bias")}
    load_stored_state(renderer, get_stored_state(renderer) | weights)
    return renderer


def _build_renderer_config(vae_config: Any, transformer_config: Any) -> RendererConfig:
    """Translate diffusers' configs. Raise RenderFlowError unless they are those of a text-to-video Wan2.1."""
    actual_and_expected = {
        "patch_size": (tuple(transformer_config.patch_size), (1, LATENT_PATCH_SIZE, LATENT_PATCH_SIZE)),
        "in_channels": (transformer_config.in_channels, vae_config.z_dim),
        "freq_dim": (transformer_config.freq_dim, TIME_EMBEDDING_WIDTH),
        "image_dim": (transformer_config.image_dim, None),
    }
    for name, (actual, expected) in actual_and_expected.items():
        if actual != expected:
            raise RenderFlowError(
                f"the transformer's {name} must be {expected}, got {actual}: "
                f"use a text-to-video model of Wan2.1, such as {DEFAULT_REPOSITORY}"
            )
    dit_config = DiTConfig(
        width=transformer_config.num_attention_heads * transformer_config.attention_head_dim,
        head_count=transformer_config.num_attention_heads,
        block_count=transformer_config.num_layers,
        ffn_width=transformer_config.ffn_dim,
        window_size=None,
    )
    vae_settings = {name: value for name, value in vae_config.items() if not name.startswith("_")}
    return RendererConfig("wan", dit=dit_config, vae=vae_settings)


def _reverse_time_embedding(weight: Tensor) -> Tensor:
    """Return the weight that gives for t what `weight` gives for 1 - t, by the angle difference identities."""
    cos_weight, sin_weight = weight.chunk(2, 1)
    end_angles = compute_time_angles(weight.new_ones(1))
    cos, sin = end_angles.cos(), end_angles.sin()
    return torch.cat([cos_weight * cos + sin_weight * sin, cos_weight * sin - sin_weight * cos], 1)
