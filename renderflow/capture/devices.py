"""Query and select the devices on which Cycles renders and denoises.

Cycles uses a GPU only if the preferences enable one. Its `--cycles-device` override moves path tracing alone.
"""

import sys
from argparse import ArgumentParser
from typing import Any, NamedTuple

import bpy

import _cycles

from ..errors import RenderFlowError
from .console import suppress_blender_output

# Cycles' GPU backends in order of preference, with their labels.
GPU_BACKENDS = {"OPTIX": "OptiX", "CUDA": "CUDA", "HIP": "HIP", "ONEAPI": "oneAPI", "METAL": "Metal"}
CPU_LABEL = "CPU"
OVERRIDE_FLAG = "--cycles-device"
# Indices into the tuples of `_cycles.available_devices`, which start with the name, the backend and the identifier.
OIDN_SUPPORT_INDEX = 5
DRIVER_SUPPORT_INDEX = 8  # Blender 5.3 and later


class Gpu(NamedTuple):
    """A GPU as one of Cycles' backends lists it."""

    name: str
    backend: str
    identifier: str
    supports_oidn: bool
    meets_driver_requirement: bool  # otherwise Cycles lists the GPU, but does not use it

    @property
    def label(self) -> str:
        return f"{self.name} ({GPU_BACKENDS[self.backend]})"


def list_gpus(backend: str) -> list[Gpu]:
    """Return the GPUs of `backend`. The first call loads the backend's driver."""
    return [
        Gpu(entry[0], backend, entry[2], entry[OIDN_SUPPORT_INDEX], all(entry[DRIVER_SUPPORT_INDEX:][:1]))
        for entry in _cycles.available_devices(backend)
        if entry[1] == backend
    ]


def list_enabled_gpus() -> list[Gpu]:
    """Return the usable GPUs that Cycles' preferences enable."""
    preferences = _get_cycles_preferences()
    if preferences.compute_device_type not in GPU_BACKENDS:
        return []
    enabled_identifiers = {entry.id for entry in preferences.devices if entry.use}
    return [gpu for gpu in _list_usable_gpus(preferences.compute_device_type) if gpu.identifier in enabled_identifiers]


def list_render_gpus(scene: bpy.types.Scene) -> list[Gpu]:
    """Return the GPUs that path trace `scene`. The list is empty if the CPU does."""
    if backend := _get_override_backend():
        return _list_usable_gpus(backend) if backend in GPU_BACKENDS else []
    return list_enabled_gpus() if scene.cycles.device == "GPU" else []


def should_denoise_on_gpu(scene: bpy.types.Scene) -> bool:
    """Return the `denoising_use_gpu` for a render of `scene`. Cycles falls back to the CPU if no GPU supports OIDN.

    Blender hides that setting from a user of the OptiX denoiser, which always runs on the GPU.
    """
    if scene.cycles.denoising_use_gpu or list_render_gpus(scene):
        return True
    return any(gpu.backend == "OPTIX" for gpu in list_enabled_gpus()) and scene.cycles.denoiser == "OPTIX"


def describe_render_device(scene: bpy.types.Scene) -> str:
    """Return the label of the devices that path trace `scene`."""
    return " + ".join(gpu.label for gpu in list_render_gpus(scene)) or CPU_LABEL


def describe_denoising_device(scene: bpy.types.Scene) -> str:
    """Return the label of the device on which OpenImageDenoise processes `scene`."""
    gpus = list_enabled_gpus() if should_denoise_on_gpu(scene) else []
    return next((gpu.label for gpu in gpus if gpu.supports_oidn), CPU_LABEL)


def is_gpu_unavailable(scene: bpy.types.Scene) -> bool:
    """Return whether `scene` is set to the GPU, but Cycles will render it on the CPU."""
    return scene.cycles.device == "GPU" and not _get_override_backend() and not list_enabled_gpus()


def find_outdated_gpus() -> list[Gpu]:
    """Return the GPUs, of any backend, whose driver is too old for Cycles."""
    return [gpu for backend in GPU_BACKENDS for gpu in list_gpus(backend) if not gpu.meets_driver_requirement]


def enable_gpus(backend: str | None = None) -> None:
    """Enable all GPUs of `backend` in Cycles' preferences. None selects the first backend with one, and "CPU" none.

    This is for a process that runs on factory preferences. The add-on never calls it, because they are the user's.
    """
    candidates = [name for name in GPU_BACKENDS if backend in (None, name)]
    with suppress_blender_output():  # Cycles logs each driver that it cannot load
        gpus = next(filter(None, map(_list_usable_gpus, candidates)), [])
    if backend in GPU_BACKENDS and not gpus:
        outdated_names = ", ".join(gpu.name for gpu in list_gpus(backend))
        cause = f": the driver of {outdated_names} is too old" if outdated_names else ""
        raise RenderFlowError(f"Cycles finds no {backend} device on this machine{cause}")
    preferences = _get_cycles_preferences()
    preferences.compute_device_type = gpus[0].backend if gpus else "NONE"
    if gpus:
        identifiers = {gpu.identifier for gpu in gpus}
        for entry in preferences.get_devices_for_type(gpus[0].backend):
            entry.use = entry.id in identifiers


def assign_enabled_device(scene: bpy.types.Scene) -> None:
    """Set `scene` to render and denoise on the GPU if one is enabled, and otherwise on the CPU."""
    has_gpu = bool(list_enabled_gpus())
    scene.cycles.device, scene.cycles.denoising_use_gpu = "GPU" if has_gpu else "CPU", has_gpu


def select_cycles_device(backend: str | None) -> None:
    """Call `enable_gpus`, and move all scenes of the open file to `backend`. With None, each keeps its own device."""
    enable_gpus(backend)
    for scene in bpy.data.scenes:
        if backend or list_render_gpus(scene):
            assign_enabled_device(scene)


def _list_usable_gpus(backend: str) -> list[Gpu]:
    return [gpu for gpu in list_gpus(backend) if gpu.meets_driver_requirement]


def _get_cycles_preferences() -> Any:
    return bpy.context.preferences.addons["cycles"].preferences


def _get_override_backend() -> str:
    """Return the backend in `blender ... -- --cycles-device BACKEND[+CPU]`, or an empty string."""
    if "--" not in sys.argv:
        return ""
    parser = ArgumentParser(add_help=False)
    parser.add_argument(OVERRIDE_FLAG, nargs="?")
    options, _ = parser.parse_known_args(sys.argv[sys.argv.index("--") + 1 :])
    return (options.cycles_device or "").removesuffix("+CPU")
