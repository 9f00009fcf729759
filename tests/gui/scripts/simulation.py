"""Let the cube fall as an unbaked rigid body, and render frames 1 and 16 with Ctrl+F12, by a frame step."""

import bpy
from ui_driver import CTRL_F12, run_steps, send_input, wait_until


def render_falling_cube():
    scene, cube, completed_renders = bpy.context.scene, bpy.data.objects["Cube"], []
    with bpy.context.temp_override(object=cube, active_object=cube, selected_objects=[cube]):
        bpy.ops.rigidbody.object_add()
    scene.frame_start, scene.frame_end, scene.frame_step, scene.render.filepath = 1, 16, 15, "//falling"
    bpy.app.handlers.render_complete.append(lambda *_: completed_renders.append(True))
    send_input(*CTRL_F12)
    yield from wait_until(lambda: completed_renders, timeout=240)
    return {"frame_number": scene.frame_current}


bpy.context.preferences.view.render_display_type = "AREA"
run_steps(render_falling_cube())
