"""The interfaces that each network architecture implements for final renders.

Images are (4, H, W) scene-linear, premultiplied RGBA.
"""

from collections.abc import Sequence
from typing import Protocol

from ..common.frame import ChwArray, Frame
from ..common.render_request import RenderPurpose
from .keyframe_cache import KeyframeCacheEntry
from .timeline import TemporalWindow, Timeline


class SequenceRenderer(Protocol):
    """Renders the frames of one view layer from Cycles renders that its caller supplies.

    For each frame, call `plan_window` and `evict_before`, supply each of `get_missing_renders`, and call `render`.
    If frames are rendered in ascending order, each Cycles render is requested once.
    """

    def plan_window(self, timeline: Timeline, frame_number: int) -> TemporalWindow:
        """Return the neighbor frames and keyframes that the image of `frame_number` depends on."""

    def get_missing_renders(self, window: TemporalWindow) -> list[tuple[int, RenderPurpose]]:
        """Return the frame number and purpose of each render that `window` needs and that has not been added."""

    def add_guide(self, frame_number: int, frame: Frame) -> None:
        """Add the guide render of `frame_number`, or in paper mode its G-buffers."""

    def add_keyframe(self, frame_number: int, frame: Frame, cache_entry: KeyframeCacheEntry | None = None) -> None:
        """Add the keyframe render of `frame_number`, and save what `load_keyframe` needs to `cache_entry`."""

    def load_keyframe(self, cache_entry: KeyframeCacheEntry) -> bool:
        """Add the keyframe that is saved in `cache_entry`. Return False if it must be rendered."""

    def get_image(self, frame_number: int, purpose: RenderPurpose) -> ChwArray:
        """Return the image of `frame_number` from its guide alone, or from its keyframe alone."""

    def measure_light_change(self, window: TemporalWindow) -> float:
        """Return the mean squared difference in display color between the light of a frame and of its keyframes."""

    def render(self, window: TemporalWindow) -> ChwArray:
        """Return the image of `window.frame_number`."""

    def render_with_passes(self, window: TemporalWindow, frame: Frame) -> tuple[ChwArray, Frame]:
        """Return the image of `window.frame_number`, and the passes to save for it, given its guide `frame`."""

    def evict_before(self, window: TemporalWindow) -> None:
        """Release the renders that neither `window` nor a later window needs."""


class RenderBackend(Protocol):
    """The render pipeline of one network architecture."""

    def render(self, frame: Frame) -> ChwArray:
        """Return the image of a single frame, or of `SavedPasses`."""

    def render_clip(self, frames: Sequence[Frame]) -> list[ChwArray]:
        """Return the images of consecutive `frames`, rendered jointly. Raise `RenderFlowError` if unsupported."""

    def create_sequence_renderer(self, temporary_directory: str | None = None) -> SequenceRenderer:
        """Return an empty sequence renderer, which may keep files in `temporary_directory`."""
