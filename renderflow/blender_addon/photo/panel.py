"""The Photo to PBR panel, in the sidebars of the 3D Viewport and the Image Editor."""

import bpy
from bpy.types import Context, Node, UILayout

from ..task_operators import draw_task_button
from .choose_photos import ChoosePhotos
from .create_material import CreateMaterial, MarkAsset, get_active_material
from .make_maps import MakeMaps
from .material_group import find_controls_node
from .pick_corners import CORNER_NAMES, PickCorners
from .settings import MAP_PROPERTIES, PhotoSettings

PREVIEW_ICON_SCALE = 3.5


class PhotoPanel:
    """Mixin with the panel's content, which is the same in both editors."""

    bl_label = "Photo to PBR"
    bl_region_type = "UI"
    bl_category = "RenderFlow"
    layout: UILayout

    def draw(self, context: Context) -> None:
        layout, settings = self.layout, context.scene.renderflow.photo
        row = layout.row(align=True)
        row.prop(settings, "path", text="", placeholder="Photo")
        if (image := getattr(context.space_data, "image", None)) and image.source == "FILE" and not image.packed_file:
            button = row.operator("wm.context_set_string", text="", icon="EYEDROPPER")
            button.data_path, button.value = "scene.renderflow.photo.path", image.filepath_from_user()
        layout.prop(settings, "subject", expand=True)
        if settings.subject == "SURFACE":
            _draw_surface_options(layout, settings)
        layout.prop(settings, "directx")
        layout.prop(settings, "folder", placeholder="Packed")
        layout.prop(settings, "dino_folder", placeholder="Hugging Face")
        draw_task_button(layout, MakeMaps.bl_idname, "TEXTURE")
        _draw_map_previews(layout, settings, in_image_editor=context.area.type == "IMAGE_EDITOR")
        if settings.has_height_map():
            layout.prop(settings, "use_displacement")
            layout.operator(CreateMaterial.bl_idname, icon="MATERIAL")
        if controls_node := find_controls_node(get_active_material(context)):
            _draw_controls(layout, controls_node)


class View3DPhotoPanel(PhotoPanel, bpy.types.Panel):
    bl_idname = "RENDERFLOW_PT_photo_view"
    bl_space_type = "VIEW_3D"


class ImageEditorPhotoPanel(PhotoPanel, bpy.types.Panel):
    bl_idname = "RENDERFLOW_PT_photo_image"
    bl_space_type = "IMAGE_EDITOR"


CLASSES = (ChoosePhotos, MakeMaps, CreateMaterial, MarkAsset, PickCorners, View3DPhotoPanel, ImageEditorPhotoPanel)


def _draw_surface_options(layout: UILayout, settings: PhotoSettings) -> None:
    layout.prop(settings, "use_multi_light")
    if settings.use_multi_light:
        column = layout.column(align=True)
        column.operator(ChoosePhotos.bl_idname, icon="FILE_FOLDER")
        for item in settings.other_photos:
            column.label(text=bpy.path.basename(item.name), icon="IMAGE_DATA", translate=False)
    row = layout.row()
    row.prop(settings, "tileable")
    row.prop(settings, "use_corners")
    if settings.use_corners:
        column = layout.column(align=True)
        for corner_index, corner_name in enumerate(CORNER_NAMES):
            row = column.row(align=True)
            row.label(text=corner_name.title())
            for axis_index, axis_name in enumerate("XY"):
                row.prop(settings, "corners", index=2 * corner_index + axis_index, text=axis_name)
        column.operator(PickCorners.bl_idname, icon="VIEW_PERSPECTIVE")


def _draw_controls(layout: UILayout, controls_node: Node) -> None:
    """Draw the inputs of the active material's node group."""
    header, body = layout.panel("renderflow_material_controls")
    header.label(text="Material Controls")
    if body:
        column = body.column(align=True)
        for socket in controls_node.inputs:
            row = column.row(align=True)
            row.active = not socket.is_linked
            row.prop(socket, "default_value", text=socket.name)
        body.operator(MarkAsset.bl_idname, icon="ASSET_MANAGER")


def _draw_map_previews(layout: UILayout, settings: PhotoSettings, *, in_image_editor: bool) -> None:
    """Draw a labeled preview of each map. In the Image Editor, the label is a button that displays the map."""
    labels = ("Color", "Normal", "Roughness", "Metallic", "Height" if settings.has_height_map() else "Depth")
    grid = layout.grid_flow(row_major=True, columns=3, even_columns=True)
    for property_name, label in zip((*MAP_PROPERTIES, "occlusion"), (*labels, "AO"), strict=True):
        if image := getattr(settings, property_name):
            cell = grid.column(align=True)
            cell.template_icon(image.preview.icon_id if image.preview else layout.icon(image), scale=PREVIEW_ICON_SCALE)
            if in_image_editor:
                button = cell.operator("wm.context_set_id", text=label)
                button.data_path, button.value = "space_data.image", image.name
            else:
                cell.label(text=label)
