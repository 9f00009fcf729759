"""Encode rendered frames as an MP4 with Blender's built-in FFmpeg."""

from collections.abc import Sequence
from pathlib import Path

import bpy
from PIL import Image

from bpy_extras.anim_utils import action_get_channelbag_for_slot

from ..errors import RenderFlowError
from ..files import create_staging_directory
from .blend_files import escape_path_template, get_output_size, run_render, set_output_format, set_resolution

TOP_SEQUENCER_CHANNEL = 128
MIN_VIDEO_DIMENSION = 16  # pixels; Blender's limit
MP4_AUDIO_CODECS = ("NONE", "AAC", "AC3", "FLAC", "MP2", "MP3", "OPUS")
# The properties of `render.ffmpeg` that Blender resets when the file format becomes a video.
QUALITY_PROPERTIES = (
    "constant_rate_factor",
    "custom_constant_rate_factor",
    "ffmpeg_preset",
    "gopsize",
    "use_max_b_frames",
    "max_b_frames",
    "video_bitrate",
    "minrate",
    "maxrate",
    "buffersize",
)


def require_video_resolution(scene: bpy.types.Scene) -> None:
    """Raise `RenderFlowError` unless an MP4 can have the output size, so that it fails before it is rendered."""
    width, height = get_output_size(scene)
    if width % 2 or height % 2:
        raise RenderFlowError(f"the width and height of an MP4 must be divisible by 2, got {width}x{height}")
    if min(width, height) < MIN_VIDEO_DIMENSION:
        raise RenderFlowError(
            f"the width and height of an MP4 must be at least {MIN_VIDEO_DIMENSION}, got {width}x{height}"
        )


def encode_video(scene: bpy.types.Scene, frame_numbers: range, image_paths: Sequence[Path], output_path: Path) -> None:
    """Encode `image_paths`, one PNG per frame number and all in one directory, to `output_path`. Verify it afterwards.

    The video has the frame rate, encoding quality and audio of `scene`, which is modified and not restored.
    """
    with create_staging_directory(output_path.parent) as scratch_directory:
        if scene.render.image_settings.color_depth != "8":  # the sequencer applies the view transform to float images
            image_paths = [_convert_to_8_bits(path, scratch_directory) for path in image_paths]
        _add_image_strip(scene, frame_numbers, image_paths)
        _disable_post_processing(scene)
        _select_mp4_format(scene)
        scene.render.filepath = escape_path_template(output_path.resolve())
        run_render(animation=True)


def _convert_to_8_bits(image_path: Path, output_directory: Path) -> Path:
    with Image.open(image_path) as image:
        image.save(output_directory / image_path.name, compress_level=1)
    return output_directory / image_path.name


def _add_image_strip(scene: bpy.types.Scene, frame_numbers: range, image_paths: Sequence[Path]) -> None:
    """Make the scene show `image_paths` over its other strips, at their size and with their pixel values."""
    strips = scene.sequence_editor_create().strips
    frame_offset = max(0, -frame_numbers.start)  # a scene's frame range cannot be negative
    for sound_strip in strips if frame_offset else ():
        if hasattr(sound_strip, "sound") or sound_strip.type in ("META", "SCENE"):
            sound_strip.frame_start += frame_offset
    scene.frame_start, scene.frame_end = frame_numbers.start + frame_offset, frame_numbers[-1] + frame_offset
    first_image_path = str(image_paths[0].resolve())
    strip = strips.new_image("Frames", first_image_path, TOP_SEQUENCER_CHANNEL, scene.frame_start)
    for index in range(1, scene.frame_end - scene.frame_start + 1):
        strip.elements.append(image_paths[index // frame_numbers.step].name)
    strip.blend_type = "REPLACE"
    scene.render.use_sequencer = True
    first_image = bpy.data.images.load(first_image_path)
    set_resolution(scene, *first_image.size)
    # The images are already in the display's color space. Every OCIO config has a data space, whatever its name.
    first_image.colorspace_settings.is_data = True
    strip.colorspace_settings.name = scene.sequencer_colorspace_settings.name = first_image.colorspace_settings.name


def _select_mp4_format(scene: bpy.types.Scene) -> None:
    """Select H.264 in MP4, with the scene's quality settings if it has any."""
    ffmpeg = scene.render.ffmpeg
    has_quality = ffmpeg.constant_rate_factor != "NONE" or ffmpeg.video_bitrate > 1
    quality = {name: getattr(ffmpeg, name) for name in QUALITY_PROPERTIES if has_quality and hasattr(ffmpeg, name)}
    set_output_format(scene, "mp4")
    for name, value in quality.items():
        if value != "":  # an enum that has never been set, in a scene that a script created
            setattr(ffmpeg, name, value)
    if ffmpeg.audio_codec not in MP4_AUDIO_CODECS:
        ffmpeg.audio_codec = "AAC"
    ffmpeg.use_autosplit = scene.render.use_file_extension = False


def _disable_post_processing(scene: bpy.types.Scene) -> None:
    """Disable the compositor, border, stamp, dithering and exposure, which the images already include."""
    render, view_settings = scene.render, scene.view_settings
    render.use_compositing = render.use_border = render.use_stamp = False
    render.dither_intensity = 0
    render.image_settings.color_management = "FOLLOW_SCENE"
    _mute_view_settings_animation(scene)
    if bpy.app.version < (5, 0):  # it applies the view transform to data too
        view_settings.view_transform, view_settings.look = "Raw", "None"
    view_settings.exposure, view_settings.gamma = 0, 1
    view_settings.use_curve_mapping = view_settings.use_white_balance = False


def _mute_view_settings_animation(scene: bpy.types.Scene) -> None:
    """Mute the F-curves and drivers of `scene.view_settings`, such as the exposure's. Audio stays animated."""
    if animation_data := scene.animation_data:
        action = animation_data.action
        channelbag = action and action_get_channelbag_for_slot(action, animation_data.action_slot)
        for fcurve in (*(channelbag.fcurves if channelbag else ()), *animation_data.drivers):
            if fcurve.data_path.startswith("view_settings"):
                fcurve.mute = True
