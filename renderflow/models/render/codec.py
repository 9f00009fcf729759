"""Codecs embed the inputs as the DiT's tokens, and decode its output tokens to the endpoint z_1 of the flow."""

from typing import ClassVar, NamedTuple, Protocol, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import PATCH_SIZE, RendererConfig
from ..modules.dit import features_to_tokens, tokens_to_features
from ..modules.kernel_prediction import (
    FINE_TAPS,
    KERNEL_CHANNELS,
    filter_level,
    filter_pyramid,
    pool_level,
    sum_tap_differences,
)
from ..modules.layers import (
    LEAKY_SLOPE,
    DownsampleBlock,
    OutputHead,
    PlanarProjection,
    UpsampleBlock,
    apply_residual_layer,
    build_convolution,
)
from ..modules.tiling import Tile, map_cache_tiles
from ..modules.transfer import compute_empty_mask, decode_hdr, encode_hdr, normalize_log_color
from .inputs import ALBEDO_COUNT, REFLECTION_COMPONENT_COUNT, SURFACE_CHANNELS, VISIBILITY_CHANNELS, RenderInputs

EncoderStateT = TypeVar("EncoderStateT")

ALBEDO_OFFSET = 0.01  # added to an albedo before radiance is divided by it
MAX_TRAINED_SAMPLE_COUNT = 16  # of the denoised guides in training
MAX_NOISE_LEVEL_SAMPLE_COUNT = 64  # the noise level feature is constant above this

ATTRIBUTE_CHANNELS = 3 * ALBEDO_COUNT + 3 + SURFACE_CHANNELS + 1  # albedo, normal, surface, alpha
LIGHTING_CHANNELS = 3 * (REFLECTION_COMPONENT_COUNT + 3) + 1  # each component, noisy, emitted, z_t; noise level
REFINEMENT_WIDTH = 16
TOKEN_LEVEL, COARSEST_LEVEL = 3, 4  # of the kernel pyramid
PAPER_MODE_BLUR_COUNT = 2

# Scales and biases of the network's inputs and outputs. The weights were trained with these values.
DIFFERENCE_GAIN, DIFFERENCE_LIMIT = 12, 3
LOG_GAIN_RANGE = (-6, 3)
PAPER_LOGIT_BIAS = 3  # the paper mode corrections start near zero
FILL_LIGHT_SCALE = 0.1
BLEND_SCALE = 0.5
FILTER_GATE_SCALE = 10
TAP_SCALE = 0.1
RESIDUAL_SCALE = 0.03
RESIDUAL_FADE_SLOPE = 10  # the residual fades out below a log-encoded value of 0.1


class Codec(Protocol[EncoderStateT]):
    """The layers of a renderer before and after its DiT."""

    def encode_image(self, image: Tensor) -> Tensor:
        """Convert (B, 3, H, W) linear color to the space that the flow runs in."""

    def decode_image(self, encoded: Tensor) -> Tensor:
        """Invert `encode_image`."""

    def embed_inputs(self, inputs: RenderInputs, z_t: Tensor) -> tuple[Tensor, EncoderStateT]:
        """Return the (B, T, h, w, C) sum of render tokens and attribute tokens, and state for `predict_endpoint`."""

    def predict_endpoint(self, tokens: Tensor, inputs: RenderInputs, encoder_state: EncoderStateT) -> Tensor:
        """Decode the DiT's output `tokens` to z_1."""


class CompactEncoderState(NamedTuple):
    """What the decoder of `CompactCodec` reuses from its encoder."""

    skip_features: list[Tensor]  # at full, half and quarter resolution
    demodulation_albedo: Tensor  # (B, REFLECTION_COMPONENT_COUNT, 3, H, W), including ALBEDO_OFFSET
    demodulated_radiance: Tensor  # reflected radiance divided by `demodulation_albedo`
    initial_estimate: Tensor  # (B, 3, H, W), log-encoded

    def get_filter_inputs(self, tile: Tile) -> tuple[Tensor, Tensor]:
        """Return the radiance and the weight of `tile` for the kernel pyramid, with the components in the batch."""
        radiance = tile.crop(self.demodulated_radiance).flatten(0, 1)
        return radiance, tile.crop(self.demodulation_albedo).flatten(0, 1).mean(1, keepdim=True)


