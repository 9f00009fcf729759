"""Labels that continue on further lines, as Blender would cut them off."""

import textwrap

import bpy

CHARACTER_WIDTH, MARGIN_WIDTH = 6.2, 70  # pixels at a UI scale of 1; the margin includes an icon
MIN_LINE_LENGTH = 16  # characters


def get_line_length() -> int:
    """Return the number of characters that fit in the region that is being drawn."""
    region_width = bpy.context.region.width / bpy.context.preferences.system.ui_scale
    return max(int((region_width - MARGIN_WIDTH) / CHARACTER_WIDTH), MIN_LINE_LENGTH)


def draw_wrapped_label(layout: bpy.types.UILayout, text: str, icon: str = "NONE") -> None:
    """Draw `text` in as many lines as the width of the current region requires."""
    column = layout.column(align=True)
    for index, line in enumerate(textwrap.wrap(text, get_line_length())):
        column.label(text=line, icon="BLANK1" if index and icon != "NONE" else icon)
