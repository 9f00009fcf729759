"""The keyframe adapter's U-Net: it compares warped sources with the current frame, and blends them into it.

A candidate residual is a change that would make the current frame more like one source. The network predicts a weight
for each candidate. All images are log-encoded.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..modules.image_ops import (
    RGB,
    apply_box_blur,
    apply_high_pass,
    apply_signed_log,
    downsample_2x,
    encode_mean_square,
    upsample_2x,
)
from ..modules.kernel_prediction import FINE_TAPS, LOGIT_LIMIT, sum_tap_differences
from ..modules.layers import (
    LEAKY_SLOPE,
    DownsampleBlock,
    OutputHead,
    PlanarProjection,
    UpsampleBlock,
    apply_residual_layer,
    build_convolution,
)
from ..modules.transfer import normalize_log_color
from .temporal_inputs import (
    CONTEXT_CHANNELS,
    DIRECTION_COUNT,
    KEYFRAME_INDEX,
    KEYFRAME_PREDICTION_INDEX,
    NEIGHBORS,
    SOURCES_PER_DIRECTION,
    WARP_CONFIDENCE,
    WARP_FEATURE_CHANNELS,
    TemporalInputs,
)

CANDIDATE_COUNT = DIRECTION_COUNT * (SOURCES_PER_DIRECTION + 1)
COMPARISON_COUNT = CANDIDATE_COUNT + 3  # see `_compute_comparison_features`
BAND_COUNT = 3  # of frequencies, as in a Laplacian pyramid
STEM_CHANNELS = (
    4  # the current frame's color and high-frequency energy
    + CONTEXT_CHANNELS
    + 4 * COMPARISON_COUNT
    + DIRECTION_COUNT * (SOURCES_PER_DIRECTION * WARP_FEATURE_CHANNELS + 1)  # and the albedo residual's energy
)
GLOBAL_FEATURE_COUNT = 2 * DIRECTION_COUNT + 2
REFINEMENT_WIDTH = 16
DECODER_HALO = 16  # pixels

# Scales and biases of the network's inputs and outputs. The weights were trained with these values.
MAX_KEYFRAME_DISTANCE, MEAN_LOG_DISTANCE = 16, 1.4
MAX_GUIDE_SAMPLE_COUNT, MEAN_LOG_SAMPLE_COUNT = 16, 2
DISTANCE_OFFSET = 0.1  # frames; keeps the interpolation weights defined where both distances are zero
BLEND_FACTOR_SCALE = 10
GAIN_SCALE = 0.25
CORRECTION_SCALE = 0.3
TAP_SCALE = 0.1
ALBEDO_GAIN_SCALE = 0.2


class TemporalFusion(nn.Module):
    """A U-Net whose decoder blends the candidate residuals, corrects that blend, and sharpens the result."""

    STORED_NAMES: ClassVar[dict[str, str]] = {
        "image_stem": "plane_stem",
        "global_stem": "timing_stem",
        "down_blocks": "downs",
        "up_blocks": "ups",
        "band_heads": "heads",
        "correction_stem": "review_stem",
        "correction_conv": "review",
        "correction_head": "review_head",
        "refinement_projection": "finish_features",
        "refinement_stem": "finish_stem",
        "refinement_conv": "finish",
        "refinement_head": "finish_head",
        "blend_factor": "trust",
    }

    def __init__(self, widths: tuple[int, int, int], token_width: int) -> None:
        super().__init__()
        full_width, half_width, quarter_width = widths
        self.image_stem = PlanarProjection(STEM_CHANNELS, full_width)
        self.global_stem = nn.Linear(GLOBAL_FEATURE_COUNT, full_width)
        self.stem = build_convolution(full_width, full_width)
        self.down_blocks = nn.ModuleList(
            [DownsampleBlock(full_width, half_width), DownsampleBlock(half_width, quarter_width)]
        )
        self.embedder = build_convolution(quarter_width, token_width, 2, 2)
        self.up_blocks = nn.ModuleList(
            [
                UpsampleBlock(token_width, quarter_width),
                UpsampleBlock(quarter_width, half_width),
                UpsampleBlock(half_width, full_width),
            ]
        )
        self.band_heads = nn.ModuleList(OutputHead(width, 2 * CANDIDATE_COUNT) for width in widths)
        self.correction_stem = PlanarProjection(3 * CANDIDATE_COUNT + 4, full_width)
        self.correction_conv = build_convolution(full_width, full_width)
        self.correction_head = OutputHead(full_width, 2 * CANDIDATE_COUNT)
        self.refinement_projection = build_convolution(full_width, REFINEMENT_WIDTH, 1)
        self.refinement_stem = PlanarProjection(9, REFINEMENT_WIDTH)
        self.refinement_conv = build_convolution(REFINEMENT_WIDTH, REFINEMENT_WIDTH)
        self.refinement_head = OutputHead(REFINEMENT_WIDTH, len(FINE_TAPS) + DIRECTION_COUNT)
        self.blend_factor = nn.Parameter(torch.zeros(()))  # zero, so that an untrained adapter is a no-op

    def encode(self, inputs: TemporalInputs) -> list[Tensor]:
        """Return (B, C, H / 8, W / 8) tokens, followed by the skip features at full, half and quarter resolution."""
        candidates, valid_mask = _compute_candidate_residuals(inputs)
        global_features = self.global_stem(_compute_global_features(inputs))[..., None, None]
        dtype = global_features.dtype  # half precision under autocast
        color = inputs.current_frame[:, RGB]
        channels = [
            normalize_log_color(color),
            encode_mean_square(apply_high_pass(color).square().mean(1, keepdim=True)),
            inputs.context,
            _compute_comparison_features(candidates[:, :, :, RGB].to(dtype), valid_mask.to(dtype)),
            inputs.warp_features.flatten(1, 3),
            encode_mean_square(inputs.albedo_residual.square().mean(2)),
        ]
        features = self.image_stem(torch.cat([tensor.to(dtype) for tensor in channels], dim=1)).add_(global_features)
        skip_features = [apply_residual_layer(self.stem, features, LEAKY_SLOPE)]
        for block in self.down_blocks:
            skip_features.append(block(skip_features[-1]))
        return [self.embedder(skip_features[-1]), *skip_features]

    def decode(self, tokens: Tensor, inputs: TemporalInputs, skip_features: Sequence[Tensor]) -> Tensor:
        """Return the fused frame as (B, 4, H, W) RGBA."""
        pyramid = [tokens]
        for block, features in zip(self.up_blocks, reversed(skip_features), strict=True):
            pyramid.insert(0, block(pyramid[0], features))
        candidates, valid_mask = (tensor.flatten(1, 2) for tensor in _compute_candidate_residuals(inputs))
        residual = self._blend_candidates(candidates, valid_mask, pyramid, band=0)
        residual, features = self._correct_residual(candidates, valid_mask, residual, pyramid[0])
        return self._refine_image(inputs, residual, features)

    def _blend_candidates(self, candidates: Tensor, valid_mask: Tensor, pyramid: list[Tensor], band: int) -> Tensor:
        """Blend (B, CANDIDATE_COUNT, 4, h, w) `candidates` into a (B, 4, h, w) residual, from `band` to the coarsest.

        Each frequency band has separate weights: warping degrades the finest band, and moving light the coarsest.
        """
        gain, logits = _split_candidate_outputs(self.band_heads[band](pyramid[band]))
        unnormalized_weight = logits.clamp(-LOGIT_LIMIT, LOGIT_LIMIT).exp() * valid_mask
        # A softmax in which the current frame has the constant unnormalized weight CANDIDATE_COUNT.
        normalizer = CANDIDATE_COUNT + unnormalized_weight.sum(1, keepdim=True)
        blend_factor = (BLEND_FACTOR_SCALE * self.blend_factor).clamp(max=1) + GAIN_SCALE * gain
        weights = blend_factor * unnormalized_weight / normalizer
        if band == BAND_COUNT - 1:
            return _sum_weighted_candidates(weights, candidates)
        coarse_candidates = downsample_2x(candidates.flatten(1, 2))
        high_pass_candidates = upsample_2x(-coarse_candidates).view_as(candidates).add_(candidates)
        coarse_valid_mask = downsample_2x(valid_mask).ceil_()
        coarse_residual = self._blend_candidates(
            coarse_candidates.unflatten(1, (CANDIDATE_COUNT, -1)), coarse_valid_mask, pyramid, band + 1
        )
        return _sum_weighted_candidates(weights, high_pass_candidates) + upsample_2x(coarse_residual)

    def _correct_residual(
        self, candidates: Tensor, valid_mask: Tensor, residual: Tensor, features: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the corrected `residual` and the updated `features`.

        The candidates are compared again, with the blend, which is a much less noisy reference than the current frame.
        """
        deviations = (candidates - residual[:, None]).mul_(valid_mask)
        deviation_rgb, residual_rgb = (
            tensor.detach()[..., RGB, :, :].to(features.dtype) for tensor in (deviations, residual)
        )
        deviation_gray = deviation_rgb.mean(2)
        mean_squares = torch.cat([deviation_rgb.square().mean(2), residual_rgb.square().mean(1, keepdim=True)], dim=1)
        differences = torch.cat([deviation_gray, apply_box_blur(deviation_gray), residual_rgb], dim=1)
        stem_input = torch.cat([apply_signed_log(differences), encode_mean_square(mean_squares)], dim=1)
        features = F.leaky_relu_(self.correction_stem(stem_input).add_(features), LEAKY_SLOPE)
        features = apply_residual_layer(self.correction_conv, features)
        gain, logits = _split_candidate_outputs(self.correction_head(features))
        return residual + _sum_weighted_candidates(CORRECTION_SCALE * gain * logits.sigmoid(), deviations), features

    def _refine_image(self, inputs: TemporalInputs, residual: Tensor, features: Tensor) -> Tensor:
        """Add `residual` to the current frame, and undo the blur of warping by sharpening and with albedo detail."""
        color, alpha = (inputs.current_frame + residual).split([3, 1], 1)
        differences = torch.cat([residual[:, RGB], apply_high_pass(color), inputs.albedo_residual.mean(1)], dim=1)
        stem_input = apply_signed_log(differences)
        features = self.refinement_projection(features).add_(self.refinement_stem(stem_input))
        features = apply_residual_layer(self.refinement_conv, F.leaky_relu_(features, LEAKY_SLOPE))
        tap_weights, albedo_gain = self.refinement_head(features).float().split([len(FINE_TAPS), DIRECTION_COUNT], 1)
        sharpened = color + sum_tap_differences(color, TAP_SCALE * tap_weights)
        albedo_detail = (ALBEDO_GAIN_SCALE * albedo_gain[:, :, None] * inputs.albedo_residual).sum(1)
        return torch.cat([sharpened + albedo_detail, alpha], dim=1)


