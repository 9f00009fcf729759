"""Render a sequence frame by frame, and keep what was rendered ahead consistent with the scene's scripts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import bpy

from ...capture.scene.motion import SceneMotion
from ...capture.scene.scripts import (
    FRAME_CHANGE_EVENTS,
    PER_FRAME_EVENTS,
    has_user_handlers,
    suspend_user_handlers,
)
from ...capture.session import CyclesSession
from ...core.common.frame import ChwArray, Frame
from ...core.pipeline import Pipeline
from ...core.render.progress import EtaEstimator
from ...core.render.sampling_level import PLAIN_LEVEL, SamplingLevel
from ...core.render.timeline import TemporalWindow
from ...files import require_writable
from .level_planner import LevelPlanner
from .look_ahead import Probe, are_probes_equal, has_python_drivers, render_probe, uses_adjacent_frames
from .mattes import Mattes, capture_mattes, record_sample_counts
from .planning import (
    build_timeline,
    find_live_simulations,
    get_fixed_level,
    get_guide_request,
    get_keyframe_request,
    get_pattern_sample_count,
)
from .window_renders import CaptureContext, WindowRenders

SCRIPT_WARNING = "{restriction} from frame {frame_number} on, because a script changes the scene during the render"
UNBAKED_WARNING = "{restriction}, because these simulations are not baked to disk: {names}. Bake them for {benefit}"


class LayerSequence:
    """Renders one view layer, from the first frame of a render job to the last.

    Scripts' handlers are suspended while other frames are evaluated, so they run as they do with Cycles. If a frame
    then differs at its turn from what was rendered ahead, the sequence continues without later frames.
    """

    def __init__(self, session: CyclesSession, pipeline: Pipeline, frame_numbers: Sequence[int]) -> None:
        scene = session.depsgraph.scene
        # A persistent Cycles session would miss the edits since its last render, as a frame change clears the updates.
        session.restart()
        cache_directory = scene.renderflow.keyframe_folder
        self._keyframe_directory = Path(bpy.path.abspath(cache_directory)) if cache_directory else None
        if self._keyframe_directory:
            require_writable(self._keyframe_directory)
        self._pipeline, self._frame_numbers = pipeline, frame_numbers
        self._has_python_drivers = has_python_drivers(scene)
        self.eta_estimator = EtaEstimator()
        self.window: TemporalWindow | None = None  # of the latest frame
        unbaked_names = find_live_simulations(scene)
        self._reset(session, can_look_ahead=not unbaked_names)
        self._pending_warning = ""
        if unbaked_names:
            benefit = "higher speed" if self.level.is_plain else "higher quality and speed"
            names = ", ".join(unbaked_names)
            self._pending_warning = UNBAKED_WARNING.format(restriction=self._restriction, names=names, benefit=benefit)

    @property
    def _can_look_ahead(self) -> bool:
        return self._timeline.simulation_start is None

    @property
    def _restriction(self) -> str:
        return "every frame takes all samples" if self.level.is_plain else "only past frames are used"

    def render_frame(
        self,
        session: CyclesSession,
        report_status: Callable[[str], None],
        report_warning: Callable[[str], None],
        on_passes: Callable[[str, Frame], None] | None,
    ) -> None:
        """Render the session's current frame, and write it as the layer's result.

        `report_status` receives the name of each step. `on_passes` receives the layer's name and the frame's passes.
        """
        current_frame = session.scene.frame_current

        def keeps_frame(frame_number: int) -> bool:
            return on_passes is not None and (frame_number == current_frame or frame_number in self._frame_numbers)

        session.pattern_sample_count = get_pattern_sample_count(session)
        context = CaptureContext(session, current_frame, report_status, keeps_frame, with_probes=False)
        window = self.window = self._capture_window(context)
        if self._pending_warning:
            report_warning(self._pending_warning)
            self._pending_warning = ""
        with self.eta_estimator.time_step("frame"):
            mattes = self._capture_mattes(session, window)
            report_status("Network")
            layer_passes, frame = self.renders.pass_cache.load(window.frame_number)
            image, saved_passes = self._render_image(window, frame if on_passes else None)
            if on_passes and saved_passes:
                on_passes(session.layer_name, saved_passes)
            self.renders.passes.write_result(session, window, image, layer_passes, mattes)

    def _capture_mattes(self, session: CyclesSession, window: TemporalWindow) -> Mattes:
        """Render the current frame's mattes if they are needed, and record its sample counts."""
        guide_samples = get_guide_request(session, self.level).sample_count
        mattes = Mattes() if self.level.is_plain else capture_mattes(session, guide_samples, self.renders.motion)
        keyframe_samples = get_keyframe_request(session).sample_count if window.keyframes else 0
        frame_samples = keyframe_samples if window.frame_number in window.keyframes else guide_samples
        record_sample_counts(
            session, frame_samples, mattes, guide_samples=guide_samples, keyframe_samples=keyframe_samples
        )
        return mattes

    def _render_image(self, window: TemporalWindow, frame: Frame | None) -> tuple[ChwArray, Frame | None]:
        """Return the image of `window`, and the passes to save for it if its guide `frame` is given."""
        if self.renders.plain_image is not None:
            return self.renders.plain_image, frame
        if frame:
            return self.renders.renderer.render_with_passes(window, frame)
        return self.renders.renderer.render(window), None

    def _reset(self, session: CyclesSession, *, can_look_ahead: bool) -> None:
        """Plan the frames from the current one on, with empty caches."""
        scene, view_layer = session.depsgraph.scene, session.depsgraph.view_layer
        self._timeline = build_timeline(scene, view_layer)
        if not can_look_ahead:
            self._timeline = replace(self._timeline, simulation_start=scene.frame_current)
        self.renders = WindowRenders(
            self._pipeline, self._keyframe_directory, self.eta_estimator, SceneMotion(scene), with_motion=can_look_ahead
        )
        fixed_level = get_fixed_level(scene, view_layer)
        self.level = fixed_level or PLAIN_LEVEL  # of the latest frame. A test needs later frames
        is_measured = can_look_ahead and not fixed_level
        self.planner = LevelPlanner(self._timeline, self.renders, self.eta_estimator) if is_measured else None
        self._estimated_level: SamplingLevel | None = None
        self._previous_frame_number = scene.frame_current - 1

    def _capture_window(self, context: CaptureContext) -> TemporalWindow:
        """Render what the window of the current frame lacks, discard what a script has outdated, and return it."""
        session, frame_number = context.session, context.current_frame
        if not (self._can_look_ahead and (self._has_python_drivers or has_user_handlers(PER_FRAME_EVENTS))):
            return self._capture_missing_renders(context)

        # The handlers run where Cycles' own render of the frame would call them.
        skipped_events = () if uses_adjacent_frames(session) else FRAME_CHANGE_EVENTS
        with suspend_user_handlers(skipped_events):
            probe = render_probe(session)
        with suspend_user_handlers(FRAME_CHANGE_EVENTS):
            if frame_number not in self.renders.pass_cache or self._matches_probe(frame_number, probe):
                window = self._capture_missing_renders(context._replace(with_probes=True))
                if self._matches_probe(frame_number, probe):
                    return window
            is_scene_intact = are_probes_equal(render_probe(session), probe)

        self._reset(session, can_look_ahead=False)
        session.pattern_sample_count = get_pattern_sample_count(session)
        self._pending_warning = SCRIPT_WARNING.format(restriction=self._restriction, frame_number=frame_number)
        if not is_scene_intact:  # a frame change has reset an animated value that a handler overrides
            session.engine.frame_set(frame_number, 0)
        with suspend_user_handlers(skipped_events if is_scene_intact else ()):
            return self._capture_missing_renders(context)

    def _matches_probe(self, frame_number: int, probe: Probe) -> bool:
        """Return whether the cached guide of `frame_number` shows the same scene as `probe`."""
        probes = self.renders.probes
        return frame_number in probes and are_probes_equal(probes.load(frame_number).layer_passes, probe)

    def _capture_missing_renders(self, context: CaptureContext) -> TemporalWindow:
        """Select the current frame's level, render what its window lacks, and return to that frame."""
        try:
            if self.planner:
                self.level = self.planner.get_level(context)
            window = self._advance_to(context.current_frame)
            self.renders.capture_windows(context, [window], self.level)
            if self.planner and self.planner.has_untested_light(window):
                self.level = PLAIN_LEVEL
                window = self._plan_window(context.current_frame)
                self.renders.capture_windows(context, [window], self.level)
        finally:
            context.session.set_frame(context.current_frame)
        return window

    def _advance_to(self, frame_number: int) -> TemporalWindow:
        """Return the window of `frame_number`. Without look-ahead, no frame before a skipped one is used."""
        if not self._can_look_ahead and frame_number != self._previous_frame_number + 1:
            self._timeline = replace(self._timeline, simulation_start=frame_number)
        self._previous_frame_number = frame_number
        window = self._plan_window(frame_number)
        self.renders.evict_before(window)
        if self.level != self._estimated_level:
            self._estimated_level = self.level
            self.eta_estimator.plan_steps(
                [number for number in self._frame_numbers if number >= frame_number],
                self.level.keyframe_interval,
                lambda number: self.renders.list_missing_renders(self._plan_window(number), self.level),
            )
        return window

    def _plan_window(self, frame_number: int) -> TemporalWindow:
        return self.renders.renderer.plan_window(self.level.apply(self._timeline), frame_number)
