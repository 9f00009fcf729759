"""Drag a light, relight by it and by the world while another modal operator is running, and undo once."""

import subprocess
import sys

import bpy
from ui_driver import find_areas, get_window, override_area_context, run_steps, save_screenshot, send_input, wait_until

NETWORK_TIMEOUT = 400  # seconds
SPHERE_OFFSET = (40, 119)  # pixels, from the sidebar's top left to the light's sphere


class EndlessModalOperator(bpy.types.Operator):
    """A modal operator that never finishes, as some add-ons have."""

    bl_idname = "test.endless_modal"
    bl_label = "Endless Modal"

    def invoke(self, context, event):
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context, event):
        return {"PASS_THROUGH"}


def read_render_result(file_stem):
    """Return the pixels of the Render Result, which can only be read through a file."""
    path = bpy.path.abspath(f"//{file_stem}.png")
    bpy.data.images["Render Result"].save_render(path)
    image = bpy.data.images.load(path)
    pixels = image.pixels[:]
    bpy.data.images.remove(image)
    return pixels


def drag_light(image_editor):
    """Fill the controls from a preset, and drag the key light's sphere to the right while the preview is running."""
    settings = bpy.context.scene.renderflow.relight
    settings.text = "three-point"
    with override_area_context(image_editor):
        bpy.ops.renderflow.prompt_to_lights("INVOKE_DEFAULT", True)
    yield from wait_until(bpy.ops.renderflow.relight.poll)
    save_screenshot("controls")
    with override_area_context(image_editor):
        bpy.ops.renderflow.relight_preview()
    preview = next(module for name, module in sys.modules.items() if name.endswith("relight.preview")).get_preview()
    yield from wait_until(lambda: preview.pixels is not None, NETWORK_TIMEOUT)

    initial_pixels, initial_azimuth = preview.pixels, settings.light_1.azimuth
    sidebar = next(region for region in image_editor.regions if region.type == "UI")
    x = sidebar.x + SPHERE_OFFSET[0]
    y = get_window().height - sidebar.y - sidebar.height + SPHERE_OFFSET[1]
    send_input(*f"mousemove {x} {y} sleep 1 mousedown 1 sleep 1 mousemove {x + 90} {y}".split())
    yield from wait_until(lambda: preview.pixels is not initial_pixels and preview.is_idle, NETWORK_TIMEOUT)
    save_screenshot("dragging")
    subprocess.run(["xdotool", "mouseup", "1"], check=True)
    yield 1
    return {"is_key_light_moved_right": initial_azimuth < 0 < settings.light_1.azimuth}


def exercise_relight_panel():
    bpy.utils.register_class(EndlessModalOperator)
    hidden_panels = []
    for panel in bpy.types.Panel.__subclasses__():  # makes Relight the first panel, at a known position
        is_in_sidebar = getattr(panel, "bl_category", "") == "RenderFlow" and panel.bl_space_type == "IMAGE_EDITOR"
        if is_in_sidebar and panel.is_registered and panel.bl_label != "Relight":
            bpy.utils.unregister_class(panel)
            hidden_panels.append(panel)
    bpy.context.scene.render.engine = "CYCLES"
    bpy.ops.render.render()
    initial_render = read_render_result("before")

    image_editor = find_areas()[0]
    image_editor.type = "IMAGE_EDITOR"
    space = image_editor.spaces[0]
    space.show_region_ui, space.image = True, bpy.data.images.load("//photo.png")
    yield 1
    next(region for region in image_editor.regions if region.type == "UI").active_panel_category = "RenderFlow"
    image_names = [space.image.name]
    with override_area_context(image_editor):
        bpy.ops.image.view_all(fit_view=True)
        bpy.ops.test.endless_modal("INVOKE_DEFAULT")

    drag_report = yield from drag_light(image_editor)
    for source in ("LIGHTS", "WORLD"):
        bpy.context.scene.renderflow.relight.source = source
        with override_area_context(image_editor):
            bpy.ops.renderflow.relight("INVOKE_DEFAULT", True)
        yield from wait_until(bpy.ops.renderflow.relight.poll, NETWORK_TIMEOUT)
        yield 1
        save_screenshot(source.lower())
        image_names.append(space.image.name)
    is_render_result_unchanged = read_render_result("after") == initial_render

    send_input("key", "ctrl+z")
    yield 2.5
    image_names.append(max(image.name for image in bpy.data.images if "relit" in image.name))
    for panel in sorted(hidden_panels, key=lambda panel: hasattr(panel, "bl_parent_id")):  # the add-on unregisters them
        bpy.utils.register_class(panel)
    return {"image_names": image_names, "is_render_result_unchanged": is_render_result_unchanged, **drag_report}


run_steps(exercise_relight_panel())
