"""`renderflow demo`."""

import numpy as np
from PIL import Image

from renderflow.cli.render import demo
from tests.helpers.commands import list_file_names, run_cli


def test_demo_writes_scene_with_animation(output_directory, capsys, monkeypatch):
    monkeypatch.setattr(demo, "FRAME_NUMBERS", range(1, 5))
    run_cli("demo", "-o", output_directory, "--size", "32x18")
    assert list_file_names(output_directory) == ["demo.blend", "demo.png", "demo.webp"]
    assert Image.open(output_directory / "demo.webp").n_frames == 6
    cycles_image, renderflow_image = np.split(np.asarray(Image.open(output_directory / "demo.png"), float)[20:], 2, 1)
    assert cycles_image.std() > 30
    assert np.abs(renderflow_image - cycles_image).mean() < 6
    output = capsys.readouterr().out
    assert "Cycles + OIDN: 4 frames in" in output
    assert "RenderFlow: 4 frames in" in output
