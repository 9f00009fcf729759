"""Detect a frame whose light differs from that of its keyframes, as under a flash or a switched lamp."""

import math

import torch
import torch.nn.functional as F

from ...models.render.temporal_inputs import FUTURE, KEYFRAME_INDEX, PAST, WARP_CONFIDENCE, TemporalInputs
from ..common.frame import RGB
from .warping import ADJACENT_FRAME_INDEX

CELL_SIZE = 8  # pixels; averaging removes most of a guide's noise, and keeps a change of the light


def measure_light_change(inputs: TemporalInputs, *, is_keyframe: bool) -> float:
    """Return the mean squared difference between the low frequencies of a frame and of its keyframes.

    A keyframe is compared with the adjacent frames instead. In each cell, the best of the past source, the future one
    and their interpolation counts. `inputs` is a batch of one, and its colors are clipped at white.
    """
    index = ADJACENT_FRAME_INDEX if is_keyframe else KEYFRAME_INDEX
    image = inputs.sources[0, PAST, KEYFRAME_INDEX] if is_keyframe else inputs.current_frame[0]
    valid_mask = (inputs.warp_features[0, :, index, WARP_CONFIDENCE] > 0).float()
    differences = (inputs.sources[0, :, index, RGB].clamp(max=1) - image[RGB].clamp(max=1)) * valid_mask
    differences, coverage = (F.avg_pool2d(tensor, CELL_SIZE, ceil_mode=True) for tensor in (differences, valid_mask))
    past_distance, future_distance = inputs.frame_distances[0, :, index].float()
    future_weight = past_distance / (past_distance + future_distance).clamp(min=1)
    interpolated = torch.lerp(differences[PAST], differences[FUTURE], future_weight)
    errors = torch.cat([differences, interpolated[None]]).square().mean(1, keepdim=True)
    is_covered = torch.cat([coverage, coverage.amin(0, keepdim=True)]) > 0.5
    return float(errors.where(is_covered, math.inf).amin(0).nan_to_num(posinf=0).mean())
