"""Final renders with the `wan` architecture, which renders a whole clip jointly from G-buffers, without keyframes.

Images are (4, H, W) scene-linear, premultiplied RGBA.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch

from ...errors import RenderFlowError
from ...models.devices import get_preprocessing_device, use_mixed_precision
from ...models.render.network import WanRenderer
from ..common.color import remove_exposure
from ..common.frame import ChwArray, Frame
from ..common.render_request import RenderPurpose
from .disk_cache import evict_frames_before
from .keyframe_cache import KeyframeCacheEntry
from .network_runner import NetworkRunner
from .preprocessing import build_clip_inputs
from .timeline import WINDOW_RADIUS, TemporalWindow, Timeline

VAE_TEMPORAL_STRIDE = 4  # the VAE encodes the first frame alone, and the rest in groups of this size


class WanPipeline:
    """The `RenderBackend` of a `wan` checkpoint. Attention is global, so clips are never tiled."""

    def __init__(self, network: WanRenderer, device: torch.device) -> None:
        self.network = network
        self._runner = NetworkRunner(network, device)

    def render(self, frame: Frame) -> ChwArray:
        [image] = self.render_clip([frame])
        return image

    def render_clip(self, frames: Sequence[Frame]) -> list[ChwArray]:
        """Render 1, 5, 9 or any other 4n + 1 consecutive `frames` in paper mode."""
        if len(frames) % VAE_TEMPORAL_STRIDE != 1:
            raise RenderFlowError(
                f"len(frames) must be one more than a multiple of {VAE_TEMPORAL_STRIDE}, got {len(frames)}"
            )
        for frame in frames:
            _require_paper_mode(frame)

        def render_frames(device: torch.device, _max_tile_pixels: int) -> list[ChwArray]:
            inputs, exposure = build_clip_inputs(frames, get_preprocessing_device(device))
            with use_mixed_precision(device):
                images = self.network.render(inputs.map(lambda tensor: tensor.to(device))).image
            return [remove_exposure(image, exposure).cpu().numpy() for image in images]

        return self._runner.run_inference(render_frames)

    def create_sequence_renderer(self, temporary_directory: str | None = None) -> "WanSequenceRenderer":
        return WanSequenceRenderer(self)


class WanSequenceRenderer:
    """The `SequenceRenderer` of a `wan` checkpoint. Each image is the middle frame of its own clip."""

    def __init__(self, pipeline: WanPipeline) -> None:
        self._pipeline = pipeline
        self._frames: dict[int, Frame] = {}

    def plan_window(self, timeline: Timeline, frame_number: int) -> TemporalWindow:
        return replace(timeline, keyframe_interval=0).get_window(frame_number)

    def get_missing_renders(self, window: TemporalWindow) -> list[tuple[int, RenderPurpose]]:
        return [(frame_number, "guide") for frame_number in window.neighbors if frame_number not in self._frames]

    def add_guide(self, frame_number: int, frame: Frame) -> None:
        _require_paper_mode(frame)
        self._frames[frame_number] = frame

    def add_keyframe(self, frame_number: int, frame: Frame, cache_entry: KeyframeCacheEntry | None = None) -> None:
        """Do nothing: `plan_window` requests no keyframes."""

    def load_keyframe(self, cache_entry: KeyframeCacheEntry) -> bool:
        return False

    def get_image(self, frame_number: int, purpose: RenderPurpose) -> ChwArray:
        return self._pipeline.render(self._frames[frame_number])

    def measure_light_change(self, window: TemporalWindow) -> float:
        """Return 0: `plan_window` requests no keyframes."""
        return 0.0

    def render(self, window: TemporalWindow) -> ChwArray:
        """Render the clip around `window.frame_number`. Frames beyond a camera cut repeat the nearest neighbor."""
        first, last = window.neighbors[0], window.neighbors[-1]
        frame_numbers = range(window.frame_number - WINDOW_RADIUS, window.frame_number + WINDOW_RADIUS + 1)
        frames = [self._frames[min(max(frame_number, first), last)] for frame_number in frame_numbers]
        return self._pipeline.render_clip(frames)[WINDOW_RADIUS]

    def render_with_passes(self, window: TemporalWindow, frame: Frame) -> tuple[ChwArray, Frame]:
        """Return the image and `frame` itself. There are no warped sources, so the saved passes render as a still."""
        return self.render(window), frame

    def evict_before(self, window: TemporalWindow) -> None:
        evict_frames_before(self._frames, window.neighbors.start)


def _require_paper_mode(frame: Frame) -> None:
    if frame.guide:
        raise RenderFlowError(
            f"a `wan` model supports paper mode only: guide samples must be 0, got {frame.guide.sample_count}"
        )
