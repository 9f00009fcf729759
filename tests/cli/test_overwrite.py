"""The overwrite policy in `render`, `shade`, `demo`, `evaluate` and the training commands, and their output names."""

import json
import shutil

import bpy
import pytest
from PIL import Image

from renderflow.blender_addon import register_temporarily
from renderflow.capture.blend_files import set_resolution
from renderflow.cli.render.image_metadata import read_image_metadata
from renderflow.exporters.exr import read_combined
from renderflow.models.checkpoints import DEFAULT_CHECKPOINT
from renderflow.outputs.policy import claim_outputs
from renderflow.outputs.records import RECORD_DIRECTORY_NAME, Origin
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.blend_files import add_file_output_node, save_blend_file
from tests.helpers.commands import list_file_names, read_files, run_cli
from tests.helpers.scenes import animate_property


@pytest.fixture
def scene(scene):
    set_resolution(scene, 32, 16)
    scene.frame_end, scene.renderflow.use_denoiser = 1, False
    return scene


@pytest.fixture
def assert_refused(tmp_path, capfd, cycles_renders):
    """A function that asserts that a command fails on one line, before it renders or changes any file."""

    def run_refused_command(expected_message, *arguments):
        expected_files, render_count = read_files(tmp_path), len(cycles_renders)
        capfd.readouterr()
        run_cli(*arguments, expected_status=1)
        [line] = capfd.readouterr().err.splitlines()
        assert expected_message in line
        assert read_files(tmp_path) == expected_files
        assert len(cycles_renders) == render_count

    return run_refused_command


@pytest.mark.parametrize(
    ("flags", "file_name"),
    [([], "0001.exr"), (["--format=mp4"], "0001-0001.mp4"), (["--cycles"], "0001.cycles.exr")],
)
def test_preview_or_other_scene_keeps_finals(blend_file, output_directory, assert_refused, flags, file_name):
    flags = ["-o", output_directory, "--still", *flags]
    run_cli("render", blend_file, *flags)
    assert_refused(f"{file_name}: it was made at 32x16, not 16x16", "render", blend_file, *flags, "--size=16x16")
    other_path = blend_file.with_name("other.blend")
    other_path.write_bytes(blend_file.read_bytes() + b"\0")
    assert_refused(f"it was made from {blend_file.as_posix()}", "render", other_path, *flags)
    run_cli("render", blend_file, *flags, "--size=16x16", "--overwrite")
    assert list_file_names(output_directory) == [file_name]


def test_texture_is_kept_even_with_overwrite(blend_file, tmp_path, assert_refused):
    Image.new("RGB", (32, 16), "green").save(tmp_path / "0001.png")
    world_tree = bpy.context.scene.world.node_tree
    texture_node = add_node(world_tree, "ShaderNodeTexEnvironment", {})
    texture_node.image = bpy.data.images.load(str(tmp_path / "0001.png"))
    set_inputs(world_tree.nodes["Background"], {"Color": texture_node.outputs[0]})
    save_blend_file(blend_file)
    assert_refused("is an input", "render", blend_file, "-o", tmp_path, "--format=png", "--overwrite")


def test_overwrite_off_resumes_but_replaces_nothing(scene, blend_file, output_directory, assert_refused):
    scene.render.use_overwrite = False
    save_blend_file(blend_file)
    command = ["render", blend_file, "-o", output_directory, "--still"]
    run_cli(*command)
    run_cli(*command, "--frames=1-2")
    assert_refused("Overwrite is off", *command, "--guide-samples=2")
    run_cli(*command, "--guide-samples=2", "--overwrite")


def test_file_output_nodes_follow_policy(scene, blend_file, tmp_path, assert_refused, cycles_renders):
    add_file_output_node(scene, "//finals/{blend_name}", "beauty_", "OPEN_EXR_MULTILAYER")
    add_file_output_node(scene, "//finals/unused", "../matte_##_", "TIFF")
    add_file_output_node(scene, "//muted", "", "PNG").mute = True
    save_blend_file(blend_file)
    command = ["render", blend_file, "--still", "-o"]
    run_cli(*command, tmp_path / "out")
    beauty_path = tmp_path / "finals" / blend_file.stem / "beauty_0001.exr"
    assert list_file_names(tmp_path / "finals") == ["matte_01_Image.tif", blend_file.stem]
    assert list_file_names(tmp_path / "out") == ["0001.exr"]
    assert not (tmp_path / "muted").exists()
    assert_refused("beauty_0001.exr: it was made at 32x16", *command, tmp_path / "preview", "--size=16x16")

    render_count = len(cycles_renders)
    run_cli(*command, tmp_path / "out")
    assert len(cycles_renders) == render_count
    beauty_path.unlink()
    run_cli(*command, tmp_path / "out")
    assert read_image_metadata(beauty_path).size == (32, 16)


