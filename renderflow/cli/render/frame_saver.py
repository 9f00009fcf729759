"""Save the frames of `render`. An EXR is compressed and published on a thread, while the next frame renders."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import bpy

from ...capture.blend_files import save_render_result
from ...capture.console import suppress_blender_output
from ...exporters.exr import compress_file
from ...outputs.policy import OutputWriter


class FrameSaver:
    """Saves at most one frame at a time, in order. Leaving the `with` block waits for the last one."""

    def __init__(self, writer: OutputWriter) -> None:
        self._writer, self._executor = writer, ThreadPoolExecutor(max_workers=1)
        self._pending_save: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._executor:
            self.wait_for_save()

    def save_frame(
        self, scene: bpy.types.Scene, path: Path, on_saved: Callable[[], None], *, can_overlap: bool
    ) -> None:
        """Save Render Result as `path`, and then call `on_saved`, on any thread.

        With `can_overlap`, an EXR file is finished after this call returns, and `wait_for_save` raises its error.
        """
        self.wait_for_save()
        is_exr = path.suffix.lower() == ".exr"
        with suppress_blender_output(), ExitStack() as publication:
            staging_path = publication.enter_context(self._writer.write(path))
            save_render_result(scene, staging_path)
            if is_exr and can_overlap:
                self._pending_save = self._executor.submit(_finish_exr, publication.pop_all(), staging_path, on_saved)
                return
            if is_exr:
                compress_file(staging_path)
        on_saved()

    def wait_for_save(self) -> None:
        """Wait until the previous frame is published, and raise its error if it has failed."""
        pending_save, self._pending_save = self._pending_save, None
        if pending_save:
            with suppress_blender_output():
                pending_save.result()


def _finish_exr(publication: ExitStack, staging_path: Path, on_saved: Callable[[], None]) -> None:
    with publication:
        compress_file(staging_path)
    on_saved()
