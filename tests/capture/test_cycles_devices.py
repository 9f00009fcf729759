"""The selection of Cycles' devices, and its report. The device lists are mocks: no test here uses a GPU."""

import sys

import bpy
import pytest

from renderflow.capture.device_report import build_device_report
from renderflow.capture.devices import enable_gpus, select_cycles_device, should_denoise_on_gpu
from renderflow.errors import RenderFlowError
from tests.helpers.mock_cycles_gpus import make_gpu_entry, mock_cycles_gpus

RTX_ENTRIES = (make_gpu_entry("RTX", "CUDA"), make_gpu_entry("RTX", "OPTIX"))
OUTDATED_OPTIX_ENTRY = make_gpu_entry("RTX", "OPTIX", meets_driver_requirement=False)


@pytest.mark.parametrize(
    ("entries", "scene_device", "backend", "expected_labels"),
    [
        (RTX_ENTRIES, "GPU", None, ("RTX (OptiX)", "RTX (OptiX)")),
        (RTX_ENTRIES, "CPU", "CUDA", ("RTX (CUDA)", "RTX (CUDA)")),
        (RTX_ENTRIES, "GPU", "CPU", ("CPU", "CPU")),
        ((RTX_ENTRIES[0], OUTDATED_OPTIX_ENTRY), "GPU", None, ("RTX (CUDA)", "RTX (CUDA)")),
        ([make_gpu_entry("GTX", "CUDA", supports_oidn=False)], "GPU", None, ("GTX (CUDA)", "CPU")),
        ([make_gpu_entry("M4", "METAL")], "GPU", None, ("M4 (Metal)", "M4 (Metal)")),
        ([make_gpu_entry(name, "HIP") for name in "AB"], "GPU", None, ("A (HIP) + B (HIP)", "A (HIP)")),
    ],
)
def test_selection_moves_cycles_and_the_denoiser(scene, entries, scene_device, backend, expected_labels):
    scene.cycles.device = scene_device
    uses_gpu = expected_labels[0] != "CPU"
    with mock_cycles_gpus(*entries) as preferences:
        select_cycles_device(backend)
        report = build_device_report(scene, None)
        assert preferences.has_active_device() == scene.cycles.denoising_use_gpu == uses_gpu
        assert not any(entry.use for entry in preferences.devices if entry.type == "CPU")
    assert (report.cycles, report.denoiser, report.warnings) == (*expected_labels, [])


def test_backend_applies_to_every_scene(scene):
    other_scene = bpy.data.scenes.new("Other")
    with mock_cycles_gpus(*RTX_ENTRIES):
        select_cycles_device("OPTIX")
    assert scene.cycles.device == other_scene.cycles.device == "GPU"


@pytest.mark.parametrize(
    ("entries", "scene_device", "expected_warning"),
    [
        ((), "GPU", "is set to GPU, but Cycles finds no GPU"),
        ((OUTDATED_OPTIX_ENTRY,), "GPU", "the driver of RTX is too old"),
        (RTX_ENTRIES, "CPU", "--cycles-device OPTIX"),
    ],
)
def test_render_on_the_cpu_is_explained(scene, entries, scene_device, expected_warning):
    scene.cycles.device = scene_device
    with mock_cycles_gpus(*entries):
        select_cycles_device(None)
        report = build_device_report(scene, "cpu")
    assert report.format_summary() == "Cycles on CPU, denoiser on CPU, network on CPU"
    [warning] = report.warnings
    assert expected_warning in warning


def test_error_names_an_outdated_driver():
    with mock_cycles_gpus(OUTDATED_OPTIX_ENTRY), pytest.raises(RenderFlowError, match=r"no OPTIX device.*too old"):
        enable_gpus("OPTIX")


@pytest.mark.parametrize(
    ("scene_device", "denoiser", "expected"),
    [("CPU", "OPENIMAGEDENOISE", False), ("CPU", "OPTIX", True), ("GPU", "OPENIMAGEDENOISE", True)],
)
def test_denoiser_follows_cycles_or_the_optix_denoiser(scene, scene_device, denoiser, expected):
    with mock_cycles_gpus(*RTX_ENTRIES):
        enable_gpus()
        scene.cycles.device, scene.cycles.denoiser = scene_device, denoiser
        assert should_denoise_on_gpu(scene) == expected


def test_blenders_device_override_is_reported(scene, monkeypatch):
    scene.cycles.device = "GPU"
    monkeypatch.setattr(sys, "argv", ["blender", "-b", "-a", "--", "--cycles-device", "CUDA+CPU"])
    with mock_cycles_gpus(*RTX_ENTRIES):
        report = build_device_report(scene, None)
    assert (report.cycles, report.denoiser, report.warnings) == ("RTX (CUDA)", "CPU", [])