def test_files_without_records_are_recognized_by_metadata(scene, blend_file, output_directory, assert_refused):
    """RenderFlow 0.1 wrote the same metadata, and no records."""
    add_file_output_node(scene, str(output_directory.with_name("nodes")), "", "PNG")
    save_blend_file(blend_file)
    render = ["render", blend_file, "-o", output_directory, "--still", "--save-passes"]
    shade = ["shade", output_directory / "0001.passes.exr", "-o"]
    run_cli(*render)
    run_cli(*shade, output_directory / "shaded")
    assert_refused("it was written by `render`", *shade, output_directory)
    for directory in (output_directory, output_directory / "shaded", output_directory.with_name("nodes")):
        shutil.rmtree(directory / RECORD_DIRECTORY_NAME)
    other_path = shutil.copyfile(blend_file, blend_file.with_name("other.blend"))
    assert_refused("no record", *render, "--size=16x16")
    assert_refused("no record", "render", other_path, *render[2:], "--guide-samples=2")
    assert_refused("no record", *shade, output_directory)
    run_cli(*render, "--guide-samples=2")
    run_cli(*shade, output_directory / "shaded")


def test_render_does_not_start_beside_running_job(blend_file, output_directory, assert_refused):
    with claim_outputs({output_directory / "0002.exr": Origin("render", (blend_file,), (32, 16), "Scene")}):
        assert_refused("another RenderFlow job", "render", blend_file, "-o", output_directory, "--frames=1-2")


def test_shade_operator_keeps_foreign_file_unless_overwrite_is_set(scene, blend_file, tmp_path):
    run_cli("render", blend_file, "-o", tmp_path, "--still", "--save-passes")
    foreign_path = tmp_path / "shaded" / "0001.exr"
    foreign_path.parent.mkdir()
    foreign_path.write_text("notes")
    with register_temporarily():
        with pytest.raises(RuntimeError, match="enable Overwrite"):
            bpy.ops.renderflow.shade_passes(directory=str(tmp_path))
        assert foreign_path.read_text() == "notes"
        bpy.ops.renderflow.shade_passes(directory=str(tmp_path), overwrite=True)
    assert read_image_metadata(foreign_path).size == (32, 16)


@pytest.mark.parametrize(
    ("arguments", "file_name"),
    [
        (["render", "{scene}", "--save-passes"], "0001.passes.exr"),
        (["render", "{scene}", "--save-passes", "--format=mp4"], "0001.passes.exr"),
        (["demo"], "demo.blend"),
        (["evaluate", "{scene}"], "sheet.png"),
        (["interpolate", DEFAULT_CHECKPOINT, DEFAULT_CHECKPOINT, "--weight=0"], "renderer.safetensors"),
        (["train", "training", "--validation=validation"], "renderer.safetensors"),
        (["train", "training", "--validation=validation", "--photos=scene"], "scene.safetensors"),
    ],
)
def test_foreign_file_is_kept(blend_file, tmp_path, assert_refused, arguments, file_name):
    (tmp_path / file_name).write_text("notes")
    arguments = [blend_file if argument == "{scene}" else argument for argument in arguments]
    assert_refused(f"{file_name}: RenderFlow has no record", *arguments, "-o", tmp_path)


def test_initial_model_is_kept_even_with_overwrite(tmp_path, assert_refused):
    shutil.copy(DEFAULT_CHECKPOINT, tmp_path)
    command = ["train", "training", "--validation=validation", "--model", tmp_path, "-o", tmp_path, "--overwrite"]
    assert_refused("is an input", *command)


def test_dataset_does_not_adopt_unknown_clips(tmp_path, assert_refused):
    (tmp_path / "clip-00000").mkdir()
    assert_refused("has clips but no dataset.json", "dataset", "-o", tmp_path)


def test_output_with_suffix_names_file(blend_file, tmp_path, capsys):
    output_directory = tmp_path / "out"
    run_cli("render", blend_file, "-o", output_directory / "still.png", "--still", "--save-passes")
    run_cli("shade", output_directory / "still.passes.exr", "-o", output_directory / "shaded.exr")
    capsys.readouterr()
    run_cli("render", blend_file, "-o", output_directory / "movie.MP4", "--frames", "-1-1", "--still", "--json")
    assert list_file_names(output_directory) == ["movie.MP4", "shaded.exr", "still.passes.exr", "still.png"]
    assert bpy.data.movieclips.load(str(output_directory / "movie.MP4")).frame_duration == 3
    *_, last_report = map(json.loads, capsys.readouterr().out.splitlines())
    assert last_report == {"video": str(output_directory / "movie.MP4")}


def test_negative_frames_show_scene_at_those_frames(scene, blend_file, output_directory):
    animate_property(bpy.data.lights["Sun"], "energy", {-3: 0, -2: 9, 0: 0})
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", output_directory, "--frames", "-3--2")
    assert list_file_names(output_directory) == ["-0002.exr", "-0003.exr"]
    lit_image, unlit_image = (read_combined(output_directory / name) for name in ("-0002.exr", "-0003.exr"))
    assert lit_image[:3].mean() > 2 * unlit_image[:3].mean()
