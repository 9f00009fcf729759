"""The operator that selects the photos for Multi-Light in the file browser."""

# mypy: disable-error-code="valid-type"
# Blender declares properties by calls in annotations.

from pathlib import Path

import bpy
from bpy.props import CollectionProperty, StringProperty
from bpy.types import Context, Event

from ...limits import MAX_LIGHT_PHOTO_COUNT, MIN_LIGHT_PHOTO_COUNT


class ChoosePhotos(bpy.types.Operator):
    """Select 3 to 8 photos with the same view, each lit from another side"""

    bl_idname = "renderflow.choose_light_photos"
    bl_label = "Choose Photos"
    bl_options = {"UNDO"}  # noqa: RUF012 - Blender requires a set

    directory: StringProperty(subtype="DIR_PATH", options={"HIDDEN"})
    files: CollectionProperty(type=bpy.types.OperatorFileListElement, options={"HIDDEN", "SKIP_SAVE"})

    def invoke(self, context: Context, event: Event) -> set[str]:
        context.window_manager.fileselect_add(self)
        return {"RUNNING_MODAL"}

    def execute(self, context: Context) -> set[str]:
        paths = [str(Path(self.directory, file.name)) for file in self.files if file.name]
        if not MIN_LIGHT_PHOTO_COUNT <= len(paths) <= MAX_LIGHT_PHOTO_COUNT:
            self.report(
                {"ERROR"}, f"Select {MIN_LIGHT_PHOTO_COUNT} to {MAX_LIGHT_PHOTO_COUNT} photos, not {len(paths)}"
            )
            return {"CANCELLED"}
        settings = context.scene.renderflow.photo
        settings.path, settings.use_multi_light = paths[0], True
        settings.other_photos.clear()
        for path in paths[1:]:
            settings.other_photos.add().name = path
        return {"FINISHED"}
