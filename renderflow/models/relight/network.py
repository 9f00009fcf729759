"""The relighter: a rectified flow from noise to the log-encoded relit photo, built on the project's DiT blocks."""

import math
from itertools import pairwise
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import TEXT_EMBEDDING_WIDTH, WORLD_SIZE, RelighterConfig
from ..modules.dit import DiT, features_to_tokens, tokens_to_features
from ..modules.flow import compute_velocity
from ..modules.image_ops import upsample_2x
from ..modules.layers import (
    LEAKY_SLOPE,
    DownsampleBlock,
    OutputHead,
    UpsampleBlock,
    apply_residual_layer,
    build_convolution,
    to_channels_last,
)
from ..photo.channels import LOG_DEPTH_CHANNELS, LOG_GAIN_CHANNELS, NORMAL_CHANNELS
from ..photo.inputs import LOG_OFFSET, compute_fine_detail, compute_log_mean
from .inputs import HAZE_CHANNELS, TRANSMITTANCE_CHANNELS, RelightInputs, encode_log_color
from .light_basis import AMBIENT_INDEX, BASIS_LIGHTS
from .shading import (
    combine_basis_images,
    compute_basis_shading,
    compute_key_direction,
    compute_matching_exposure,
    compute_occlusion_feature,
    compute_rec709_luminance,
)

SIZE_MULTIPLE = 16
NOISE_STD = 2.0  # of z_0
SAMPLING_TEMPERATURE = 0.3  # noise at full strength would mottle uniform surfaces
OCCLUSION_DISTANCES = (5, 18)  # pixels
INPUT_CHANNEL_COUNT = 24
LIGHT_WEIGHT_SCALE = 4
OUTPUT_SCALE = 0.2

DEFAULT_ALBEDO_WEIGHT = 0.7  # the fraction of the predicted albedo gain that an untrained network applies
LAMBERT_OFFSET = 0.05  # lets the predicted visibility brighten a surface that faces away from a light
MAX_LOG_VISIBILITY = 3
MIN_SHADING = 0.01
# Limits of the additive terms, as fractions of the photo's mean luminance. Larger terms would hide its content.
MAX_SHEEN = 0.02
MAX_HAZE = 0.9

# The layout of the prompt projection's output.
PROMPT_LOG_TINT_CHANNELS = slice(0, 3)
PROMPT_CONDITION_CHANNELS = slice(3, None)


class _HeadOutputs(NamedTuple):
    """The decoder's (B, C, H, W) outputs, with the channel counts in HEAD_CHANNEL_COUNTS."""

    log_gain_offset: Tensor
    albedo_weight: Tensor
    detail_weight: Tensor
    sheen_logit: Tensor
    haze_logit: Tensor
    log_visibility: Tensor


HEAD_CHANNEL_COUNTS = (3, 1, 1, 1, 1, len(BASIS_LIGHTS))
OUTPUT_CHANNEL_COUNT = sum(HEAD_CHANNEL_COUNTS)


class _PhotoFeatures(NamedTuple):
    """Features of the inputs that both the stem and the shading model use."""

    log_photo: Tensor  # (B, 3, H, W), zero mean
    detail: Tensor  # (B, 1, H, W)
    log_albedo_gain: Tensor  # (B, 3, H, W), zero mean
    lambert_shading: Tensor  # (B, L, H, W)


class RelighterOutput(NamedTuple):
    """The predicted change of lighting, in linear color."""

    gain: Tensor  # (B, 3, H, W)
    additive_light: Tensor  # (B, 3, H, W)
    basis_images: Tensor  # (B, L, H, W): luminance under each basis light alone, up to a common factor
    ambient_gain: Tensor  # (B, 1, H, W): the luminance gain under the ambient light alone, up to a factor

    def apply_to(self, photo: Tensor) -> Tensor:
        """Return the linear (B, 3, H, W) `photo` under the target light."""
        return photo * self.gain + self.additive_light


