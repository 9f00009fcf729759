"""The Relight panel, in the Image Editor's sidebar."""

import textwrap
from typing import Any

import bpy
from bpy.types import Context, UILayout

from ..task_operators import draw_task_button
from .light_controls import LIGHT_PROPERTY_NAMES
from .preview import TogglePreview, get_preview
from .relight_image import PromptToLights, RelightImage
from .request import get_original_image

STATUS_LINE_LENGTH = 36  # characters


class RelightPanel(bpy.types.Panel):
    bl_idname = "RENDERFLOW_PT_relight"
    bl_label = "Relight"
    bl_space_type = "IMAGE_EDITOR"
    bl_region_type = "UI"
    bl_category = "RenderFlow"

    def draw(self, context: Context) -> None:
        layout, settings, image = self.layout, context.scene.renderflow.relight, context.space_data.image
        layout.prop(settings, "source", expand=True)
        if settings.source == "WORDS":
            layout.prop(settings, "text", text="")
            layout.operator(PromptToLights.bl_idname, icon="LIGHT")
        elif settings.source == "LIGHTS":
            _draw_light_controls(layout, settings)
        row = layout.row(align=True)
        row.prop(settings, "strength")
        row.prop(settings, "seed")
        layout.prop(settings, "mask")
        if settings.source == "WORDS":
            layout.prop(settings, "encoder_folder", placeholder="Hugging Face")
        preview, row = get_preview(), layout.row(align=True)
        row.operator(TogglePreview.bl_idname, icon="HIDE_OFF", depress=bool(preview))
        draw_task_button(row, RelightImage.bl_idname, "LIGHT_SUN")
        for line in textwrap.wrap(preview.status if preview else "", STATUS_LINE_LENGTH):
            layout.label(text=line)
        if (original := get_original_image(image)) and original != image:
            button = layout.operator("wm.context_set_id", text="Show Original", icon="IMAGE_DATA")
            button.data_path, button.value = "space_data.image", original.name


def _draw_light_controls(layout: UILayout, settings: Any) -> None:
    """Draw the controls of the active light beside its draggable sphere, and then those of the whole setup."""
    light_names = LIGHT_PROPERTY_NAMES[: settings.light_count]
    split = layout.split(factor=0.4)
    split.prop(settings, "light_count")
    row = split.row(align=True)
    for name in light_names:
        row.prop_enum(settings, "active_light", name.upper())
    if light_names:
        active_name = settings.active_light.lower()
        light = getattr(settings, active_name if active_name in light_names else light_names[-1])
        split = layout.split(factor=0.4)
        split.column().prop(light, "direction", text="")
        column = split.column(align=True)
        for name in ("azimuth", "elevation", "softness", "power"):
            column.prop(light, name)
        column.prop(light, "color", text="")
    split = layout.split(factor=0.7, align=True)
    split.prop(settings, "ratio")
    split.prop(settings, "fill_color", text="")
    row = layout.row(align=True)
    row.prop(settings, "intensity")
    row.prop(settings, "gobo", text="")


CLASSES = (RelightImage, PromptToLights, TogglePreview, RelightPanel)
