"""Drive a Blender window from a generator, which yields to Blender's event loop between steps."""

import gc
import json
import shutil
import subprocess
import time
from pathlib import Path

import bpy

STARTUP_DELAY = 2.0  # seconds
POLL_INTERVAL = 0.1  # seconds
REDRAW_DELAY = 1.0  # seconds
F12_KEY_CODE = "96"  # given the key's name, xdotool would also press Alt
CTRL_F12 = ("keydown", "ctrl", "key", F12_KEY_CODE, "keyup", "ctrl")


def run_steps(steps):
    """Run the generator `steps`, which yields delays in seconds. Write its return value to report.json, and quit."""

    def run_and_quit():
        try:
            report = yield from steps
            Path("report.json").write_text(json.dumps(report))
        finally:
            with bpy.context.temp_override(window=get_window()):
                bpy.ops.wm.quit_blender()

    bpy.context.preferences.view.use_save_prompt = False
    delays = run_and_quit()
    bpy.app.timers.register(lambda: next(delays, None), first_interval=STARTUP_DELAY, persistent=True)


def wait_until(condition, timeout=120):
    """Yield delays until `condition()` is true and the window has redrawn. Fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, [viewport.status for viewport in find_viewports()]
        yield POLL_INTERVAL
    yield REDRAW_DELAY


def wait_until_converged(viewport_count=1):
    """Yield delays until there are `viewport_count` RenderFlow viewports, and all of them have converged."""

    def is_converged():
        viewports = find_viewports()
        return len(viewports) == viewport_count and all(
            viewport.is_idle and viewport.status.endswith("done") for viewport in viewports
        )

    yield 0.5  # lets the viewports detect the latest change
    yield from wait_until(is_converged)


def send_input(*xdotool_arguments):
    """Move the pointer into the window, and run the xdotool commands without blocking."""
    return subprocess.Popen(["xdotool", "mousemove", "400", "300", "sleep", "0.5", *xdotool_arguments])


def save_screenshot(name):
    shutil.copy("Xvfb_screen0", f"{name}.xwd")


def get_window():
    return bpy.context.window_manager.windows[0]


def find_areas(area_type="VIEW_3D"):
    return [area for area in get_window().screen.areas if area.type == area_type]


def override_area_context(area):
    """Return a context manager that runs operators in the main region of `area`."""
    main_region = next(region for region in area.regions if region.type == "WINDOW")
    return bpy.context.temp_override(window=get_window(), area=area, region=main_region)


def find_viewports():
    """Return every live `ViewportController`. Blender does not expose its render engine instances."""
    return [instance for instance in gc.get_objects() if type(instance).__name__ == "ViewportController"]
