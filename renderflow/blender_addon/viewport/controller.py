"""Schedule the work of one Rendered viewport at each redraw: rasterization, Cycles, inference and display."""

import time

import bpy

from ...capture.viewport.cycles_session import CyclesViewportSession, DrawContext, ViewportState
from ...capture.viewport.drawing import is_software_renderer
from ...capture.viewport.engine_state import STATUS_PREFIX
from ...capture.viewport.gbuffer_renderer import GBufferRenderer
from ...capture.viewport.view_region import get_view_region
from ...core.viewport.frame import ViewportFrame, ViewportResult
from ...models.file_names import VIEWPORT_FILE_NAME
from ..preferences import get_memory_limit
from ..settings import get_network_settings
from .display import ViewportDisplay
from .dynamic_resolution import DynamicResolutionController
from .worker import InferenceRequest, InferenceSettings, InferenceWorker, format_error

STATIC_DELAY = 0.12  # seconds without a change, after which the view counts as static
GUIDE_INTERVAL = 0.25  # seconds that Cycles gets for each view during navigation
MIN_REDRAW_DELAY = 0.02  # seconds
REDRAW_BACKOFF = 0.1  # the delay between redraws, as a fraction of the time since the last change
MAX_SUPERSAMPLED_PIXELS = 2_200_000  # the G-buffers of a larger view are not antialiased
MAX_SOFTWARE_SUPERSAMPLED_PIXELS = 100_000  # likewise without a GPU, until the view is static


