"""Storage for the passes of guides that are rendered ahead of their frame."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..common.frame import ChwArray, Frame, GBuffers, Guide
from .disk_cache import copy_to_memory_map, evict_frames_before

PassesT = TypeVar("PassesT", GBuffers, Guide)


class CachedPasses(NamedTuple):
    layer_passes: dict[str, ChwArray]  # for Blender's render result, by pass name
    frame: Frame | None  # only if a passes file will be written


class PassCache:
    """Keeps each frame's passes in `temporary_directory`, from its guide render until its image is written."""

    def __init__(self, temporary_directory: str | None = None) -> None:
        self._temporary_directory = temporary_directory
        self._entries: dict[int, CachedPasses] = {}

    def __contains__(self, frame_number: int) -> bool:
        return frame_number in self._entries

    def __len__(self) -> int:
        return len(self._entries)

    def store(self, frame_number: int, layer_passes: Mapping[str, ChwArray], frame: Frame | None = None) -> None:
        """Copy `layer_passes`, and the G-buffers and guide of `frame`, to disk."""
        if frame:
            guide = frame.guide and self._copy_fields_to_disk(frame.guide)
            frame = replace(frame, gbuffers=self._copy_fields_to_disk(frame.gbuffers), guide=guide)
        self._entries[frame_number] = CachedPasses(self._copy_to_disk(layer_passes), frame)

    def load(self, frame_number: int) -> CachedPasses:
        """Return what was stored for `frame_number`, as memory-mapped arrays."""
        return self._entries[frame_number]

    def evict_before(self, frame_number: int) -> None:
        """Release the passes of all frames before `frame_number`."""
        evict_frames_before(self._entries, frame_number)

    def _copy_to_disk(self, arrays: Mapping[str, ChwArray]) -> dict[str, ChwArray]:
        return dict(zip(arrays, copy_to_memory_map(list(arrays.values()), self._temporary_directory), strict=True))

    def _copy_fields_to_disk(self, passes: PassesT) -> PassesT:
        arrays = {name: value for name, value in vars(passes).items() if isinstance(value, np.ndarray)}
        copies: dict[str, Any] = self._copy_to_disk(arrays)
        return replace(passes, **copies)
