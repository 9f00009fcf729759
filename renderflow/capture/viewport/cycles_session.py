"""Drive Cycles' viewport session, and match each of its images with the frame that it shows.

Cycles draws its latest image without saying which view it belongs to. But each call either accepts the current state,
which cancels the work on the previous one, or declines it. So an image belongs to the last accepted state if it
differs from the image that was drawn when that state was accepted.
"""

import math
import time
from functools import cached_property
from typing import NamedTuple

import bpy
import numpy as np
from bpy.types import Context, Depsgraph, RenderEngine

from cycles import engine as cycles_engine

from ...core.common.frame import HwcArray
from ...core.viewport.frame import (
    DENOISING_START_SAMPLE,
    MAX_NAVIGATION_SAMPLES,
    CyclesViewportImage,
    SceneLighting,
    ViewportFrame,
    detect_block_size,
)
from ...errors import RenderFlowError
from ..session import HAS_DENOISER
from .engine_state import CyclesStatus, EngineState
from .offscreen_target import OffscreenTarget
from .view_region import ViewRegion, get_view_region

RESTART_TIMEOUT = 0.25  # seconds; if Cycles still reports done after this, the change did not restart it
RESIZE_DELAY = 0.22  # seconds; Cycles ignores a new size for 0.2 s, counted from the draw after a restart
MIN_SAMPLE_GROWTH = 1.5  # an image is read only once the sample count has grown by this factor
GREEN_CHANNEL = 1


class DrawContext(NamedTuple):
    """The arguments of an engine's viewport callback. None of them is valid after the callback returns."""

    engine: RenderEngine
    context: Context
    depsgraph: Depsgraph


class ViewportState(NamedTuple):
    """What determines Cycles' image: the view, and the scene revision."""

    view: ViewRegion
    lighting: SceneLighting


