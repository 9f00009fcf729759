"""Show the add-on's preferences, press Check Setup, and copy its report."""

import bpy
from ui_driver import find_areas, override_area_context, run_steps, save_screenshot, send_input, wait_until

ADDON_MODULE = "bl_ext.user_default.renderflow"


def check_setup():
    [area] = find_areas()
    with override_area_context(area):
        bpy.ops.screen.screen_full_area()
    [area] = find_areas()
    area.type = "PREFERENCES"
    bpy.context.preferences.active_section = "ADDONS"
    bpy.context.window_manager.addon_search = "RenderFlow"
    yield 1.0
    with override_area_context(area):
        bpy.ops.preferences.addon_expand(module=ADDON_MODULE)
        bpy.ops.renderflow.run_doctor("INVOKE_DEFAULT")
    send_input("mousemove", "80", "700")  # where no tooltip opens
    yield from wait_until(bpy.ops.renderflow.copy_doctor_report.poll, timeout=600)
    with override_area_context(area):
        bpy.ops.renderflow.copy_doctor_report()
        bpy.ops.view2d.pan(deltay=-2000)
    yield 2.0
    save_screenshot("preferences")
    return {"clipboard": bpy.context.window_manager.clipboard}


run_steps(check_setup())