def _compute_candidate_residuals(inputs: TemporalInputs) -> tuple[Tensor, Tensor]:
    """Return the (B, 2, 4, 4, H, W) residuals `source - current_frame`, and their (B, 2, 4, 1, H, W) validity mask.

    The last residual of each direction is `keyframe - base_prediction`, both from the keyframe's frame. It is the
    effect of more samples there, which stays valid even where the lighting has changed since.
    """
    source_indices = [*range(SOURCES_PER_DIRECTION), KEYFRAME_INDEX]  # of each candidate
    valid_mask = (inputs.warp_features[:, :, source_indices, WARP_CONFIDENCE] > 0).float()
    candidates = inputs.sources - inputs.current_frame[:, None, None]
    keyframes, base_predictions = inputs.sources[:, :, KEYFRAME_INDEX], inputs.sources[:, :, KEYFRAME_PREDICTION_INDEX]
    candidates[:, :, KEYFRAME_PREDICTION_INDEX] = keyframes - base_predictions
    return candidates.mul_(valid_mask), valid_mask


def _compute_comparison_features(candidates: Tensor, valid_mask: Tensor) -> Tensor:
    """Return (B, 4 * COMPARISON_COUNT, H, W) features for (B, 2, 4, 3, H, W) RGB `candidates`.

    They are the RGB and the local mean square of each candidate, and of three combinations: the difference between the
    keyframes, their mean, and that mean minus the mean of the neighbors.
    """
    past_keyframe, future_keyframe = candidates[:, :, KEYFRAME_INDEX].unbind(1)
    keyframe_valid_mask = valid_mask[:, :, KEYFRAME_INDEX]
    # On a CPU, a single sum over both dimensions takes 15 times as long.
    neighbor_mean = candidates[:, :, NEIGHBORS].sum(1).sum(1) / (1 + valid_mask[:, :, NEIGHBORS].sum(1).sum(1))
    keyframe_mean = (past_keyframe + future_keyframe) / keyframe_valid_mask.sum(1).clamp(min=1)
    keyframe_difference = (past_keyframe - future_keyframe) * keyframe_valid_mask.prod(1)
    combinations = torch.stack([keyframe_difference, keyframe_mean, keyframe_mean - neighbor_mean], 1)
    differences = torch.cat([candidates.flatten(1, 2), combinations], 1)
    mean_squares = encode_mean_square(apply_box_blur(differences.square().mean(2)))
    return torch.cat([apply_signed_log(differences).flatten(1, 2), mean_squares], dim=1)


