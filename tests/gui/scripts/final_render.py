"""Press F12, Ctrl+F12 and Measure, then start an animation with the maximum sample count and cancel it with Esc."""

import sys
from pathlib import Path

import bpy
from ui_driver import (
    CTRL_F12,
    F12_KEY_CODE,
    find_areas,
    override_area_context,
    run_steps,
    save_screenshot,
    send_input,
    wait_until,
)


def drive_final_renders():
    scene, completed_renders = bpy.context.scene, []
    bpy.app.handlers.render_complete.append(lambda *_: completed_renders.append(True))
    find_areas("PROPERTIES")[0].spaces[0].context = "RENDER"
    send_input("key", F12_KEY_CODE)
    yield from wait_until(lambda: completed_renders)
    bpy.data.images["Render Result"].save_render(str(Path("f12.png").resolve()))

    scene.frame_start, scene.frame_end, scene.render.filepath = 7, 10, "//sequence"
    send_input(*CTRL_F12)
    yield from wait_until(Path("sequence0008.png").exists, timeout=240)
    save_screenshot("animation")
    yield from wait_until(lambda: len(completed_renders) == 2, timeout=240)

    scene.renderflow.auto_keyframe_interval = True
    with override_area_context(find_areas("PROPERTIES")[0]):
        bpy.ops.renderflow.measure_speed("INVOKE_DEFAULT")
    yield from wait_until(lambda: len(completed_renders) == 3)
    save_screenshot("measurement")
    [speed_report] = (module for name, module in sys.modules.items() if name.endswith("render.speed_report"))
    measured_range = speed_report.get_speed_report(scene)[1].partition(":")[0]

    scene.renderflow.keyframe_samples, scene.cycles.use_adaptive_sampling = 2**24, False
    scene.renderflow.auto_guide_samples, scene.render.filepath = False, "//canceled"
    send_input(*CTRL_F12)
    yield from wait_until(lambda: bpy.app.is_job_running("RENDER"))
    send_input("key", "Escape")
    yield from wait_until(lambda: not bpy.app.is_job_running("RENDER"), timeout=30)
    return {
        "measured_range": measured_range,
        "is_rendering": bpy.app.is_job_running("RENDER"),
        "use_persistent_data": scene.render.use_persistent_data,
        "frame_number": scene.frame_current,
        "seed": scene.cycles.seed,
        "material_node_count": len(bpy.data.objects["Cube"].active_material.node_tree.nodes),
    }


bpy.context.preferences.view.render_display_type = "AREA"
run_steps(drive_final_renders())
