"""The renderer networks: a codec around the DiT, run as a one-step flow from the albedo to the lit image."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from ..config import PATCH_SIZE, RendererConfig
from ..modules.dit import DiT, tokens_to_features
from ..modules.image_ops import ALPHA, pad_to_multiple
from ..modules.layers import to_channels_last
from ..modules.transfer import decode_hdr_rgba
from .codec import Codec, CompactCodec
from .inputs import BASE_ALBEDO, RenderInputs
from .keyframe_adapter import KeyframeAdapter
from .temporal_inputs import TemporalInputs, to_token_slice
from .wan_codec import WanCodec

SIZE_MULTIPLE = 2 * PATCH_SIZE  # pixels per cell in the coarsest level of the kernel pyramid
ALPHA_LEVEL_COUNT = 2**16  # alpha is quantized, since rounding in the warp would leave opaque pixels just below 1


class RendererOutput(NamedTuple):
    """The base network's result for a batch of frames."""

    image: Tensor  # (B, 4, H, W) linear RGBA
    tokens: Tensor  # (B, C, H / 8, W / 8), rounded up: the input of the DiT


class FlowRenderer(nn.Module):
    """Base class of the renderers. It predicts the endpoint z_1 of the flow, in the space of its codec."""

    def __init__(self, config: RendererConfig, codec: Codec[Any]) -> None:
        super().__init__()
        self.config = config
        self.codec = codec
        self.dit = DiT(config.dit)

    def compute_flow_start(self, inputs: RenderInputs) -> Tensor:
        """Return z_0: the encoded base color."""
        return self.codec.encode_image(inputs.albedo[:, BASE_ALBEDO])

    def forward(self, inputs: RenderInputs, z_t: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
        """Return z_1 as predicted from `z_t`, and the DiT's input tokens. H and W are multiples of SIZE_MULTIPLE."""
        tokens, encoder_state = self.codec.embed_inputs(inputs, z_t)
        output_tokens = self.dit(tokens, t, self._select_world(inputs))
        return self.codec.predict_endpoint(output_tokens, inputs, encoder_state), tokens

    def render(self, inputs: RenderInputs) -> RendererOutput:
        """Render `inputs` of any size. One Euler step from t = 0 ends exactly at the predicted z_1."""
        height, width = inputs.size
        rows, columns = slice(0, height), slice(0, width)
        inputs = inputs.map_images(partial(pad_to_multiple, multiple=SIZE_MULTIPLE))
        z_0 = self.compute_flow_start(inputs)
        z_1, tokens = self(inputs, z_0, z_0.new_zeros(len(z_0)))
        image = torch.cat([self.codec.decode_image(z_1), inputs.alpha.clamp(0, 1)], 1)
        tokens = tokens_to_features(tokens)[..., to_token_slice(rows), to_token_slice(columns)]
        return RendererOutput(image[..., rows, columns], tokens)

    def _select_world(self, inputs: RenderInputs) -> Tensor:
        """Return one environment map for each item in the DiT's batch."""
        return inputs.world


class Renderer(FlowRenderer):
    """The default renderer: the compact codec, which renders each frame independently, and the keyframe adapter."""

    STORED_NAMES: ClassVar[dict[str, str]] = {"keyframe_adapter": "keyframes"}

    def __init__(self, config: RendererConfig) -> None:
        if config.codec != "compact":
            raise ValueError(f"config.codec must be 'compact' for a Renderer, got {config.codec!r}")
        super().__init__(config, CompactCodec(config))
        self.keyframe_adapter = KeyframeAdapter(config)
        to_channels_last(self)

    def fuse_sources(self, inputs: TemporalInputs) -> Tensor:
        """Improve rendered frames of any size with their neighbors and keyframes. Return (B, 4, H, W) linear RGBA."""
        height, width = inputs.size
        encoded = self.keyframe_adapter(inputs.map_images(partial(pad_to_multiple, multiple=PATCH_SIZE)), self.dit)
        image = decode_hdr_rgba(encoded)[..., :height, :width]
        image[:, ALPHA] = (image[:, ALPHA] * ALPHA_LEVEL_COUNT).round() / ALPHA_LEVEL_COUNT
        return image


class WanRenderer(FlowRenderer):
    """The paper's architecture. A batch is one clip of 1 + 4k consecutive frames in paper mode, and is never tiled."""

    def __init__(self, config: RendererConfig) -> None:
        if config.codec != "wan":
            raise ValueError(f"config.codec must be 'wan' for a WanRenderer, got {config.codec!r}")
        super().__init__(config, WanCodec(config))
        to_channels_last(self)

    def _select_world(self, inputs: RenderInputs) -> Tensor:
        """Return the middle frame's environment map, since the whole clip is one item in the DiT's batch."""
        return inputs.world[len(inputs.world) // 2, None]
