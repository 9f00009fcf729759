"""The entry point of final renders, shared by the add-on, the command line and scripts."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from ..models.checkpoints import resolve_checkpoint
from ..models.devices import select_device
from ..models.render.loading import load_renderer
from ..models.render.network import Renderer, WanRenderer
from .common.frame import ChwArray, Frame
from .render.compact_pipeline import CompactPipeline
from .render.protocols import RenderBackend, SequenceRenderer
from .render.wan_pipeline import WanPipeline


class Pipeline:
    """Loads a renderer checkpoint, and renders frames with the backend for its architecture.

    Images are (4, H, W) float32 scene-linear, premultiplied RGBA, top row first.

    Args:
        model: A checkpoint file, its directory, or a Hugging Face repository. None selects the bundled weights.
        device: "auto", "cpu", "cuda" or "mps".
        online: Whether `model` may be downloaded.
        memory_limit: Gigabytes for the network's activations. 0 selects the default for the device.
    """

    def __init__(
        self, model: str | Path | None = None, device: str = "auto", *, online: bool = True, memory_limit: float = 0.0
    ) -> None:
        self.device, self.memory_limit = select_device(device), memory_limit
        self.checkpoint = resolve_checkpoint(model, online=online)
        self.network = _load_cached_network(self.checkpoint, self.checkpoint.stat().st_mtime_ns)
        self.backend: RenderBackend
        if isinstance(self.network, WanRenderer):
            self.backend = WanPipeline(self.network, self.device)
        else:
            self.backend = CompactPipeline(self.network, self.device, memory_limit=memory_limit)

    @property
    def checksum(self) -> str:
        """The SHA-256 digest of the checkpoint file."""
        return hashlib.sha256(self.checkpoint.read_bytes()).hexdigest()

    def render(self, frame: Frame) -> ChwArray:
        """Render a single frame, or the `SavedPasses` of a frame of a sequence."""
        return self.backend.render(frame)

    def render_clip(self, frames: Sequence[Frame]) -> list[ChwArray]:
        """Render 1, 5, 9 or any other 4n + 1 consecutive `frames` jointly. This requires a `wan` checkpoint."""
        return self.backend.render_clip(frames)

    def create_sequence_renderer(self, temporary_directory: str | None = None) -> SequenceRenderer:
        """Return a renderer for the frames of one view layer, which may keep files in `temporary_directory`."""
        return self.backend.create_sequence_renderer(temporary_directory)


def clear_network_cache() -> None:
    """Release the network that is cached between renders."""
    _load_cached_network.cache_clear()


@lru_cache(maxsize=1)
def _load_cached_network(path: Path, modification_time_ns: int) -> Renderer | WanRenderer:
    """Load the checkpoint at `path` for inference. It is cached because Blender creates an engine for each render.

    `modification_time_ns` is only part of the cache key, so that a rewritten file is loaded again.
    """
    return load_renderer(path).requires_grad_(False)
