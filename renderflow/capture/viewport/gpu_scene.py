"""A GPU copy of the objects that a viewport shows. An edit takes time in what it changed, where that is possible."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

import bpy
import numpy as np
from bpy.types import Depsgraph, SpaceView3D

from gpu.types import GPUBatch

from ...core.common.frame import SceneLight
from ...core.viewport.frame import BoundingBox
from .emitters import approximate_emitter
from .gpu_material import GpuMaterial, upload_material
from .instance_table import InstanceTable
from .material_approximation import MaterialApproximation, TexturedColor, approximate_material, get_linked_output
from .material_cache import MaterialCache, MaterialKey
from .scene_snapshot import SceneSnapshot, read_signatures

MAX_BOUNDING_BOXES = 8  # more are merged into one
MAX_EMITTER_INSTANCES = 32
STUDIO_WORLD = MaterialApproximation(emission=TexturedColor(np.full(3, 0.5)))
SHARED_SHADING_ID_TYPES = ("NODETREE", "IMAGE", "TEXTURE")
# An update of one of these always counts as an edit. Any other counts only if the snapshot then differs.
EDIT_ID_TYPES = (*SHARED_SHADING_ID_TYPES, "MATERIAL", "WORLD", "LIGHT", "CAMERA", "OBJECT")


class DrawCall(NamedTuple):
    batch: GPUBatch
    first_instance: int  # index into the instance table
    instance_count: int


@dataclass
class PendingUpdates:
    """The depsgraph's updates since the last `GpuScene.sync`. Datablocks are identified by `session_uid`."""

    id_types: set[str] = field(default_factory=set)
    object_names: dict[int, tuple[str, str | None]] = field(default_factory=dict)  # keys of `bpy.data.objects`
    geometry_uids: set[int] = field(default_factory=set)
    material_uids: set[int] = field(default_factory=set)
    has_moved_geometry: bool = False
    has_shared_shading: bool = False  # an image or a node group, which any material or world may use


