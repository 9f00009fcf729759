"""Backward warping of neighbor frames and keyframes to the current frame, along chained motion vectors."""

from collections.abc import Iterator, Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.transfer import encode_hdr
from ...models.render.temporal_inputs import (
    DIRECTION_COUNT,
    KEYFRAME_INDEX,
    KEYFRAME_PREDICTION_INDEX,
    PAST,
    SOURCES_PER_DIRECTION,
    WARP_CONFIDENCE,
    WARP_FEATURE_CHANNELS,
    TemporalInputs,
)
from ..common.color import MAX_RADIANCE
from ..common.frame import ALPHA, MOTION_TO_NEXT, MOTION_TO_PREVIOUS, RGB
from ..common.geometry import dot, offsets_to_grid, sample_image
from .base_prediction import ALBEDO, NORMAL, BasePrediction
from .saved_passes import WarpedSources
from .timeline import TemporalWindow

MAX_FORWARD_BACKWARD_ERROR = 20.0  # pixels; a warp with this error is invalid
ADJACENT_FRAME_INDEX = 0  # among the sources of a direction
KEYFRAME_BLEND_KERNEL_SIZE = 9  # pixels

# Scales that bring the warp features to about unit range.
CONFIDENCE_FALLOFF = 3  # per pixel of forward-backward error
SURFACE_CHANGE_GAIN, MAX_SURFACE_CHANGE = 12, 2
SUBPIXEL_OFFSET_GAIN = 3


