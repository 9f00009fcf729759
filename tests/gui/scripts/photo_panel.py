"""Pick corners with the mouse, cancel once with Esc, make the maps and a material, and undo both."""

import subprocess
import time
from itertools import pairwise

import bpy
from ui_driver import find_areas, get_window, override_area_context, run_steps, save_screenshot, send_input, wait_until

CORNERS = ((0.1, 0.2), (0.9, 0.1), (0.8, 0.9), (0.2, 0.8))  # fractions of the photo, from its top left


def find_region(area, region_type):
    return next(region for region in area.regions if region.type == region_type)


def click_image(area, x, y):
    """Click the Image Editor `area` at fractions `x` and `y` of its image, from the top left."""
    region = find_region(area, "WINDOW")
    region_x, region_y = region.view2d.view_to_region(x, 1 - y)
    screen_position = region.x + region_x, get_window().height - 1 - region.y - region_y
    subprocess.Popen(["xdotool", "mousemove", *map(str, screen_position), "sleep", "0.3", "click", "1"])


def invoke_operator(area, operator):
    """Invoke `operator` in `area` as a button does, with an undo step."""
    with override_area_context(area):
        operator("INVOKE_DEFAULT", True)


def get_undo_state():
    """Return the base name of the cube's material, and the number of images."""
    return bpy.data.objects["Cube"].active_material.name.partition(".")[0], len(bpy.data.images)


def exercise_photo_panel():
    with override_area_context(find_areas()[0]):
        bpy.ops.screen.area_split(direction="VERTICAL", factor=0.5)
    yield 1
    viewport, image_editor = find_areas()
    image_editor.type = "IMAGE_EDITOR"
    for area in (viewport, image_editor):
        area.spaces[0].show_region_ui = True
    yield 1
    for area in (viewport, image_editor):
        find_region(area, "UI").active_panel_category = "RenderFlow"
    viewport.spaces[0].shading.color_type = "TEXTURE"
    bpy.context.scene.renderflow.photo.path = "//photo.jpg"
    bpy.context.view_layer.objects.active = bpy.data.objects["Cube"]  # the panel shows its material's controls

    invoke_operator(image_editor, bpy.ops.renderflow.pick_corners)
    assert not image_editor.spaces[0].image  # the photo is read in the background
    yield from wait_until(lambda: image_editor.spaces[0].image)
    for corner in CORNERS:
        yield 1.5
        save_screenshot("corners")
        click_image(image_editor, *corner)
    yield from wait_until(lambda: bpy.context.scene.renderflow.photo.use_corners, 10)
    coordinate_pairs = zip(bpy.context.scene.renderflow.photo.corners, sum(CORNERS, ()), strict=True)
    report = {"max_corner_error": max(abs(actual - expected) for actual, expected in coordinate_pairs)}

    invoke_operator(viewport, bpy.ops.renderflow.make_maps)
    subprocess.run(["xdotool", "key", "Escape"])
    yield from wait_until(bpy.ops.renderflow.make_maps.poll)
    report["image_count_after_cancel"] = len(bpy.data.images)

    invoke_operator(viewport, bpy.ops.renderflow.make_maps)
    tick_times = [time.monotonic()]
    while not bpy.ops.renderflow.make_maps.poll():
        yield 0.02
        tick_times.append(time.monotonic())
    report["tick_count_during_task"] = len(tick_times)
    report["max_tick_interval"] = max(later - earlier for earlier, later in pairwise(tick_times))

    invoke_operator(viewport, bpy.ops.renderflow.create_material)
    image_editor.spaces[0].image = bpy.context.scene.renderflow.photo.colour
    yield 3
    save_screenshot("material")
    report["undo_states"] = [get_undo_state()]
    for _ in range(2):
        send_input("key", "ctrl+z")
        yield 2.5
        report["undo_states"].append(get_undo_state())
    return report


run_steps(exercise_photo_panel())
