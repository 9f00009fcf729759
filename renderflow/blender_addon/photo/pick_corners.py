"""The modal operator with which the user clicks the four corners of a rectangle in the Image Editor."""

from functools import partial
from pathlib import Path
from threading import Event as ThreadEvent
from typing import Any

import bpy
import numpy as np
from bpy.types import Context, Event

import gpu
from gpu_extras.batch import batch_for_shader

from ...core.common.frame import ChwArray
from ...errors import RenderFlowError, translate_import_errors
from ..background_task import BackgroundTask
from ..task_operators import POLL_INTERVAL
from .make_maps import chw_to_blender_pixels, get_photo_path

CORNER_NAMES = ("top left", "top right", "bottom right", "bottom left")
MAX_PREVIEW_DIMENSION = 2048  # pixels
OUTLINE_WIDTH = 2  # pixels
OUTLINE_COLOR = (1, 0.6, 0.1, 1)
NAVIGATION_EVENT_PREFIXES = ("WHEEL", "MIDDLE", "TRACKPAD")


class PickCorners(bpy.types.Operator):
    """Click the corners of a rectangle in the photo, clockwise from its top left"""

    bl_idname = "renderflow.pick_corners"
    bl_label = "Pick Corners"
    bl_options = {"UNDO"}  # noqa: RUF012 - Blender requires a set

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Corners are picked in the Image Editor")
        if not context.area or context.area.type != "IMAGE_EDITOR":
            return False
        return not any(isinstance(operator, cls) for operator in context.window.modal_operators)

    def invoke(self, context: Context, event: Event) -> set[str]:
        try:
            self._task = BackgroundTask(partial(_read_thumbnail, get_photo_path(context)))
        except RenderFlowError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        self._area = context.area
        self._area.header_text_set("Reading the photo. Esc cancels")
        self._timer = context.window_manager.event_timer_add(POLL_INTERVAL, window=context.window)
        context.window_manager.modal_handler_add(self)
        return {"RUNNING_MODAL"}

    def modal(self, context: Context, event: Event) -> set[str]:
        return self._wait_for_photo(context, event) if self._timer else self._pick_points(context, event)

    def cancel(self, context: Context) -> None:
        if self._timer:
            self._stop_waiting(context)
        else:
            self._restore_editor()

    def _wait_for_photo(self, context: Context, event: Event) -> set[str]:
        """Leave Blender usable until the photo is read, and then show it, unless its editor has been closed."""
        if event.type != "ESC" and not self._task.future.done():
            return {"PASS_THROUGH"}
        self._stop_waiting(context)
        if event.type == "ESC" or not self._is_area_open(context) or self._area.type != "IMAGE_EDITOR":
            return {"CANCELLED"}
        try:
            self._show_photo(context, self._task.future.result())
        except RenderFlowError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        return {"RUNNING_MODAL"}

    def _is_area_open(self, context: Context) -> bool:
        return bool(context.screen) and self._area in context.screen.areas[:]

    def _stop_waiting(self, context: Context) -> None:
        context.window_manager.event_timer_remove(self._timer)
        self._timer = None
        if self._is_area_open(context):
            self._area.header_text_set(None)

    def _show_photo(self, context: Context, thumbnail: ChwArray) -> None:
        _, height, width = thumbnail.shape
        self._preview_image = bpy.data.images.new("Pick Corners", width, height)
        self._preview_image.pixels.foreach_set(chw_to_blender_pixels(thumbnail))
        self._space = self._area.spaces.active
        self._previous_image = self._space.image
        self._region = next(region for region in self._area.regions if region.type == "WINDOW")
        self._points: list[Any] = [(0, 0)]  # in [0, 1] from the bottom left; the last one follows the pointer
        self._space.image, self._space.show_region_ui = self._preview_image, False
        with context.temp_override(area=self._area, region=self._region):
            bpy.ops.image.view_all(fit_view=True)
        self._draw_handler = bpy.types.SpaceImageEditor.draw_handler_add(self._draw_outline, (), "WINDOW", "POST_PIXEL")
        self._update_header()

    def _update_header(self) -> None:
        self._area.header_text_set(f"Click the {CORNER_NAMES[len(self._points) - 1]} corner. Esc cancels")
        self._area.tag_redraw()

    def _pick_points(self, context: Context, event: Event) -> set[str]:
        region, points = self._region, self._points
        if event.type in ("ESC", "RIGHTMOUSE"):
            self._restore_editor()
            return {"CANCELLED"}
        points[-1] = np.clip(region.view2d.region_to_view(event.mouse_x - region.x, event.mouse_y - region.y), 0, 1)
        if (event.type, event.value) == ("LEFTMOUSE", "PRESS"):
            points.append(points[-1])
        if len(points) > len(CORNER_NAMES):
            settings = context.scene.renderflow.photo
            settings.corners = [coordinate for x, y in points[:-1] for coordinate in (x, 1 - y)]
            settings.use_corners = True
            self._restore_editor()
            return {"FINISHED"}
        self._update_header()
        return {"PASS_THROUGH" if event.type.startswith(NAVIGATION_EVENT_PREFIXES) else "RUNNING_MODAL"}

    def _restore_editor(self) -> None:
        bpy.types.SpaceImageEditor.draw_handler_remove(self._draw_handler, "WINDOW")
        self._area.header_text_set(None)
        self._space.image, self._space.show_region_ui = self._previous_image, True
        bpy.data.images.remove(self._preview_image)

    def _draw_outline(self) -> None:
        """Draw the closed polygon through the points. Blender calls this for every Image Editor."""
        if bpy.context.region != self._region:
            return
        vertices = [
            (*self._region.view2d.view_to_region(*point, clip=False), 0) for point in (*self._points, self._points[0])
        ]
        shader = gpu.shader.from_builtin("POLYLINE_UNIFORM_COLOR")
        shader.uniform_float("viewportSize", (self._region.width, self._region.height))
        shader.uniform_float("lineWidth", OUTLINE_WIDTH)
        shader.uniform_float("color", OUTLINE_COLOR)
        batch_for_shader(shader, "LINE_STRIP", {"pos": vertices}).draw(shader)


def _read_thumbnail(path: Path, temporary_directory: Path, cancel_event: ThreadEvent) -> ChwArray:
    """Read the photo as the pipeline does: Blender's loader ignores EXIF orientation, and cannot read HEIC."""
    with translate_import_errors():
        from ...core.common.color import linear_to_srgb
        from ...core.photo.photo import make_thumbnail
        from ...exporters.photos import read_photo
    return linear_to_srgb(make_thumbnail(read_photo(path).normalize_exposure(), MAX_PREVIEW_DIMENSION)).numpy()
