"""Open .blend files, configure their scenes, and render them with Blender's operators."""

import tempfile
from pathlib import Path

import bpy
import numpy as np

from ..core.common.frame import ChwArray
from ..errors import RenderFlowError
from ..file_integrity import is_complete_file
from ..files import INCOMPLETE_FILE_REASON, WriteError
from .scene.sequencer import is_sequencer_active

# Format name -> (`media_type`, `file_format`) of Blender's image settings. "exr" is multilayer.
OUTPUT_FORMATS = {
    "exr": ("MULTI_LAYER_IMAGE", "OPEN_EXR_MULTILAYER"),
    "flat exr": ("IMAGE", "OPEN_EXR"),
    "png": ("IMAGE", "PNG"),
    "mp4": ("VIDEO", "FFMPEG"),
}
MIN_RESOLUTION = 4  # Blender's lower bound for `resolution_x` and `resolution_y`


def open_blend_file(path: Path, *, run_scripts: bool = False) -> bpy.types.Scene:
    """Open the .blend file at `path` and return its active scene, which must have a camera and a view layer."""
    if not path.is_file():
        raise RenderFlowError(f"{path}: no such file")
    try:
        bpy.ops.wm.open_mainfile(filepath=str(path.resolve()), load_ui=False, use_scripts=run_scripts)
    except RuntimeError as error:
        raise RenderFlowError(f"{path} is damaged or not a .blend file ({format_operator_error(error)})") from error
    scene = bpy.context.scene
    if is_sequencer_active(scene):  # its strips need neither its camera nor its view layers
        return scene
    if not any(view_layer.use for view_layer in scene.view_layers):
        raise RenderFlowError(f"{path}: no view layer of scene {scene.name!r} has Use for Rendering enabled")
    if scene.camera is None and not any(marker.camera for marker in scene.timeline_markers):
        raise RenderFlowError(f"{path}: scene {scene.name!r} has no active camera")
    return scene


def save_blend_copy(path: Path) -> None:
    """Save a copy of the open file as `path`."""
    try:
        bpy.ops.wm.save_as_mainfile(filepath=str(path.resolve()), copy=True)
    except RuntimeError as error:
        raise _to_write_error(path, error) from error


def load_empty_scene() -> bpy.types.Scene:
    """Replace the open file with Blender's empty factory file, and return its scene."""
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    return bpy.context.scene


def create_with_node_tree(collection: bpy.types.bpy_prop_collection, name: str) -> bpy.types.ID:
    """Create a material or world in `collection` with the default node tree, which Blender 4.5 does not add."""
    data_block = collection.new(name)
    if data_block.node_tree is None:
        data_block.use_nodes = True
    return data_block


def set_resolution(scene: bpy.types.Scene, width: int, height: int) -> None:
    """Set the output size in pixels. Sizes below `MIN_RESOLUTION` are reached through the resolution percentage."""
    scale = 1 if min(width, height) >= MIN_RESOLUTION else MIN_RESOLUTION
    scene.render.resolution_x, scene.render.resolution_y = width * scale, height * scale
    scene.render.resolution_percentage = 100 // scale


def get_output_size(scene: bpy.types.Scene) -> tuple[int, int]:
    """Return the width and height in pixels of the scene's saved images."""
    render = scene.render
    width = render.resolution_x * render.resolution_percentage // 100
    height = render.resolution_y * render.resolution_percentage // 100
    if render.use_border and render.use_crop_to_border:
        width = int(width * render.border_max_x) - int(width * render.border_min_x)
        height = int(height * render.border_max_y) - int(height * render.border_min_y)
    return width, height


def match_viewport_to_render(scene: bpy.types.Scene) -> None:
    """Copy render visibility and subdivision levels to the viewport, so that a final render can be its reference."""
    for scene_object in scene.objects:
        scene_object.hide_viewport = scene_object.hide_render
        for modifier in scene_object.modifiers:
            modifier.show_viewport = modifier.show_render
            if modifier.type == "SUBSURF":
                modifier.levels = modifier.render_levels


def set_output_format(scene: bpy.types.Scene, format_name: str) -> None:
    """Select the output format `format_name`, a key of `OUTPUT_FORMATS`.

    A scene that already has that file format keeps its bit depth.
    """
    render, image_settings = scene.render, scene.render.image_settings
    media_type, file_format = OUTPUT_FORMATS[format_name]
    if image_settings.file_format != file_format:
        if hasattr(image_settings, "media_type"):  # Blender 5.0 and later
            image_settings.media_type = media_type
        image_settings.file_format = file_format
        image_settings.color_depth = "32" if format_name.endswith("exr") else "8"
    if format_name == "mp4":
        render.ffmpeg.format, render.ffmpeg.codec = "MPEG4", "H264"
    else:
        image_settings.color_mode = "RGB" if format_name == "png" and not render.film_transparent else "RGBA"
        image_settings.exr_codec = "NONE"  # the EXR is read back immediately
        if hasattr(image_settings, "use_exr_interleave"):
            image_settings.use_exr_interleave = True  # a single-part file, which every reader supports


def escape_path_template(path: Path) -> str:
    """Return `path` for an output property of Blender, which would parse braces as a template."""
    return str(path).replace("{", "{{").replace("}", "}}")


def run_render(*, animation: bool = False) -> None:
    """Run Render Image, or Render Animation if `animation` is set. Raise `RenderFlowError` if it fails."""
    try:
        bpy.ops.render.render(animation=animation)
    except RuntimeError as error:
        raise RenderFlowError(format_operator_error(error)) from error


def render_still(scene: bpy.types.Scene, frame_number: int) -> ChwArray:
    """Render one frame with the active scene's engine, and return Render Result as (4, H, W) scene-linear RGBA."""
    scene.frame_set(frame_number)
    run_render()
    return read_render_result(scene)


def save_render_result(scene: bpy.types.Scene, path: Path) -> None:
    """Save Render Result in the scene's output format. Raise `WriteError` unless the file is complete."""
    try:
        bpy.data.images["Render Result"].save_render(str(path.resolve()), scene=scene)
    except RuntimeError as error:
        raise _to_write_error(path, error) from error
    if not is_complete_file(path):
        raise WriteError(path, INCOMPLETE_FILE_REASON)


def read_render_result(scene: bpy.types.Scene) -> ChwArray:
    """Return Render Result as (4, H, W) scene-linear RGBA. This changes the scene's output format."""
    set_output_format(scene, "flat exr")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "still.exr")
        save_render_result(scene, path)
        image = bpy.data.images.load(str(path))
        width, height = image.size
        rgba = read_pixel_buffer(image.pixels, (4, height, width))
        bpy.data.images.remove(image)
    return rgba


def read_pixel_buffer(buffer: bpy.types.bpy_prop_array, shape: tuple[int, int, int]) -> ChwArray:
    """Copy Blender's interleaved, bottom-up float `buffer` to an array of `shape` (C, H, W), top row first."""
    channel_count, height, width = shape
    pixels = np.empty((height, width, channel_count), np.float32)
    buffer.foreach_get(pixels.ravel())
    return pixels[::-1].transpose(2, 0, 1).copy()


def _to_write_error(path: Path, error: RuntimeError) -> WriteError:
    """Keep only the cause from Blender's message, which starts with the name of a temporary file."""
    return WriteError(path, format_operator_error(error).rpartition(": ")[2])


def format_operator_error(error: RuntimeError) -> str:
    return str(error).strip().splitlines()[0].removeprefix("Error: ")
