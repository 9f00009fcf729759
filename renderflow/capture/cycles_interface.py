"""Check the parts of Cycles' Python API that RenderFlow uses. The API is private, and a wrong call can crash."""

from collections.abc import Iterator
from inspect import signature

import bpy

from cycles import engine as cycles_engine

from ..errors import RenderFlowError

SUPPORTED_VERSIONS = "4.5 to 5.3"
# Function of `cycles.engine` -> the parameters that RenderFlow passes positionally.
REQUIRED_FUNCTIONS = {
    "create": ("engine", "data", "region", "v3d", "rv3d"),
    "draw": ("engine", "depsgraph", "space_image"),
    "free": ("engine",),
    "list_render_passes": ("scene", "srl"),
    "render": ("engine", "depsgraph"),
    "render_frame_finish": ("engine",),
    "reset": ("engine", "data", "depsgraph"),
    "sync": ("engine", "depsgraph", "data"),
    "view_draw": ("engine", "depsgraph", "region", "v3d", "rv3d"),
}
# Properties of `scene.cycles`.
REQUIRED_SETTINGS = (
    *("samples", "seed", "use_animated_seed", "use_layer_samples", "preview_samples", "tile_size", "max_bounces"),
    *("use_sample_subset", "sample_offset", "sample_subset_length", "use_denoising", "denoiser"),
    *("adaptive_threshold", "adaptive_min_samples", "time_limit"),
)


def get_cycles_error(scene: bpy.types.Scene) -> str:
    """Return an error message if Cycles is disabled or its API is incompatible, and otherwise an empty string."""
    if not hasattr(scene, "cycles"):
        return "RenderFlow needs Cycles: enable it under Add-ons in the preferences"
    if changed_names := ", ".join(_find_api_changes(scene)):
        return (
            f"Cycles has changed in Blender {bpy.app.version_string} ({changed_names}):"
            f" use Blender {SUPPORTED_VERSIONS}, or a newer RenderFlow"
        )
    return ""


def require_cycles(scene: bpy.types.Scene) -> None:
    """Raise `RenderFlowError` if Cycles is disabled or its API is incompatible."""
    if error_message := get_cycles_error(scene):
        raise RenderFlowError(error_message)


def _find_api_changes(scene: bpy.types.Scene) -> Iterator[str]:
    """Yield the name of each required function or setting that is missing or has another signature."""
    for name, parameters in REQUIRED_FUNCTIONS.items():
        try:
            bound_parameters = tuple(signature(getattr(cycles_engine, name)).bind(*parameters).arguments)
        except (AttributeError, TypeError):
            yield name
        else:
            if bound_parameters != parameters:
                yield name
    yield from (name for name in REQUIRED_SETTINGS if not hasattr(scene.cycles, name))
