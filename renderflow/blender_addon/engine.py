"""The RENDERFLOW render engine, which dispatches to final renders and to the viewport."""

import weakref
from contextlib import suppress
from functools import partial

import bpy

from ..capture.cycles_interface import get_cycles_error
from ..capture.session import CyclesEngineMixin, CyclesSession, RenderCancelledError, run_cycles
from ..capture.viewport.cycles_session import DrawContext
from ..errors import RenderFlowError
from .render.final import get_current_job, render_layer
from .render.layer_passes import get_added_passes
from .render.planning import should_denoise_guide
from .settings import ENGINE_ID
from .viewport.controller import ViewportController

VIEWPORT_POLL_INTERVAL = 0.004  # seconds


class RenderFlowEngine(CyclesEngineMixin, bpy.types.RenderEngine):
    """Implements Blender's render callbacks. Blender creates one instance per render and per rendered viewport."""

    bl_idname = ENGINE_ID
    bl_label = "RenderFlow"
    bl_use_eevee_viewport = True
    bl_use_preview = True
    viewport: ViewportController | None = None
    is_polling = False  # whether a `_poll_viewport` timer is registered

    def render(self, depsgraph: bpy.types.Depsgraph) -> None:
        """Render one view layer, and report any exception to Blender as a failed render."""
        if self.is_preview:  # material previews are rendered by Cycles alone
            if not get_cycles_error(depsgraph.scene):
                run_cycles(self, depsgraph)
            return
        try:
            with suppress(RenderCancelledError):
                render_layer(CyclesSession(self, depsgraph))
        except RenderFlowError as error:
            self._report_error(str(error))
        except BaseException as error:
            # Otherwise Blender would only log the exception, and save the guide as the final image.
            self._report_error(f"RenderFlow failed: {error!r}")
            raise

    def render_frame_finish(self) -> None:
        super().render_frame_finish()
        # Blender sets this flag for each frame of an animation, and never clears it. With Persistent Data, the next
        # Render Image reuses this engine.
        self.is_animation = False

    def view_update(self, context: bpy.types.Context, depsgraph: bpy.types.Depsgraph) -> None:
        """Pass scene changes to the viewport controller, which the first call creates."""
        if error_message := get_cycles_error(depsgraph.scene):
            self.update_stats("", error_message)
            return
        draw_context = DrawContext(self, context, depsgraph)
        self.viewport = self.viewport or ViewportController(draw_context)
        self.viewport.update(draw_context)

    def view_draw(self, context: bpy.types.Context, depsgraph: bpy.types.Depsgraph) -> None:
        """Draw the viewport, and start polling it if it has work pending."""
        if not self.viewport:
            return
        self.viewport.draw(DrawContext(self, context, depsgraph))
        if not self.viewport.is_idle and not self.is_polling:
            self.is_polling = True
            bpy.app.timers.register(partial(_poll_viewport, weakref.ref(self)), persistent=True)

    def view_pause(self, context: bpy.types.Context) -> None:
        """Blender 5.3 and later call this for the header's Pause button, and during a final render."""
        if self.viewport:
            self.viewport.set_paused(self, True)

    def view_resume(self, context: bpy.types.Context) -> None:
        if self.viewport:
            self.viewport.set_paused(self, False)
            self.tag_redraw()

    def will_denoise(self, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> bool:
        return should_denoise_guide(scene, view_layer)

    def update_render_passes(self, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
        """Register Cycles' passes, and the passes that RenderFlow adds."""
        if get_cycles_error(scene):
            return
        super().update_render_passes(scene, view_layer)
        for name, (channels, socket_type) in get_added_passes(scene, view_layer).items():
            if name not in view_layer.aovs:  # a `CyclesSession` declares them as AOVs of the evaluated layer
                self.register_pass(scene, view_layer, name, len(channels), channels, socket_type)

    def _report_error(self, message: str) -> None:
        get_current_job().error_message = message
        self.error_set(message)  # displayed over the image
        self.report({"ERROR"}, message)  # stops an animation, and prevents the frame from being saved


def _poll_viewport(engine_reference: "weakref.ref[RenderFlowEngine]") -> float | None:
    """Request a redraw for the inference thread, which must not call bpy.

    This is a timer callback: it returns the seconds until its next call, or None after a redraw request or once idle.
    """
    engine = engine_reference()
    if not engine or not engine.viewport:
        return None
    if engine.viewport.needs_redraw:
        engine.tag_redraw()
    elif not engine.viewport.is_idle:
        return VIEWPORT_POLL_INTERVAL
    engine.is_polling = False
    return None
