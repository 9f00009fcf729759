"""The Measure button."""

from collections.abc import Callable
from functools import partial

import bpy

from ...capture.blend_files import format_operator_error
from ..settings import ENGINE_ID
from ..task_operators import POLL_INTERVAL, tag_redraw
from .final import RenderJobState, queued_jobs


class MeasureSpeed(bpy.types.Operator):
    """Render the current frame as part of an animation, and estimate how much time the whole range would save"""

    bl_idname = "renderflow.measure_speed"
    bl_label = "Measure"

    @classmethod
    def poll(cls, context: bpy.types.Context) -> bool:
        return context.engine == ENGINE_ID and not bpy.app.is_job_running("RENDER")

    def invoke(self, context: bpy.types.Context, event: bpy.types.Event) -> set[str]:
        bpy.app.timers.register(_redraw_after_render, first_interval=POLL_INTERVAL)
        return self._start_render(context, partial(bpy.ops.render.render, "INVOKE_DEFAULT"))

    def execute(self, context: bpy.types.Context) -> set[str]:
        return self._start_render(context, bpy.ops.render.render)

    def _start_render(self, context: bpy.types.Context, render: Callable[[], set[str]]) -> set[str]:
        queued_jobs.append(RenderJobState([context.scene.frame_current], is_measurement=True))
        result = {"CANCELLED"}
        try:
            result = render()
        except RuntimeError as error:
            self.report({"ERROR"}, format_operator_error(error))
        if "RUNNING_MODAL" not in result:  # otherwise the render's thread takes the job
            queued_jobs.clear()
        return {"CANCELLED"} if "CANCELLED" in result else {"FINISHED"}


def _redraw_after_render() -> float | None:
    """Show the report, as Blender does not redraw the panel when a render ends. This is a timer callback."""
    if bpy.app.is_job_running("RENDER"):
        return POLL_INTERVAL
    tag_redraw(bpy.context, "PROPERTIES")
    return None
