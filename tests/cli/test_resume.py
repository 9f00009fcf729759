"""Resuming `renderflow render` in an output directory that already has frames."""

import os

import bpy
import numpy as np
import pytest
from PIL import Image

from renderflow.cli.render.frame_saver import FrameSaver
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import list_file_names, run_cli, start_module, wait_until
from tests.helpers.frame_comparison import assert_frames_match
from tests.helpers.scenes import animate_property, get_cube_shader


def get_frame_mtimes(directory):
    """Return the modification time of each frame file, by file name."""
    return {path.name: path.stat().st_mtime_ns for path in directory.glob("0*")}


def read_png(path):
    return np.asarray(Image.open(path), float)


def decode_video(video_path, scratch_path):
    """Return a video's frames as (H, W, 3) arrays in [0, 255], decoded by the current scene's sequencer."""
    scene = bpy.context.scene
    strip = scene.sequence_editor_create().strips.new_movie("", str(video_path), 1, 1)
    scene.animation_data_clear()
    scene.view_settings.view_transform, scene.view_settings.exposure = "Standard", 0
    scene.render.filepath = str(scratch_path)
    images = []
    for frame_number in range(1, strip.frame_duration + 1):
        scene.frame_current = frame_number
        bpy.ops.render.render(write_still=True)
        images.append(read_png(scratch_path))
    return images


def test_killed_render_resumes_to_same_result(animated_scene, blend_file, output_directory, tmp_path):
    command = ["render", blend_file, "--frames", "6-15"]
    process = start_module("renderflow", *command, "-o", output_directory)
    wait_until((output_directory / "0008.exr").exists)
    process.kill()
    process.wait()
    finished_mtimes = get_frame_mtimes(output_directory)
    assert 3 <= len(finished_mtimes) < 10
    (output_directory / ".partial-0015.exr-x").mkdir()
    run_cli(*command, "-o", output_directory)
    assert finished_mtimes.items() <= get_frame_mtimes(output_directory).items()
    run_cli(*command, "-o", tmp_path / "expected")
    assert_frames_match(output_directory, tmp_path / "expected")


@pytest.mark.parametrize("file_format", ["exr", "png"])
def test_frame_is_reused_only_if_intact_with_same_fingerprint(blend_file, output_directory, tmp_path, file_format):
    def render_rewrites_frame(*flags):
        previous_mtimes = get_frame_mtimes(output_directory)
        run_cli("render", blend_file, "-o", output_directory, "--frames", 1, "--format", file_format, "--still", *flags)
        return get_frame_mtimes(output_directory) != previous_mtimes

    texture_path = tmp_path / "wood [1].1001.png"
    Image.new("RGB", (2, 2), "red").save(texture_path)
    texture_node = add_node(get_cube_shader().id_data, "ShaderNodeTexImage", {})
    texture_node.image = bpy.data.images.load(str(texture_path))
    set_inputs(get_cube_shader(), {"Base Color": texture_node.outputs[0]})
    save_blend_file(blend_file)
    assert render_rewrites_frame()
    assert not render_rewrites_frame()

    frame_path = output_directory / f"0001.{file_format}"
    os.truncate(frame_path, frame_path.stat().st_size - 200)
    assert render_rewrites_frame()

    Image.new("RGB", (2, 2), "blue").save(texture_path)
    assert render_rewrites_frame()

    bpy.data.lights["Sun"].energy = 2
    save_blend_file(blend_file)
    assert render_rewrites_frame()

    assert render_rewrites_frame("--guide-samples", 2)
    assert not render_rewrites_frame("--guide-samples", 2)


def test_resumed_video_matches_png_frames(
    animated_scene, blend_file, output_directory, tmp_path, monkeypatch, cycles_renders
):
    save_frame = FrameSaver.save_frame

    def interrupt_at_frame_5(saver, scene, *arguments, **options):
        if scene.frame_current == 5:
            raise KeyboardInterrupt
        save_frame(saver, scene, *arguments, **options)

    animated_scene.frame_step = 2
    animated_scene.render.ffmpeg.constant_rate_factor = "LOSSLESS"
    animate_property(animated_scene.view_settings, "exposure", {1: 1, 5: -1})
    save_blend_file(blend_file)
    command = ["render", blend_file, "-o", output_directory, "--frames", "1-5", "--still"]
    with monkeypatch.context() as patch:
        patch.setattr(FrameSaver, "save_frame", interrupt_at_frame_5)
        run_cli(*command, "--format", "mp4", expected_status=130)
    assert not get_frame_mtimes(output_directory)
    run_cli(*command, "--format", "mp4")
    assert [frame_number for frame_number, _ in cycles_renders] == [1, 3, 5, 5]
    assert list_file_names(output_directory) == ["0001-0005.mp4"]

    run_cli(*command, "--format", "png")
    decoded_images = decode_video(output_directory / "0001-0005.mp4", tmp_path / "decoded.png")
    assert len(decoded_images) == 3
    for decoded_image, frame_number in zip(decoded_images, (1, 3, 5), strict=True):
        difference = decoded_image - read_png(output_directory / f"{frame_number:04}.png")
        assert abs(difference.mean()) < 1.5
        assert np.abs(difference).mean() < 3.5  # the video's chroma is subsampled
