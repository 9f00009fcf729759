"""Verify the frames that Blender saves. With Overwrite off, it would take a truncated file for a finished frame."""

import sys
from contextlib import suppress
from pathlib import Path

import bpy

from ...capture.session import CyclesSession
from ...errors import ERROR_PREFIX, RenderFlowError
from ...file_integrity import is_complete_file
from ...files import INCOMPLETE_FILE_REASON, WriteError
from ...outputs.file_names import format_frame_number
from ..settings import ENGINE_ID

# The modification time of each file that the current frame may be saved as, from before it is saved.
_mtimes_before_save: dict[Path, int | None] = {}
# A handler cannot stop a render, so the error of a saved frame is raised by the next frame.
_save_errors: list[RenderFlowError] = []


def prepare_frame_save(session: CyclesSession) -> None:
    """Record the state of the files that the current frame may be saved as.

    Raise `RenderFlowError` if the previous frame of an animation could not be saved.
    """
    scene = session.depsgraph.scene
    save_error = _save_errors.pop() if _save_errors else None
    if save_error and session.engine.is_animation and scene.frame_current != scene.frame_start:
        raise save_error
    _mtimes_before_save.clear()
    _mtimes_before_save.update({path: _get_mtime(path) for path in _list_candidate_paths(scene)})


def verify_saved_frame(scene: bpy.types.Scene) -> None:
    """Delete the file that Blender has just saved if it is truncated."""
    if scene.render.engine != ENGINE_ID:
        return
    try:
        for path in _list_candidate_paths(scene):
            mtime = _get_mtime(path)
            if mtime not in (None, _mtimes_before_save.get(path, mtime)) and not is_complete_file(path):
                path.unlink()
                raise WriteError(path, INCOMPLETE_FILE_REASON)
    except RenderFlowError as error:
        _save_errors[:] = [error]
        print(f"{ERROR_PREFIX}{error}", file=sys.stderr)


def _list_candidate_paths(scene: bpy.types.Scene) -> set[Path]:
    """Return the paths at which Blender may save the current frame. A handler does not receive the path."""
    render = scene.render
    with suppress(RuntimeError):  # Blender reports an invalid path template when it saves the frame
        if not render.is_movie_format:
            numbered_path, suffix = render.frame_path(frame=scene.frame_current), render.file_extension
            still_prefixes = (  # a still's path has no frame number
                numbered_path.removesuffix(f"{format_frame_number(scene.frame_current)}{suffix}"),
                bpy.path.abspath(render.filepath),
            )
            return {Path(numbered_path), *(Path(bpy.path.ensure_ext(prefix, suffix)) for prefix in still_prefixes)}
    return set()


def _get_mtime(path: Path) -> int | None:
    """Return the modification time in nanoseconds, or None if the file is missing or inaccessible."""
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return None
