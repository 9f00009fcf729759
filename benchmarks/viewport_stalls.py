"""Time every call that Blender makes to the engine during an orbit. viewport_speed.py runs this in a Blender window."""

import sys
import time

import bpy
import numpy as np
from ui_driver import find_areas, find_viewports, run_steps, wait_until

import cycles
from mathutils import Quaternion

STEP_COUNT = 300
ORBIT_DEGREES = 15
MIN_CALL_MS = 0.2  # shorter calls are timers with nothing to do, and are the majority

call_times_ms = []  # the wall time and the thread's CPU time of each call


def instrument_function(owner, name):
    """Replace the attribute `name` of `owner` by a wrapper that appends to `call_times_ms`."""
    function = getattr(owner, name)

    def timed_function(*arguments):
        wall_start, cpu_start = time.perf_counter(), time.thread_time()
        result = function(*arguments)
        call_times_ms.append((1000 * (time.perf_counter() - wall_start), 1000 * (time.thread_time() - cpu_start)))
        return result

    setattr(owner, name, timed_function)


def measure_orbit(view):
    """Orbit `view`, and return the call count, three percentiles of the wall time, and the maximum CPU time."""
    call_times_ms.clear()
    for _ in range(STEP_COUNT):
        view.view_rotation = Quaternion((0, 0, 1), np.radians(ORBIT_DEGREES / STEP_COUNT)) @ view.view_rotation
        yield 1 / 60
    wall_ms, cpu_ms = np.array([(wall, cpu) for wall, cpu in call_times_ms if wall > MIN_CALL_MS]).T
    return [len(wall_ms), *(round(value, 1) for value in (*np.percentile(wall_ms, (50, 99, 100)), cpu_ms.max()))]


def run_benchmark():
    """Yield delays in seconds, and return the statistics by engine."""
    scene, space, report = bpy.context.scene, find_areas()[0].spaces[0], {}
    engine_module = sys.modules["bl_ext.user_default.renderflow.blender_addon.engine"]
    instrument_function(engine_module, "_poll_viewport")
    instrument_function(engine_module.ViewportController, "draw")
    instrument_function(engine_module.ViewportController, "update")
    view, scene.cycles.preview_samples = space.region_3d, 2
    space.lens, view.view_perspective, view.view_distance = 2 * scene.camera.data.lens, "PERSP", 3
    view.view_matrix = initial_view_matrix = scene.camera.matrix_world.normalized().inverted()
    scene.render.engine, space.shading.type = "RENDERFLOW", "RENDERED"
    yield from wait_until(
        lambda: any(viewport.is_idle and viewport.status.endswith("done") for viewport in find_viewports()), 600
    )
    report["RenderFlow"] = yield from measure_orbit(view)

    scene.render.engine, view.view_matrix, scene.cycles.use_preview_denoising = "CYCLES", initial_view_matrix, False
    yield 10.0
    instrument_function(cycles.engine, "view_draw")
    instrument_function(cycles.engine, "sync")
    report["Cycles"] = yield from measure_orbit(view)
    return report


run_steps(run_benchmark())
