"""Mock the device lists of Cycles' Python API. The native renderer does not see the mocks, and uses the CPU."""

from contextlib import contextmanager
from unittest.mock import patch

import bpy

import _cycles

CPU_ENTRY = ("Mock CPU", "CPU", "CPU", False, False, True, False, True, True, False)


def make_gpu_entry(name, backend, *, supports_oidn=True, meets_driver_requirement=True):
    """Return a tuple of `_cycles.available_devices`, in the layout of Blender 5.3."""
    identifier, supports_optix = f"{backend}_{name}", backend == "OPTIX"
    return name, backend, identifier, False, False, supports_oidn, supports_optix, True, meets_driver_requirement, False


@contextmanager
def mock_cycles_gpus(*entries):
    """List `entries` as the machine's GPUs, and yield Cycles' preferences with no GPU enabled."""
    preferences = bpy.context.preferences.addons["cycles"].preferences

    def list_devices(backend):
        return (*(entry for entry in entries if entry[1] == backend), CPU_ENTRY)

    with (
        patch.object(_cycles, "available_devices", list_devices),
        patch.object(_cycles, "get_device_types", lambda: (True,) * 6),
    ):
        preferences.compute_device_type = "NONE"
        try:
            yield preferences
        finally:
            preferences.compute_device_type = "NONE"
            preferences.devices.clear()
