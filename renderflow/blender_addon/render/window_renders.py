"""Run the Cycles renders that a temporal window lacks, and cache them for later frames."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import NamedTuple

import bpy

from ...capture.frame import capture_frame, capture_image, release_denoiser
from ...capture.scene.motion import SceneMotion
from ...capture.session import CyclesSession
from ...core.common.frame import ChwArray
from ...core.common.render_request import RenderPurpose
from ...core.pipeline import Pipeline
from ...core.render.disk_cache import evict_frames_before, release_unused_pages
from ...core.render.pass_cache import PassCache
from ...core.render.progress import EtaEstimator
from ...core.render.sampling_level import SamplingLevel
from ...core.render.timeline import TemporalWindow
from .camera_motion import add_camera_motion, needs_vector_pass
from .layer_passes import has_processed_passes, read_layer_passes, read_user_passes
from .look_ahead import render_probe
from .planning import get_guide_request, get_keyframe_request
from .shared_keyframes import SharedKeyframes
from .window_passes import WindowPasses, filters_keyframes


class CaptureContext(NamedTuple):
    """What all Cycles renders during one frame's turn have in common."""

    session: CyclesSession
    current_frame: int
    report_status: Callable[[str], None]  # receives the name of each step
    keeps_frame: Callable[[int], bool]  # whether the `Frame` of a frame number is needed, for a passes file
    with_probes: bool  # whether each guide from `current_frame` on gets a probe

    @property
    def needs_frame(self) -> bool:
        """Whether the current frame's output needs more than Cycles' image and the user's passes."""
        depsgraph = self.session.depsgraph
        return self.keeps_frame(self.current_frame) or has_processed_passes(depsgraph.scene, depsgraph.view_layer)


