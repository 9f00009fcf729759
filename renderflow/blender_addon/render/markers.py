"""Mark keyframes on the timeline."""

import bpy

from ...capture.timeline import KEYFRAME_MARKER, is_keyframe_marker


class ToggleKeyframe(bpy.types.Operator):
    """Give the current frame all samples, by a timeline marker named Keyframe. Use it for a flash or a hero frame"""

    bl_idname = "renderflow.toggle_keyframe"
    bl_label = "Mark Full Frame"
    bl_options = {"REGISTER", "UNDO"}  # noqa: RUF012 - Blender requires a set

    def execute(self, context: bpy.types.Context) -> set[str]:
        markers, frame_number = context.scene.timeline_markers, context.scene.frame_current
        keyframe_markers = [marker for marker in markers if marker.frame == frame_number and is_keyframe_marker(marker)]
        for marker in keyframe_markers:
            markers.remove(marker)
        if not keyframe_markers:
            markers.new(KEYFRAME_MARKER, frame=frame_number)
        return {"FINISHED"}
