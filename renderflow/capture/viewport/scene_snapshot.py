"""One traversal of a depsgraph's instances, and the edits that can be applied to it without another."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import bpy
import numpy as np
from bpy.types import Depsgraph, DepsgraphObjectInstance, Object, SpaceView3D

from mathutils import Matrix

from ...core.common.frame import SceneLight
from ..lights import build_scene_light, emits_light
from .gpu_material import upload_material
from .material_approximation import FloatArray, MaterialApproximation, TexturedColor
from .material_cache import CachedMaterial, MaterialCache, MaterialKey
from .meshes import GpuMesh, upload_area_light, upload_mesh

UNRASTERIZED_TYPES = ("CURVES", "VOLUME", "POINTCLOUD")
TYPES_WITHOUT_GEOMETRY = ("EMPTY", "ARMATURE", "LATTICE")
INSTANCING_MODIFIERS = ("NODES", "PARTICLE_SYSTEM")
MIN_VISIBLE_SPREAD = 2.5  # radians; an area light with a narrower spread looks dark from most directions
# A tiny outward offset for each corner of `Object.bound_box`, so that a flat box still expands on both sides.
CORNER_OFFSETS = 1e-9 * np.array([[x, y, z] for x in (-1, 1) for y, z in ((-1, -1), (-1, 1), (1, 1), (1, -1))])


class InstanceKey(NamedTuple):
    """Instances with the same key share their draw calls."""

    mesh_address: int
    material_keys: tuple[MaterialKey, ...]  # by slot index
    is_camera_visible: bool = True
    casts_shadow: bool = False

    def get_material_key(self, slot: int) -> MaterialKey:
        return self.material_keys[min(slot, len(self.material_keys) - 1)]


class SceneSnapshot:
    """The instances and lights that a view shows. An instance's owner is the scene object that creates it.

    `mesh_cache` holds the meshes of an earlier snapshot that are still valid. The constructor needs a GPU context.
    """

    def __init__(
        self, depsgraph: Depsgraph, space: SpaceView3D | None, materials: MaterialCache, mesh_cache: dict[int, GpuMesh]
    ) -> None:
        self.meshes: dict[int, GpuMesh] = {}  # by address
        self.instances: dict[InstanceKey, list[tuple[int, Matrix]]] = defaultdict(list)  # the owner's uid, and to_world
        self.owner_transforms: dict[int, Matrix] = {}  # by `session_uid`, at the time of the traversal
        self.lights: list[SceneLight] = []
        self.unrasterized_corners: list[FloatArray] = []  # (8, 3) per instance, in world space
        self.signatures = read_signatures(depsgraph, space)
        self.untracked_uids: set[int] = set()  # objects of which any update needs a new traversal
        self._light_indices: dict[int, int] = {}  # into `lights`, by `session_uid`
        self._mesh_addresses: dict[int, int] = {}  # by `session_uid`
        self._mesh_user_counts: Counter[int] = Counter()  # by address
        self._materials, self._mesh_cache = materials, mesh_cache
        self._add_instances(depsgraph, space)
        self._mesh_cache = {}

    def is_equivalent(self, other: "SceneSnapshot") -> bool:
        """Return whether both snapshots have the same instances and lights."""
        has_same_bounds = np.array_equal(self.unrasterized_corners, other.unrasterized_corners)
        return has_same_bounds and (self.instances, self.lights) == (other.instances, other.lights)

    def update_object(
        self, obj: Object, depsgraph: Depsgraph, space: SpaceView3D | None, *, has_new_geometry: bool
    ) -> bool:
        """Apply an edit of the evaluated `obj`, apart from its transform. Return False if it needs a traversal."""
        uid = obj.original.session_uid
        if uid in self.untracked_uids or self.signatures.get(uid) != _read_signature(obj, depsgraph, space):
            return False
        if obj.type == "LIGHT":
            if uid not in self._light_indices or _is_visible_area_light(obj) or not emits_light(obj):
                return False
            exposure = depsgraph.scene_eval.cycles.film_exposure
            self.lights[self._light_indices[uid]] = build_scene_light(obj.data, obj.matrix_world, exposure)
        elif has_new_geometry and obj.type not in TYPES_WITHOUT_GEOMETRY:
            may_instance = obj.is_instancer or any(modifier.type in INSTANCING_MODIFIERS for modifier in obj.modifiers)
            address = self._mesh_addresses.get(uid)
            if may_instance or address is None or self._mesh_user_counts[address] > 1:
                return False
            self.meshes[address] = upload_mesh(obj, uid)
        return True

    def _add_instances(self, depsgraph: Depsgraph, space: SpaceView3D | None) -> None:
        use_scene_lights = not space or space.shading.use_scene_lights_render
        added_objects: dict[tuple[int, int, int], tuple[InstanceKey | None, FloatArray | None]] = {}
        for instance in depsgraph.object_instances:
            obj = instance.object
            if obj.type not in ("MESH", "LIGHT", *UNRASTERIZED_TYPES):  # curves and text are also listed as meshes
                continue
            owner = instance.parent or obj
            if space and not owner.visible_in_viewport_get(space):
                continue
            uid, owner_uid = obj.original.session_uid, owner.original.session_uid
            if owner_uid not in self.owner_transforms:
                self.owner_transforms[owner_uid] = owner.matrix_world.copy()
            if uid != owner_uid:
                self.untracked_uids.add(uid)
            if obj.type == "LIGHT":
                if use_scene_lights and emits_light(obj):
                    self._add_light(instance, owner_uid, depsgraph.scene_eval.cycles.film_exposure)
                continue
            if (object_key := (obj.data.as_pointer(), uid, owner_uid)) not in added_objects:
                added_objects[object_key] = self._add_object(instance, depsgraph)
            instance_key, local_corners = added_objects[object_key]
            if instance_key:
                self.instances[instance_key].append((owner_uid, instance.matrix_world.copy()))
            if local_corners is not None:
                to_world = np.array(instance.matrix_world)
                self.unrasterized_corners.append(local_corners @ to_world[:3, :3].T + to_world[:3, 3])
                self.untracked_uids.add(owner_uid)

    def _add_light(self, instance: DepsgraphObjectInstance, owner_uid: int, exposure: float) -> None:
        """Add a light, and an emissive shape if the camera sees it."""
        light_data = instance.object.data
        self._light_indices[owner_uid] = len(self.lights)
        self.lights.append(light := build_scene_light(light_data, instance.matrix_world, exposure))
        if instance.is_instance:
            self.untracked_uids.add(owner_uid)
        if not _is_visible_area_light(instance.object):
            return
        self.untracked_uids.add(owner_uid)
        radiance = np.array(light.power) / max(np.pi * light.radius, 1e-6) ** 2
        material, material_key = MaterialApproximation(emission=TexturedColor(radiance)), f"light {len(self.lights)}"
        self._materials[material_key] = CachedMaterial(upload_material(material, 1, use_backface_culling=True))
        is_round = light_data.shape in ("DISK", "ELLIPSE")
        mesh_address = int(is_round)  # no real mesh has the address 0 or 1
        self.meshes[mesh_address] = upload_area_light(is_round)
        height = light_data.size if light_data.shape in ("SQUARE", "DISK") else light_data.size_y
        transform = instance.matrix_world @ Matrix.Diagonal((light_data.size, height, 1, 1))
        self.instances[InstanceKey(mesh_address, (material_key,))].append((owner_uid, transform))

    def _add_object(
        self, instance: DepsgraphObjectInstance, depsgraph: Depsgraph
    ) -> tuple[InstanceKey | None, FloatArray | None]:
        """Upload the mesh and the materials of an instance's object.

        Return its key if it is rasterized, and its (8, 3) local bounds if it has geometry that only Cycles renders.
        """
        obj, owner, view_layer = instance.object, (instance.parent or instance.object), depsgraph.view_layer
        is_indirect_only = owner.original.indirect_only_get(view_layer=view_layer)
        is_camera_visible = obj.visible_camera and owner.visible_camera and not is_indirect_only
        corners = np.array(obj.bound_box)
        if obj.type != "MESH":
            return None, corners if is_camera_visible else None

        override = depsgraph.view_layer_eval.material_override
        materials = [override or slot.material for slot in obj.material_slots] or [override]
        material_keys = tuple(self._materials.add_material(material, depsgraph) for material in materials)
        if obj.is_shadow_catcher or obj.is_holdout or owner.original.holdout_get(view_layer=view_layer):
            holdout = upload_material(MaterialApproximation(), 1, is_holdout=True)
            self._materials["holdout"], material_keys = CachedMaterial(holdout, casts_shadow=True), ("holdout",)

        address, uid, owner_uid = obj.data.as_pointer(), obj.original.session_uid, owner.original.session_uid
        if address not in self.meshes:
            mesh = self._mesh_cache.get(address)
            self.meshes[address] = mesh if mesh and mesh.uids == (uid, owner_uid) else upload_mesh(obj, owner_uid)
        self._mesh_user_counts[address] += 1
        if not instance.is_instance:
            self._mesh_addresses[uid] = address
        if obj.particle_systems:  # their instances do not follow the object
            self.untracked_uids.add(owner_uid)

        hair_lengths = [
            system.settings.hair_length for system in obj.particle_systems if system.settings.render_type == "PATH"
        ]
        if hair_lengths:
            min_scale = max(min(map(abs, obj.scale)), 1e-6)
            corners += np.sign(corners - corners.mean(0) + CORNER_OFFSETS) * max(hair_lengths) / min_scale
        has_volume = any(self._materials[key].shader_inputs is None for key in material_keys)
        key = InstanceKey(address, material_keys, is_camera_visible, obj.visible_shadow and owner.visible_shadow)
        has_unrasterized_geometry = is_camera_visible and (hair_lengths or has_volume)
        return key if instance.show_self else None, corners if has_unrasterized_geometry else None


def read_signatures(depsgraph: Depsgraph, space: SpaceView3D | None) -> dict[int, tuple[Any, ...]]:
    """Return the signature of each object by `session_uid`. This does not visit instances."""
    return {obj.original.session_uid: _read_signature(obj, depsgraph, space) for obj in depsgraph.objects}


def _read_signature(obj: Object, depsgraph: Depsgraph, space: SpaceView3D | None) -> tuple[Any, ...]:
    """Return the properties of an evaluated object that determine whether it is drawn, and with which materials."""
    original, view_layer = obj.original, depsgraph.view_layer
    datablocks: list[bpy.types.ID | None] = [obj.instance_collection, *(slot.material for slot in obj.material_slots)]
    return (
        not space or obj.visible_in_viewport_get(space),
        *(obj.hide_viewport, obj.visible_camera, obj.visible_shadow, obj.is_holdout, obj.is_shadow_catcher),
        *(obj.instance_type, obj.show_instancer_for_viewport),
        *(original.holdout_get(view_layer=view_layer), original.indirect_only_get(view_layer=view_layer)),
        *(datablock and datablock.original.session_uid for datablock in datablocks),
    )


def _is_visible_area_light(light_object: Object) -> bool:
    light_data = light_object.data
    return bool(light_object.visible_camera and light_data.type == "AREA" and light_data.spread > MIN_VISIBLE_SPREAD)
