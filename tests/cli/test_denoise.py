"""`renderflow denoise`, on synthetic files in the layouts that Blender writes. These tests need no bpy."""

import numpy as np
import OpenEXR
import pytest

from renderflow.core.common.frame import RGB
from renderflow.exporters.exr import read_parts, split_into_channels, write_channels
from renderflow.exporters.multilayer_file import MultilayerFile
from tests.helpers.commands import list_file_names, read_files, run_cli
from tests.helpers.synthetic_passes import build_passes, compute_rms_error, sum_light_groups, sum_light_passes

CHANNEL_IDS = {"Vector": "XYZW", "Normal": "XYZ", "Position": "XYZ", "Depth": "Z"}
BLENDER_4_NAMES = {"Diffuse Direct": "DiffDir", "Diffuse Color": "DiffCol", "Glossy Color": "GlossCol"}
MANIFEST = {"cryptomatte/a1b2c3d/manifest": '{"Würfel":"3f800000"}'}


def write_frame(directory, frame_number, *, layers=("ViewLayer",), dtype=np.float32, renames=None, **options):
    """Write a frame of 8 samples. `renames` maps a pass to its name in the file, or to None to omit it."""
    parts = []
    for seed, layer_name in enumerate(layers, options.get("seed", 0)):
        passes = build_passes(frame_number, 8, seed=seed)
        for name, pixels in passes.items():
            if stored_name := (renames or {}).get(name, name):
                prefix = f"{layer_name}.{stored_name}".lstrip(".")
                parts.append(split_into_channels(prefix, pixels.astype(dtype), CHANNEL_IDS.get(name, "RGBA")))
        parts.append(split_into_channels(f"{layer_name}.CryptoObject00".lstrip("."), passes["Combined"], "rgba"))
    if not options.get("multi_part"):
        parts = [{name: pixels for part in parts for name, pixels in part.items()}]
    header = {"Camera": options.get("camera", "Camera"), "compression": OpenEXR.PIZ_COMPRESSION, **MANIFEST}
    header |= {f"cycles.{layer_name}.samples": "8" for layer_name in layers}
    path = directory / f"shot_v2_{frame_number:04}.exr"
    write_channels(path, parts, header)
    return path


def read_layer(path, layer_name="ViewLayer"):
    return dict(MultilayerFile(path).layers[layer_name])


@pytest.mark.parametrize(
    "layout",
    [
        {"layers": ("ViewLayer", "Set.001"), "multi_part": True},
        {"layers": ("ViewLayer",), "dtype": np.float16, "renames": BLENDER_4_NAMES},
        {"layers": ("",), "renames": {"Combined": "Image"}},  # from a File Output node
    ],
)
def test_passes_are_denoised_and_everything_else_is_preserved(tmp_path, output_directory, layout):
    input_path = [write_frame(tmp_path, frame_number, **layout) for frame_number in (1, 2, 3)][1]
    run_cli("denoise", tmp_path, "-o", output_directory, "--frames", 2)
    assert list_file_names(output_directory) == [input_path.name]
    output_path, expected = output_directory / input_path.name, build_passes(2)
    for layer_name in layout["layers"]:
        raw_passes, passes = read_layer(input_path, layer_name), read_layer(output_path, layer_name)
        for name in ("Combined", "Diffuse Indirect", "Combined_key", "Combined_fill"):
            raw_error, error = (compute_rms_error(images[name], expected[name]) for images in (raw_passes, passes))
            assert error < raw_error / 2, name
        for total in (sum_light_passes(passes), sum_light_groups(passes)):
            np.testing.assert_allclose(total, passes["Combined"][RGB], rtol=3e-3)
        for name in ("Vector", "Depth", "Normal", "CryptoObject00"):
            np.testing.assert_array_equal(passes[name], raw_passes[name])
    for input_part, part in zip(read_parts(input_path), read_parts(output_path), strict=True):
        for key in ("name", "Camera", "compression", *MANIFEST):
            assert part.header[key] == input_part.header[key]
        assert {name: channel.pixels.dtype for name, channel in part.channels.items()} == {
            name: channel.pixels.dtype for name, channel in input_part.channels.items()
        }


def test_no_frame_is_used_across_gap_or_camera_cut(tmp_path, capfd):
    paths = [write_frame(tmp_path, 1, camera="Wide"), *(write_frame(tmp_path, number) for number in (2, 3, 5))]
    run_cli("denoise", *reversed(paths), "-o", tmp_path / "all")
    assert "2 of 4 files have no adjacent frame" in capfd.readouterr().err
    run_cli("denoise", *paths[1:3], "-o", tmp_path / "shot")
    for path in paths[1:3]:
        assert (tmp_path / "all" / path.name).read_bytes() == (tmp_path / "shot" / path.name).read_bytes()


def test_resume_writes_only_frames_whose_window_changed(tmp_path, output_directory):
    paths = [write_frame(tmp_path, frame_number) for frame_number in (1, 2, 3, 4)]
    run_cli("denoise", tmp_path, "-o", output_directory)
    output_paths = [output_directory / path.name for path in paths]
    write_times = [path.stat().st_mtime_ns for path in output_paths]
    write_frame(tmp_path, 4, seed=1)
    run_cli("denoise", tmp_path, "-o", output_directory)
    is_kept = [path.stat().st_mtime_ns == time for path, time in zip(output_paths, write_times, strict=True)]
    assert is_kept == [True, False, False, False]


def test_inputs_and_foreign_files_are_not_overwritten(tmp_path, output_directory, capfd):
    path = write_frame(tmp_path, 1)
    output_directory.mkdir()
    (output_directory / path.name).write_text("a delivery")
    contents = read_files(tmp_path)
    run_cli("denoise", path, "-o", tmp_path, "--overwrite", expected_status=1)
    assert "which is an input" in capfd.readouterr().err
    run_cli("denoise", path, "-o", output_directory, expected_status=1)
    assert "refusing to overwrite" in capfd.readouterr().err
    assert read_files(tmp_path) == contents
    run_cli("denoise", path, "-o", output_directory, "--overwrite")
    run_cli("denoise", output_directory, "-o", tmp_path / "again", expected_status=1)
    assert "is an output of `denoise`" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("omitted_passes", "expected_status", "message"),
    [
        (("Vector", "Glossy Color"), 1, "lacks the passes Vector, Glossy Color; in Blender, click Enable Denoise"),
        (("Combined",), 1, "no Combined pass"),
        (("Position", "Diffuse Direct"), 0, "would denoise better with the passes Position, Diffuse Direct"),
    ],
)
def test_missing_passes_are_named(tmp_path, output_directory, capfd, omitted_passes, expected_status, message):
    path = write_frame(tmp_path, 1, renames=dict.fromkeys(omitted_passes))
    run_cli("denoise", path, "-o", output_directory, expected_status=expected_status)
    assert message in capfd.readouterr().err
    assert output_directory.exists() == (expected_status == 0)


@pytest.mark.parametrize("byte_count", [0, 100, -100])
def test_truncated_file_is_named(tmp_path, output_directory, capfd, byte_count):
    path = write_frame(tmp_path, 1)
    path.write_bytes(path.read_bytes()[:byte_count])
    run_cli("denoise", path, "-o", output_directory, expected_status=1)
    assert f"error: {path} is " in capfd.readouterr().err
    assert not (output_directory / path.name).exists()
