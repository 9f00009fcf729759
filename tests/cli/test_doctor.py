"""`renderflow doctor`."""

import sys

import bpy

from renderflow import __version__
from tests.helpers.commands import run_cli


def read_report(capfd):
    """Return the rest of each printed line, by its first two columns."""
    return {(line[:9].strip(), line[9:22].strip()): line[22:] for line in capfd.readouterr().out.splitlines()}


def test_working_installation_passes(capfd):
    run_cli("doctor", "--cycles-device=CPU", "--device=cpu")
    report = read_report(capfd)
    assert {status for status, _ in report} == {"ok"}
    assert (report["ok", "RenderFlow"], report["ok", "Blender"]) == (__version__, bpy.app.version_string)
    assert [report["ok", name][:3] for name in ("Cycles", "Denoiser", "Network")] == ["CPU"] * 3
    assert report["ok", "Test render"].startswith("96x64 in")


def test_damaged_model_fails_the_render_with_a_remedy(tmp_path, capfd):
    (model_path := tmp_path / "renderer.safetensors").write_text("plain text")
    run_cli("doctor", "--model", model_path, expected_status=1)
    report = read_report(capfd)
    assert str(model_path) in report["error", "Test render"]
    assert "without a custom model" in report["", "Remedy"]


def test_missing_gpu_is_an_error(capfd):
    run_cli("doctor", "--cycles-device", "OPTIX" if sys.platform == "darwin" else "METAL", expected_status=1)
    assert "Cycles finds no" in read_report(capfd)["error", "Cycles"]


def test_missing_bpy_and_torch_are_both_reported(monkeypatch, capfd):
    with monkeypatch.context() as patch:
        for module_name in ("bpy", "torch"):
            patch.setitem(sys.modules, module_name, None)
        run_cli("doctor", expected_status=1)
    report = read_report(capfd)
    assert report["warning", "Blender"] == "bpy is not installed"
    assert report["error", "Network"].startswith("torch does not load")
