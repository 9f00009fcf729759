"""The Check Setup button, which is `renderflow doctor` for the open Blender, its preferences and its scene."""

import sys
from functools import partial

import bpy
from bpy.types import Context

from ...capture.devices import list_render_gpus
from ...diagnostics import Check, check_distributions, describe_system
from .. import packages
from ..background_task import BackgroundTask
from ..preferences import POLL_INTERVAL, ROOT_PACKAGE, find_torch_mismatch, get_install_directories
from ..settings import get_model_and_device
from ..task_operators import tag_redraw
from .checks import check_blender, check_cycles_devices
from .render_process import INSTALL_REMEDY, RenderCheckSettings, build_blender_command, run_render_checks
from .report import COPY_OPERATOR_ID, RUN_OPERATOR_ID, doctor_report


class RunDoctor(bpy.types.Operator):
    """List the versions and devices, and test a small render. Use it after installing, or when a render fails"""

    bl_idname = RUN_OPERATOR_ID
    bl_label = "Check Setup"

    @classmethod
    def poll(cls, context: Context) -> bool:
        return not doctor_report.task

    @classmethod
    def unregister(cls) -> None:
        """Stop a running check. Blender calls this when it unregisters the class."""
        if bpy.app.timers.is_registered(_poll_render_checks):
            bpy.app.timers.unregister(_poll_render_checks)
        if task := doctor_report.task:
            task.cancel_event.set()
            task.future.exception()  # blocks until the process has exited
        doctor_report.checks, doctor_report.task = [], None

    def execute(self, context: Context) -> set[str]:
        """Block until the checks have finished, and print the report. Scripts take this path."""
        _start_checks(context.scene)
        if task := doctor_report.task:
            task.future.exception()
        _poll_render_checks()
        print(_format_report())
        return {"FINISHED"}

    def invoke(self, context: Context, event: bpy.types.Event) -> set[str]:
        _start_checks(context.scene)
        bpy.app.timers.register(_poll_render_checks, persistent=True)
        return {"FINISHED"}


class CopyDoctorReport(bpy.types.Operator):
    """Copy the result of Check Setup to the clipboard. Paste it into a bug report"""

    bl_idname = COPY_OPERATOR_ID
    bl_label = "Copy Report"

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Press Check Setup, and wait for its result")
        return bool(doctor_report.checks) and not doctor_report.task

    def execute(self, context: Context) -> set[str]:
        context.window_manager.clipboard = _format_report()
        return {"FINISHED"}


CLASSES = (RunDoctor, CopyDoctorReport)


def _format_report() -> str:
    return "\n".join(check.format_text() for check in doctor_report.checks)


def _start_checks(scene: bpy.types.Scene) -> None:
    """Run the checks that need no torch, and start the others unless Blender is unsuitable."""
    version = sys.modules[ROOT_PACKAGE].__version__  # the root package imports this module
    checks = doctor_report.checks = [*describe_system(version), blender_check := check_blender(scene)]
    checks.append(check_distributions("Rendering", ["numpy", *packages.RENDER_MODULES], "error", INSTALL_REMEDY))
    checks.append(check_distributions("Photo tools", packages.list_photo_distributions(), "warning", INSTALL_REMEDY))
    if blender_check.status == "error":
        return
    if mismatch := find_torch_mismatch():
        checks.append(Check("torch", mismatch, "warning", INSTALL_REMEDY))
    checks += check_cycles_devices(scene)
    model, device_name = get_model_and_device(scene)
    backend = next((gpu.backend for gpu in list_render_gpus(scene)), "CPU")
    install_directory = str(get_install_directories().target)
    settings = RenderCheckSettings(backend, device_name, model, install_directory, bpy.app.online_access)
    doctor_report.task = BackgroundTask(partial(run_render_checks, build_blender_command(), settings))


def _poll_render_checks() -> float | None:
    """Append the task's checks. This timer callback returns the seconds until its next call, or None if done."""
    if task := doctor_report.task:
        if not task.future.done():
            return POLL_INTERVAL
        doctor_report.task = None
        try:
            doctor_report.checks += task.future.result()
        except OSError as error:
            remedy = "Allow Blender to start processes, and to write temporary files"
            doctor_report.checks.append(Check("Test render", str(error), "error", remedy))
    tag_redraw(bpy.context, "PREFERENCES")
    return None
