"""Select the build of torch that suits the platform, the GPU and its driver. This imports neither bpy nor torch."""

import ctypes
import re
import runpy
import sys
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

Version = tuple[int, ...]

INDEX_URL = "https://download.pytorch.org/whl/{}"
TORCH_REQUIREMENT = "torch>=2.8"  # pip selects the newest wheel that the system supports: 2.11 on macOS 13
# On Windows, Blender before 5.1 loads its own msvcp140.dll 14.29, and torch from 2.9 on needs 14.40.
OLD_RUNTIME_TORCH_REQUIREMENT = "torch==2.8.*"
FIRST_NEW_RUNTIME_BLENDER = (5, 1)
FIRST_NEW_RUNTIME_TORCH = (2, 9)
# CUDA versions of torch's builds, in order of preference. 12.6 ends at torch 2.14, and 12.8 at 2.11.
PYPI_CUDA_VERSION = (13, 2)  # on Linux
CUDA_VERSIONS = (PYPI_CUDA_VERSION, (12, 6), (12, 8))
OLD_RUNTIME_CUDA_VERSIONS = CUDA_VERSIONS[1:]
# Builds for CUDA 12.8 and later have kernels from Turing on. Earlier ones have them from Maxwell up to Blackwell.
FIRST_BLACKWELL_CUDA = (12, 8)
MAXWELL, TURING, BLACKWELL = (5, 0), (7, 5), (10, 0)  # compute capabilities
COMPUTE_CAPABILITY_ATTRIBUTES = (75, 76)  # CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR and _MINOR
CPU_DOWNLOAD_SIZE, CUDA_DOWNLOAD_SIZE = "200 MB", "3 GB"  # approximate, with the dependencies


class NvidiaGpu(NamedTuple):
    compute_capability: Version
    driver_cuda_major: int  # the newest major version of CUDA that the driver supports: 13 from driver 580 on

    def supports(self, cuda_version: Version) -> bool:
        """Return whether torch's build for `cuda_version` runs on this GPU and driver."""
        if cuda_version[0] > self.driver_cuda_major:
            return False
        if cuda_version >= FIRST_BLACKWELL_CUDA:
            return self.compute_capability >= TURING
        return MAXWELL <= self.compute_capability < BLACKWELL


@dataclass(frozen=True)
class TorchTarget:
    """The system for which torch is installed."""

    platform: str  # `sys.platform`
    blender_version: Version
    use_cuda: bool = False
    gpu: NvidiaGpu | None = None  # if unknown, `use_cuda` selects the newest build

    @property
    def has_old_runtime(self) -> bool:
        return self.platform == "win32" and self.blender_version < FIRST_NEW_RUNTIME_BLENDER

    @property
    def cuda_version(self) -> Version | None:
        """The CUDA version of the build to install. None selects the build without CUDA."""
        if not self.use_cuda or self.platform == "darwin":
            return None
        versions = OLD_RUNTIME_CUDA_VERSIONS if self.has_old_runtime else CUDA_VERSIONS
        return next((version for version in versions if not self.gpu or self.gpu.supports(version)), None)

    def describe_build(self) -> str:
        """Return the name and the download size of this target's build, for the user."""
        if self.cuda_version:
            return "the GPU build (CUDA {}.{}), about {}".format(*self.cuda_version, CUDA_DOWNLOAD_SIZE)
        name = "macOS build (CPU and Metal)" if self.platform == "darwin" else "CPU build"
        return f"the {name}, about {CPU_DOWNLOAD_SIZE}"

    def build_pip_arguments(self) -> list[str]:
        """Return the arguments of `pip install` for this target's build."""
        requirement = OLD_RUNTIME_TORCH_REQUIREMENT if self.has_old_runtime else TORCH_REQUIREMENT
        cuda_version = self.cuda_version
        if cuda_version == (PYPI_CUDA_VERSION if self.platform == "linux" else None):
            return [requirement]
        index_name = "cu{}{}".format(*cuda_version) if cuda_version else "cpu"
        return [requirement, f"--index-url={INDEX_URL.format(index_name)}"]

    def find_mismatch(self) -> str:
        """Return why the installed torch does not suit this target, or an empty string if it does or is absent."""
        if not (attributes := _read_torch_version_file()):
            return ""
        name = f"torch {attributes['__version__']}"
        is_new_torch = parse_version(attributes["__version__"]) >= FIRST_NEW_RUNTIME_TORCH
        if self.has_old_runtime and is_new_torch and "torch" not in sys.modules:
            return f"{name} cannot load in this version of Blender"
        if not self.cuda_version:
            return ""
        if not attributes.get("cuda"):
            return f"{name} was built without CUDA"
        if self.gpu and not self.gpu.supports(parse_version(attributes["cuda"])):
            return f"{name} does not support this GPU and driver"
        return ""


def query_nvidia_gpu() -> NvidiaGpu | None:
    """Query the CUDA driver for its first GPU, which is the one that torch uses. Return None if there is none."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    device, driver_version = ctypes.c_int(), ctypes.c_int()
    # Each call returns 0 on success.
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.pointer(device), 0):
        return None
    driver.cuDriverGetVersion(ctypes.pointer(driver_version))  # 1000 * major + 10 * minor
    capability = [ctypes.c_int() for _ in COMPUTE_CAPABILITY_ATTRIBUTES]
    for value, attribute in zip(capability, COMPUTE_CAPABILITY_ATTRIBUTES, strict=True):
        driver.cuDeviceGetAttribute(ctypes.pointer(value), attribute, device)
    return NvidiaGpu(tuple(value.value for value in capability), driver_version.value // 1000)


def parse_version(text: str) -> Version:
    """Return the major and minor numbers of a version such as "2.16.0+cu132"."""
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _read_torch_version_file() -> dict[str, str]:
    """Return the attributes of `torch.version` without importing torch. The result is empty if it is absent."""
    spec = find_spec("torch")
    if not spec or not spec.origin or not (path := Path(spec.origin).with_name("version.py")).is_file():
        return {}
    return runpy.run_path(str(path))
