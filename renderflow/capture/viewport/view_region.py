"""The camera of a 3D view, and the rectangle of its region that is rendered."""

import math
from itertools import product
from typing import NamedTuple

import bpy
import numpy as np

from ...core.common.frame import Camera
from ...core.viewport.frame import BoundingBox
from ..camera import build_camera, crop_projection

MIN_RENDER_SIZE = 2  # pixels

Border = tuple[float, float, float, float]  # left, right, bottom and top, as fractions of the region
FULL_BORDER: Border = (0.0, 1.0, 0.0, 1.0)


class ViewRegion(NamedTuple):
    """The rendered rectangle of a 3D view. Lengths are in units of the scene's viewport Pixel Size."""

    camera: Camera  # its projection spans the rendered rectangle
    region_size: tuple[int, int]  # width and height of the whole region
    offset: tuple[int, int]  # of the rendered rectangle, from the region's bottom left
    size: tuple[int, int]  # width and height of the rendered rectangle

    def intersects_box(self, box: BoundingBox) -> bool:
        """Test a world-space `box` against the frustum. The test is conservative: a box just outside may pass."""
        corners = np.array([(*corner, 1) for corner in product(*zip(*box, strict=True))])
        x, y, _, w = np.array(self.camera.projection) @ np.linalg.inv(self.camera.to_world) @ corners.T
        return all((coordinate < w).any() for coordinate in (x, -x, y, -y))


def get_view_region(context: bpy.types.Context, depsgraph: bpy.types.Depsgraph) -> ViewRegion | None:
    """Return the view of `context`, or None if its camera is panoramic or its render border is off screen."""
    region_data, space = context.region_data, context.space_data
    pixel_size = _get_pixel_size(depsgraph.scene)
    width, height = context.region.width // pixel_size, context.region.height // pixel_size
    camera = space.camera if region_data.view_perspective == "CAMERA" and space.camera else None
    if camera and camera.type == "CAMERA" and camera.data.type not in ("PERSP", "ORTHO"):
        return None

    if camera:
        border = _get_camera_border(camera.evaluated_get(depsgraph), depsgraph.scene_eval, context)
    else:
        border = _get_space_border(space)
    min_x, max_x, min_y, max_y = border
    # Round inwards, so that Cycles renders every pixel of the rectangle.
    left, right = max(math.ceil(min_x * width), 0), min(math.floor(max_x * width), width)
    bottom, top = max(math.ceil(min_y * height), 0), min(math.floor(max_y * height), height)
    if min(right - left, top - bottom) < MIN_RENDER_SIZE:
        return None
    projection = crop_projection(region_data.window_matrix, left / width, right / width, bottom / height, top / height)
    return ViewRegion(
        camera=build_camera(region_data.view_matrix.inverted(), projection),
        region_size=(width, height),
        offset=(left, bottom),
        size=(right - left, top - bottom),
    )


def _get_pixel_size(scene: bpy.types.Scene) -> int:
    """Return the side of a rendered pixel, in screen pixels."""
    setting = scene.render.preview_pixel_size
    return max(int(bpy.context.preferences.system.pixel_size if setting == "AUTO" else setting), 1)


def _get_space_border(space: bpy.types.SpaceView3D) -> Border:
    if not space.use_render_border:
        return FULL_BORDER
    return space.render_border_min_x, space.render_border_max_x, space.render_border_min_y, space.render_border_max_y


def _get_camera_border(camera: bpy.types.Object, scene: bpy.types.Scene, context: bpy.types.Context) -> Border:
    """Return the rendered part of a camera view. Cycles also skips what an opaque passepartout covers."""
    if camera.type != "CAMERA":
        return FULL_BORDER
    render, camera_data = scene.render, camera.data
    has_opaque_passepartout = (
        camera_data.show_passepartout
        and camera_data.passepartout_alpha == 1
        and context.space_data.overlay.show_overlays
    )
    if not render.use_border and not has_opaque_passepartout:
        return FULL_BORDER
    projection = context.region_data.window_matrix
    clip_corners = np.array([projection @ corner.to_4d() for corner in camera_data.view_frame(scene=scene)])
    x, y = (clip_corners[:, :2] / clip_corners[:, 3:] / 2 + 0.5).T
    x_range = (render.border_min_x, render.border_max_x) if render.use_border else (0, 1)
    y_range = (render.border_min_y, render.border_max_y) if render.use_border else (0, 1)
    left, right = x.min() + np.ptp(x) * np.array(x_range)
    bottom, top = y.min() + np.ptp(y) * np.array(y_range)
    return left, right, bottom, top
