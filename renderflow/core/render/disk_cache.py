"""Per-frame storage in memory-mapped temporary files, so that a long keyframe interval uses no additional RAM."""

import ctypes
import mmap
import os
import sys
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...errors import RenderFlowError
from ..common.frame import ChwArray

# By default, each mapping keeps a duplicate file descriptor, and macOS allows a process only 256.
_MMAP_OPTIONS: dict[str, Any] = {"trackfd": False} if sys.version_info >= (3, 13) and sys.platform != "win32" else {}
ALIGNMENT = 64  # bytes

_mappings: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def copy_to_memory_map(arrays: Sequence[ChwArray], directory: str | None = None) -> list[ChwArray]:
    """Return writable copies of `arrays`, mapped from an unnamed temporary file in `directory`.

    The copies are float32, except those of float16 arrays. The operating system deletes the file when they are
    released, or when the process is killed.
    """
    if not arrays:  # an empty file cannot be mapped
        return []
    offsets = []
    dtypes = [np.float16 if array.dtype == np.float16 else np.float32 for array in arrays]
    try:
        with tempfile.TemporaryFile(dir=directory) as file:
            for array, dtype in zip(arrays, dtypes, strict=True):
                offsets.append(file.seek(-file.tell() % ALIGNMENT, os.SEEK_CUR))
                file.write(np.ascontiguousarray(array, dtype).data)
            file.flush()
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE, **_MMAP_OPTIONS)
    except OSError as error:
        raise RenderFlowError(
            f"cannot write temporary frame data to {directory or tempfile.gettempdir()}: {error.strerror}"
        ) from error
    _mappings.add(buffer)
    layouts = zip(arrays, dtypes, offsets, strict=True)
    return [np.ndarray(array.shape, dtype, buffer, offset) for array, dtype, offset in layouts]


def release_unused_pages() -> None:
    """Remove the pages of all mapped copies, and the free pages of the heap, from the process's resident memory.

    The next access maps a copy again. glibc would keep about a gigabyte of the network's freed activations at 1080p.
    """
    if sys.platform != "win32":  # Windows trims a working set by itself
        for mapping in list(_mappings):
            mapping.madvise(mmap.MADV_DONTNEED)
        if trim_heap := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim_heap(0)


def evict_frames_before(cache: dict[int, Any], first_frame_number: int) -> None:
    """Delete the entries of `cache` whose frame number is less than `first_frame_number`."""
    for frame_number in [key for key in cache if key < first_frame_number]:
        del cache[frame_number]