class Relighter(nn.Module):
    """A U-Net around a DiT. It predicts z_1 as a gain plus a bounded additive term, so it cannot synthesize content."""

    STORED_NAMES: ClassVar[dict[str, str]] = {
        "stem_residual": "stem_mix",
        "down_blocks": "downs",
        "basis_environment_maps": "lamp_pictures",
        "condition_projection": "summary",
        "modulations": "steering",
        "prompt_projection": "look",
        "up_blocks": "ups",
    }

    def __init__(self, config: RelighterConfig) -> None:
        super().__init__()
        self.config = config
        widths, token_width = [*config.widths, config.dit.width], config.dit.width
        self.stem = build_convolution(INPUT_CHANNEL_COUNT, widths[0], kernel_size=2, stride=2)
        self.stem_residual = build_convolution(widths[0], widths[0])
        self.down_blocks = nn.ModuleList(DownsampleBlock(fine, coarse) for fine, coarse in pairwise(widths))
        self.dit = DiT(config.dit)
        # The DiT is conditioned on an environment map, so each basis light learns the square root of one.
        self.basis_environment_maps = nn.Parameter(torch.randn(len(BASIS_LIGHTS), *WORLD_SIZE))
        self.condition_projection = nn.Linear(token_width + 3 * len(BASIS_LIGHTS), token_width)
        self.modulations = nn.ModuleList(OutputHead(token_width, 2 * width) for width in widths)
        self.prompt_projection = OutputHead(TEXT_EMBEDDING_WIDTH, PROMPT_CONDITION_CHANNELS.start + token_width)
        self.up_blocks = nn.ModuleList(UpsampleBlock(coarse, fine) for coarse, fine in pairwise(reversed(widths)))
        self.heads = nn.ModuleList(OutputHead(width, OUTPUT_CHANNEL_COUNT) for width in reversed(widths[:-1]))
        to_channels_last(self)

    def forward(self, inputs: RelightInputs, z_t: Tensor, t: Tensor) -> RelighterOutput:
        """Predict the flow's endpoint from (B, 3, H, W) `z_t` at (B,) `t`. H and W are multiples of SIZE_MULTIPLE."""
        features = _compute_photo_features(inputs)
        stem_input = _build_stem_input(inputs, features, z_t, t)
        # Without the bias, a zero embedding has no effect.
        prompt_features = self.prompt_projection(inputs.prompt_embedding[..., None, None])
        prompt_features = prompt_features - self.prompt_projection.bias[:, None, None]
        outputs = self._run_unet(stem_input, inputs.light_weights, prompt_features[:, PROMPT_CONDITION_CHANNELS], t)
        return _apply_shading_model(inputs, features, outputs, prompt_features[:, PROMPT_LOG_TINT_CHANNELS])

    def sample(self, inputs: RelightInputs, step_count: int, seed: int) -> RelighterOutput:
        """Integrate the flow from noise with Euler steps. The last step ends at the last prediction: return that."""
        photo = inputs.photo
        noise = torch.randn(photo.shape, generator=torch.Generator().manual_seed(seed)).to(photo)
        z_t = SAMPLING_TEMPERATURE * NOISE_STD * noise
        for step in range(step_count):
            t = photo.new_full([len(photo)], step / step_count)
            prediction = self(inputs, z_t, t)
            z_1 = encode_log_color(prediction.apply_to(photo))
            z_t = z_t + compute_velocity(z_t, z_1, t) / step_count
        return prediction

    def _run_unet(self, stem_input: Tensor, light_weights: Tensor, prompt_condition: Tensor, t: Tensor) -> _HeadOutputs:
        """Encode `stem_input`, modulate each level by the light (FiLM), run the DiT, and decode to full resolution."""
        skips = [apply_residual_layer(self.stem_residual, self.stem(stem_input), LEAKY_SLOPE)]
        for down_block in self.down_blocks:
            skips.append(down_block(skips[-1]))

        condition = torch.cat([skips[-1].mean((2, 3)), LIGHT_WEIGHT_SCALE * light_weights.flatten(1)], 1)
        condition = F.silu(self.condition_projection(condition)[..., None, None] + prompt_condition)
        for level, modulation in enumerate(self.modulations):
            scale, shift = modulation(condition).chunk(2, 1)
            skips[level] = skips[level] * (1 + scale) + shift

        world = torch.einsum("blc,lhw->bchw", light_weights, self.basis_environment_maps.square())
        features = tokens_to_features(self.dit(features_to_tokens(skips.pop().float()), t, world))

        batch_size, _, token_rows, token_columns = features.shape
        outputs = stem_input.new_zeros(batch_size, OUTPUT_CHANNEL_COUNT, 2 * token_rows, 2 * token_columns)
        for up_block, head in zip(self.up_blocks, self.heads, strict=True):
            features = up_block(features, skips.pop())
            outputs = upsample_2x(outputs + OUTPUT_SCALE * head(features).float())
        return _HeadOutputs(*outputs.split(HEAD_CHANNEL_COUNTS, 1))


