"""The uploaded materials of a scene, of which an edit replaces only those that it changed."""

from collections.abc import Collection
from typing import NamedTuple

import bpy
import numpy as np
from bpy.types import Depsgraph, Material

from .gpu_material import GpuMaterial, upload_material
from .material_approximation import FloatArray, approximate_material, build_default_material, get_linked_output

MAX_CASTER_TRANSPARENCY = 0.5

MaterialKey = int | str  # a material's `session_uid`, or the name of a generated material


class CachedMaterial(NamedTuple):
    shader_inputs: GpuMaterial | None  # None for a volume without a surface
    emission: FloatArray = np.zeros(3)  # the mean radiance, with which a mesh lights the scene
    casts_shadow: bool = False
    use_alpha_clip: bool = False


class MaterialCache(dict[MaterialKey, CachedMaterial]):
    """Every method needs a GPU context."""

    def add_material(self, material: Material | None, depsgraph: Depsgraph) -> MaterialKey:
        """Upload `material` unless it is cached, and return its key. None stands for the default material."""
        key = material.original.session_uid if material else "default"
        if key not in self:
            self[key] = _convert_material(material, depsgraph)
        return key

    def update_materials(self, uids: Collection[MaterialKey], depsgraph: Depsgraph) -> bool:
        """Upload the cached materials among `uids` again. Return whether one changed its type or its shadow."""
        has_changed_type = False
        for material in bpy.data.materials if uids else ():
            if (key := material.session_uid) in uids and key in self:
                previous, self[key] = self[key], _convert_material(material.evaluated_get(depsgraph), depsgraph)
                has_changed_type |= previous.casts_shadow != self[key].casts_shadow
                has_changed_type |= previous.use_alpha_clip != self[key].use_alpha_clip
                has_changed_type |= bool(previous.shader_inputs) != bool(self[key].shader_inputs)
        return has_changed_type


def _convert_material(material: Material | None, depsgraph: Depsgraph) -> CachedMaterial:
    if material and get_linked_output(material, "Volume") and not get_linked_output(material, "Surface"):
        return CachedMaterial(None)
    approximation = approximate_material(material) if material else build_default_material()
    exposure = depsgraph.scene_eval.cycles.film_exposure
    emission = approximation.emission.mean * exposure
    # An emissive mesh is shaded as a light at its own center, which it would otherwise enclose.
    is_light = emission.any() and not approximation.base_color.mean.max() > emission.max()
    casts_shadow = bool(approximation.transparency < MAX_CASTER_TRANSPARENCY and not is_light)
    return CachedMaterial(
        upload_material(approximation, exposure), emission, casts_shadow, approximation.use_alpha_clip
    )
