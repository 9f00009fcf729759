"""The network's inputs after an edit: the keyframe and the guide, both relit for the current scene revision."""

import math

import torch
from torch import Tensor

from ...models.modules.image_ops import ALPHA, RGB
from ...models.viewport.inputs import WARP_FEATURE_CHANNELS, WARP_VALID, WARP_VIEW_ANGLE, ViewportInputs
from .frame import ViewportFrame
from .history import ViewportHistory
from .preprocessing import append_albedo, assemble_viewport_inputs
from .relighting import compute_ratio_offset, estimate_gain
from .warping import ReprojectedBuffer, reproject_buffer

# The network trusts a keyframe less the further the view has turned, since its reflections are then wrong. An edit
# makes it wrong in the same way, so it is presented as a turn: these are in units of the `WARP_VIEW_ANGLE` feature.
VIEW_ANGLE_PER_LOG_GAIN = 4.0
MAX_VIEW_ANGLE = 3.0  # also where the keyframe has a hole

MIN_CELL_SIZE = 2  # in the pixels or pixel blocks of a guide, whose noise is correlated by resampling


def build_edited_inputs(frame: ViewportFrame, history: ViewportHistory) -> tuple[ViewportInputs, float]:
    """Return the inputs for `frame` and their exposure, as `build_viewport_inputs` does. `history` needs a guide."""
    guide_image = history.guide_image
    assert history.guide
    assert guide_image
    gbuffers, prediction = history.get_gbuffers(frame), history.predict(frame)
    # The samples are compared with the prediction for the frame that they show, which may be an earlier one.
    samples_and_prediction = torch.cat([history.guide.image, history.predict(guide_image.frame).image[RGB]])
    guide = reproject_buffer(history.guide._replace(image=samples_and_prediction), gbuffers)
    radiance, (samples, _, guide_prediction) = prediction.image[RGB], guide.image.split([3, 1, 3])
    block_size = guide_image.block_size / guide_image.downsample_factor**0.5
    cell_size = math.ceil(MIN_CELL_SIZE * max(block_size, 1) * frame.size[0] / guide_image.frame.size[0])
    offset = compute_ratio_offset(samples, radiance)
    gain = estimate_gain(samples + offset, guide_prediction + offset, guide.valid_mask, cell_size)
    corrected = ((radiance + offset) * gain - offset).clamp_(min=0)

    if history.guide.lighting is not frame.lighting:
        # The samples lag behind the edit. Where the prediction has changed since, they are replaced by it.
        change = (radiance + offset) / (guide_prediction + offset)
        agreement = torch.minimum(change, 1 / change).amin(0, keepdim=True).square_()
        samples = corrected.lerp(samples * change, agreement)
        guide = guide._replace(image=torch.cat([samples, prediction.image[ALPHA]]))

    sample_counts = torch.ones_like(gbuffers.depth)
    if gbuffers.unrasterized_mask is not None:
        sample_counts *= ~gbuffers.unrasterized_mask
    features = _build_warp_features(prediction.keyframe, gain).mul_(sample_counts)
    image = append_albedo(torch.cat([corrected, prediction.image[ALPHA]]), gbuffers)
    keyframe = ReprojectedBuffer(image, sample_counts, features)
    return assemble_viewport_inputs(gbuffers, history.shader, keyframe, guide, metered_image=corrected)


def _build_warp_features(keyframe: ReprojectedBuffer | None, gain: Tensor) -> Tensor:
    """Return the features of a prediction: valid everywhere, and less certain the more `gain` had to correct it."""
    features = keyframe.warp_features.clone() if keyframe else gain.new_zeros(WARP_FEATURE_CHANNELS, *gain.shape[1:])
    view_angle = features[WARP_VIEW_ANGLE] + VIEW_ANGLE_PER_LOG_GAIN * gain.log().abs_().mean(0)
    features[WARP_VIEW_ANGLE] = view_angle.clamp_(max=MAX_VIEW_ANGLE).where(features[WARP_VALID] > 0, MAX_VIEW_ANGLE)
    features[WARP_VALID] = 1
    return features
