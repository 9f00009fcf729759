"""Run the final render of one view layer: a single frame, or the next frame of a sequence."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import bpy

from ...capture.frame import capture_frame, capture_image, release_denoiser
from ...capture.passes import has_shadow_catcher, remove_internal_passes
from ...capture.scene.checks import check_scene
from ...capture.scene.motion import SceneMotion
from ...capture.scene.scripts import FRAME_CHANGE_EVENTS, has_user_handlers
from ...capture.scene.sequencer import get_passes_layers, iterate_shots
from ...capture.scene.simulations import SimulationStepper
from ...capture.session import CyclesSession
from ...core.common.frame import Frame
from ...core.common.render_request import RenderRequest
from ...core.render.progress import EtaEstimator, format_remaining_time, format_time_saved
from ...core.render.timeline import Timeline
from ...errors import RenderFlowError, translate_import_errors
from ..device_status import report_device_warnings
from ..preferences import get_memory_limit
from ..settings import ENGINE_ID, get_model_and_device
from .active_renders import get_edit_render, get_output_scene
from .layer_passes import has_processed_passes, read_layer_passes, read_user_passes
from .mattes import Mattes, capture_mattes, record_sample_counts
from .planning import find_live_simulations, get_guide_request, get_keyframe_request, get_still_request
from .saved_files import prepare_frame_save
from .speed_report import format_measurement, set_speed_report

if TYPE_CHECKING:
    from ...core.pipeline import Pipeline
    from .sequence import LayerSequence


# The scene's UID, the view layer's name, and the camera's name if a scene strip can override the camera.
SequenceKey = tuple[int, str, str]


@dataclass
class RenderJobState:
    """The state that persists from one frame of a render job to the next.

    Each render that Blender starts gets a new default job. A script can group renders with `activate_job`.
    """

    frame_numbers: list[int] | None = None  # if set, Render Image renders frames of this sequence instead of stills
    metadata: dict[str, str] = field(default_factory=dict)  # added to the saved files
    # Called per frame with the view layer's name and its captured passes, including the world.
    on_passes: Callable[[str, Frame], None] | None = None
    on_warning: Callable[[str], None] | None = None  # called in addition to Blender's report
    is_scene_checked: bool = False  # whether the job has passed `check_scene`
    simulates_for_any_engine: bool = False  # whether simulations are also stepped in scenes that Cycles renders
    is_measurement: bool = False  # whether Render Image renders a frame of a sequence, and reports its speed
    error_message: str = ""  # of a scene strip or a handler, for which Blender would not stop
    sequences: dict[SequenceKey, "LayerSequence"] = field(default_factory=dict)
    used_sequence_keys: set[SequenceKey] = field(default_factory=set)  # since `release_unused_sequences`
    eta_estimators: list[EtaEstimator] = field(default_factory=list)  # of all sequences, including released ones
    steppers: dict[int, SimulationStepper] = field(default_factory=dict)  # by scene UID

    def step_simulations(self, scene: bpy.types.Scene, frame_number: int) -> None:
        """Advance the unbaked simulations of `scene` to `frame_number`, through every frame that the job skips."""
        is_included = self.simulates_for_any_engine or scene.render.engine == ENGINE_ID
        if is_included and not scene.renderflow.has_baked_simulations:
            if scene.session_uid not in self.steppers:
                self.steppers[scene.session_uid] = SimulationStepper(scene)
            self.steppers[scene.session_uid].step_to(scene, frame_number)

    def release_unused_sequences(self) -> None:
        """Release the sequences that have rendered no frame since the previous call, such as those of past strips."""
        self.sequences = {key: value for key, value in self.sequences.items() if key in self.used_sequence_keys}
        self.used_sequence_keys.clear()

    def format_time_left(self) -> str:
        """Return the estimated remaining time for display, or an empty string if it is not known yet."""
        sequences = list(self.sequences.values())  # a copy, because the UI thread calls this during the render
        return format_remaining_time([sequence.eta_estimator for sequence in sequences])

    def format_time_saved(self) -> str:
        """Return the time saved against Cycles for display, or an empty string if it is not known."""
        return format_time_saved(self.eta_estimators)


_job_stack = [RenderJobState()]  # the first entry is the default job
queued_jobs: list[RenderJobState] = []  # each becomes the default job of a render that Blender starts


def get_current_job() -> RenderJobState:
    return _job_stack[-1]


def get_active_job() -> RenderJobState | None:
    """Return the job of the innermost `activate_job` block, if there is one."""
    return _job_stack[-1] if len(_job_stack) > 1 else None


def reset_default_job() -> None:
    _job_stack[0] = queued_jobs.pop() if queued_jobs else RenderJobState()


@contextmanager
def activate_job(job: RenderJobState) -> Iterator[RenderJobState]:
    """Make all renders inside the `with` block share `job`. The scene must not be edited between them."""
    _job_stack.append(job)
    try:
        yield job
    finally:
        _job_stack.pop()


def load_pipeline(scene: bpy.types.Scene) -> "Pipeline":
    """Load the render pipeline with the scene's model and device."""
    with translate_import_errors():
        from ...core.pipeline import Pipeline  # imported lazily, so that the add-on can be enabled without torch
    return Pipeline(*get_model_and_device(scene), online=bpy.app.online_access, memory_limit=get_memory_limit())


