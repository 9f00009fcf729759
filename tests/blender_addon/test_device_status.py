"""The devices in the add-on's panel and reports. The device lists are mocks: no test here uses a GPU."""

from types import SimpleNamespace
from unittest.mock import MagicMock

import bpy

from renderflow.blender_addon import device_status, wrapped_labels
from renderflow.blender_addon.panels import RenderFlowPanel
from renderflow.capture.devices import enable_gpus
from tests.helpers.mock_cycles_gpus import make_gpu_entry, mock_cycles_gpus
from tests.helpers.scenes import render_image

GPU_ENTRY = make_gpu_entry("RTX", "OPTIX")


def get_panel_text():
    layout = MagicMock()
    RenderFlowPanel.draw(SimpleNamespace(layout=layout), bpy.context)
    return " ".join(call.kwargs["text"] for call in layout.mock_calls if call[0].endswith("label"))


def test_panel_shows_the_devices_and_an_unsuitable_torch(scene, monkeypatch):
    monkeypatch.setattr(wrapped_labels, "get_line_length", lambda: 32)  # there is no region without a window
    monkeypatch.setattr(device_status, "find_torch_mismatch", lambda: "torch was built without CUDA")
    scene.cycles.device = "GPU"
    with mock_cycles_gpus(GPU_ENTRY):
        assert "set to GPU, but renders on the CPU" in get_panel_text()
        enable_gpus()
        text = get_panel_text()
    assert text.startswith("Cycles: RTX (OptiX) Denoiser: RTX (OptiX) Network: ")
    assert "without CUDA: press Install" in text


def test_gpu_scene_on_the_cpu_warns_and_leaves_the_preferences_unchanged(scene, capfd):
    scene.cycles.device, scene.cycles.samples = "GPU", 4
    with mock_cycles_gpus(GPU_ENTRY) as preferences:
        render_image(scene)
        assert preferences.compute_device_type == "NONE"
    assert (scene.cycles.device, scene.cycles.denoising_use_gpu) == ("GPU", False)
    assert device_status.GPU_UNAVAILABLE_WARNING in "".join(capfd.readouterr())