class CyclesViewportSession:
    """A Cycles viewport session on the add-on's engine. If `error_message` is set, only `draw_to_screen` works."""

    def __init__(self, draw_context: DrawContext) -> None:
        engine, context, _ = draw_context
        self.status = CyclesStatus(0)
        self.error_message = ""
        self._engine_state = None
        try:
            self._engine_state = EngineState(engine)
        except RenderFlowError as error:
            self.error_message = str(error)
        cycles_engine.create(engine, bpy.data, context.region, context.space_data, context.region_data)
        self._use_denoising = False
        self._accepted_state: ViewportState | None = None  # what Cycles renders; None if that is unknown
        self._accepted_frame: ViewportFrame | None = None  # of the accepted state
        self._accepted_time = 0.0
        self._last_image: CyclesViewportImage | None = None  # of the accepted state
        self._delivered_lighting: SceneLighting | None = None  # of the last image of any state
        self._last_probe: HwcArray = np.empty(0)  # of the last image, or of the stale one when the state was accepted
        self._synced_views: list[ViewRegion | None] = []  # one per accepted update since the last draw
        self._has_unsynced_edits = False
        self._region_size: tuple[int, int] | None = context.region.width, context.region.height  # None while resizing
        self._resize_attempts: list[tuple[ViewportState, float]] = []  # with their times

    @property
    def seconds_since_accepted(self) -> float:
        """The time that Cycles has had for its current state."""
        return time.monotonic() - self._accepted_time

    def is_rendering(self, state: ViewportState) -> bool:
        return self._accepted_state == state and not self._has_unsynced_edits

    def has_image_of_revision(self, lighting: SceneLighting) -> bool:
        """Return whether Cycles has delivered an image of the revision with `lighting`, from any view."""
        return self._delivered_lighting is lighting

    def set_paused(self, engine: RenderEngine, is_paused: bool) -> None:
        """Stop or resume sampling. Only Blender 5.3 and later call this, through the engine."""
        cycles_engine.view_pause(engine, is_paused)

    def has_image(self, state: ViewportState) -> bool:
        """Return whether Cycles has delivered an image of `state`. From then on, it requests redraws itself."""
        return self.is_rendering(state) and self._last_image is not None

    def handle_update(self, draw_context: DrawContext, *, use_denoising: bool) -> None:
        """Apply the add-on's sampling settings to the evaluated scene, and synchronize it with Cycles."""
        engine, context, depsgraph = draw_context
        self._use_denoising = use_denoising and HAS_DENOISER
        settings: dict[str, object] = {"preview_pause": False, "use_preview_denoising": self._use_denoising}
        if self._use_denoising:
            settings["preview_denoising_start_sample"] = DENOISING_START_SAMPLE
            # Not the scene's choice: DLSS ignores the start sample, and the network would take its images for samples.
            settings["preview_denoiser"] = "OPENIMAGEDENOISE"
        _set_changed_properties(depsgraph.scene_eval.cycles, **settings)
        _set_changed_properties(depsgraph.scene_eval.render, preview_pixel_size="1")  # `ViewRegion` applies it
        cycles_engine.reset(engine, bpy.data, depsgraph)
        if self._sync_scene(draw_context):
            self._synced_views.append(get_view_region(context, depsgraph))

    def begin_draw(self, draw_context: DrawContext, state: ViewportState) -> None:
        """Reconcile `state` with the updates since the last draw, which may have synchronized an earlier view."""
        if self._synced_views:
            is_view_accepted = self._synced_views[-1] == state.view
            self._synced_views.clear()
            if state != self._accepted_state or not is_view_accepted:
                self._set_accepted_state(None)
                self._submit_state(draw_context, state, None, is_view_accepted=is_view_accepted)

    def draw_to_screen(self, draw_context: DrawContext) -> None:
        """Draw Cycles' image directly, as Cycles' own engine does."""
        engine, context, _ = draw_context
        self._set_accepted_state(None)
        self._synced_views.clear()
        if (context.region.width, context.region.height) != self._region_size:
            self._region_size = None
        if not self._draw_view(draw_context) or self._has_unsynced_edits:
            engine.tag_update()

    def poll_image(
        self, draw_context: DrawContext, state: ViewportState, frame: ViewportFrame
    ) -> CyclesViewportImage | None:
        """Submit `state`, which `frame` shows, and return Cycles' image if it is new. It may be of an earlier state."""
        accepted_state = self._accepted_state
        if state == accepted_state:
            self._accepted_frame = frame
        # Lay the target out for the view that the image shows, unless the region was resized: Cycles reads that size.
        is_same_size = accepted_state and accepted_state.view.region_size == state.view.region_size
        with self._target.bind(accepted_state.view if accepted_state and is_same_size else state.view):
            is_view_accepted = self._draw_view(draw_context)
        # Between accepting a new view and drawing, Cycles may already have rendered that view's first sample.
        is_same_view = accepted_state and accepted_state.view == state.view
        is_ambiguous = is_view_accepted and self.status.sample_count <= 1 and not is_same_view
        image = None
        if accepted_state and self._accepted_frame and not is_ambiguous:
            image = self._read_new_image(accepted_state, self._accepted_frame)
        if not self.is_rendering(state):
            self._submit_state(draw_context, state, frame, is_view_accepted=is_view_accepted)
        return image

    @cached_property
    def _target(self) -> OffscreenTarget:
        """Created on first use, since only draw callbacks have a GPU context."""
        return OffscreenTarget()

    def _read_new_image(self, state: ViewportState, frame: ViewportFrame) -> CyclesViewportImage | None:
        """Read the target at the size of `frame`, unless it holds a stale or barely improved image of `state`."""
        last_image, sample_count, is_done = self._last_image, max(self.status.sample_count, 1), self.status.is_done
        is_minor_update = (
            last_image
            and last_image.frame is frame
            and last_image.is_final == is_done
            and 1 < last_image.sample_count <= sample_count < MIN_SAMPLE_GROWTH * last_image.sample_count
        )
        if state.view != self._target.view or is_minor_update:
            return None
        probe = self._target.read_probe()
        if np.array_equal(probe, self._last_probe, equal_nan=True):  # the status is updated before the image
            has_final_image = last_image and last_image.is_final
            is_unread_final = is_done and self.seconds_since_accepted > RESTART_TIMEOUT and not has_final_image
            is_new_frame = last_image and last_image.frame is not frame
            if not is_unread_final and not is_new_frame:
                return None
        self._last_probe, self._delivered_lighting = probe, state.lighting
        may_have_blocks = sample_count <= MAX_NAVIGATION_SAMPLES and not is_done
        block_size = detect_block_size(probe[..., GREEN_CHANNEL]) if may_have_blocks else 1
        self._last_image = CyclesViewportImage(
            frame,
            self._target.read_pixels(frame.size[::-1]),
            sample_count if block_size == 1 else 1,
            is_denoised=self._use_denoising and (is_done or sample_count >= DENOISING_START_SAMPLE),
            is_final=is_done,
            block_size=block_size,
            downsample_factor=math.prod(state.view.size) / math.prod(frame.size),
        )
        return self._last_image

    def _submit_state(
        self, draw_context: DrawContext, state: ViewportState, frame: ViewportFrame | None, *, is_view_accepted: bool
    ) -> None:
        """Try to make Cycles render `state`. `is_view_accepted` means that it has just accepted that view."""
        is_view_accepted |= self._has_unsynced_edits and self._sync_scene(draw_context)
        with self._target.bind(state.view):
            is_view_accepted |= self._draw_view(draw_context)
        if is_view_accepted and not self._has_unsynced_edits and self._poll_resize(state):
            if state != self._accepted_state:
                self._set_accepted_state(state, frame)
                self._last_probe = self._target.read_probe()
        elif is_view_accepted and self._accepted_state and self._accepted_state.view != state.view:
            self._set_accepted_state(None)

    def _set_accepted_state(self, state: ViewportState | None, frame: ViewportFrame | None = None) -> None:
        self._accepted_state, self._accepted_frame, self._accepted_time = state, frame, time.monotonic()
        self._last_image = None

    def _poll_resize(self, state: ViewportState) -> bool:
        """Return whether Cycles has adopted the region size of `state`, which takes draws over `RESIZE_DELAY`."""
        if state.view.region_size != self._region_size:
            times = [draw_time for drawn_state, draw_time in self._resize_attempts if drawn_state == state]
            times.append(time.monotonic())
            if len(times) > 2 and times[-1] - times[1] > RESIZE_DELAY:
                self._region_size, self._resize_attempts = state.view.region_size, []
            else:
                self._region_size, self._resize_attempts = None, [(state, draw_time) for draw_time in times]
        return self._region_size is not None

    def _draw_view(self, draw_context: DrawContext) -> bool:
        """Let Cycles draw into the bound framebuffer, update `status`, and return whether it accepted the view."""
        engine, context, depsgraph = draw_context
        cycles_engine.view_draw(engine, depsgraph, context.region, context.space_data, context.region_data)
        if self._engine_state:
            self.status = self._engine_state.read_status(self.status)
            if self.status.is_done:
                self.status = CyclesStatus(depsgraph.scene_eval.cycles.preview_samples, is_done=True)
        return not self._consume_retry_request()

    def _sync_scene(self, draw_context: DrawContext) -> bool:
        """Send the scene's edits and the view to Cycles, and return whether it accepted them."""
        self._consume_retry_request()
        cycles_engine.sync(draw_context.engine, draw_context.depsgraph, bpy.data)
        self._has_unsynced_edits = self._consume_retry_request()
        return not self._has_unsynced_edits

    def _consume_retry_request(self) -> bool:
        """Return whether Cycles declined the last call, which it signals by requesting an update."""
        return self._engine_state is not None and self._engine_state.consume_update_request()


def _set_changed_properties(evaluated_struct: bpy.types.bpy_struct, **values: object) -> None:
    """Set only the properties that differ, since every assignment triggers another depsgraph update."""
    for name, value in values.items():
        if getattr(evaluated_struct, name) != value:
            setattr(evaluated_struct, name, value)
