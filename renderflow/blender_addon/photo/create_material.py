"""The operators that build a Principled BSDF material from a texture set, and mark it as an asset."""

import math
from statistics import median
from typing import Any

import bpy
import numpy as np
from bpy.types import Context, Material, Object

from ...capture.blend_files import create_with_node_tree
from .material_group import CONTROLS_NODE_NAME, build_material_group, find_controls_node
from .nodes import add_node, find_node, set_inputs
from .settings import MAP_PROPERTIES, PhotoSettings

CONTROLS_NODE_WIDTH = 220
RGBA_BITS_PER_PIXEL = 32  # `Image.depth` of an 8-bit image with alpha


class CreateMaterial(bpy.types.Operator):
    """Connect the maps to a new Principled material, in the active slot of each selected object"""

    bl_idname = "renderflow.create_material"
    bl_label = "Create Material"
    bl_options = {"UNDO"}  # noqa: RUF012 - Blender requires a set

    @classmethod
    def poll(cls, context: Context) -> bool:
        settings = context.scene.renderflow.photo
        if not all(getattr(settings, name) for name in MAP_PROPERTIES) or not settings.has_height_map():
            cls.poll_message_set("Make the maps of a surface first")
            return False
        cls.poll_message_set("Switch to Object Mode: a new material cannot be undone in other modes")
        return context.mode == "OBJECT"

    def execute(self, context: Context) -> set[str]:
        selected_objects = context.view_layer.objects.selected
        objects = [obj for obj in selected_objects if hasattr(obj.data, "materials") and obj.data.is_editable]
        new_material = build_material(context.scene.renderflow.photo, objects)
        replaced_materials = [obj.active_material for obj in objects]
        for obj in objects:
            obj.active_material = new_material
        for material in filter(None, (new_material, *replaced_materials)):
            material.use_fake_user |= not material.users  # Blender does not save a material with no users
        self.report({"INFO"}, f"Assigned material {new_material.name} to {len(objects)} of the selected objects")
        return {"FINISHED"}


class MarkAsset(bpy.types.Operator):
    """Add the active material to the Asset Browser, with a preview of its current controls"""

    bl_idname = "renderflow.mark_material_asset"
    bl_label = "Mark as Asset"
    bl_options = {"UNDO"}  # noqa: RUF012 - Blender requires a set

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Select an object with a material from Create Material")
        material = get_active_material(context)
        return bool(material and material.is_editable and find_controls_node(material))

    def execute(self, context: Context) -> set[str]:
        material = context.object.active_material
        material.asset_mark()
        material.asset_generate_preview()
        return {"FINISHED"}


def get_active_material(context: Context) -> Material | None:
    return context.object.active_material if context.object else None


def build_material(settings: PhotoSettings, objects: list[Object]) -> Material:
    """Build a material from the images in `settings`, at a size at which they cover `objects` once.

    It uses their UV maps. If any mesh has none, it uses box projection, with the height map as a bump.
    """
    has_uvs = all(getattr(obj.data, "uv_layers", True) for obj in objects)
    material = create_with_node_tree(bpy.data.materials, settings.colour.name.rpartition("_basecolor")[0] or "Photo")
    tree = material.node_tree
    bsdf, output = find_node(tree, "BSDF_PRINCIPLED"), find_node(tree, "OUTPUT_MATERIAL")
    controls = add_node(tree, "ShaderNodeGroup", bsdf.location.x - 2 * CONTROLS_NODE_WIDTH, bsdf.location.y)
    controls.node_tree = build_material_group(material.name, settings, has_uvs=has_uvs)
    controls.name, controls.width = CONTROLS_NODE_NAME, CONTROLS_NODE_WIDTH

    if has_uvs:
        uv_size = covered_size = median([_measure_uv_size(obj) for obj in objects] or [1])
    else:
        uv_size = median(obj.matrix_world.median_scale for obj in objects) or 1
        covered_size = median(max(obj.dimensions) for obj in objects) or 1
    width, height = settings.colour.size
    set_inputs(controls, {"UV Size": uv_size, "Size": covered_size * max(width / max(height, 1), 1)})

    input_names = ["Base Color", "Metallic", "Roughness"]
    if settings.colour.depth == RGBA_BITS_PER_PIXEL:
        input_names.append("Alpha")
    # Only one of the two is linked: together they would double every slope.
    if has_uvs and not settings.use_displacement:
        input_names.append("Normal")
    else:
        set_inputs(output, {"Displacement": controls.outputs["Displacement"]})
        material.displacement_method = "BOTH" if settings.use_displacement else "BUMP"
    set_inputs(bsdf, {name: controls.outputs[name] for name in input_names})
    return material


def _measure_uv_size(obj: Object) -> float:
    """Return the world-space length that one UV unit covers on `obj`, from the areas of its triangles."""
    if obj.type != "MESH":
        return max(obj.dimensions) or 1
    mesh = obj.data

    def read_triangles(collection: bpy.types.bpy_prop_collection, name: str, size: int, index_name: str) -> Any:
        """Return the (T, 3, size) values of the property `name` at the corners of the triangles."""
        values, indices = np.empty((len(collection), size), "f"), np.empty((len(mesh.loop_triangles), 3), "i")
        collection.foreach_get(name, values.ravel())
        mesh.loop_triangles.foreach_get(index_name, indices.ravel())
        return values[indices]

    positions = read_triangles(mesh.vertices, "co", 3, "vertices") @ np.array(obj.matrix_world.to_3x3()).T
    uv_layer = next((layer for layer in mesh.uv_layers if layer.active_render), mesh.uv_layers[0])
    uvs = np.pad(read_triangles(uv_layer.uv, "vector", 2, "loops"), ((0, 0), (0, 0), (0, 1)))
    area, uv_area = (
        np.linalg.norm(np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0]), axis=1).sum()
        for points in (positions, uvs)
    )
    return math.sqrt(area / uv_area) if area and uv_area else 1