def _compute_global_features(inputs: TemporalInputs) -> Tensor:
    """Return (B, 6) features: each keyframe's distance and interpolation weight, paper mode, and the sample count."""
    distances = inputs.frame_distances[:, :, KEYFRAME_INDEX]
    log_distances = distances.clamp(max=MAX_KEYFRAME_DISTANCE).log1p() - MEAN_LOG_DISTANCE
    weights = (distances.flip(1) + DISTANCE_OFFSET) / (distances.sum(1, keepdim=True) + 2 * DISTANCE_OFFSET)
    log_sample_count = inputs.sample_count.clamp(1, MAX_GUIDE_SAMPLE_COUNT).log() - MEAN_LOG_SAMPLE_COUNT
    guide_features = torch.stack([inputs.sample_count == 0, log_sample_count], dim=1)
    return torch.cat([log_distances, 4 * weights - 2, guide_features], dim=1)


def _split_candidate_outputs(outputs: Tensor) -> tuple[Tensor, ...]:
    """Split a head's `outputs` into a gain and a logit per candidate, each (B, CANDIDATE_COUNT, 1, H, W) in float32."""
    return outputs.float().unflatten(1, (2, CANDIDATE_COUNT, 1)).unbind(1)


def _sum_weighted_candidates(weights: Tensor, candidates: Tensor) -> Tensor:
    """Return `(weights * candidates).sum(1)` without allocating the product."""
    weighted_sum = torch.zeros_like(candidates[:, 0])
    for weight, candidate in zip(weights.unbind(1), candidates.unbind(1), strict=True):
        weighted_sum.addcmul_(weight, candidate)
    return weighted_sum