def _compute_photo_features(inputs: RelightInputs) -> _PhotoFeatures:
    log_photo = (inputs.photo + LOG_OFFSET).log() - compute_log_mean(inputs.photo).mean(1, keepdim=True)
    return _PhotoFeatures(
        log_photo,
        compute_fine_detail(log_photo),
        _subtract_mean(inputs.maps[:, LOG_GAIN_CHANNELS]),
        compute_basis_shading(inputs.maps[:, NORMAL_CHANNELS]),
    )


def _build_stem_input(inputs: RelightInputs, features: _PhotoFeatures, z_t: Tensor, t: Tensor) -> Tensor:
    """Return the (B, INPUT_CHANNEL_COUNT, H, W) stem input. The factors bring each feature to about unit range."""
    normal, log_depth = inputs.maps[:, NORMAL_CHANNELS], inputs.maps[:, LOG_DEPTH_CHANNELS]
    key_direction_xy = compute_key_direction(inputs.light_weights)[..., None, None].expand_as(normal)[:, :2]
    flow_residual = z_t - t.view(-1, 1, 1, 1) * encode_log_color(inputs.photo)
    channels = [
        features.log_photo,
        2 * F.softsign(6 * features.detail),
        1.5 * features.log_albedo_gain,
        1.5 * _subtract_mean(combine_shading(features.lambert_shading, inputs).log()),
        4 * compute_rec709_luminance(inputs.photo).sqrt() - 2,
        1.5 * normal,
        log_depth,
        2 * key_direction_xy,
        *(2 * compute_occlusion_feature(log_depth, inputs.light_weights, distance) for distance in OCCLUSION_DISTANCES),
        inputs.gobo - 0.5,
        flow_residual / (NOISE_STD * math.sqrt(8)),
    ]
    return torch.cat(channels, 1).contiguous(memory_format=torch.channels_last)


def _apply_shading_model(
    inputs: RelightInputs, features: _PhotoFeatures, outputs: _HeadOutputs, log_tint: Tensor
) -> RelighterOutput:
    """Remove the photo's lighting, shade it under the target light, add sheen and haze, and match its exposure."""
    photo = inputs.photo
    has_light = inputs.light_weights.flatten(1).any(1)[:, None, None, None]
    is_grayscale = (photo == photo[:, :1]).flatten(1).all(1)[:, None, None, None]

    # Only the light may tint a grayscale photo.
    log_gain_offset = outputs.log_gain_offset.where(~is_grayscale, outputs.log_gain_offset.mean(1, keepdim=True))
    albedo_weight = DEFAULT_ALBEDO_WEIGHT * has_light + outputs.albedo_weight
    log_gain = log_gain_offset + albedo_weight * features.log_albedo_gain + outputs.detail_weight * features.detail
    delighting_gain = log_gain.exp()

    visibility = (2 * outputs.log_visibility).clamp(max=MAX_LOG_VISIBILITY).exp()
    basis_shading = (features.lambert_shading + LAMBERT_OFFSET) * visibility
    shading = combine_shading(basis_shading, inputs)
    gain = delighting_gain * shading * compute_matching_exposure(photo * delighting_gain * shading, photo)

    # The offsets of the logits make an untrained network add little sheen, and most of the haze.
    sheen = MAX_SHEEN * (outputs.sheen_logit - 1).sigmoid() * has_light * shading
    sheen = sheen / shading.mean((1, 2, 3), keepdim=True)
    haze = MAX_HAZE * (outputs.haze_logit + 1).sigmoid() * inputs.gobo[:, HAZE_CHANNELS]
    additive_light = compute_rec709_luminance(photo).mean((2, 3), keepdim=True) * (sheen + haze)

    exposure = compute_matching_exposure(photo * gain + additive_light, photo) * inputs.brightness[..., None, None]
    exposure = exposure * log_tint.float().exp()
    return RelighterOutput(
        gain=gain * exposure,
        additive_light=additive_light * exposure,
        basis_images=compute_rec709_luminance(photo * delighting_gain) * basis_shading,
        ambient_gain=compute_rec709_luminance(delighting_gain) * basis_shading[:, AMBIENT_INDEX, None],
    )


def combine_shading(basis_shading: Tensor, inputs: RelightInputs) -> Tensor:
    """Return the (B, 3, H, W) shading under the light and gobo of `inputs`, from (B, L, H, W) `basis_shading`."""
    transmittance = inputs.gobo[:, TRANSMITTANCE_CHANNELS]
    return combine_basis_images(basis_shading[:, :, None], inputs.light_weights, transmittance) + MIN_SHADING


def _subtract_mean(images: Tensor) -> Tensor:
    return images - images.mean((1, 2, 3), keepdim=True)
