"""The viewport network: a small U-Net that denoises the guide and corrects the reprojected keyframe in one pass."""

from functools import partial
from itertools import pairwise
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..config import ViewportNetworkConfig
from ..modules.image_ops import (
    ALPHA,
    RGB,
    apply_box_blur,
    apply_high_pass,
    apply_signed_log,
    encode_mean_square,
    pad_to_multiple,
)
from ..modules.kernel_prediction import FINE_TAPS, KERNEL_CHANNELS, LOGIT_LIMIT, filter_pyramid, sum_tap_differences
from ..modules.layers import (
    LEAKY_SLOPE,
    DownsampleBlock,
    OutputHead,
    PlanarProjection,
    UpsampleBlock,
    apply_residual_layer,
    build_convolution,
)
from ..modules.transfer import compute_empty_mask, decode_hdr_rgba, encode_hdr
from .inputs import SURFACE_CHANNELS, WARP_FEATURE_CHANNELS, ViewportInputs

RADIANCE_CANDIDATE_COUNT = 4  # keyframe, guide, filled radiance, deferred shading
ALPHA_CANDIDATE_COUNT = 3  # keyframe, guide, rasterizer
# In the order of `_build_input_features`.
INPUT_CHANNELS = 3 * RADIANCE_CANDIDATE_COUNT + 3 + SURFACE_CHANNELS + 1 + 2 * WARP_FEATURE_CHANNELS + 3 + 3
REFINEMENT_INPUT_CHANNELS = 4 * 3  # four RGB residuals
REFINEMENT_OUTPUT_SPLIT = (1, 1, 1, 1, 1, len(FINE_TAPS))

ALBEDO_RESIDUAL_INPUT_SCALE = 1 / 8  # brings a logarithmic ratio to the range of log-encoded color differences
LOW_PASS_SIZE = 4  # pixels

# The scales of the refinement head's outputs. The weights were trained with these values.
BLEND_LOGIT_SCALE = 2
GUIDE_LOGIT_BIAS = -3  # an untrained network takes 5% of the unfiltered guide
GAIN_SCALE = 0.05
TEXTURE_SCALE = 0.2
LOW_PASS_SCALE = 0.3
KERNEL_SCALE = 0.1


