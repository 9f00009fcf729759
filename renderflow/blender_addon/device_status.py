"""Show the devices of a render in the panel, and warn if a part that could use a GPU runs on the CPU."""

import sys
from functools import cache

import bpy

from ..capture.devices import describe_denoising_device, describe_render_device, is_gpu_unavailable, list_render_gpus
from ..capture.session import HAS_DENOISER, CyclesSession
from ..errors import RenderFlowError, translate_import_errors
from .preferences import ROOT_PACKAGE, find_torch_mismatch
from .settings import get_model_and_device
from .wrapped_labels import draw_wrapped_label

GPU_UNAVAILABLE_WARNING = "the scene is set to GPU, but renders on the CPU: enable a GPU under Preferences > System"


def report_device_warnings(session: CyclesSession) -> None:
    """Report the warnings for the session's scene to Blender. This imports torch."""
    _describe_selection.cache_clear()
    for warning in _list_warnings(session.scene, _describe_network_device(session.scene, may_import=True)[1]):
        session.engine.report({"WARNING"}, f"RenderFlow: {warning}")


def draw_device_status(layout: bpy.types.UILayout, scene: bpy.types.Scene) -> None:
    """Draw the device of each part of a render of `scene`, and the warnings."""
    network_label, network_warning = _describe_network_device(scene, may_import=False)
    column = layout.box().column(align=True)
    draw_wrapped_label(column, f"Cycles: {describe_render_device(scene)}")
    if HAS_DENOISER:
        draw_wrapped_label(column, f"Denoiser: {describe_denoising_device(scene)}")
    draw_wrapped_label(column, f"Network: {network_label}")
    for warning in _list_warnings(scene, network_warning):
        draw_wrapped_label(column, warning[0].upper() + warning[1:], "ERROR")


def _list_warnings(scene: bpy.types.Scene, network_warning: str) -> list[str]:
    return list(filter(None, [GPU_UNAVAILABLE_WARNING if is_gpu_unavailable(scene) else "", network_warning]))


def _describe_network_device(scene: bpy.types.Scene, *, may_import: bool) -> tuple[str, str]:
    """Return the label of the network's device and a warning. `may_import` permits loading torch, which is slow."""
    _, device_name = get_model_and_device(scene)
    if device_name == "cpu":
        return "CPU", ""
    render_gpus = list_render_gpus(scene)
    if may_import or f"{ROOT_PACKAGE}.models.devices" in sys.modules:
        label, warning = _describe_selection(device_name, bool(render_gpus))
    else:
        label, warning = "selected at the first render", ""
    if render_gpus and (mismatch := find_torch_mismatch()):
        warning = f"{mismatch}: press Install in the add-on's preferences"
    return label, warning


@cache
def _describe_selection(device_name: str, expects_gpu: bool) -> tuple[str, str]:
    """Cached, because the selection runs a kernel on the GPU."""
    try:
        with translate_import_errors():
            from ..models.devices import describe_selection
        return describe_selection(device_name, expects_gpu=expects_gpu)
    except RenderFlowError as error:
        return "unavailable", str(error)