class WindowRenders:
    """The guides, keyframes and passes of one view layer. A guide that another level has sized is rendered again."""

    def __init__(
        self,
        pipeline: Pipeline,
        keyframe_directory: Path | None,
        eta_estimator: EtaEstimator,
        motion: SceneMotion,
        *,
        with_motion: bool,
    ) -> None:
        self.renderer = pipeline.create_sequence_renderer(bpy.app.tempdir)
        self.motion = motion
        self.pass_cache = PassCache(bpy.app.tempdir)
        self.passes = WindowPasses(pipeline.device)
        self.probes = PassCache(bpy.app.tempdir)
        self.plain_image: ChwArray | None = None  # of the latest window, if its level is plain
        self._shared_keyframes = keyframe_directory and SharedKeyframes(keyframe_directory, pipeline)
        self._pipeline, self._eta_estimator, self._with_motion = pipeline, eta_estimator, with_motion
        self._guide_levels: dict[int, SamplingLevel] = {}
        self._guide_divisor = 0  # of the latest level

    def list_missing_renders(self, window: TemporalWindow, level: SamplingLevel) -> set[tuple[int, RenderPurpose]]:
        """Return the frame number and the purpose of each render that `window` lacks at `level`."""
        missing_renders = set(self.renderer.get_missing_renders(window))
        for frame_number in window.frame_range:
            cached_level = self._guide_levels.get(frame_number, level)
            if cached_level.guide_divisor != level.guide_divisor or level.is_plain or cached_level.is_plain:
                missing_renders.add((frame_number, "guide"))
        return missing_renders

    def capture_windows(self, context: CaptureContext, windows: Sequence[TemporalWindow], level: SamplingLevel) -> None:
        """Render what `windows` lack, in frame order. The caller must return the session to its frame."""
        missing_renders = {render for window in windows for render in self.list_missing_renders(window, level)}
        if windows[0].frame_number == context.current_frame and not self._has_output_passes(context):
            missing_renders.add((context.current_frame, "guide"))
        self.plain_image = None
        if level.guide_divisor != self._guide_divisor:
            self._guide_divisor = level.guide_divisor
            self._eta_estimator.forget_steps("guide")
        for frame_number, purpose in sorted(missing_renders):  # a keyframe sorts after its frame's guide
            release_unused_pages()
            context.report_status(f"{purpose.capitalize()} {frame_number}")
            with self._eta_estimator.time_step(purpose):
                context.session.set_frame(frame_number)
                if purpose == "keyframe":
                    self._capture_keyframe(context.session, frame_number)
                    continue
                if context.with_probes and frame_number >= context.current_frame:
                    self.probes.store(frame_number, render_probe(context.session))
                if level.is_plain and not context.needs_frame:
                    self._capture_plain_frame(context.session, frame_number, level)
                else:
                    self._capture_guide(context, frame_number, level)

    def evict_before(self, window: TemporalWindow) -> None:
        """Release what neither `window` nor a later window needs."""
        self.renderer.evict_before(window)
        self.passes.evict_before(window)
        self.pass_cache.evict_before(window.frame_number)
        self.probes.evict_before(window.frame_number)
        evict_frames_before(self._guide_levels, window.frame_range.start)
        if self._shared_keyframes:
            self._shared_keyframes.evict_before(window.frame_range.start)

    def _has_output_passes(self, context: CaptureContext) -> bool:
        """A frame that a retimed strip requests out of order may have been evicted, or cached without its `Frame`."""
        frame_number = context.current_frame
        if frame_number not in self.pass_cache:
            return False
        return not context.keeps_frame(frame_number) or self.pass_cache.load(frame_number).frame is not None

    def _capture_plain_frame(self, session: CyclesSession, frame_number: int, level: SamplingLevel) -> None:
        """Render the frame as Cycles does, without G-buffers or the network."""
        with self._eta_estimator.time_full_render():
            self.plain_image = capture_image(session, get_guide_request(session, level))
        self.pass_cache.store(frame_number, read_user_passes(session))
        self.passes.discard_guide(frame_number)
        self._guide_levels[frame_number] = level

    def _capture_guide(self, context: CaptureContext, frame_number: int, level: SamplingLevel) -> None:
        """Render a guide, and cache its output passes."""
        session, keep_frame = context.session, context.keeps_frame(frame_number)
        request = get_guide_request(session, level)
        with_world = keep_frame or request.purpose == "gbuffers"
        # For motion vectors, Cycles evaluates the next frame.
        with_motion = self._with_motion and (keep_frame or not level.is_plain)
        with_vector_pass = with_motion and needs_vector_pass(session, self.motion)
        with self._eta_estimator.time_full_render() if level.guide_divisor == 1 else nullcontext():
            frame = capture_frame(session, request, with_world=with_world, with_motion=with_vector_pass)
        if with_motion and not with_vector_pass:
            frame = add_camera_motion(session, frame)
        self.pass_cache.store(frame_number, read_layer_passes(session, frame), frame if keep_frame else None)
        self.passes.add_guide(session, frame)
        self._guide_levels[frame_number] = level
        # Paper mode cannot validate a cached keyframe: without indirect light, it would miss off-screen changes.
        if self._shared_keyframes and frame.guide and level.keyframe_interval:
            self._shared_keyframes.add_guide(session, level)
        release_denoiser(session)  # after every read of the session's passes
        if level.is_plain:
            self.plain_image = self._pipeline.render(frame)
        else:
            self.renderer.add_guide(frame_number, frame)

    def _capture_keyframe(self, session: CyclesSession, frame_number: int) -> None:
        """Load a keyframe from the keyframe cache, or render it and store it there."""
        cache_entry = self._shared_keyframes.open_entry(session) if self._shared_keyframes else None
        if cache_entry and self.passes.load_keyframe(session, cache_entry) and self.renderer.load_keyframe(cache_entry):
            return
        request, is_filtered = get_keyframe_request(session), filters_keyframes(session)
        with self._eta_estimator.time_full_render():
            frame = capture_frame(session, request, with_world=False, with_motion=False, with_noisy_pass=is_filtered)
        self.passes.add_keyframe(session, frame, cache_entry)
        release_denoiser(session)
        self.renderer.add_keyframe(frame_number, frame, cache_entry)
