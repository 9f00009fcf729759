"""Handle the start of a render, each of its frames, and the end of the render."""

import bpy
from bpy.app import handlers

from ...capture.scene.node_trees import find_compositor_scenes
from ...capture.scene.sequencer import is_sequencer_active
from ...errors import RenderFlowError
from ..settings import ENGINE_ID
from . import active_renders
from .edit_scenes import begin_edit_render, end_edit_render
from .final import get_current_job, reset_default_job
from .saved_files import verify_saved_frame

# The `session_uid` of each scene whose Persistent Data is overridden. Unlike a name, it survives renames and undo.
_overridden_scene_uids: set[int] = set()


@handlers.persistent
def _on_render_start(output_scene: bpy.types.Scene, *_: object) -> None:
    """Enable Persistent Data during the render. Without it, a second Cycles render of one depsgraph crashes Blender."""
    active_renders.begin_render(output_scene)
    if active_renders.is_nested_render():
        return
    reset_default_job()
    begin_edit_render(output_scene, get_current_job())
    # A render can include other scenes, through the compositor or the sequencer.
    for scene in bpy.data.scenes:
        if scene.render.engine == ENGINE_ID and not scene.render.use_persistent_data:
            _overridden_scene_uids.add(scene.session_uid)
            scene.render.use_persistent_data = True


@handlers.persistent
def _on_frame_start(scene: bpy.types.Scene, *_: object) -> None:
    """Step the unbaked simulations of the scenes that the frame renders, before Blender evaluates them."""
    active_renders.begin_frame(scene)
    job = get_current_job()
    if not active_renders.is_nested_render():
        job.release_unused_sequences()
        if is_sequencer_active(scene):  # each scene strip calls this handler too
            return
    if scene.frame_subframe:
        return
    try:
        for rendered_scene in (scene, *find_compositor_scenes(scene)):
            job.step_simulations(rendered_scene, scene.frame_current)
    except RenderFlowError as error:
        job.error_message = str(error)  # the engine reports it


@handlers.persistent
def _on_frame_end(*_: object) -> None:
    active_renders.end_frame()


@handlers.persistent
def _on_frame_saved(scene: bpy.types.Scene, *_: object) -> None:
    verify_saved_frame(scene)


@handlers.persistent
def _on_render_end(*_: object) -> None:
    """Release the job's caches, and restore Persistent Data."""
    is_nested = active_renders.is_nested_render()
    active_renders.end_render()
    if is_nested:
        return
    reset_default_job()
    end_edit_render()
    for scene in bpy.data.scenes:
        if scene.session_uid in _overridden_scene_uids:
            scene.render.use_persistent_data = False
    _overridden_scene_uids.clear()


_HANDLERS = (
    (handlers.render_init, _on_render_start),
    (handlers.render_pre, _on_frame_start),
    (handlers.render_post, _on_frame_end),
    (handlers.render_write, _on_frame_saved),
    (handlers.render_complete, _on_render_end),
    (handlers.render_cancel, _on_render_end),
)


def register() -> None:
    for handler_list, handler in _HANDLERS:
        handler_list.insert(0, handler)  # runs first, because another add-on's handler may copy the saved frame


def unregister() -> None:
    for handler_list, handler in _HANDLERS:
        handler_list.remove(handler)
