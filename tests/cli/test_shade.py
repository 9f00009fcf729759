"""`renderflow shade`, on passes that `renderflow render` saved."""

import imagecodecs
import numpy as np
import OpenEXR
import pytest

from renderflow.exporters.exr import read_combined
from tests.helpers.commands import run_cli, run_python
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import CUBE_PIXEL

MAIN_WITHOUT_BPY = "import sys; sys.modules['bpy'] = None; from renderflow.cli import main; sys.exit(main())"


def render_passes_file(blend_file, output_directory, *flags):
    """Render frame 1, and return the path of its passes file."""
    run_cli("render", blend_file, "-o", output_directory, "--frames", 1, "--save-passes", *flags)
    return output_directory / "0001.passes.exr"


@pytest.mark.parametrize("flags", [["--guide-samples=0", "--still"], ["--still"], []])
def test_shade_reproduces_render_without_bpy(blend_file, output_directory, flags):
    passes_path = render_passes_file(blend_file, output_directory, *flags)
    result = run_python("-c", MAIN_WITHOUT_BPY, "shade", passes_path, "-o", output_directory / "shaded")
    assert result.returncode == 0, result.stderr
    expected = read_combined(output_directory / "0001.exr")
    assert compute_psnr(read_combined(output_directory / "shaded" / "0001.exr"), expected) > 70


@pytest.mark.parametrize("suffix", [".exr", ".hdr"])
def test_hdri_replaces_world(blend_file, output_directory, tmp_path, suffix):
    passes_path = render_passes_file(blend_file, output_directory)
    hdri_path = tmp_path / f"sky{suffix}"
    green_sky = np.tile(np.float32([0, 4, 0]), (16, 32, 1))
    if suffix == ".hdr":
        hdri_path.write_bytes(imagecodecs.rgbe_encode(green_sky))
    else:
        OpenEXR.File({}, {"RGB": green_sky}).write(str(hdri_path))
    run_cli("shade", passes_path, "-o", output_directory / "shaded", "--hdri", hdri_path)
    original = read_combined(output_directory / "0001.exr")
    shaded = read_combined(output_directory / "shaded" / "0001.exr")
    assert shaded[:3, 0, 0] == pytest.approx([0, 4, 0], abs=0.15)
    assert shaded[CUBE_PIXEL][1] > 2 * original[CUBE_PIXEL][1]


def test_shade_rejects_invalid_paths(blend_file, output_directory, capfd):
    passes_path = render_passes_file(blend_file, output_directory)
    (output_directory / "truncated.exr").write_bytes(passes_path.read_bytes()[:30_000])
    capfd.readouterr()
    for file_name, subdirectory, expected_message in (
        ("0001.exr", "shaded", "no RenderFlow passes"),
        ("truncated.exr", "shaded", "EXR file"),
        ("0001.exr", ".", "overwrite"),
    ):
        run_cli("shade", output_directory / file_name, "-o", output_directory / subdirectory, expected_status=1)
        [line] = capfd.readouterr().err.splitlines()
        assert expected_message in line
