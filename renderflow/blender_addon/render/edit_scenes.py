"""Check a scene whose sequencer is active, and stop its render if the check fails.

Blender ignores the error of a scene strip, and saves an empty frame. A handler cannot cancel a render either. So the
strips are bypassed for that render, which makes Blender call the engine, and the engine reports the error.
"""

from contextlib import ExitStack
from functools import partial

import bpy

from ...capture.overrides import override_properties
from ...capture.scene.checks import check_scene
from ...capture.scene.main_thread import run_on_main_thread
from ...capture.scene.sequencer import find_strip_scenes, format_sequencer_notice, is_sequencer_active
from ...errors import RenderFlowError
from ..settings import ENGINE_ID
from .final import RenderJobState, load_pipeline

_pending_overrides: list[ExitStack] = []


def begin_edit_render(scene: bpy.types.Scene, job: RenderJobState) -> None:
    """Check `scene` if it renders strips and involves RenderFlow. The whole range counts, even for Render Image."""
    strip_scenes = [strip_scene for strip_scene in find_strip_scenes(scene) if strip_scene.render.engine == ENGINE_ID]
    if job.is_scene_checked or not is_sequencer_active(scene) or not (strip_scenes or scene.render.engine == ENGINE_ID):
        return
    print(f"RenderFlow: {format_sequencer_notice(scene)}")  # no engine runs that could report it
    try:
        warning = check_scene(
            scene,
            range(scene.frame_start, scene.frame_end + 1, scene.frame_step),
            are_scripts_blocked=bpy.app.autoexec_fail,
            ignore_errors=any(checked.renderflow.ignore_scene_errors for checked in (scene, *strip_scenes)),
        )
        for strip_scene in strip_scenes:
            load_pipeline(strip_scene)
    except RenderFlowError as error:
        job.error_message = str(error)
        run_on_main_thread(partial(_bypass_strips, scene))  # an engine change updates the viewports
    else:
        job.is_scene_checked = True
        if warning:
            print(f"RenderFlow: {warning}")


def end_edit_render() -> None:
    """Restore the settings that `begin_edit_render` has overridden."""
    while _pending_overrides:
        run_on_main_thread(_pending_overrides.pop().close)


def _bypass_strips(scene: bpy.types.Scene) -> None:
    """Make Blender call the engine for `scene` itself, which requires a camera."""
    overrides = ExitStack()
    _pending_overrides.append(overrides)
    camera = scene.camera or next((member for member in bpy.data.objects if member.type == "CAMERA"), None)
    overrides.enter_context(override_properties(lambda: scene, camera=camera))
    overrides.enter_context(
        override_properties(lambda: scene.render, engine=ENGINE_ID, use_sequencer=False, use_compositing=False)
    )
