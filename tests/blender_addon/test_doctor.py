"""The Check Setup button."""

import sys

import bpy
import pytest

from renderflow.blender_addon.doctor import operators
from renderflow.blender_addon.doctor.checks import check_cycles_devices
from renderflow.capture.devices import enable_gpus
from tests.helpers.mock_cycles_gpus import make_gpu_entry, mock_cycles_gpus
from tests.helpers.scenes import get_scene_state


def test_button_renders_without_touching_the_open_file(scene, capsys):
    expected_state = get_scene_state(scene), bpy.data.images.keys()
    assert not bpy.ops.renderflow.copy_doctor_report.poll()
    assert bpy.ops.renderflow.run_doctor() == {"FINISHED"}
    report = capsys.readouterr().out
    assert "ok       Test render" in report
    assert "error" not in report
    assert (get_scene_state(scene), bpy.data.images.keys()) == expected_state
    assert bpy.ops.renderflow.copy_doctor_report.poll()


@pytest.mark.usefixtures("scene")
def test_crash_of_the_test_render_is_reported(monkeypatch, capsys):
    monkeypatch.setattr(operators, "build_blender_command", lambda: [sys.executable, "-c", "exit('illegal address')"])
    bpy.ops.renderflow.run_doctor()
    assert "Blender exited with status 1. illegal address" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("is_driver_current", "is_enabled", "scene_device", "expected_remedy"),
    [
        (False, False, "GPU", "Update the GPU's driver"),
        (True, False, "GPU", "Enable it under Preferences"),
        (True, True, "CPU", "Set Device to GPU Compute"),
        (True, True, "GPU", ""),
    ],
)
def test_unused_gpu_gets_its_remedy(scene, is_driver_current, is_enabled, scene_device, expected_remedy):
    scene.cycles.device = scene_device
    with mock_cycles_gpus(make_gpu_entry("RTX", "OPTIX", meets_driver_requirement=is_driver_current)):
        enable_gpus("OPTIX" if is_enabled else "CPU")
        cycles_check, _ = check_cycles_devices(scene)
    assert "RTX" in cycles_check.detail
    assert cycles_check.remedy.startswith(expected_remedy)
    assert cycles_check.status == ("warning" if expected_remedy else "ok")
