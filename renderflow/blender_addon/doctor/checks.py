"""The checks that need Blender, which `renderflow doctor` and the add-on's button share."""

import time
from collections.abc import Iterator

import bpy
import numpy as np

from ...capture.blend_files import render_still, set_resolution
from ...capture.console import suppress_blender_output
from ...capture.cycles_interface import SUPPORTED_VERSIONS, get_cycles_error
from ...capture.devices import (
    GPU_BACKENDS,
    assign_enabled_device,
    describe_denoising_device,
    describe_render_device,
    find_outdated_gpus,
    is_gpu_unavailable,
    list_enabled_gpus,
    list_gpus,
    list_render_gpus,
)
from ...capture.session import HAS_DENOISER
from ...core.common.frame import RGB
from ...diagnostics import Check
from ...errors import RenderFlowError
from ..settings import ENGINE_ID

TEST_RESOLUTION = 96, 64
TEST_SAMPLE_COUNT = 8
MIN_TEST_CONTRAST = 0.01  # the standard deviation of the default scene is several times that


def check_blender(scene: bpy.types.Scene) -> Check:
    """Check that Cycles is enabled, and has the interface that RenderFlow uses."""
    if error_message := get_cycles_error(scene):
        remedy = f"Use Blender {SUPPORTED_VERSIONS}, with Cycles enabled under Preferences > Add-ons"
        return Check("Blender", f"{bpy.app.version_string}: {error_message}", "error", remedy)
    return Check("Blender", bpy.app.version_string)


def check_cycles_devices(scene: bpy.types.Scene, *, is_cpu_requested: bool = False) -> Iterator[Check]:
    """Yield the devices that path trace and denoise `scene`, with a warning if a GPU goes unused."""
    with suppress_blender_output():  # Cycles logs each driver that it cannot load
        label = describe_render_device(scene)
        cause, remedy = ("", "") if is_cpu_requested or list_render_gpus(scene) else _explain_cpu_render(scene)
    yield Check("Cycles", f"{label}: {cause}", "warning", remedy) if cause else Check("Cycles", label)
    if HAS_DENOISER:
        yield Check("Denoiser", describe_denoising_device(scene))
    else:
        yield Check("Denoiser", "this Blender has no OpenImageDenoise", "warning", "Use Blender from blender.org")


def _explain_cpu_render(scene: bpy.types.Scene) -> tuple[str, str]:
    """Return why `scene` renders on the CPU and the remedy, or empty strings if there is no GPU to expect."""
    if gpus := list_enabled_gpus():
        return f"the scene does not use {gpus[0].label}", "Set Device to GPU Compute in the Render properties"
    if gpus := [gpu for backend in GPU_BACKENDS for gpu in list_gpus(backend) if gpu.meets_driver_requirement]:
        return f"{gpus[0].label} is not enabled", "Enable it under Preferences > System > Cycles Render Devices"
    if gpus := find_outdated_gpus():
        return f"the driver of {gpus[0].name} is too old", "Update the GPU's driver"
    if is_gpu_unavailable(scene):
        return "the scene is set to GPU, but Cycles finds none", "Install the GPU's driver, or set Device to CPU"
    return "", ""


def load_test_scene(device_name: str, model: str) -> bpy.types.Scene:
    """Replace the open file with Blender's default cube, set up for RenderFlow on the enabled Cycles devices."""
    with suppress_blender_output():
        bpy.ops.wm.read_homefile(use_factory_startup=True)
    scene = bpy.context.scene
    set_resolution(scene, *TEST_RESOLUTION)
    assign_enabled_device(scene)
    scene.render.engine, scene.cycles.samples = ENGINE_ID, TEST_SAMPLE_COUNT
    scene.renderflow.device, scene.renderflow.model = device_name.upper(), model
    return scene


def check_render(scene: bpy.types.Scene) -> Check:
    """Render the result of `load_test_scene`, and check that the image is finite and not blank."""
    remedy = "Check again with the CPU for Cycles and the network. If that passes, update the GPU's driver"
    if scene.renderflow.model:
        remedy = "Check again without a custom model"
    elif not list_render_gpus(scene):
        remedy = "Install RenderFlow and its packages again. If that does not help, report a bug with this text"
    start_time = time.perf_counter()
    try:
        with suppress_blender_output():
            image = render_still(scene, scene.frame_current)
    except RenderFlowError as error:
        return Check("Test render", str(error), "error", remedy)
    if not np.isfinite(image).all() or image[RGB].std() < MIN_TEST_CONTRAST:
        return Check("Test render", "the image is blank, or has non-finite pixels", "error", remedy)
    return Check("Test render", "{}x{} in {:.1f} s".format(*TEST_RESOLUTION, time.perf_counter() - start_time))
