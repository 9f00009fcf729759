"""Support operators that start a `BackgroundTask` and apply its result."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy
from bpy.types import Context, UILayout

from ..errors import RenderFlowError
from .background_task import BackgroundTask

POLL_INTERVAL = 0.1  # seconds

_active_tasks: list[BackgroundTask[Any]] = []  # at most one


def cancel_active_task() -> None:
    """Signal the task of the running `TaskOperator` to stop, if there is one."""
    while _active_tasks:
        _active_tasks.pop().cancel_event.set()


def draw_task_button(layout: UILayout, operator_id: str, icon: str) -> None:
    """Draw the button of the operator `operator_id`, or a cancel button while a task is running."""
    if _active_tasks:
        layout.operator(CancelTask.bl_idname, text="Processing... Cancel", icon="CANCEL")
    else:
        layout.operator(operator_id, icon=icon)


class TaskOperator:
    """Mixin for an operator that runs a background task, and applies its result as one undo step.

    From the UI, the operator is modal and Esc cancels it. From a script, it blocks until the task finishes.
    """

    bl_options = {"UNDO"}  # noqa: RUF012 - Blender requires a set
    report: Callable[[set[str], str], None]

    def start_task(self, context: Context) -> BackgroundTask[Any]:
        """Read the inputs from `context` and start the task. Raise `RenderFlowError` if they are invalid."""
        raise NotImplementedError

    def apply_result(self, context: Context, result: Any) -> None:
        """Write the task's `result` to Blender's data. This runs on the main thread."""
        raise NotImplementedError

    @classmethod
    def poll(cls, context: Context) -> bool:
        return not _active_tasks

    def execute(self, context: Context) -> set[str]:
        return self._finish_task(context) if self._try_start_task(context) else {"CANCELLED"}

    def invoke(self, context: Context, event: bpy.types.Event) -> set[str]:
        if not self._try_start_task(context):
            return {"CANCELLED"}
        _active_tasks.append(self._task)
        self._timer = context.window_manager.event_timer_add(POLL_INTERVAL, window=context.window)
        context.window_manager.modal_handler_add(self)
        tag_redraw(context)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: bpy.types.Event) -> set[str]:
        if self._task.cancel_event.is_set() or (event.type, event.value) == ("ESC", "PRESS"):
            self.cancel(context)
            return {"CANCELLED"}
        # The undo step must not be pushed while an interactive tool is running. Only blocking and macro operators
        # count, because other add-ons may run a modal operator permanently.
        is_tool_running = any(
            {"BLOCKING", "MACRO"} & operator.bl_options for operator in context.window.modal_operators
        )
        if event.type != "TIMER" or not self._task.future.done() or is_tool_running:
            return {"PASS_THROUGH"}
        self._stop_polling(context)
        return self._finish_task(context)

    def cancel(self, context: Context) -> None:
        self._task.cancel_event.set()
        self._stop_polling(context)

    def _stop_polling(self, context: Context) -> None:
        context.window_manager.event_timer_remove(self._timer)
        with suppress(ValueError):  # `cancel_active_task` has already removed it
            _active_tasks.remove(self._task)
        tag_redraw(context)

    def _try_start_task(self, context: Context) -> bool:
        """Start the task and return True, or report the error and return False."""
        try:
            self._task = self.start_task(context)
        except RenderFlowError as error:
            self.report({"ERROR"}, str(error))
            return False
        return True

    def _finish_task(self, context: Context) -> set[str]:
        """Wait for the task, apply its result or report its error, and return the operator's status."""
        try:
            result = self._task.future.result()
        except (RenderFlowError, OSError) as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        self.apply_result(context, result)
        return {"FINISHED"}


class CancelTask(bpy.types.Operator):
    """Cancel processing the photo"""

    bl_idname = "renderflow.cancel_maps"
    bl_label = "Cancel"

    def execute(self, context: Context) -> set[str]:
        cancel_active_task()
        return {"FINISHED"}


def load_packed_image(path: Path) -> bpy.types.Image:
    """Load the image at `path` and pack it into the .blend file, so that it outlives a task's temporary directory."""
    image = bpy.data.images.load(str(path))
    image.pack()
    image.filepath_raw = f"//textures/{image.name}"  # the target path for unpacking
    return image


def tag_redraw(context: Context, *area_types: str) -> None:
    """Request a redraw of all sidebars, and of every region in areas of `area_types`."""
    for area in (area for window in context.window_manager.windows for area in window.screen.areas):
        for region in area.regions:
            if region.type == "UI" or area.type in area_types:
                region.tag_redraw()
