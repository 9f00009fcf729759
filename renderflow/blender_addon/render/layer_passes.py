"""Read a view layer's output passes: those that the user enables, and those that RenderFlow adds.

The Correction pass is Combined minus what the light passes share out, which leaves only negative pixels.
"""

from collections.abc import Callable
from typing import NamedTuple

import bpy
import numpy as np

from ...capture.passes import get_user_passes, has_light_passes
from ...capture.session import CORRECTION_PASS, CyclesSession
from ...core.common.frame import GUIDE_PASS, METALLIC, ROUGHNESS, SPECULAR_LEVEL, ChwArray, Frame, Z
from ...core.render.passes.names import OCCLUSION_PASSES, get_standard_name, is_filtered_pass


class PassFormat(NamedTuple):
    channels: str  # one letter per channel
    socket_type: str  # in the compositor


RGBA_FORMAT = PassFormat("RGBA", "COLOR")
RGB_FORMAT = PassFormat("RGB", "COLOR")
VECTOR_FORMAT = PassFormat("XYZ", "VECTOR")
DEPTH_FORMAT = PassFormat("Z", "VALUE")
SCALAR_FORMAT = PassFormat("X", "VALUE")


def _build_guide_pass(frame: Frame) -> ChwArray:
    """Return the guide as (4, H, W) scene-linear RGBA. Its color is black in paper mode."""
    color = frame.guide.denoised_or_raw if frame.guide else np.zeros_like(frame.gbuffers.base_color)
    return np.concatenate([color, frame.gbuffers.alpha])


# Pass name -> (format, function that extracts the (C, H, W) pixels from a frame). Vectors are in camera space.
COMPOSITOR_PASSES: dict[str, tuple[PassFormat, Callable[[Frame], ChwArray]]] = {
    GUIDE_PASS: (RGBA_FORMAT, _build_guide_pass),
    "RenderFlow Albedo": (RGB_FORMAT, lambda frame: frame.gbuffers.base_color),
    "RenderFlow Normal": (VECTOR_FORMAT, lambda frame: frame.gbuffers.normal),
    "RenderFlow Depth": (DEPTH_FORMAT, lambda frame: -frame.gbuffers.position[Z]),
    "RenderFlow Roughness": (SCALAR_FORMAT, lambda frame: frame.gbuffers.material[ROUGHNESS]),
    "RenderFlow Metallic": (SCALAR_FORMAT, lambda frame: frame.gbuffers.material[METALLIC]),
    "RenderFlow Specular": (SCALAR_FORMAT, lambda frame: frame.gbuffers.material[SPECULAR_LEVEL]),
}


def get_added_passes(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> dict[str, PassFormat]:
    """Return the name and format of each pass that RenderFlow adds to `view_layer`."""
    formats = {CORRECTION_PASS: RGB_FORMAT} if has_light_passes(view_layer) else {}
    if scene.renderflow.use_compositor_passes:
        formats |= {name: pass_format for name, (pass_format, _) in COMPOSITOR_PASSES.items()}
    return formats


def has_processed_passes(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> bool:
    """Return whether `view_layer` has a pass that RenderFlow adds or denoises even on a frame with all samples."""
    standard_names = map(get_standard_name, get_user_passes(scene, view_layer))
    return bool(get_added_passes(scene, view_layer)) or any(name in OCCLUSION_PASSES for name in standard_names)


def read_user_passes(session: CyclesSession) -> dict[str, ChwArray]:
    """Return the passes of the session's latest render that the user has enabled."""
    pass_names = get_user_passes(session.depsgraph.scene, session.depsgraph.view_layer)
    return {name: session.read_pass(name) for name in pass_names if session.has_pass(name)}


def read_layer_passes(session: CyclesSession, frame: Frame) -> dict[str, ChwArray]:
    """Return the unfiltered output passes of the session's latest render, from which `frame` was captured."""
    scene, view_layer = session.depsgraph.scene, session.depsgraph.view_layer
    pass_names = [name for name in get_user_passes(scene, view_layer) if not is_filtered_pass(name)]
    passes = {name: session.read_pass(name) for name in pass_names if session.has_pass(name)}
    if scene.renderflow.use_compositor_passes:
        passes |= {name: extract_pixels(frame) for name, (_, extract_pixels) in COMPOSITOR_PASSES.items()}
    return passes