def render_layer(session: CyclesSession) -> None:
    """Render the session's view layer at the current frame, and write its result and metadata."""
    job, scene = get_current_job(), session.depsgraph.scene
    if job.error_message:
        raise RenderFlowError(job.error_message)
    if scene not in bpy.data.scenes.values():  # Freestyle creates a scene for the strokes of each frame
        # Strokes only emit light, so they need neither the denoiser nor the network.
        session.render_samples(get_keyframe_request(session).sample_count, scene.cycles.seed, denoise=False)
        session.write_result({"Combined": session.read_noisy_image()})
        return
    if get_guide_request(session).purpose == "gbuffers" and has_shadow_catcher(session.depsgraph):
        raise RenderFlowError(
            "shadow catchers are not supported in paper mode: guide samples must be at least 1, got 0"
        )
    if not job.is_scene_checked:
        _check_output_scene(session, job)
        report_device_warnings(session)
    output_scene = get_output_scene() or scene
    saves_passes = job.on_passes and session.depsgraph.view_layer in get_passes_layers(
        output_scene, output_scene.frame_current
    )
    on_passes = job.on_passes if saves_passes else None
    # A retimed strip can show a subframe, which has no neighbors on the timeline.
    try:
        if _get_output_frames(session, job) and not scene.frame_subframe:
            _render_sequence_frame(session, job, on_passes)
        else:
            _render_still(session, on_passes)
    finally:
        remove_internal_passes(session)
    for key, value in job.metadata.items():
        session.add_metadata(key, value)
    prepare_frame_save(session)


def _get_output_frames(session: CyclesSession, job: RenderJobState) -> Sequence[int]:
    """Return the remaining frame numbers of the output scene's sequence: none if the job renders stills."""
    if job.frame_numbers:
        return job.frame_numbers
    edit_render = get_edit_render()
    is_edit_animation = edit_render and edit_render.may_be_animation and not get_active_job()
    if not (session.engine.is_animation or is_edit_animation):
        return []
    scene = edit_render.scene if edit_render else session.depsgraph.scene
    return range(scene.frame_current, scene.frame_end + 1, scene.frame_step)


def _check_output_scene(session: CyclesSession, job: RenderJobState) -> None:
    """Raise `RenderFlowError` if any frame of the job depends on something that is missing or blocked."""
    scene = get_output_scene() or session.depsgraph.scene
    warning = check_scene(
        scene,
        _get_output_frames(session, job) or [scene.frame_current],
        are_scripts_blocked=bpy.app.autoexec_fail,
        ignore_errors=scene.renderflow.ignore_scene_errors or session.scene.renderflow.ignore_scene_errors,
    )
    if warning:
        _report_warning(session, warning)
    job.is_scene_checked = True


