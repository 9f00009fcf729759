"""Soak test: random navigation, edits, undo, engine switches and file loads in the Rendered viewport.

Each action is a generator that yields delays in seconds.
"""

import random
import resource
from collections import Counter

import bpy
from ui_driver import (
    find_areas,
    find_viewports,
    get_window,
    override_area_context,
    run_steps,
    save_screenshot,
    wait_until_converged,
)

from mathutils import Quaternion

STEP_COUNT = 200
MEMORY_SAMPLE_INTERVAL = 20  # steps
MAX_UNDO_DEPTH = 20  # Blender keeps 32 steps

rng = random.Random(0)
undo_history = []  # the expected `get_scene_state` at each undo step


def get_base_color_socket():
    return bpy.data.objects["Cube"].active_material.node_tree.nodes["Principled BSDF"].inputs["Base Color"]


def get_scene_state():
    """Return the values that `edit_scene` changes."""
    location, base_color = bpy.data.objects["Cube"].location[:], get_base_color_socket().default_value[:]
    return location, base_color, bpy.data.lights["Sun"].energy, len(bpy.context.scene.objects)


def push_undo_step():
    with override_area_context(find_areas()[0]):
        bpy.ops.ed.undo_push(message="Edit")
    undo_history.append(get_scene_state())


def navigate_view():
    view = find_areas()[0].spaces[0].region_3d
    view.view_perspective = rng.choice(["PERSP"] * 4 + ["ORTHO", "CAMERA"])
    for _ in range(rng.randint(1, 3)):
        view.view_rotation = Quaternion((0, 0, 1), rng.uniform(-0.2, 0.2)) @ view.view_rotation
        view.view_distance = rng.uniform(5, 8)
        yield 0.03


def edit_scene():
    cube = bpy.data.objects["Cube"]
    edit_type = rng.choice(["location", "color", "light", "modifier", "object", "object"])
    if edit_type == "location":
        cube.location.x = rng.uniform(-1, 1)
    elif edit_type == "color":
        get_base_color_socket().default_value = (rng.random(), rng.random(), rng.random(), 1)
    elif edit_type == "light":
        bpy.data.lights["Sun"].energy = rng.uniform(1, 5)
    elif edit_type == "modifier":
        cube.modifiers.clear() if cube.modifiers else cube.modifiers.new("Smooth", "SUBSURF")
    elif monkey := bpy.data.objects.get("Suzanne"):
        bpy.data.objects.remove(monkey)
    else:
        with override_area_context(find_areas()[0]):
            bpy.ops.mesh.primitive_monkey_add(size=1, location=(0, 2, 0.5))
    push_undo_step()
    yield 0


def undo_edit():
    if len(undo_history) > 1:
        with override_area_context(find_areas()[0]):
            bpy.ops.ed.undo()
        undo_history.pop()
        del undo_history[:-MAX_UNDO_DEPTH]
    yield 0


def toggle_engine_twice():
    for _ in range(2):
        with override_area_context(find_areas()[0]):
            bpy.ops.renderflow.toggle_engine()
        yield rng.uniform(0, 0.3)


def reload_file():
    with bpy.context.temp_override(window=get_window()):
        bpy.ops.wm.save_mainfile()
        bpy.ops.wm.open_mainfile(filepath=bpy.data.filepath)
    yield 0.2
    del undo_history[:-1]
    find_areas()[0].spaces[0].shading.type = "RENDERED"


ACTION_WEIGHTS = {navigate_view: 8, edit_scene: 7, undo_edit: 3, toggle_engine_twice: 1, reload_file: 1}


def run_soak_test():
    """Yield delays in seconds, and return the report."""
    find_areas()[0].spaces[0].shading.type = "RENDERED"
    push_undo_step()
    yield from wait_until_converged()
    mismatched_steps, error_messages, peak_memory_mb, action_counts = [], set(), [], Counter()
    for step in range(STEP_COUNT):
        [action] = rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))
        action_counts[action.__name__] += 1
        yield from action()
        yield rng.choice((0, 0.05, 0.2, 1.0))
        if get_scene_state() != undo_history[-1]:
            mismatched_steps.append(step)
        error_messages |= {viewport.error_message or viewport.worker.error_message for viewport in find_viewports()}
        if (step + 1) % MEMORY_SAMPLE_INTERVAL == 0:
            yield from wait_until_converged()
            peak_memory_mb.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    save_screenshot("final")
    return {
        "mismatched_steps": mismatched_steps,
        "error_messages": sorted(error_messages - {""}),
        "peak_memory_mb": peak_memory_mb,
        "action_counts": action_counts,
    }


run_steps(run_soak_test())
