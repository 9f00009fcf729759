"""Query Blender's color management: the working space, and the color spaces of images under any OpenColorIO config."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Image

from mathutils import Color

from ..core.common.color_space import ColorSpace
from ..core.common.frame import RGB, ChwArray
from .blend_files import read_pixel_buffer, set_output_format

# sRGB-encoded test colors, and their linear Rec. 709 values. The dark one tells sRGB from a gamma of 2.2.
PROBE_SRGB = np.array([[255, 128, 13], [13, 255, 128], [128, 13, 255]]) / 255
PROBE_LINEAR = np.array([[1, 0.21586, 0.00402], [0.00402, 1, 0.21586], [0.21586, 0.00402, 1]])
PROBE_TOLERANCE = 2e-3


def get_working_space() -> ColorSpace:
    """Return the scene-linear color space of the open file, in which Cycles renders and float images are held."""
    matrix = np.array([Color(primary).from_scene_linear_to_rec709_linear() for primary in np.eye(3)]).T
    interop_id = bpy.data.colorspace.working_space_interop_id if bpy.app.version >= (5, 0) else ""
    return ColorSpace.from_rec709_matrix(matrix, interop_id)


def get_working_space_name() -> str:
    """Return the name of the working space in the OpenColorIO config."""
    if bpy.app.version >= (5, 0):
        return bpy.data.colorspace.working_space
    image = bpy.data.images.new("Working Space", 1, 1, float_buffer=True)
    name = image.colorspace_settings.name
    bpy.data.images.remove(image)
    return name


def read_scene_linear_pixels(image: Image) -> ChwArray:
    """Return (C, H, W) `image` in the working space, with any alpha premultiplied.

    Blender holds an 8-bit image in its own color space, and converts it only when it saves it in a float format.
    """
    width, height = image.size
    if image.is_float:
        return read_pixel_buffer(image.pixels, (image.channels, height, width))
    with ExitStack() as cleanup:
        path = str(Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "linear.exr"))
        scene = bpy.data.scenes.new("Scene Linear")
        cleanup.callback(bpy.data.scenes.remove, scene)
        set_output_format(scene, "flat exr")
        image.save_render(path, scene=scene)
        float_image = bpy.data.images.load(path)
        cleanup.callback(bpy.data.images.remove, float_image)
        float_image.colorspace_settings.name = get_working_space_name()
        return read_pixel_buffer(float_image.pixels, (float_image.channels, height, width))


def is_srgb(color_space_name: str) -> bool:
    """Return whether the config's `color_space_name` decodes as sRGB. It is measured, since names are not standard."""
    image = bpy.data.images.new("sRGB Probe", len(PROBE_SRGB), 1)
    try:
        image.colorspace_settings.name = color_space_name
        image.pixels[:] = np.column_stack([PROBE_SRGB, np.ones(len(PROBE_SRGB))]).ravel()
        linear = get_working_space().convert_to_rec709(read_scene_linear_pixels(image)[RGB])
    finally:
        bpy.data.images.remove(image)
    return np.allclose(linear[:, 0].T, PROBE_LINEAR, rtol=0, atol=PROBE_TOLERANCE)


def assign_srgb_color_space(image: Image) -> None:
    """Give `image` the config's sRGB color space, if its file rules chose another one."""
    settings = image.colorspace_settings
    candidates = [item.identifier for item in settings.bl_rna.properties["name"].enum_items]
    candidates = [name for name in candidates if "srgb" in name.casefold()]
    settings.name = next(filter(is_srgb, [settings.name, *candidates]), settings.name)
