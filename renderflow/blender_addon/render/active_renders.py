"""Track the renders that are in progress. The sequencer starts a nested render for each frame of a scene strip."""

from dataclasses import dataclass

import bpy

from ...capture.scene.sequencer import is_sequencer_active


@dataclass
class ActiveRender:
    """One call of Render Image or Render Animation, or the render of a scene strip."""

    scene: bpy.types.Scene
    is_in_frame: bool = False  # between `render_pre` and `render_post`
    # Blender does not tell a handler whether it renders an animation. This is also true for a still of the first frame.
    may_be_animation: bool = False


_render_stack: list[ActiveRender] = []  # the outermost render is first


def begin_render(scene: bpy.types.Scene) -> None:
    while _render_stack and not _render_stack[-1].is_in_frame:  # it failed to start, and Blender called no handler
        _render_stack.pop()
    _render_stack.append(ActiveRender(scene))


def begin_frame(scene: bpy.types.Scene) -> None:
    if _render_stack:
        render = _render_stack[-1]
        render.is_in_frame = True
        render.may_be_animation |= scene.frame_current == scene.frame_start


def end_frame() -> None:
    if _render_stack:
        _render_stack[-1].is_in_frame = False


def end_render() -> None:
    if _render_stack:
        _render_stack.pop()


def is_nested_render() -> bool:
    return len(_render_stack) > 1


def get_output_scene() -> bpy.types.Scene | None:
    """Return the scene whose frames are saved, as opposed to those that its sequencer or its compositor renders."""
    return _render_stack[0].scene if _render_stack else None


def get_edit_render() -> ActiveRender | None:
    """Return the render of the edit scene if the innermost render is one of its scene strips."""
    return _render_stack[0] if is_nested_render() and is_sequencer_active(_render_stack[0].scene) else None
