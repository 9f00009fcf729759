"""Run a typical user session in the Rendered viewport, with a screenshot of each step."""

import bpy
from ui_driver import (
    find_areas,
    find_viewports,
    override_area_context,
    run_steps,
    save_screenshot,
    send_input,
    wait_until,
    wait_until_converged,
)

ADDON_MODULE = "bl_ext.user_default.renderflow"


def run_tour():
    """Yield delays in seconds, and return the report."""
    scene, [area], report = bpy.context.scene, find_areas(), {}
    space, cube = area.spaces[0], bpy.data.objects["Cube"]
    find_areas("PROPERTIES")[0].spaces[0].context = "RENDER"
    scene.render.engine = "BLENDER_EEVEE"
    with override_area_context(area):
        bpy.ops.renderflow.toggle_engine()
    space.region_3d.view_distance, space.shading.type = 7, "RENDERED"
    yield from wait_until_converged()
    save_screenshot("converged")
    report["status"] = find_viewports()[0].status

    redraws = []
    handle = space.draw_handler_add(lambda: redraws.append(1), (), "WINDOW", "POST_PIXEL")
    yield 3.0
    report["idle_redraw_count"] = len(redraws)
    space.draw_handler_remove(handle, "WINDOW")

    drag_process = send_input("mousedown", "2", *["mousemove_relative", "2", "0", "sleep", "0.2"] * 25, "mouseup", "2")
    yield 4.5
    save_screenshot("orbiting")
    [viewport] = find_viewports()
    while viewport.result.keyframe is None and drag_process.poll() is None:  # the result may predate the orbit
        yield 0.1
    report["has_keyframe"] = viewport.result.keyframe is not None
    del viewport  # it must not count as a leak
    yield from wait_until(lambda: drag_process.poll() is not None)

    cube.active_material.node_tree.nodes["Principled BSDF"].inputs["Base Color"].default_value = (0.05, 0.6, 0.05, 1)
    yield from wait_until_converged()
    save_screenshot("edited")

    space.shading.renderflow_pass = "NORMAL"
    yield from wait_until_converged()
    save_screenshot("normals")
    space.shading.renderflow_pass = "COMBINED"

    cube.select_set(True)
    with override_area_context(area):
        bpy.ops.screen.area_split(direction="VERTICAL", factor=0.5)
    yield 1.0
    camera_area, local_area = sorted(find_areas(), key=lambda area: area.x)
    scene.render.use_border, scene.render.border_min_x, scene.render.film_transparent = True, 0.4, True
    camera_area.spaces[0].region_3d.view_perspective, camera_area.spaces[0].region_3d.view_camera_zoom = "CAMERA", 25
    local_area.spaces[0].region_3d.view_perspective = "ORTHO"
    with override_area_context(local_area):
        bpy.ops.view3d.localview(frame_selected=False)
    for split_area in (camera_area, local_area):
        split_area.spaces[0].shading.type = "RENDERED"
    yield from wait_until_converged(2)
    save_screenshot("two_viewports")
    report["sizes"] = sorted(viewport.result.frame.size for viewport in find_viewports())

    with override_area_context(camera_area):
        bpy.ops.renderflow.toggle_engine()
        report["engine_after_toggle"], report["leaked_viewport_count"] = scene.render.engine, len(find_viewports())
        bpy.ops.renderflow.toggle_engine()
    bpy.context.preferences.view.render_display_type = "NONE"
    with override_area_context(camera_area):
        bpy.ops.render.render("INVOKE_DEFAULT")
    yield 1.0
    yield from wait_until(lambda: not bpy.app.is_job_running("RENDER"))

    bpy.ops.preferences.addon_disable(module=ADDON_MODULE)
    yield 1.0
    report["leaked_viewport_count"] += len(find_viewports())
    bpy.ops.preferences.addon_enable(module=ADDON_MODULE)
    scene.render.engine = "RENDERFLOW"
    yield from wait_until(lambda: any(viewport.result for viewport in find_viewports()))
    cube.location.x += 1
    yield 0.3  # Blender then quits while both viewports are rendering
    return report


run_steps(run_tour())