class GpuScene:
    """Call `handle_update` on every depsgraph update, and `sync` before drawing, with a GPU context."""

    def __init__(self) -> None:
        self.materials = MaterialCache()
        self.instance_table = InstanceTable()
        self.camera_draw_calls: dict[MaterialKey, list[DrawCall]] = {}
        self.shadow_draw_calls: dict[MaterialKey, list[DrawCall]] = {}
        self.geometry_revision = 0  # increases whenever a shadow may have changed under a fixed light
        self.world_material: GpuMaterial
        self.is_film_opaque = True
        self.has_world_volume = False
        self._snapshot: SceneSnapshot
        self._settings: tuple[Any, ...] = ()  # empty before the first `sync`
        self._space_settings: tuple[Any, ...] = ()
        self._updates = PendingUpdates({"SCENE"})

    @property
    def lights(self) -> tuple[SceneLight, ...]:
        return tuple(self._snapshot.lights)

    @property
    def unrasterized_bounds(self) -> tuple[BoundingBox, ...]:
        """The world-space boxes around the geometry that only Cycles renders."""
        corner_sets = self._snapshot.unrasterized_corners
        if len(corner_sets) > MAX_BOUNDING_BOXES:
            corner_sets = [np.concatenate(corner_sets)]
        return tuple((tuple(corners.min(0).tolist()), tuple(corners.max(0).tolist())) for corners in corner_sets)

    def approximate_emitters(self) -> list[SceneLight]:
        """Return lights that stand for the first `MAX_EMITTER_INSTANCES` emissive meshes."""
        emissive_keys = {key for key, material in self.materials.items() if material.emission.any()}
        emitters = (
            approximate_emitter(sample, to_world, self.materials[key.get_material_key(slot)].emission)
            for key in (self._snapshot.instances if emissive_keys else ())
            for slot, sample in self._snapshot.meshes[key.mesh_address].triangle_samples.items()
            if key.get_material_key(slot) in emissive_keys
            for to_world in self.instance_table.iterate_world_transforms(key)
        )
        return [light for lights in islice(emitters, MAX_EMITTER_INSTANCES) for light in lights]

    def handle_update(self, depsgraph: Depsgraph) -> None:
        """Record what `depsgraph.updates` lists."""
        updates = self._updates
        geometry_uids = {update.id.original.session_uid for update in depsgraph.updates if update.is_updated_geometry}
        has_material_update = depsgraph.id_type_updated("MATERIAL")
        for update in depsgraph.updates:
            datablock, id_type = update.id.original, update.id.id_type
            if id_type == "OBJECT" and datablock.type == "CAMERA":  # navigation, not an edit
                continue
            updates.id_types.add(id_type)
            updates.has_shared_shading |= id_type in SHARED_SHADING_ID_TYPES and not datablock.is_embedded_data
            if id_type == "MATERIAL":
                updates.material_uids.add(datablock.session_uid)
            elif id_type == "OBJECT":
                library = datablock.library
                updates.object_names[datablock.session_uid] = datablock.name, library and library.filepath
                # A material's edit also sets `is_updated_geometry` on its objects, but not on their meshes.
                is_unchanged_mesh = (
                    has_material_update
                    and update.is_updated_shading
                    and datablock.type == "MESH"
                    and not (datablock.modifiers or datablock.data.shape_keys or datablock.mode != "OBJECT")
                    and datablock.data.session_uid not in geometry_uids
                )
                has_new_geometry = update.is_updated_geometry and not is_unchanged_mesh
                if datablock.type != "LIGHT":
                    updates.has_moved_geometry |= update.is_updated_transform or has_new_geometry
                    if has_new_geometry:
                        updates.geometry_uids.add(datablock.session_uid)

    def sync(self, depsgraph: Depsgraph, space: SpaceView3D | None = None) -> bool:
        """Upload what has changed, and return whether the scene was edited. `space` restricts what is visible."""
        space_settings: tuple[Any, ...] = ()
        if space:
            space_settings = (*_get_settings(space.shading), *_get_settings(space.shading.cycles), not space.local_view)
        if not self._updates.id_types and space_settings == self._space_settings:
            return False
        updates, self._updates, self._space_settings = self._updates, PendingUpdates(), space_settings
        scene, view_layer = depsgraph.scene_eval, depsgraph.view_layer_eval
        settings = (
            *_get_settings(depsgraph.scene.cycles),
            *(scene.render.film_transparent, scene.world, view_layer.world_override, view_layer.material_override),
            *space_settings,
        )
        has_new_settings = settings != self._settings
        is_edited = has_new_settings or not updates.id_types.isdisjoint(EDIT_ID_TYPES)
        if has_new_settings:
            self.materials.clear()
        if has_new_settings or not self._apply_updates(updates, depsgraph, space):
            is_edited = self._rebuild_snapshot(updates, depsgraph, space, is_edited=is_edited)
        if has_new_settings or updates.has_shared_shading or "WORLD" in updates.id_types:
            self._sync_world(depsgraph, space)
        self._settings = settings
        return is_edited

    def _apply_updates(self, updates: PendingUpdates, depsgraph: Depsgraph, space: SpaceView3D | None) -> bool:
        """Apply `updates` without visiting the instances. Return False if that is impossible."""
        snapshot = self._snapshot
        material_uids = set(self.materials) if updates.has_shared_shading else updates.material_uids
        if self.materials.update_materials(material_uids, depsgraph) or "COLLECTION" in updates.id_types:
            return False
        if "SCENE" in updates.id_types and read_signatures(depsgraph, space) != snapshot.signatures:
            return False
        transforms = {}
        for uid, name in updates.object_names.items():
            if not (original := bpy.data.objects.get(name)) or original.session_uid != uid:
                return False
            obj = original.evaluated_get(depsgraph)
            if not snapshot.update_object(obj, depsgraph, space, has_new_geometry=uid in updates.geometry_uids):
                return False
            transforms[uid] = obj.matrix_world
        if updates.geometry_uids:
            self._build_draw_calls()
        self.geometry_revision += updates.has_moved_geometry or updates.has_shared_shading
        return self.instance_table.move_owners(transforms)

    def _rebuild_snapshot(
        self, updates: PendingUpdates, depsgraph: Depsgraph, space: SpaceView3D | None, *, is_edited: bool
    ) -> bool:
        """Traverse the instances, and return whether the scene `is_edited` or differs from the last snapshot."""
        meshes = self._snapshot.meshes if self._settings else {}
        mesh_cache = {address: mesh for address, mesh in meshes.items() if updates.geometry_uids.isdisjoint(mesh.uids)}
        snapshot = SceneSnapshot(depsgraph, space, self.materials, mesh_cache)
        is_edited = is_edited or not snapshot.is_equivalent(self._snapshot)
        self._snapshot = snapshot
        # The depsgraph reports no edit of an unused material, so its cached copy would become stale.
        for material_key in self.materials.keys() - {key for keys in snapshot.instances for key in keys.material_keys}:
            del self.materials[material_key]
        self.instance_table.set_instances(snapshot)
        self._build_draw_calls()
        self.geometry_revision += is_edited
        return is_edited

    def _sync_world(self, depsgraph: Depsgraph, space: SpaceView3D | None) -> None:
        scene = depsgraph.scene_eval
        world = scene.world and (depsgraph.view_layer_eval.world_override or scene.world)
        if space and not space.shading.use_scene_world_render:
            world, material = None, STUDIO_WORLD
        else:
            material = approximate_material(world) if world else MaterialApproximation()
        self.is_film_opaque = not scene.render.film_transparent
        self.has_world_volume = bool(world and get_linked_output(world, "Volume"))
        self.world_material = upload_material(material, scene.cycles.film_exposure)

    def _build_draw_calls(self) -> None:
        """Build one instanced draw call per mesh and slot, grouped by material."""
        self.camera_draw_calls, self.shadow_draw_calls = defaultdict(list), defaultdict(list)
        for key, rows in self.instance_table.rows.items():
            for slot, batch in self._snapshot.meshes[key.mesh_address].batches.items():
                material_key, draw_call = key.get_material_key(slot), DrawCall(batch, rows.start, len(rows))
                if key.is_camera_visible and self.materials[material_key].shader_inputs:
                    self.camera_draw_calls[material_key].append(draw_call)
                if key.casts_shadow and self.materials[material_key].casts_shadow:
                    self.shadow_draw_calls[material_key].append(draw_call)


def _get_settings(settings: bpy.types.bpy_struct) -> list[Any]:
    """Return the values of the scalar properties of `settings` that Cycles may read."""
    names = [
        rna_property.identifier
        for rna_property in settings.bl_rna.properties
        if rna_property.type not in ("POINTER", "COLLECTION") and not getattr(rna_property, "is_array", False)
    ]
    if isinstance(settings, bpy.types.View3DShading):
        names = [name for name in names if name.startswith(("use_scene_", "studiolight_", "studio_light"))]
    return [getattr(settings, name) for name in names]
