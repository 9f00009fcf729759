"""The choice of torch's build. Platforms, GPUs and drivers are simulated."""

import ctypes
import sys
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from renderflow.blender_addon import preferences
from renderflow.blender_addon.torch_builds import INDEX_URL, NvidiaGpu, TorchTarget, query_nvidia_gpu
from tests.helpers.mock_cycles_gpus import make_gpu_entry, mock_cycles_gpus

GTX_1080, RTX_4090, RTX_5090 = NvidiaGpu((6, 1), 13), NvidiaGpu((8, 9), 13), NvidiaGpu((12, 0), 13)


@pytest.mark.parametrize(
    ("target", "expected_requirement", "expected_index"),
    [
        (TorchTarget("linux", (4, 5, 0)), "torch>=2.8", "cpu"),
        (TorchTarget("linux", (5, 3, 1), True, RTX_4090), "torch>=2.8", None),
        (TorchTarget("linux", (5, 3, 1), True, GTX_1080), "torch>=2.8", "cu126"),
        (TorchTarget("linux", (5, 3, 1), True, NvidiaGpu((8, 9), 12)), "torch>=2.8", "cu126"),
        (TorchTarget("linux", (5, 3, 1), True, NvidiaGpu((12, 0), 12)), "torch>=2.8", "cu128"),
        (TorchTarget("linux", (5, 3, 1), True, NvidiaGpu((8, 6), 11)), "torch>=2.8", "cpu"),
        (TorchTarget("darwin", (4, 5, 0), True), "torch>=2.8", None),
        (TorchTarget("win32", (5, 1, 0)), "torch>=2.8", None),
        (TorchTarget("win32", (5, 1, 0), True), "torch>=2.8", "cu132"),
        (TorchTarget("win32", (5, 3, 1), True, RTX_5090), "torch>=2.8", "cu132"),
        (TorchTarget("win32", (4, 5, 18)), "torch==2.8.*", None),
        (TorchTarget("win32", (5, 0, 1), True, RTX_4090), "torch==2.8.*", "cu126"),
        (TorchTarget("win32", (5, 0, 1), True, RTX_5090), "torch==2.8.*", "cu128"),
    ],
)
def test_build_suits_the_platform_gpu_and_driver(target, expected_requirement, expected_index):
    index_arguments = [f"--index-url={INDEX_URL.format(expected_index)}"] if expected_index else []
    assert target.build_pip_arguments() == [expected_requirement, *index_arguments]


@pytest.mark.parametrize(
    ("target", "version", "cuda_version", "expected_mismatch"),
    [
        (TorchTarget("win32", (4, 5, 18)), "2.11.0", None, "cannot load in this version of Blender"),
        (TorchTarget("win32", (4, 5, 18)), "2.8.0", None, ""),
        (TorchTarget("linux", (5, 3, 1)), "2.16.0", "13.2", ""),
        (TorchTarget("linux", (5, 3, 1), True, RTX_4090), "2.16.0", None, "was built without CUDA"),
        (TorchTarget("linux", (5, 3, 1), True, RTX_4090), "2.11.0", "12.8", ""),
        (TorchTarget("linux", (5, 3, 1), True, GTX_1080), "2.11.0", "12.8", "does not support this GPU and driver"),
    ],
)
def test_unsuitable_torch_is_detected(tmp_path, monkeypatch, target, version, cuda_version, expected_mismatch):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise AssertionError('torch must not be imported')")
    (tmp_path / "torch" / "version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda_version!r}")
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.syspath_prepend(tmp_path)
    assert target.find_mismatch().removeprefix(f"torch {version} ") == expected_mismatch


def test_default_build_follows_the_gpu_that_the_driver_reports(monkeypatch):
    def write_value(pointer, value):
        pointer.contents.value = value
        return 0

    driver = SimpleNamespace(
        cuInit=lambda flags: 0,
        cuDeviceGet=write_value,
        cuDriverGetVersion=lambda pointer: write_value(pointer, 12080),
        cuDeviceGetAttribute=lambda pointer, attribute, device: write_value(pointer, {75: 6, 76: 1}[attribute]),
    )
    monkeypatch.setattr(ctypes, "CDLL", lambda name: driver)
    detect_target = preferences.detect_torch_target.__wrapped__  # without the cache
    with mock_cycles_gpus(make_gpu_entry("GTX", "CUDA")):
        assert (detect_target().use_cuda, detect_target().gpu) == (True, NvidiaGpu((6, 1), 12))
        assert not detect_target("CPU").use_cuda
    with mock_cycles_gpus():
        assert not detect_target().use_cuda


def test_machine_without_a_driver_has_no_gpu(monkeypatch):
    monkeypatch.setattr(ctypes, "CDLL", Mock(side_effect=OSError))
    assert query_nvidia_gpu() is None


@pytest.mark.parametrize(
    ("target", "expected_description"),
    [
        (TorchTarget("win32", (5, 3, 1), True, GTX_1080), "the GPU build (CUDA 12.6), about 3 GB"),
        (TorchTarget("linux", (5, 3, 1), True, NvidiaGpu((8, 6), 11)), "the CPU build, about 200 MB"),
        (TorchTarget("darwin", (5, 3, 1)), "the macOS build (CPU and Metal), about 200 MB"),
    ],
)
def test_description_names_the_build_and_its_size(target, expected_description):
    assert target.describe_build() == expected_description