def chain_motion_vectors(motions: Iterator[Tensor], direction: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Track the pixels of the first frame through the (4, H, W) `motions` of consecutive frames.

    `direction` is 1 if the frames are in ascending order, and -1 if descending. For each frame, yield the (2, H, W)
    offset of the first frame's pixels and the (1, H, W) accumulated forward-backward error, both in pixels. The error
    is large at occlusions, and where a track leaves the image.
    """
    forward, backward = (MOTION_TO_NEXT, MOTION_TO_PREVIOUS)[::direction]
    step_offset = next(motions)[forward]
    offset, error = torch.zeros_like(step_offset), step_offset.new_zeros(1, *step_offset.shape[1:])
    yield offset, error
    for motion in motions:
        offset = offset + step_offset
        grid = offsets_to_grid(offset)
        tracked_motion = sample_image(motion, grid)
        round_trip = step_offset + tracked_motion[backward]
        off_screen_mask = grid.abs().amax(0) > 1
        error = error + dot(round_trip, round_trip).sqrt() + MAX_FORWARD_BACKWARD_ERROR * off_screen_mask
        step_offset = tracked_motion[forward]
        yield offset, error


def warp_sources(
    window: TemporalWindow,
    predictions: Mapping[int, BasePrediction],
    keyframes: Mapping[int, Tensor],
    device: torch.device,
) -> WarpedSources[Tensor]:
    """Warp the neighbors and keyframes of `window` to its frame, on `device`.

    `predictions` has every frame of `window.frame_range`, and `keyframes` are (4, H, W) scene-linear RGBA. The warped
    images are log-encoded at the current frame's exposure. Missing sources are zero.
    """
    current = predictions[window.frame_number]
    size, current_surface = current.image.shape[1:], current.surface.to(device, torch.float32)

    def warp_image(image: Tensor, grid: Tensor) -> Tensor:
        return sample_image(_encode_rgba(image.to(device), float(current.exposure)), grid, "bicubic")

    sources = torch.zeros(DIRECTION_COUNT, SOURCES_PER_DIRECTION + 1, 4, *size, device=device)
    warp_features = torch.zeros(DIRECTION_COUNT, SOURCES_PER_DIRECTION, WARP_FEATURE_CHANNELS, *size, device=device)
    albedo_residual = torch.zeros(DIRECTION_COUNT, 3, *size, device=device)
    frame_distances = torch.zeros(DIRECTION_COUNT, SOURCES_PER_DIRECTION, device=device)
    for direction_index, (direction, source_frames) in enumerate(window.get_source_frames()):
        farthest_frame = window.frame_range[0 if direction < 0 else -1]
        frame_numbers = range(window.frame_number, farthest_frame + direction, direction)
        motions = (predictions[frame_number].motion.to(device) for frame_number in frame_numbers)
        for frame_number, (offset, error) in zip(frame_numbers, chain_motion_vectors(motions, direction), strict=True):
            # A frame can be both a neighbor and the keyframe.
            source_indices = [index for index, source in enumerate(source_frames) if source == frame_number]
            if not source_indices:
                continue
            prediction, grid = predictions[frame_number], offsets_to_grid(offset)
            valid_mask = error < MAX_FORWARD_BACKWARD_ERROR
            warped_prediction = warp_image(prediction.image, grid)
            # Only a keyframe's albedo residual is added to the image, so only it needs the sharper filter.
            mode = "bicubic" if KEYFRAME_INDEX in source_indices else "bilinear"
            surface_residual = sample_image(prediction.surface.to(device, torch.float32), grid, mode).neg_()
            surface_residual += current_surface
            features = _compute_warp_features(offset, error, surface_residual).mul_(valid_mask)
            for source_index in source_indices:
                warp_features[direction_index, source_index] = features
                frame_distances[direction_index, source_index] = abs(frame_number - window.frame_number)
                if source_index == KEYFRAME_INDEX:
                    sources[direction_index, KEYFRAME_INDEX] = warp_image(keyframes[frame_number], grid)
                    sources[direction_index, KEYFRAME_PREDICTION_INDEX] = warped_prediction
                    albedo_residual[direction_index] = surface_residual[ALBEDO] * valid_mask
                else:
                    sources[direction_index, source_index] = warped_prediction
    if window.blend_keyframe:
        _blend_current_keyframe(sources, warp_features)
    return WarpedSources(sources, warp_features, albedo_residual, frame_distances)


def build_temporal_inputs(current: BasePrediction, warped: WarpedSources[Tensor]) -> TemporalInputs:
    """Return the keyframe adapter's inputs for the `current` frame, as a batch of one."""
    inputs = TemporalInputs(
        current_frame=_encode_rgba(current.image, float(current.exposure)),
        context=current.context,
        sources=warped.sources,
        warp_features=warped.warp_features,
        albedo_residual=warped.albedo_residual,
        frame_distances=warped.frame_distances,
        tokens=current.tokens,
        world=current.world,
        sample_count=current.sample_count,
    )
    return inputs.map(lambda tensor: tensor[None])


def _compute_warp_features(offset: Tensor, error: Tensor, surface_residual: Tensor) -> Tensor:
    """Return (5, H, W): the warp's confidence, the changes in albedo and normal, and the resampling blur in x and y."""
    confidence = 1 / (1 + CONFIDENCE_FALLOFF * error)
    surface_change = torch.stack([surface_residual[channels].abs().mean(0) for channels in (ALBEDO, NORMAL)])
    surface_change *= SURFACE_CHANGE_GAIN
    surface_change.tanh_()
    surface_change *= MAX_SURFACE_CHANGE
    subpixel_offset = offset.round().sub_(offset).abs_()
    subpixel_offset *= SUBPIXEL_OFFSET_GAIN
    return torch.cat([confidence, surface_change, subpixel_offset])


def _blend_current_keyframe(sources: Tensor, warp_features: Tensor) -> None:
    """Blend the current frame's keyframe toward its base prediction where it disagrees with the adjacent frames.

    Those frames cannot use the keyframe there, so it would appear as flicker. The keyframe differs from its prediction
    by noise, and from an adjacent frame by noise and scene changes. `sources` is modified in place.
    """
    keyframe, prediction = sources[PAST, KEYFRAME_INDEX], sources[PAST, KEYFRAME_PREDICTION_INDEX]
    valid_mask = warp_features[:, ADJACENT_FRAME_INDEX, WARP_CONFIDENCE] > 0
    adjacent_errors = (sources[:, ADJACENT_FRAME_INDEX, RGB] - keyframe[RGB]).square().mean(1, keepdim=True)
    adjacent_error = (adjacent_errors * valid_mask).sum(0) / valid_mask.sum(0).clamp(min=1)
    prediction_error = (prediction - keyframe)[RGB].square().mean(0, keepdim=True)
    squared_errors = torch.cat([prediction_error, adjacent_error])
    noise_variance, total_variance = (
        F.avg_pool2d(squared_errors, KEYFRAME_BLEND_KERNEL_SIZE, 1, KEYFRAME_BLEND_KERNEL_SIZE // 2) + 1e-9
    )
    keyframe_weight = (2 * noise_variance / (noise_variance + total_variance)).clamp(max=1)
    keyframe.copy_(torch.lerp(prediction, keyframe, keyframe_weight))


def _encode_rgba(image: Tensor, exposure: float) -> Tensor:
    """Multiply the color of a scene-linear (4, H, W) `image` by `exposure`, and log-encode it. Alpha is unchanged."""
    return torch.cat([encode_hdr(image[RGB].clamp(0, MAX_RADIANCE) * exposure), image[ALPHA]])
