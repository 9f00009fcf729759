"""Query a scene's sequencer, whose strips replace the scene's own render."""

from collections.abc import Iterable, Iterator
from typing import Any

import bpy

# Name of a strip property in Blender 4.5 -> its name in recent versions, which deprecate the former.
RENAMED_STRIP_PROPERTIES = {
    "frame_start": "content_start",
    "frame_final_start": "left_handle",
    "frame_final_end": "right_handle",
    "animation_offset_start": "content_trim_start",
}


def is_sequencer_active(scene: bpy.types.Scene) -> bool:
    """Return whether Blender renders the strips of `scene` instead of its camera. Even a muted strip causes that."""
    editor = scene.sequence_editor
    return bool(scene.render.use_sequencer and editor and any(strip.type != "SOUND" for strip in editor.strips))


def format_sequencer_notice(scene: bpy.types.Scene) -> str:
    """Return the message for a `scene` whose sequencer is active."""
    return (
        f"the frames of scene {scene.name!r} come from its sequencer's strips, not from its camera."
        " To ignore the strips, disable Sequencer under Output > Post Processing"
    )


def iterate_strips(scene: bpy.types.Scene, frame_numbers: Iterable[int]) -> Iterator[tuple[bpy.types.Strip, list[int]]]:
    """Yield each unmuted strip that covers any of `frame_numbers`, with those frames, from the lowest channel up."""
    if scene.sequence_editor:
        yield from _iterate_child_strips(scene.sequence_editor, list(frame_numbers))


def get_content_indices(strip: bpy.types.Strip, frame_numbers: Iterable[int]) -> list[int]:
    """Return the zero-based index into the source of `strip` at each of `frame_numbers`. Retiming is not applied."""
    offset = _get_strip_frame(strip, "animation_offset_start") - _get_strip_frame(strip, "frame_start")
    return [frame_number + offset for frame_number in frame_numbers]


def iterate_shots(scene: bpy.types.Scene, frame_numbers: Iterable[int]) -> Iterator[tuple[bpy.types.Scene, list[int]]]:
    """Yield the scene of each camera strip that `scene` shows at `frame_numbers`, with that scene's frame numbers."""
    for strip, strip_frames in iterate_nested_strips(scene, frame_numbers):
        if _is_camera_strip(strip):
            yield strip.scene, get_scene_frames(strip, strip_frames)


def iterate_nested_strips(
    scene: bpy.types.Scene, frame_numbers: Iterable[int], parent_scenes: tuple[bpy.types.Scene, ...] = ()
) -> Iterator[tuple[bpy.types.Strip, list[int]]]:
    """Yield `iterate_strips` of `scene`, and of each scene whose sequencer is the input of one of those strips."""
    for strip, strip_frames in iterate_strips(scene, frame_numbers):
        yield strip, strip_frames
        is_nested_edit = strip.type == "SCENE" and strip.scene and strip.scene_input == "SEQUENCER"
        if is_nested_edit and strip.scene not in (scene, *parent_scenes):
            scene_frames = get_scene_frames(strip, strip_frames)
            yield from iterate_nested_strips(strip.scene, scene_frames, (scene, *parent_scenes))


def get_scene_frames(strip: bpy.types.SceneStrip, frame_numbers: Iterable[int]) -> list[int]:
    """Return the frames of `strip.scene` that `strip` shows at `frame_numbers`."""
    return [strip.scene.frame_start + index for index in get_content_indices(strip, frame_numbers)]


def find_strip_scenes(scene: bpy.types.Scene) -> list[bpy.types.Scene]:
    """Return the other scenes that the sequencer of `scene` can render, directly or through one another."""
    scenes = [scene] if is_sequencer_active(scene) else []
    for edit_scene in scenes:  # grows during the iteration
        for strip in edit_scene.sequence_editor.strips_all if edit_scene.sequence_editor else ():
            if strip.type == "SCENE" and strip.scene and strip.scene not in scenes:
                scenes.append(strip.scene)
    return scenes[1:]


def get_rendered_layers(scene: bpy.types.Scene, strip: bpy.types.SceneStrip | None = None) -> list[bpy.types.ViewLayer]:
    """Return the view layers that a render of `scene` includes. A `strip` of a recent Blender selects one."""
    if strip_layer := getattr(strip, "view_layer", None):
        return [strip_layer]
    return [view_layer for view_layer in scene.view_layers if view_layer.use]


def get_passes_layers(scene: bpy.types.Scene, frame_number: int) -> list[bpy.types.ViewLayer]:
    """Return the view layers whose passes belong to `frame_number`: those of the top camera strip, or of `scene`."""
    if is_sequencer_active(scene):
        if strips := [strip for strip, _ in iterate_nested_strips(scene, [frame_number]) if _is_camera_strip(strip)]:
            return get_rendered_layers(strips[-1].scene, strips[-1])
        if scene.camera is None:
            return []
    return get_rendered_layers(scene)


def scale_strips(scene: bpy.types.Scene, width: int, height: int) -> None:
    """Adapt the strips of `scene` to an output of `width` by `height` pixels, before its resolution is set to that.

    Blender places a strip pixel for pixel, so a smaller output would otherwise crop it. Scenes are rendered at the
    scaled size, and files are resampled. Animated transforms are not adapted.
    """
    scale_x, scale_y = width / scene.render.resolution_x, height / scene.render.resolution_y
    strip_scenes = find_strip_scenes(scene)
    for strip_scene in strip_scenes:
        render = strip_scene.render
        relative_percentage = render.resolution_percentage / scene.render.resolution_percentage
        render.resolution_x = round(render.resolution_x * relative_percentage * scale_x)
        render.resolution_y = round(render.resolution_y * relative_percentage * scale_y)
        render.resolution_percentage = 100
    for edit_scene in (scene, *strip_scenes) if is_sequencer_active(scene) else ():
        for strip in edit_scene.sequence_editor.strips_all if edit_scene.sequence_editor else ():
            if strip.type == "SOUND":
                continue
            strip.transform.offset_x *= scale_x
            strip.transform.offset_y *= scale_y
            if strip.type in ("IMAGE", "MOVIE", "MOVIECLIP"):
                strip.transform.scale_x *= scale_x
                strip.transform.scale_y *= scale_y
            elif strip.type == "TEXT":
                strip.font_size *= scale_y


def _is_camera_strip(strip: bpy.types.Strip) -> bool:
    return bool(strip.type == "SCENE" and strip.scene and strip.scene_input == "CAMERA")


def _iterate_child_strips(parent: Any, frame_numbers: list[int]) -> Iterator[tuple[bpy.types.Strip, list[int]]]:
    """Implement `iterate_strips` for a sequence editor or a meta strip."""
    muted_channels = {index for index, channel in enumerate(parent.channels) if channel.mute}
    for strip in sorted(parent.strips, key=lambda strip: strip.channel):
        if strip.mute or strip.channel in muted_channels:
            continue
        strip_range = range(_get_strip_frame(strip, "frame_final_start"), _get_strip_frame(strip, "frame_final_end"))
        if strip_frames := [frame_number for frame_number in frame_numbers if frame_number in strip_range]:
            yield strip, strip_frames
            if strip.type == "META":
                yield from _iterate_child_strips(strip, strip_frames)


def _get_strip_frame(strip: bpy.types.Strip, legacy_name: str) -> int:
    name = RENAMED_STRIP_PROPERTIES[legacy_name]
    return int(getattr(strip, name if hasattr(strip, name) else legacy_name))
