"""The contents of a passes file: all that is needed to render a frame again without Blender."""

from dataclasses import dataclass, fields
from typing import Generic, NamedTuple, TypeVar

from ..common.frame import ChwArray, Frame

ArrayT = TypeVar("ArrayT")  # a tensor during inference, and a NumPy array in `SavedPasses`


class WarpedSources(NamedTuple, Generic[ArrayT]):
    """Neighbor frames and keyframes, warped to the current frame: fields of `TemporalInputs`, without a batch."""

    sources: ArrayT  # (2, 4, 4, H, W)
    warp_features: ArrayT  # (2, 3, 5, H, W)
    albedo_residual: ArrayT  # (2, 3, H, W)
    frame_distances: ArrayT  # (2, 3)


@dataclass(frozen=True, kw_only=True)
class SavedPasses(Frame):
    """A captured frame of a sequence, together with the network output that it takes from other frames.

    `Pipeline.render` reproduces the sequence's image from it. The passes of a still are a plain `Frame`.
    """

    warped_sources: WarpedSources[ChwArray]


def attach_warped_sources(frame: Frame, warped_sources: WarpedSources[ChwArray]) -> SavedPasses:
    """Combine `frame` and `warped_sources`, without copying their arrays."""
    captured = {field.name: getattr(frame, field.name) for field in fields(Frame)}
    return SavedPasses(**captured, warped_sources=warped_sources)