class ViewportController:
    """The state of one viewport. It must hold no reference to its engine, so that Blender can free the engine."""

    def __init__(self, draw_context: DrawContext) -> None:
        self.cycles_session = CyclesViewportSession(draw_context)
        self.worker = InferenceWorker(_get_inference_settings(draw_context.depsgraph.scene))
        self.last_request: InferenceRequest | None = None
        self.result: ViewportResult | None = None  # the latest output of the worker
        self.status = ""
        self.error_message = self.cycles_session.error_message
        self._gbuffer_renderer = GBufferRenderer()
        self._resolution = DynamicResolutionController()
        self._display: ViewportDisplay | None = None
        self._state: ViewportState | None = None  # None while Cycles draws directly
        self._frame: ViewportFrame | None = None  # of `_state`, once it has been read back
        self._last_change_time = 0.0
        self._is_paused = False
        self._redraw_time: float | None = None

    @property
    def is_idle(self) -> bool:
        """Whether no work is pending, until Blender or Cycles requests a redraw."""
        return self.worker.is_ready and self._redraw_time is None

    @property
    def needs_redraw(self) -> bool:
        """Whether the worker has finished a task, or a scheduled redraw is due."""
        if not self.worker.is_ready:
            return not self.worker.is_running
        return self._redraw_time is not None and time.monotonic() >= self._redraw_time

    def update(self, draw_context: DrawContext) -> None:
        """Handle `RenderEngine.view_update`. A change of the inference settings starts a new worker."""
        scene = draw_context.depsgraph.scene
        self._gbuffer_renderer.scene.handle_update(draw_context.depsgraph)
        self.cycles_session.handle_update(draw_context, use_denoising=scene.renderflow.use_denoiser)
        if (settings := _get_inference_settings(scene)) != self.worker.settings:
            self.worker = InferenceWorker(settings)
            self._state = self.last_request = self.result = None

    def set_paused(self, engine: bpy.types.RenderEngine, is_paused: bool) -> None:
        """Handle `RenderEngine.view_pause` and `view_resume`. While paused, only the base follows the view."""
        self._is_paused = is_paused
        self.cycles_session.set_paused(engine, is_paused)
        if is_paused:
            self.worker.interrupt()
        else:
            self.last_request = None  # the pause may have interrupted it

    def draw(self, draw_context: DrawContext) -> None:
        """Handle `RenderEngine.view_draw`. Cycles' image is drawn directly if the neural viewport cannot be."""
        self._redraw_time = None
        if inference := self.worker.collect_result():
            self.result = inference.output
            if not inference.request.is_refinement:
                self._resolution.record_frame(inference.output.frame.size, inference.seconds)
        try:
            is_drawn = not self.error_message and self._draw_neural(draw_context)
        except Exception as error:  # it would recur at every redraw, so it disables the neural viewport
            self.error_message, is_drawn = format_error(error), False
        if not is_drawn:
            self._state = self.last_request = self.result = None
            self.cycles_session.draw_to_screen(draw_context)
        self.status = " | ".join([STATUS_PREFIX, *self._format_status_fields()])
        draw_context.engine.update_stats("", self.status)

    def _draw_neural(self, draw_context: DrawContext) -> bool:
        """Rasterize the view, submit a request, and draw the latest result. Return False if that is unsupported."""
        _, context, depsgraph = draw_context
        view, renderer = get_view_region(context, depsgraph), self._gbuffer_renderer
        if not view or not self.worker.pipeline or context.space_data.shading.cycles.render_pass != "COMBINED":
            return False
        renderer.sync_scene(depsgraph, context.space_data)
        if renderer.scene.has_world_volume:
            return False

        state = ViewportState(view, renderer.lighting)
        # Measured before drawing, which may itself be slow.
        static_seconds = time.monotonic() - self._last_change_time if state == self._state else 0
        self.cycles_session.begin_draw(draw_context, state)
        self._set_state(state)
        # Hair and volumes have no depth to reproject by, so a view that shows any is updated at Cycles' rate.
        is_synchronous = any(map(view.intersects_box, state.lighting.unrasterized_bounds))
        size = self._select_frame_size(state, static_seconds, depsgraph.scene.renderflow.viewport_fps)
        renderer.rasterize(view.camera, view.size, use_supersampling=_should_supersample(view.size, size))
        if self.worker.is_ready and not self._is_paused:
            is_static = static_seconds > STATIC_DELAY
            self._submit_request(draw_context, state, size, is_synchronous=is_synchronous, is_static=is_static)

        now = time.monotonic()
        if not static_seconds:
            self._last_change_time = now
        if not self._is_up_to_date(state) and not self._is_paused:
            self._redraw_time = now + max(MIN_REDRAW_DELAY, REDRAW_BACKOFF * (now - self._last_change_time))
        if self.result:
            self._display = self._display or ViewportDisplay()
            self._display.draw(self.result, view, renderer, allow_reprojection=not is_synchronous)
        return True

    def _set_state(self, state: ViewportState) -> None:
        """Adopt `state`. If it is new, interrupt the worker."""
        if state != self._state:
            self._state, self._frame = state, None
            self.worker.interrupt()

    def _select_frame_size(self, state: ViewportState, static_seconds: float, target_fps: int) -> tuple[int, int]:
        """Return the (width, height) of the network's next frame: reduced until the view is static, then full."""
        full_size = state.view.size
        current_size = self._frame.size[::-1] if self._frame else None
        # The longer a full-resolution frame takes, the more samples Cycles should gather for it first.
        refinement_delay = max(STATIC_DELAY, self._resolution.estimate_seconds(full_size) / 2)
        if self.cycles_session.has_image(state) and self._has_result(state) and static_seconds > refinement_delay:
            return full_size
        return current_size or self._resolution.select_size(full_size, target_fps)

    def _submit_request(
        self,
        draw_context: DrawContext,
        state: ViewportState,
        size: tuple[int, int],
        *,
        is_synchronous: bool,
        is_static: bool,
    ) -> None:
        """Read back a frame of (width, height) `size`, poll Cycles, and submit a request if anything is new.

        If `is_synchronous`, the request is for the frame that Cycles' image shows, which may lag behind `state`.
        """
        last_request = self.last_request
        if self._frame is None or self._frame.size != size[::-1]:
            self._frame = self._gbuffer_renderer.read_frame(size)
        frame, image = self._frame, None
        is_edited = not self.cycles_session.has_image_of_revision(state.lighting)
        is_urgent = is_static or is_synchronous or is_edited or not last_request
        if is_urgent or self.cycles_session.seconds_since_accepted > GUIDE_INTERVAL:
            image = self.cycles_session.poll_image(draw_context, state, frame)
        if is_synchronous and image:
            frame = image.frame
        elif is_synchronous and last_request and last_request.frame is not frame:
            return

        pass_name = draw_context.context.space_data.shading.renderflow_pass
        if image or not last_request or (last_request.frame, last_request.pass_name) != (frame, pass_name):
            # Only a request that improves on a result may be interrupted, or a series of edits could get none at all.
            is_refinement = is_static and size == state.view.size and self._has_result(state)
            self.last_request = InferenceRequest(frame, image, pass_name, is_refinement)
            self.worker.submit(self.last_request)

    def _has_result(self, state: ViewportState) -> bool:
        frame = self.result.frame if self.result else None
        return frame is not None and (frame.camera, frame.lighting) == (state.view.camera, state.lighting)

    def _is_up_to_date(self, state: ViewportState) -> bool:
        """Return whether `state` has been submitted at full resolution, and Cycles has delivered an image of it."""
        request = self.last_request
        is_current = (
            request is not None and request.frame is self._frame and request.frame.size == state.view.size[::-1]
        )
        return is_current and self.cycles_session.has_image(state)

    def _format_status_fields(self) -> list[str]:
        """Return the fields of the status line: the device, the frame rate, Cycles' progress, and any problem."""
        sample_count, is_done, message = self.cycles_session.status
        suffix = ", done" if is_done else ", paused" if self._is_paused else ""
        progress = message or f"{sample_count} sample{'s' * (sample_count != 1)}{suffix}"
        if not (pipeline := self.worker.pipeline) or self.error_message:
            return [self.error_message or self.worker.error_message or "Loading", f"Cycles alone, {progress}"]
        if not self._state:
            return [f"Cycles alone, {progress}"]
        frame_rate = f"{1 / self._resolution.frame_seconds:.0f} fps" if self._resolution.frame_seconds else ""
        return [field for field in (pipeline.device.type.upper(), frame_rate, progress, pipeline.warning) if field]


def _should_supersample(view_size: tuple[int, int], frame_size: tuple[int, int]) -> bool:
    """Return whether to antialias the base of a view, whose network runs at `frame_size`. Both are (width, height)."""
    is_software_in_motion = is_software_renderer() and 2 * frame_size[0] <= view_size[0]
    max_pixel_count = MAX_SOFTWARE_SUPERSAMPLED_PIXELS if is_software_in_motion else MAX_SUPERSAMPLED_PIXELS
    return view_size[0] * view_size[1] <= max_pixel_count


def _get_inference_settings(scene: bpy.types.Scene) -> InferenceSettings:
    return InferenceSettings(*get_network_settings(scene, VIEWPORT_FILE_NAME), get_memory_limit())