class CompactCodec(nn.Module):
    """A small kernel-predicting U-Net around the DiT. The flow runs on log-encoded color.

    z_1 is the initial estimate, plus weighted differences, plus a residual. The differences are to the filtered guide,
    and to neighboring pixels, which antialiases. All of their weights start at zero.
    """

    STORED_NAMES: ClassVar[dict[str, str]] = {
        "down_blocks": "downs",
        "up_blocks": "ups",
        "refinement_projection": "finish_features",
        "refinement_stem": "finish_stem",
        "refinement_conv": "finish",
        "refinement_head": "finish_head",
    }

    def __init__(self, config: RendererConfig) -> None:
        super().__init__()
        full_width, half_width, quarter_width = config.codec_widths
        token_width = config.dit.width
        self.guide_stem = PlanarProjection(ATTRIBUTE_CHANNELS + LIGHTING_CHANNELS, full_width)
        self.denoised_stem = PlanarProjection(6, full_width)
        self.paper_stem = PlanarProjection(3 * REFLECTION_COMPONENT_COUNT + VISIBILITY_CHANNELS, full_width)
        self.stem = build_convolution(full_width, full_width)
        self.down_blocks = nn.ModuleList(
            [DownsampleBlock(full_width, half_width), DownsampleBlock(half_width, quarter_width)]
        )
        self.render_embedder = build_convolution(quarter_width, token_width, 2, 2)
        self.attribute_embedder = PlanarProjection(ATTRIBUTE_CHANNELS, token_width)

        self.up_blocks = nn.ModuleList(
            [
                UpsampleBlock(token_width, quarter_width),
                UpsampleBlock(quarter_width, half_width),
                UpsampleBlock(half_width, full_width),
            ]
        )
        level_widths = (full_width, half_width, quarter_width, token_width, token_width)  # down to 1/16 resolution
        self.kernel_heads = nn.ModuleList(
            OutputHead(width, REFLECTION_COMPONENT_COUNT * KERNEL_CHANNELS) for width in level_widths
        )
        self.paper_head = OutputHead(full_width, 3 * REFLECTION_COMPONENT_COUNT)
        self.refinement_projection = build_convolution(full_width, REFINEMENT_WIDTH, 1)
        self.refinement_stem = PlanarProjection(6, REFINEMENT_WIDTH)
        self.refinement_conv = build_convolution(REFINEMENT_WIDTH, REFINEMENT_WIDTH)
        self.refinement_head = OutputHead(REFINEMENT_WIDTH, 1 + len(FINE_TAPS) + 3)
        # A scalar, since fireflies remain visible unless the filtered image replaces a noisy estimate exactly.
        self.filter_gate = nn.Parameter(torch.zeros(()))

    def encode_image(self, image: Tensor) -> Tensor:
        return encode_hdr(image)

    def decode_image(self, encoded: Tensor) -> Tensor:
        return decode_hdr(encoded)

    def embed_inputs(self, inputs: RenderInputs, z_t: Tensor) -> tuple[Tensor, CompactEncoderState]:
        """Run the encoder. Return (B, 1, H / 8, W / 8, C) tokens, and the state that the decoder needs."""
        tokens, *skip_features, albedo, radiance, initial_estimate = map_cache_tiles(
            lambda tile: self._encode_tile(inputs.map_images(tile.crop), tile.crop(z_t)), z_t
        )
        return features_to_tokens(tokens), CompactEncoderState(skip_features, albedo, radiance, initial_estimate)

    def predict_endpoint(self, tokens: Tensor, inputs: RenderInputs, encoder_state: CompactEncoderState) -> Tensor:
        """Run the decoder, filter the reflected radiance and refine the result. Return log-encoded (B, 3, H, W) z_1."""
        initial_estimate = encoder_state.initial_estimate
        token_features = tokens_to_features(tokens)
        if inputs.mode == "paper":  # the tokens set the brightness, so attention windows would show as block artifacts
            for _ in range(PAPER_MODE_BLUR_COUNT):
                token_features = F.avg_pool2d(token_features, 3, 1, 1, count_include_pad=False)

        def decode_tile(tile: Tile) -> list[Tensor]:
            pyramid = [tile.crop(token_features)]
            for block, skip_features in zip(self.up_blocks, reversed(encoder_state.skip_features), strict=True):
                pyramid.insert(0, block(pyramid[0], tile.crop(skip_features)))
            finest_logits, *logits = (self._predict_kernels(level, pyramid[level]) for level in range(TOKEN_LEVEL))
            return [pyramid[0], *pool_level(*encoder_state.get_filter_inputs(tile), finest_logits), *logits]

        # The coarse levels have a large receptive field, so they are filtered untiled, between two tiled passes.
        features, coarse_radiance, coarse_weight, *coarse_logits = map_cache_tiles(decode_tile, initial_estimate)
        coarse_logits.append(self._predict_kernels(TOKEN_LEVEL, token_features))
        coarse_logits.append(self._predict_kernels(COARSEST_LEVEL, F.avg_pool2d(token_features, 2)))
        filtered_coarse_radiance = filter_pyramid(coarse_radiance, coarse_weight, coarse_logits)

        def refine_tile(tile: Tile) -> list[Tensor]:
            tile_features = tile.crop(features).contiguous(memory_format=torch.channels_last)
            tile_inputs = inputs.map_images(tile.crop)
            coarse_level = tile.crop(filtered_coarse_radiance), tile.crop(coarse_weight)
            radiance = filter_level(
                *encoder_state.get_filter_inputs(tile), self._predict_kernels(0, tile_features), coarse_level
            )
            albedo = tile.crop(encoder_state.demodulation_albedo)
            filtered = encode_hdr(tile_inputs.emitted + self._remodulate(radiance, albedo, tile_features, tile_inputs))
            return [self._refine_image(filtered, tile.crop(initial_estimate), tile_features, tile_inputs)]

        [z_1] = map_cache_tiles(refine_tile, initial_estimate)
        if inputs.mode != "denoised":
            return z_1
        # A guide with more samples than any in training needs less correction than the network would apply.
        blend_factor = (MAX_TRAINED_SAMPLE_COUNT / inputs.sample_count).clamp(max=1).view(-1, 1, 1, 1)
        return torch.lerp(initial_estimate, z_1, blend_factor)

    def _encode_tile(self, inputs: RenderInputs, z_t: Tensor) -> list[Tensor]:
        """Return the (B, C, h, w) tokens, followed by the tensors of `CompactEncoderState` in field order."""
        _, diffuse_albedo, specular_albedo = (inputs.albedo + ALBEDO_OFFSET).unbind(1)
        demodulation_albedo = torch.stack([diffuse_albedo, diffuse_albedo, specular_albedo], dim=1)
        demodulated_radiance = inputs.reflected / demodulation_albedo
        noisy = encode_hdr(inputs.noisy_radiance)
        initial_estimate = noisy if inputs.mode == "raw" else encode_hdr(inputs.initial_estimate)

        # Each input is scaled and shifted to about zero mean and unit variance.
        attributes = [2 * inputs.albedo.flatten(1, 2).sqrt() - 1, 2 * inputs.normal, inputs.surface, inputs.alpha]
        noise_level = inputs.sample_count.clamp(1, MAX_NOISE_LEVEL_SAMPLE_COUNT).rsqrt()
        lighting = [
            2 * encode_hdr(demodulated_radiance).flatten(1, 2) - 1,
            normalize_log_color(noisy),
            encode_hdr(inputs.emitted),
            z_t,
            2 * noise_level.view(-1, 1, 1, 1).expand_as(inputs.alpha),
        ]
        stem_input = torch.cat([*attributes, *lighting], dim=1)
        features = self.guide_stem(stem_input)
        if inputs.denoised is not None:
            denoiser_residual = _amplify_difference(noisy - initial_estimate)
            features += self.denoised_stem(torch.cat([normalize_log_color(initial_estimate), denoiser_residual], dim=1))
        if inputs.unshadowed is not None and inputs.visibility is not None:
            unshadowed = encode_hdr(inputs.unshadowed / demodulation_albedo).flatten(1, 2)
            features += self.paper_stem(2 * torch.cat([unshadowed, inputs.visibility], dim=1) - 1)

        skip_features = [apply_residual_layer(self.stem, features, LEAKY_SLOPE)]
        for block in self.down_blocks:
            skip_features.append(block(skip_features[-1]))
        render_tokens = self.render_embedder(skip_features[-1])
        attribute_tokens = self.attribute_embedder(F.avg_pool2d(stem_input[:, :ATTRIBUTE_CHANNELS], PATCH_SIZE))
        tokens = render_tokens.float() + attribute_tokens
        return [tokens, *skip_features, demodulation_albedo, demodulated_radiance, initial_estimate]

    def _predict_kernels(self, level: int, features: Tensor) -> Tensor:
        """Return the (B * REFLECTION_COMPONENT_COUNT, KERNEL_CHANNELS, h, w) logits of pyramid `level`."""
        return self.kernel_heads[level](features).unflatten(1, (REFLECTION_COMPONENT_COUNT, -1)).flatten(0, 1)

    def _remodulate(self, radiance: Tensor, albedo: Tensor, features: Tensor, inputs: RenderInputs) -> Tensor:
        """Multiply each filtered component of `radiance` by its `albedo`, and return their linear (B, 3, H, W) sum."""
        components = radiance.view(albedo.shape) * albedo
        if inputs.unshadowed is not None:
            # Screen-space tracing misses some occluders and adds false ones. So scale its result, restore some of the
            # unshadowed light, and add fill light.
            outputs = self.paper_head(features).float().unflatten(1, (3, REFLECTION_COMPONENT_COUNT, 1))
            log_gain, unshadowed_logit, fill_logit = outputs.unbind(1)
            gain = log_gain.clamp(*LOG_GAIN_RANGE).exp()
            components = components * gain + inputs.unshadowed * (unshadowed_logit - PAPER_LOGIT_BIAS).sigmoid()
            fill_light = F.softplus(fill_logit - PAPER_LOGIT_BIAS)
            components = components + (albedo - ALBEDO_OFFSET) * FILL_LIGHT_SCALE * fill_light
        return components.sum(1)

    def _refine_image(
        self, filtered: Tensor, initial_estimate: Tensor, features: Tensor, inputs: RenderInputs
    ) -> Tensor:
        """Blend `filtered` with `initial_estimate`, antialias, and add a residual. All images are log-encoded."""
        stem_input = torch.cat([normalize_log_color(filtered), _amplify_difference(filtered - initial_estimate)], dim=1)
        features = self.refinement_projection(features).add_(self.refinement_stem(stem_input))
        features = apply_residual_layer(self.refinement_conv, F.leaky_relu_(features, LEAKY_SLOPE))
        pixel_blend, tap_weights, residual = self.refinement_head(features).float().split([1, len(FINE_TAPS), 3], 1)
        if inputs.mode == "denoised":
            blend_factor = BLEND_SCALE * pixel_blend
        else:
            blend_factor = (FILTER_GATE_SCALE * self.filter_gate).clamp(max=1)
        image = initial_estimate + blend_factor * (filtered - initial_estimate)
        # The residual fades out on black, which must stay black at any exposure.
        residual_fade = (RESIDUAL_FADE_SLOPE * image.detach()).clamp(0, 1)
        image = image + sum_tap_differences(image, TAP_SCALE * tap_weights) + RESIDUAL_SCALE * residual * residual_fade
        # Radiance in an empty pixel would be added to the background in compositing.
        empty_mask = compute_empty_mask(torch.cat([initial_estimate, inputs.alpha], dim=1))
        return torch.where(empty_mask, initial_estimate, image)


def _amplify_difference(difference: Tensor) -> Tensor:
    """Scale a log-encoded difference so that typical small ones are near 1, and bound it by DIFFERENCE_LIMIT."""
    return DIFFERENCE_LIMIT * F.softsign(difference * DIFFERENCE_GAIN)
