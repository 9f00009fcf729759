"""Run a function on Blender's main thread, from a render handler."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

import bpy

from ...errors import RenderFlowError

MAIN_THREAD_TIMEOUT = 30.0  # seconds; when Blender quits, the main thread waits for the render and runs no timers


def run_on_main_thread(function: Callable[[], object]) -> None:
    """Call `function` on the main thread, which owns the viewport, and wait. A window renders on another thread."""
    if threading.current_thread() is threading.main_thread():
        function()
        return
    future: Future[object] = Future()

    def run_function() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function())
            except BaseException as error:
                future.set_exception(error)

    bpy.app.timers.register(run_function)
    try:
        future.result(MAIN_THREAD_TIMEOUT)
    except TimeoutError:
        if future.cancel():
            raise RenderFlowError(f"Blender's interface has not responded for {MAIN_THREAD_TIMEOUT:.0f} s") from None
        future.result()
