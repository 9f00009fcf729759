"""The keyframe adapter's inputs: a batch of frames, each with its neighbors and keyframes warped onto it."""

from typing import NamedTuple, Self

from torch import Tensor

from ..config import PATCH_SIZE
from ..modules.inputs import NetworkInputs

# Dimension 1 of `sources`, `warp_features`, `albedo_residual` and `frame_distances`.
DIRECTION_COUNT = 2
PAST, FUTURE = range(DIRECTION_COUNT)

# Dimension 2 of `sources`, `warp_features` and `frame_distances`: the two nearest frames, then the keyframe.
SOURCES_PER_DIRECTION = 3
NEIGHBORS = slice(0, 2)
KEYFRAME_INDEX = 2
KEYFRAME_PREDICTION_INDEX = 3  # only in `sources`: the base prediction of the keyframe's frame

# Channels of `warp_features`; see `core.render.warping` for the others.
WARP_FEATURE_CHANNELS = 5
WARP_CONFIDENCE = slice(0, 1)  # positive where the source is valid

CONTEXT_CHANNELS = 8

TEMPORAL_IMAGE_FIELDS = ("current_frame", "context", "sources", "warp_features", "albedo_residual")


class _TemporalFields(NamedTuple):
    current_frame: Tensor  # (B, 4, H, W): the base network's prediction from this frame alone
    context: Tensor  # (B, CONTEXT_CHANNELS, H, W), see `core.render.base_prediction`
    sources: Tensor  # (B, 2, 4, 4, H, W): direction, source, RGBA
    warp_features: Tensor  # (B, 2, 3, WARP_FEATURE_CHANNELS, H, W); zero where a source is missing
    albedo_residual: Tensor  # (B, 2, 3, H, W): the frame's albedo minus the warped albedo of each keyframe
    frame_distances: Tensor  # (B, 2, 3): the non-negative number of frames to each source
    tokens: Tensor  # (B, C, H / 8, W / 8), rounded up: the input of the base network's DiT
    world: Tensor  # as in `RenderInputs`
    sample_count: Tensor  # (B,): of the guide; 0 in paper mode


class TemporalInputs(_TemporalFields, NetworkInputs):
    """Images are RGBA with log-encoded color, at the current frame's exposure and aligned with its pixels."""

    image_fields = TEMPORAL_IMAGE_FIELDS

    def crop(self, rows: slice, columns: slice) -> Self:
        """Return a view of a rectangle of pixels and of its tokens. Both slices start at a multiple of PATCH_SIZE."""
        tokens = self.tokens[..., to_token_slice(rows), to_token_slice(columns)]
        return super().crop(rows, columns)._replace(tokens=tokens)


def to_token_slice(pixels: slice) -> slice:
    """Return the slice of the tokens that cover a slice of `pixels`."""
    return slice(pixels.start // PATCH_SIZE, -(-pixels.stop // PATCH_SIZE))