class ViewportNetwork(nn.Module):
    """Blend four radiance candidates, filter the blend with predicted kernels, and restore the sources' detail."""

    STORED_NAMES: ClassVar[dict[str, str]] = {
        "half_resolution_stem": "half_stem",
        "down_blocks": "downs",
        "up_blocks": "ups",
        "blend_head": "mix_head",
        "refinement_stem": "finish_stem",
        "refinement_layer": "finish",
        "refinement_head": "finish_head",
    }

    def __init__(self, config: ViewportNetworkConfig) -> None:
        super().__init__()
        self.config = config
        self.size_multiple = 2 ** (len(config.widths) - 1)
        stem_width, half_resolution_width, *_ = config.widths
        self.stem = PlanarProjection(INPUT_CHANNELS, stem_width)
        self.half_resolution_stem = PlanarProjection(INPUT_CHANNELS, half_resolution_width)
        self.down_blocks = nn.ModuleList(DownsampleBlock(fine, coarse) for fine, coarse in pairwise(config.widths))
        self.up_blocks = nn.ModuleList(UpsampleBlock(coarse, fine) for fine, coarse in pairwise(config.widths))
        self.blend_head = OutputHead(stem_width, RADIANCE_CANDIDATE_COUNT + ALPHA_CANDIDATE_COUNT)
        self.kernel_heads = nn.ModuleList(OutputHead(width, KERNEL_CHANNELS) for width in config.widths)
        self.refinement_stem = PlanarProjection(REFINEMENT_INPUT_CHANNELS, stem_width)
        self.refinement_layer = build_convolution(stem_width, stem_width)
        self.refinement_head = OutputHead(stem_width, sum(REFINEMENT_OUTPUT_SPLIT))

    def forward(self, inputs: ViewportInputs) -> tuple[Tensor, Tensor]:
        """Return (B, 4, H, W) log-encoded RGB with linear alpha, and the keyframe's (B, 1, H, W) blend weight.

        H and W must be multiples of `size_multiple`.
        """
        albedo = inputs.demodulation_albedo
        candidates = inputs.keyframe[:, RGB], inputs.guide[:, RGB], inputs.filled_radiance, inputs.deferred_shading
        demodulated_candidates = torch.stack(candidates, dim=1).div_(albedo[:, None])
        keyframe, guide = encode_hdr(inputs.keyframe[:, RGB]), encode_hdr(inputs.guide[:, RGB])
        levels = self._run_unet(_build_input_features(inputs, demodulated_candidates, keyframe, guide))

        logits = self.blend_head(levels[0]).float().clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
        radiance_logits, alpha_logits = logits.split([RADIANCE_CANDIDATE_COUNT, ALPHA_CANDIDATE_COUNT], 1)
        alpha_candidates = torch.cat([inputs.keyframe[:, ALPHA], inputs.guide[:, ALPHA], inputs.alpha], dim=1)
        alpha = (_apply_masked_softmax(alpha_logits, inputs.valid_mask) * alpha_candidates).sum(1, keepdim=True)
        radiance_weights = _apply_masked_softmax(radiance_logits, inputs.valid_mask)
        blended = (radiance_weights[:, :, None] * demodulated_candidates).sum(1)

        kernel_logits = [head(level) for head, level in zip(self.kernel_heads, levels, strict=True)]
        filtered = filter_pyramid(blended, albedo.mean(1, keepdim=True).clamp_(max=1), kernel_logits)
        color, keyframe_weight = self._refine_color(encode_hdr(filtered * albedo), keyframe, guide, levels[0], inputs)

        # Alpha is premultiplied, so radiance in an empty pixel would glow over the compositing background.
        max_rgba = torch.cat([torch.maximum(keyframe, guide), alpha_candidates.amax(1, keepdim=True)], dim=1)
        return torch.cat([color * ~compute_empty_mask(max_rgba), alpha], dim=1), keyframe_weight

    def render(self, inputs: ViewportInputs) -> tuple[Tensor, Tensor]:
        """Return (B, 4, H, W) linear RGBA and the keyframe's (B, 1, H, W) blend weight, for inputs of any size."""
        height, width = inputs.size
        encoded, keyframe_weight = self(inputs.map(partial(pad_to_multiple, multiple=self.size_multiple)))
        return decode_hdr_rgba(encoded[..., :height, :width]), keyframe_weight[..., :height, :width]

    def _run_unet(self, input_features: Tensor) -> list[Tensor]:
        """Return the decoder's feature maps, finest first.

        The half-resolution level reads `input_features` again, since the first level has too few channels for them.
        """
        levels = [F.leaky_relu_(self.stem(input_features), LEAKY_SLOPE)]
        for index, block in enumerate(self.down_blocks):
            injected = self.half_resolution_stem(F.avg_pool2d(input_features, 2)) if index == 0 else None
            levels.append(block(levels[-1], injected))
        for index in reversed(range(len(self.up_blocks))):
            levels[index] = self.up_blocks[index](levels[index + 1], levels[index])
        return levels

    def _refine_color(
        self, filtered: Tensor, keyframe: Tensor, guide: Tensor, features: Tensor, inputs: ViewportInputs
    ) -> tuple[Tensor, Tensor]:
        """Add the detail of the keyframe and of a clean guide to `filtered`. All three are log-encoded (B, 3, H, W).

        Return the log-encoded color, and the keyframe's (B, 1, H, W) blend weight.
        """
        has_keyframe, has_guide = inputs.valid_mask.split(1, 1)
        residuals = [
            (keyframe - filtered) * has_keyframe,
            (guide - filtered) * has_guide,
            apply_high_pass(filtered),
            inputs.albedo_residual * ALBEDO_RESIDUAL_INPUT_SCALE,
        ]
        residual_features = self.refinement_stem(apply_signed_log(torch.cat(residuals, dim=1).detach()))
        features = F.leaky_relu_(residual_features.add_(features), LEAKY_SLOPE)
        outputs = self.refinement_head(apply_residual_layer(self.refinement_layer, features)).float()
        guide_logit, keyframe_logit, low_pass_gain, texture_gain, gain, kernel = outputs.split(
            REFINEMENT_OUTPUT_SPLIT, 1
        )

        color = filtered * (1 + GAIN_SCALE * gain)
        guide_weight = (BLEND_LOGIT_SCALE * guide_logit + GUIDE_LOGIT_BIAS).sigmoid() * has_guide
        color = color + guide_weight * (guide - color)
        texture_detail = TEXTURE_SCALE * texture_gain * inputs.albedo_residual * keyframe.clamp(max=1)
        keyframe_residual = (keyframe + texture_detail - color) * has_keyframe
        keyframe_weight = (BLEND_LOGIT_SCALE * keyframe_logit).sigmoid() * has_keyframe
        # A reflection that has moved invalidates the keyframe's low frequencies, but not its texture.
        pooled_residual = F.avg_pool2d(keyframe_residual, LOW_PASS_SIZE)
        low_pass_residual = F.interpolate(pooled_residual, scale_factor=LOW_PASS_SIZE, mode="bilinear")
        color = color + keyframe_weight * keyframe_residual + LOW_PASS_SCALE * low_pass_gain * low_pass_residual
        return color + sum_tap_differences(color, KERNEL_SCALE * kernel), keyframe_weight


def _build_input_features(
    inputs: ViewportInputs, demodulated_candidates: Tensor, keyframe: Tensor, guide: Tensor
) -> Tensor:
    """Return the U-Net's (B, INPUT_CHANNELS, H, W) input.

    `demodulated_candidates` is linear (B, 4, 3, H, W); `keyframe` and `guide` are log-encoded (B, 3, H, W).
    """
    source_difference = apply_box_blur((guide - keyframe) * inputs.valid_mask.prod(1, keepdim=True))
    grayscale_sources = torch.cat([keyframe.mean(1, keepdim=True), guide.mean(1, keepdim=True)], dim=1)
    grayscale_albedo_residual = inputs.albedo_residual.mean(1, keepdim=True) * ALBEDO_RESIDUAL_INPUT_SCALE
    high_frequencies = torch.cat([apply_high_pass(grayscale_sources), grayscale_albedo_residual], dim=1)
    features = [
        _encode_centered(demodulated_candidates.flatten(1, 2)),
        _encode_centered(inputs.demodulation_albedo),
        inputs.surface_features,
        inputs.alpha,
        inputs.warp_features,
        apply_signed_log(source_difference),
        encode_mean_square(high_frequencies.square_()),
    ]
    return torch.cat(features, dim=1)


def _encode_centered(linear: Tensor) -> Tensor:
    """Log-encode `linear` values so that [0, 1] maps to [-1, 1]."""
    return encode_hdr(linear).mul_(2).sub_(1)


def _apply_masked_softmax(logits: Tensor, valid_mask: Tensor) -> Tensor:
    """Apply a softmax over the N channels of (B, N, H, W) `logits`. The (B, 2, H, W) mask gates the first two."""
    padded_mask = F.pad(valid_mask, (0, 0, 0, 0, 0, logits.shape[1] - valid_mask.shape[1]), value=1)
    unnormalized_weights = logits.exp() * padded_mask
    return unnormalized_weights / unnormalized_weights.sum(1, keepdim=True)