def _render_still(session: CyclesSession, on_passes: Callable[[str, Frame], None] | None) -> None:
    """Render the current frame from its guide alone."""
    set_speed_report(session.depsgraph.scene, [])
    pipeline = load_pipeline(session.scene)  # first, so that an invalid model fails before Cycles runs
    request = get_still_request(session)
    saves_passes = on_passes is not None
    if not saves_passes and _is_plain_still(session, request):
        session.write_result({"Combined": capture_image(session, request), **read_user_passes(session)})
        record_sample_counts(session, request.sample_count, Mattes())
        return
    with_world = saves_passes or request.purpose == "gbuffers"
    # For motion vectors, Cycles evaluates the adjacent frames.
    with_motion = saves_passes and not (
        has_user_handlers(FRAME_CHANGE_EVENTS) or find_live_simulations(session.depsgraph.scene)
    )
    frame = capture_frame(session, request, with_world=with_world, with_motion=with_motion)
    if on_passes:
        on_passes(session.layer_name, frame)
    from .window_passes import WindowPasses  # imports torch

    layer_passes, mattes, passes = read_layer_passes(session, frame), Mattes(), WindowPasses(pipeline.device)
    passes.add_guide(session, frame)
    if request.sample_count < get_keyframe_request(session).sample_count:
        mattes = capture_mattes(session, request.sample_count, SceneMotion(session.depsgraph.scene))
    record_sample_counts(session, request.sample_count, mattes)
    release_denoiser(session)
    remove_internal_passes(session)  # frees their memory for the network
    _report_status(session, "Network")
    window = Timeline(0, has_neighbors=False).get_window(session.scene.frame_current)
    passes.write_result(session, window, pipeline.render(frame), layer_passes, mattes)


def _is_plain_still(session: CyclesSession, request: RenderRequest) -> bool:
    """Return whether the guide is Cycles' own denoised image. The network would add time and memory, but no quality."""
    return (
        session.scene.renderflow.auto_guide_samples
        and request.denoise
        and request.sample_count >= get_keyframe_request(session).sample_count
        and not has_processed_passes(session.depsgraph.scene, session.depsgraph.view_layer)
    )


def _render_sequence_frame(
    session: CyclesSession, job: RenderJobState, on_passes: Callable[[str, Frame], None] | None
) -> None:
    """Render the current frame with the view layer's `LayerSequence`, which its first frame creates."""
    scene, edit_render = session.depsgraph.scene, get_edit_render()
    key = scene.session_uid, session.layer_name, session.camera.name_full if edit_render else ""
    if key not in job.sequences:
        pipeline = load_pipeline(scene)
        from .sequence import LayerSequence  # imports torch

        frame_numbers = _get_output_frames(session, job)
        if edit_render:
            shots = iterate_shots(edit_render.scene, frame_numbers)
            frame_numbers = [number for shot_scene, numbers in shots if shot_scene == scene for number in numbers]
        job.sequences[key] = LayerSequence(session, pipeline, frame_numbers)
        job.eta_estimators.append(job.sequences[key].eta_estimator)
    job.used_sequence_keys.add(key)
    sequence = job.sequences[key]
    sequence.render_frame(session, partial(_report_status, session), partial(_report_warning, session), on_passes)
    if job.is_measurement:
        set_speed_report(scene, format_measurement(session, sequence, job.eta_estimators))
    else:
        set_speed_report(scene, [job.format_time_saved()])


def _report_warning(session: CyclesSession, message: str) -> None:
    session.engine.report({"WARNING"}, message)
    if on_warning := get_current_job().on_warning:
        on_warning(message)


def _report_status(session: CyclesSession, step_name: str) -> None:
    fields = ["RenderFlow", step_name, get_current_job().format_time_left()]
    session.engine.update_stats("", " | ".join(filter(None, fields)))
