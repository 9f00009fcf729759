"""Check a scene, and render its frames one by one such that its scripts and simulations see a Render Animation."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import bpy

from ...blender_addon.render.active_renders import is_nested_render
from ...blender_addon.render.final import RenderJobState, activate_job, get_active_job
from ...blender_addon.render.planning import find_live_simulations
from ...capture.blend_files import run_render
from ...capture.console import suppress_blender_output
from ...capture.overrides import override_properties
from ...capture.scene import checks
from ...capture.scene.scripts import FRAME_CHANGE_EVENTS, suspend_user_handlers
from ...capture.scene.sequencer import find_strip_scenes, format_sequencer_notice, is_sequencer_active, iterate_shots
from ...capture.scene.simulations import show_in_viewport
from ...errors import MESSAGE_PREFIX, RenderFlowError


def check_scene(scene: bpy.types.Scene, frame_numbers: Sequence[int], options: Namespace) -> None:
    """Raise `RenderFlowError` if `frame_numbers` depend on anything missing or blocked, and announce the sequencer."""
    with suppress_blender_output():
        warning = checks.check_scene(
            scene,
            frame_numbers,
            are_scripts_blocked=not options.run_scripts,
            ignore_errors=scene.renderflow.ignore_scene_errors,
            with_audio=options.format == "mp4" and scene.render.ffmpeg.audio_codec != "NONE",
        )
    scene.renderflow.ignore_scene_errors = True  # encoding a video enables the sequencer, with any disabled strips
    if is_sequencer_active(scene):
        _print_warning(format_sequencer_notice(scene))
    if warning:
        _print_warning(warning)


def select_cycles(scene: bpy.types.Scene) -> None:
    """Make `scene` and the scenes of its strips render with Cycles, at the keyframe sample count."""
    strip_scenes = find_strip_scenes(scene)
    for rendered_scene in (scene, *strip_scenes):
        rendered_scene.render.engine = "CYCLES"
        rendered_scene.cycles.samples = rendered_scene.renderflow.keyframe_samples or rendered_scene.cycles.samples
        # A File Output node would overwrite the files that it wrote during the RenderFlow render.
        rendered_scene.render.use_compositing = False
    scene.render.use_sequencer = bool(strip_scenes) or scene.camera is None


@contextmanager
def open_scene_renderer(scene: bpy.types.Scene, frame_numbers: Sequence[int]) -> Iterator[Callable[[int], None]]:
    """Yield a function that renders one of `frame_numbers` into Render Result, as part of the current job.

    `check_scene` must have passed. The function suppresses Blender's output, and prints the job's warnings.
    """
    for rendered_scene in (scene, *find_strip_scenes(scene)):
        if find_live_simulations(rendered_scene):
            show_in_viewport(rendered_scene)
    warnings: list[str] = []  # standard error is suppressed during a render
    with activate_job(get_active_job() or RenderJobState()) as job:
        job.is_scene_checked = job.simulates_for_any_engine = True
        job.on_warning = warnings.append
        yield partial(_render_frame, scene, job, frame_numbers, warnings)


def _render_frame(
    scene: bpy.types.Scene, job: RenderJobState, frame_numbers: Sequence[int], warnings: list[str], frame_number: int
) -> None:
    """Render `frame_number`. Only the first of `frame_numbers` calls `render_init`, and the last `render_complete`."""
    skipped_events = []
    if not is_sequencer_active(scene):  # each frame of a scene strip is a render of its own
        skipped_events += ["render_init"] if frame_number != frame_numbers[0] else []
        skipped_events += ["render_complete"] if frame_number != frame_numbers[-1] else []
    try:
        with suppress_blender_output(), suspend_user_handlers(skipped_events):
            job.step_simulations(scene, frame_number)
            scene.frame_current = frame_number  # unlike `frame_set`, this leaves the handlers to the render
            if job.on_passes and _hides_camera(scene, frame_number):
                with override_properties(lambda: scene.render, use_sequencer=False, use_compositing=False):
                    _run_render(job)
            _run_render(job)
    finally:
        while warnings:
            _print_warning(warnings.pop(0))


def _hides_camera(scene: bpy.types.Scene, frame_number: int) -> bool:
    """Return whether `scene` has a camera, but its sequencer renders no scene at `frame_number`."""
    return bool(scene.camera) and is_sequencer_active(scene) and not any(iterate_shots(scene, [frame_number]))


def _run_render(job: RenderJobState) -> None:
    """Run Render Image without the frame change that follows it, and raise the error of any scene that it includes."""
    with ExitStack() as cleanup:

        def suspend_frame_change(*_: object) -> None:
            if not is_nested_render():
                cleanup.enter_context(suspend_user_handlers(FRAME_CHANGE_EVENTS))

        # First in the list, because the add-on's own handler ends the nested render.
        bpy.app.handlers.render_complete.insert(0, suspend_frame_change)
        cleanup.callback(bpy.app.handlers.render_complete.remove, suspend_frame_change)
        run_render()
    if job.error_message:  # the sequencer continues with an empty strip
        raise RenderFlowError(job.error_message)


def _print_warning(message: str) -> None:
    print(MESSAGE_PREFIX + message, file=sys.stderr, flush=True)
