"""Read two fields that Cycles sets on its engine and Blender hides from Python: the status, and the update request.

Both are read from the engine's C struct. Their offsets are found by setting them through the Python API and comparing
the memory, so nothing depends on the layout in one Blender version.
"""

import ctypes
import re
from typing import NamedTuple

import bpy

from ...errors import RenderFlowError

SEARCH_BYTE_COUNT = 256  # always inside the struct, whose status text alone has 512 bytes
STATUS_PREFIX = "RenderFlow"  # starts every status that the add-on writes
STATUS_MARKER = f"{STATUS_PREFIX} is starting"
SAMPLE_COUNT_PATTERN = re.compile(rb"Sample (\d+)")


class CyclesStatus(NamedTuple):
    """The progress of Cycles' viewport session."""

    sample_count: int
    is_done: bool = False
    message: str = ""  # Cycles' status text while it is not sampling: a loading step, or an error


class EngineState:
    """Accessors into the struct of one engine.

    Create it before anything requests an update of the engine, and use it only inside that engine's callbacks.
    """

    def __init__(self, engine: bpy.types.RenderEngine) -> None:
        address, marker = engine.as_pointer(), STATUS_MARKER.encode()
        engine.update_stats("", STATUS_MARKER)
        bytes_before = ctypes.string_at(address, SEARCH_BYTE_COUNT)
        engine.tag_update()
        bytes_after = ctypes.string_at(address, SEARCH_BYTE_COUNT)
        changed_bits = [
            (offset, before ^ after)
            for offset, (before, after) in enumerate(zip(bytes_before, bytes_after, strict=True))
            if before != after
        ]
        if marker not in bytes_before or len(changed_bits) != 1:
            raise RenderFlowError(f"The neural viewport does not support Blender {bpy.app.version_string}")
        [(flags_offset, self._update_bit)] = changed_bits
        self._flags = ctypes.c_ubyte.from_address(address + flags_offset)
        self._status_address = address + bytes_before.index(marker)
        self.consume_update_request()

    def consume_update_request(self) -> bool:
        """Return whether an update was requested since the last call. Clear the flag, so that Blender skips it."""
        is_requested = bool(self._flags.value & self._update_bit)
        if is_requested:
            self._flags.value &= ~self._update_bit
        return is_requested

    def read_status(self, previous_status: CyclesStatus) -> CyclesStatus:
        """Parse the status text. Cycles writes it only on a change, so the add-on's text means `previous_status`."""
        text = ctypes.string_at(self._status_address)
        if text.startswith(STATUS_PREFIX.encode()):
            return previous_status
        if b"Done" in text:
            return CyclesStatus(previous_status.sample_count, is_done=True)
        match = SAMPLE_COUNT_PATTERN.search(text)
        return CyclesStatus(int(match[1])) if match else CyclesStatus(0, message=text.decode(errors="replace"))
