"""The devices of the commands. Cycles' device lists are mocks, so every render here runs on the CPU."""

import json

import pytest

from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import run_cli
from tests.helpers.mock_cycles_gpus import make_gpu_entry, mock_cycles_gpus


@pytest.mark.parametrize(
    ("entries", "expected_label", "expected_warning_count"),
    [([make_gpu_entry("RTX", "OPTIX")], "RTX (OptiX)", 0), ([], "CPU", 1)],
)
def test_render_reports_the_devices_of_a_gpu_scene(
    scene, tmp_path, capfd, entries, expected_label, expected_warning_count
):
    scene.cycles.device, scene.cycles.samples = "GPU", 4
    save_blend_file(blend_path := tmp_path / "scene.blend")
    capfd.readouterr()
    with mock_cycles_gpus(*entries):
        run_cli("render", blend_path, "-o", tmp_path / "frames", "--frames=1", "--still", "--device=cpu", "--json")
    captured = capfd.readouterr()
    devices = json.loads(captured.out.splitlines()[0])["devices"]
    assert (devices["cycles"], devices["denoiser"], devices["network"]) == (expected_label, expected_label, "CPU")
    assert len(devices["warnings"]) == expected_warning_count
    summary = f"Cycles on {expected_label}, denoiser on {expected_label}, network on CPU"
    assert captured.err.splitlines() == [f"renderflow: {line}" for line in (*devices["warnings"], summary)]
