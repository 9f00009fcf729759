"""`renderflow render`: output formats, options and errors."""

import json

import bpy
import numpy as np
import OpenEXR
import pytest
from PIL import Image

from renderflow.exporters.exr import read_combined, read_passes
from renderflow.training.scenes.materials import add_node
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import list_file_names, run_cli, run_python
from tests.helpers.scenes import render_image


def read_exr_channels(path):
    return OpenEXR.File(str(path), separate_channels=True).channels()


def test_still_matches_render_image(scene, blend_file, output_directory):
    expected = render_image(scene)
    run_cli("render", blend_file, "-o", output_directory, "--frames", 1, "--still", "--guide-samples", 4)
    assert list_file_names(output_directory) == ["0001.exr"]
    path = output_directory / "0001.exr"
    assert set(read_exr_channels(path)) == {f"ViewLayer.Combined.{channel}" for channel in "RGBA"}
    np.testing.assert_allclose(read_combined(path), expected, atol=1e-4)


def test_omitted_options_come_from_blend_file(scene, blend_file, output_directory):
    scene.render.engine = "BLENDER_WORKBENCH"
    scene.render.resolution_percentage = 50
    scene.frame_start, scene.frame_end, scene.frame_step = 3, 7, 4
    scene.view_layers[0].use_pass_z = scene.view_layers[0].use_pass_normal = True
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", output_directory)
    assert list_file_names(output_directory) == ["0003.exr", "0007.exr"]
    passes, _ = read_passes(output_directory / "0007.exr")
    assert set(passes) == {"Combined", "Depth", "Normal"}
    assert passes["Depth"][0, 12, 16] == pytest.approx(4.7, abs=0.3)


def test_png_then_mp4_write_only_their_own_files(blend_file, output_directory):
    command = ["render", blend_file, "-o", output_directory, "--size", "32x16"]
    run_cli(*command, "--frames", "300-301", "--format", "png", "--guide-samples", 1)
    assert Image.open(output_directory / "0301.png").size == (32, 16)
    run_cli(*command, "--frames", "1-3", "--format", "mp4", "--no-denoiser")
    assert list_file_names(output_directory) == ["0001-0003.mp4", "0300.png", "0301.png"]
    assert bpy.data.movieclips.load(str(output_directory / "0001-0003.mp4")).frame_duration == 3


def test_json_output_has_documented_keys(blend_file, output_directory, capsys):
    run_cli("render", blend_file, "-o", output_directory, "--frames", 1, "--still", "--json")
    plan, frame_report = map(json.loads, capsys.readouterr().out.splitlines())
    assert set(plan.pop("devices")) == {"cycles", "denoiser", "network", "warnings"}
    assert plan == {"frames": [1], "keyframes": [], "finished": [], "fps": 24, "view_layers": ["ViewLayer"]}
    assert set(frame_report) == {"frame", "file", "seconds", "keyframe", "time_left", "time_saved"}
    assert frame_report["file"] == str(output_directory / "0001.exr")


def test_compositor_is_applied(scene, blend_file, output_directory):
    node_tree = scene.compositing_node_group = bpy.data.node_groups.new("Invert", "CompositorNodeTree")
    node_tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
    layers_node = node_tree.nodes.new("CompositorNodeRLayers")
    invert_node = add_node(node_tree, "CompositorNodeInvert", {"Color": layers_node.outputs[0]})
    add_node(node_tree, "NodeGroupOutput", {0: invert_node.outputs[0]})
    save_blend_file(blend_file)

    run_cli("render", blend_file, "-o", output_directory, "--frames", 1)
    channels = read_exr_channels(output_directory / "0001.exr")
    expected = 1 - channels["ViewLayer.Combined.R"].pixels
    np.testing.assert_allclose(channels["Composite.Combined.R"].pixels, expected, atol=1e-4)

    run_cli("render", blend_file, "-o", output_directory, "--frames", 1, "--format", "png")
    red, green, _ = Image.open(output_directory / "0001.png").getpixel((32, 24))
    assert green > red


def test_each_view_layer_gets_passes_file_with_escaped_name(scene, blend_file, output_directory):
    scene.view_layers.new("a/b")
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", output_directory, "--frames", 1, "--save-passes")
    assert list_file_names(output_directory) == ["0001.ViewLayer.passes.exr", "0001.a%2Fb.passes.exr", "0001.exr"]


def test_embedded_script_requires_run_scripts_flag(scene, blend_file, output_directory, tmp_path):
    marker_path = tmp_path / "script_ran"
    script = bpy.data.texts.new("script.py")
    script.write(f"open({str(marker_path)!r}, 'w').close()")
    script.use_module = True
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", output_directory, "--frames", 1)
    assert not marker_path.exists()
    run_cli("render", blend_file, "-o", output_directory, "--frames", 1, "--run-scripts")
    assert marker_path.exists()


def remove_camera(path):
    bpy.data.objects.remove(bpy.context.scene.camera)
    save_blend_file(path)


def disable_view_layer(path):
    bpy.context.scene.view_layers[0].use = False
    save_blend_file(path)


def set_excessive_resolution(path):
    bpy.context.scene.render.resolution_x = bpy.context.scene.render.resolution_y = 60_000
    save_blend_file(path)


@pytest.mark.parametrize(
    ("modify_file", "flags", "expected_message"),
    [
        (lambda path: path.unlink(), [], "no such file"),
        (lambda path: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]), [], "damaged"),
        (lambda path: path.write_text("plain text"), [], "not a .blend file"),
        (remove_camera, [], "no active camera"),
        (set_excessive_resolution, [], "limit of 8192"),
        (disable_view_layer, [], "Use for Rendering"),
        (None, ["-o", "frame.mov"], "--output must be a directory or end in .exr, .png, .mp4"),
        (None, ["-o", "frame.png", "--frames", "1-2"], "names one image"),
        (None, ["-o", "movie.mp4", "--format", "png"], "does not match"),
        (None, ["--model", __file__], "damaged or not a safetensors"),
        (None, ["-o", f"{__file__}/subdirectory"], "cannot write to"),
        (None, ["--format", "mp4", "--size", "33x17"], "divisible by 2"),
        (None, ["--format", "mp4", "--size", "32x8"], "at least 16"),
    ],
)
def test_invalid_input_fails_without_output(blend_file, output_directory, capfd, modify_file, flags, expected_message):
    if modify_file:
        modify_file(blend_file)
    capfd.readouterr()
    run_cli("render", blend_file, "-o", output_directory, "--frames", 1, *flags, expected_status=1)
    captured = capfd.readouterr()
    assert not captured.out
    [line] = captured.err.splitlines()
    assert expected_message in line
    assert not output_directory.exists() or not list_file_names(output_directory)


def test_failed_process_prints_only_one_error_line(blend_file, output_directory, monkeypatch):
    monkeypatch.setenv("OCIO", bpy.utils.system_resource("DATAFILES", path="colormanagement") + "/config.ocio")
    blend_file.write_bytes(blend_file.read_bytes()[:5000])
    result = run_python("-m", "renderflow", "render", blend_file, "-o", output_directory)
    assert result.returncode == 1
    assert result.stdout == ""
    assert len(result.stderr.splitlines()) == 1
