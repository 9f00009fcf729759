"""Name the Cycles passes that a `Frame` is built from, and query the passes that a view layer enables."""

from typing import NamedTuple

import bpy

from cycles import engine as cycles_engine

from .materials import BASE_COLOR_AOV, MATERIAL_AOV
from .scene.node_trees import get_compositor_trees
from .session import NOISY_PASS, CyclesSession


class _CyclesPass(NamedTuple):
    name: str  # in Blender 5.0 and later
    legacy_name: str  # in Blender 4.5
    channels: str


# By the field of `GBuffers` or `Guide` that the pass provides.
_CYCLES_PASSES = {
    "normal": _CyclesPass("Normal", "Normal", "XYZ"),
    "position": _CyclesPass("Position", "Position", "XYZ"),
    "motion": _CyclesPass("Vector", "Vector", "XYZW"),
    "diffuse_direct": _CyclesPass("Diffuse Direct", "DiffDir", "RGB"),
    "diffuse_indirect": _CyclesPass("Diffuse Indirect", "DiffInd", "RGB"),
    "diffuse_color": _CyclesPass("Diffuse Color", "DiffCol", "RGB"),
    "glossy_color": _CyclesPass("Glossy Color", "GlossCol", "RGB"),
    "transmission_color": _CyclesPass("Transmission Color", "TransCol", "RGB"),
    "emission": _CyclesPass("Emission", "Emit", "RGB"),
    "background": _CyclesPass("Environment", "Env", "RGB"),
    "base_color": _CyclesPass(BASE_COLOR_AOV, BASE_COLOR_AOV, "RGBA"),
    "material": _CyclesPass(MATERIAL_AOV, MATERIAL_AOV, "RGBA"),
}

PASS_NAMES = {
    key: cycles_pass.name if bpy.app.version >= (5, 0) else cycles_pass.legacy_name
    for key, cycles_pass in _CYCLES_PASSES.items()
}
PASS_CHANNELS = {key: cycles_pass.channels for key, cycles_pass in _CYCLES_PASSES.items()}


def get_user_passes(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> set[str]:
    """Return the names of the passes that Cycles would output for `view_layer`, except Combined."""
    return {name for name, *_ in cycles_engine.list_render_passes(scene, view_layer)} - {"Combined"}


def get_internal_passes(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> set[str]:
    """Return the names of the passes that are in the render result only because RenderFlow needs them."""
    internal_passes = set(PASS_NAMES.values()) - get_user_passes(scene, view_layer)
    if not (view_layer.cycles.denoising_store_passes or _is_noisy_pass_composited()):
        internal_passes.add(NOISY_PASS)
    return internal_passes


def remove_internal_passes(session: CyclesSession) -> None:
    """Remove the internal passes from the session's result, so that no viewer shows them and no file gets them."""
    session.remove_passes(get_internal_passes(session.depsgraph.scene, session.depsgraph.view_layer))


def _is_noisy_pass_composited() -> bool:
    """Return whether any Render Layers node has a link from the noisy pass."""
    trees = {*bpy.data.node_groups, *(tree for scene in bpy.data.scenes for tree in get_compositor_trees(scene))}
    links = (link for tree in trees if tree.type == "COMPOSITING" for link in tree.links)
    return any(link.from_node.type == "R_LAYERS" and link.from_socket.name == NOISY_PASS for link in links)


def has_light_passes(view_layer: bpy.types.ViewLayer) -> bool:
    """Return whether `view_layer` has a light group, or enables any direct or indirect light pass."""
    lobe_settings = {
        "diffuse": view_layer,
        "glossy": view_layer,
        "transmission": view_layer,
        "volume": view_layer.cycles,
    }
    return bool(view_layer.lightgroups) or any(
        getattr(settings, f"use_pass_{lobe}_{component}")
        for lobe, settings in lobe_settings.items()
        for component in ("direct", "indirect")
    )


def has_shadow_catcher(depsgraph: bpy.types.Depsgraph) -> bool:
    # On a light, the flag is set by default, and means that the light also exists in the real footage.
    return any(scene_object.is_shadow_catcher and scene_object.type != "LIGHT" for scene_object in depsgraph.objects)


def has_cryptomatte(view_layer: bpy.types.ViewLayer) -> bool:
    """Return whether `view_layer` enables any Cryptomatte pass."""
    return any(getattr(view_layer, f"use_pass_cryptomatte_{id_type}") for id_type in ("object", "material", "asset"))
