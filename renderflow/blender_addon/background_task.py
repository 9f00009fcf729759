"""Run a function on a background thread, so that Blender's UI stays responsive.

This module must not import bpy. `typing` caches `BackgroundTask[...]`, which would keep bpy alive, and bpy 4.5
then hangs at exit.
"""

import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from typing import Generic, TypeVar

ResultT = TypeVar("ResultT")


class BackgroundTask(Generic[ResultT]):
    """Calls `function(temporary_directory, cancel_event)` on a new thread. `future` holds its result.

    The temporary directory is deleted when the task is garbage collected.
    """

    def __init__(self, function: Callable[[Path, Event], ResultT]) -> None:
        self.cancel_event = Event()
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="renderflow-")
        executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="RenderFlow photo")
        # The closure references the task, which keeps the directory alive while `function` runs.
        self.future = executor.submit(lambda: function(Path(self._temporary_directory.name), self.cancel_event))
        executor.shutdown(wait=False)
