"""Find the objects that can move or deform, and the emitters among them that are too small for a guide.

Whether an object can move is read from the scene's setup and not from any frames, so it does not depend on the rendered
range. It errs toward motion, which costs only time.
"""

import math
from typing import Any

import bpy
import numpy as np

from mathutils import Vector

from ..timeline import collect_objects
from .dependencies import find_dependents
from .node_trees import iterate_used_nodes
from .scripts import PER_FRAME_EVENTS, has_user_handlers

GEOMETRY_FREE_TYPES = frozenset(("CAMERA", "LIGHT", "LIGHT_PROBE", "SPEAKER", "ARMATURE", "LATTICE", "EMPTY"))
# The modifiers, constraints and nodes whose result changes over time without any keyframe or driver.
TIME_DEPENDENT_MODIFIERS = frozenset((
    "BUILD", "CLOTH", "DYNAMIC_PAINT", "EXPLODE", "FLUID", "MESH_CACHE", "MESH_SEQUENCE_CACHE", "SOFT_BODY", "WAVE",
))  # fmt: skip
TIME_DEPENDENT_CONSTRAINTS = frozenset(("CAMERA_SOLVER", "FOLLOW_TRACK", "OBJECT_SOLVER", "TRANSFORM_CACHE"))
TIME_DEPENDENT_NODES = frozenset((
    "GeometryNodeBake", "GeometryNodeInputActiveCamera", "GeometryNodeInputSceneTime", "GeometryNodeSimulationOutput",
))  # fmt: skip
# An object with one of these can consist of many small parts, whatever the size of its bounding box.
SCATTERING_TYPES = frozenset(("POINTCLOUD", "CURVES"))
SCATTERING_MODIFIERS = frozenset(("NODES", "EXPLODE", "PARTICLE_INSTANCE", "MESH_SEQUENCE_CACHE"))
MAX_SMALL_EMITTER_WIDTH = 3.0  # pixels


class SceneMotion:
    """Which objects of a scene can move or deform. With a script's per-frame handler, that is all of them."""

    def __init__(self, scene: bpy.types.Scene) -> None:
        self._is_scripted = has_user_handlers(PER_FRAME_EVENTS)
        objects = collect_objects(scene)
        dependents = find_dependents(objects, _is_time_dependent)
        moving_objects = [struct for struct in dependents if isinstance(struct, bpy.types.Object)]
        self._moving_uids = {scene_object.session_uid for scene_object in moving_objects}
        # False if at most cameras and lights move.
        self.has_moving_geometry = self._is_scripted or any(map(_has_geometry, moving_objects))

    def can_move(self, scene_object: bpy.types.Object) -> bool:
        return self._is_scripted or scene_object.original.session_uid in self._moving_uids


def has_small_moving_emitter(
    depsgraph: bpy.types.Depsgraph, motion: SceneMotion, camera: bpy.types.Object, image_width: float
) -> bool:
    """Return whether an object or an instance emits light, can move, and is only a few pixels wide.

    `camera` is evaluated, and `image_width` is that of its full frame in pixels.
    """
    if not motion.has_moving_geometry:
        return False
    materials = [data_block for data_block in depsgraph.ids if isinstance(data_block, bpy.types.Material)]
    emissive_materials = {material.original for material in materials if _is_emissive(material.node_tree)}
    if not emissive_materials:
        return False
    for instance in depsgraph.object_instances:
        instance_object = instance.object
        if not (motion.can_move(instance_object) or (instance.parent and motion.can_move(instance.parent))):
            continue
        slot_materials = [slot.material.original for slot in instance_object.material_slots if slot.material]
        if not instance_object.visible_camera or emissive_materials.isdisjoint(slot_materials):
            continue
        modifier_types = {modifier.type for modifier in instance_object.original.modifiers}
        is_scattered = instance_object.type in SCATTERING_TYPES or modifier_types & SCATTERING_MODIFIERS
        if is_scattered or _estimate_width_fraction(instance, camera) * image_width < MAX_SMALL_EMITTER_WIDTH:
            return True
    return False


def _has_geometry(scene_object: bpy.types.Object) -> bool:
    """Return whether `scene_object` has surfaces or instances, which Cycles computes motion vectors for."""
    return scene_object.type not in GEOMETRY_FREE_TYPES or scene_object.instance_type != "NONE"


def _estimate_width_fraction(instance: bpy.types.DepsgraphObjectInstance, camera: bpy.types.Object) -> float:
    """Return the second largest dimension of `instance`, as a fraction of the width that `camera` sees there."""
    corners = np.array(instance.object.bound_box)
    dimensions = np.ptp(corners, axis=0) * np.abs(instance.matrix_world.to_scale())
    distance = (instance.matrix_world @ Vector(corners.mean(0)) - camera.matrix_world.translation).length
    if camera.data.type == "ORTHO":
        view_width = camera.data.ortho_scale
    else:
        view_width = distance * (2 * math.tan(camera.data.angle / 2) if camera.data.type == "PERSP" else math.tau)
    return float(np.median(dimensions) / max(view_width, 1e-9))


def _is_emissive(tree: bpy.types.NodeTree | None) -> bool:
    """Return whether a shader that reaches the output of `tree` can emit light."""
    for node in iterate_used_nodes(tree) if tree else ():
        if node.type == "BSDF_PRINCIPLED":
            color, strength = node.inputs["Emission Color"], node.inputs["Emission Strength"]
            if (color.is_linked or any(color.default_value[:3])) and (strength.is_linked or strength.default_value):
                return True
        elif node.type == "EMISSION" or (node.type == "GROUP" and _is_emissive(node.node_tree)):
            return True
    return False


def _is_time_dependent(struct: Any) -> bool:
    """Return whether a data-block, modifier or node changes over time by itself, rather than through its inputs."""
    if isinstance(struct, bpy.types.Modifier):
        if struct.type == "PARTICLE_SYSTEM":
            return bool(struct.particle_system.settings.type != "HAIR" or struct.particle_system.use_hair_dynamics)
        return struct.type in TIME_DEPENDENT_MODIFIERS or (struct.type == "OCEAN" and struct.is_cached)
    if isinstance(struct, bpy.types.Node):
        return struct.bl_idname in TIME_DEPENDENT_NODES
    if isinstance(struct, bpy.types.Image):
        return struct.source in ("SEQUENCE", "MOVIE")
    if isinstance(struct, bpy.types.Object):
        bones = struct.pose.bones if struct.pose else ()
        constraint_types = {constraint.type for owner in (struct, *bones) for constraint in owner.constraints}
        if struct.rigid_body or struct.type == "GREASEPENCIL" or constraint_types & TIME_DEPENDENT_CONSTRAINTS:
            return True
    animation_data = getattr(struct, "animation_data", None)
    return bool(animation_data and (animation_data.action or animation_data.drivers or animation_data.nla_tracks))
