"""Test `renderflow render` on scenes with missing files, scripts, simulations, strips and Freestyle."""

import bpy
import numpy as np
import pytest
from PIL import Image

from renderflow.blender_addon.render.final import RenderJobState, activate_job
from renderflow.capture.blend_files import open_blend_file, run_render, set_output_format, set_resolution
from renderflow.errors import RenderFlowError
from renderflow.exporters.exr import read_combined, read_passes
from renderflow.exporters.passes_file import read_frame
from tests.blender_addon.render.test_sequence import add_cloth, add_rigid_body, add_simulation_zone
from tests.capture.scene.test_checks import add_cube_texture
from tests.helpers.blend_files import save_blend_file
from tests.helpers.commands import list_file_names, run_cli
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import CUBE_PIXEL, add_camera_cut, render_animation

COUNTING_SCRIPT = """
import bpy
for event in ("render_init", "render_pre", "frame_change_pre", "render_complete"):
    def record_call(scene, *_, event=event):
        scene["calls"] += f"{event} "
    getattr(bpy.app.handlers, event).append(record_call)
"""


def get_cube_center(path):
    """Return the mean row and column of the red pixels of the EXR at `path`."""
    red, green, *_ = read_combined(path)
    return np.argwhere((red > 2.5 * green) & (red > 0.05)).mean(0)


def create_edit_scene(shot, last_frame):
    """Add an active scene without a camera, and return it with its list of strips."""
    edit = bpy.context.window.scene = bpy.data.scenes.new("Edit")
    set_resolution(edit, shot.render.resolution_x, shot.render.resolution_y)
    edit.frame_end = last_frame
    return edit, edit.sequence_editor_create().strips


def test_blocked_script_stops_render_unless_trusted_or_ignored(scene, blend_file, output_directory, capfd):
    script = bpy.data.texts.new("count.py")
    script.write(COUNTING_SCRIPT)
    script.use_module, scene["calls"] = True, ""
    save_blend_file(blend_file)
    command = [
        "render",
        blend_file,
        "-o",
        output_directory,
        "--frames",
        "1-2",
        "--keyframe-interval",
        0,
        "--no-denoiser",
    ]
    capfd.readouterr()
    run_cli(*command, expected_status=1)
    [line] = capfd.readouterr().err.splitlines()
    assert "'count.py'" in line
    assert not list(output_directory.glob("*.exr"))

    run_cli(*command, "--ignore-scene-errors", "--still")
    assert "rendering despite blocked Python" in capfd.readouterr().err
    run_cli(*command, "--run-scripts")
    expected_calls = ["render_init", *["render_pre", "frame_change_pre"] * 2, "render_complete"]
    assert bpy.context.scene["calls"].split() == expected_calls


@pytest.mark.parametrize("add_simulation", [add_rigid_body, add_cloth, add_simulation_zone])
def test_simulation_is_stepped_from_its_start_in_every_mode(scene, blend_file, tmp_path, add_simulation):
    bpy.data.objects["Floor"].hide_render = True
    add_simulation(scene)
    scene.use_custom_simulation_range, scene.simulation_frame_start = True, 1
    scene.frame_start, scene.frame_end, scene.frame_step = 4, 9, 5
    scene.cycles.samples, scene.gravity = 4, (8, 0, 0)
    scene.cycles.use_denoising = scene.renderflow.use_denoiser = False
    save_blend_file(blend_file)
    for frame_number in range(1, 10):
        scene.frame_set(frame_number)
        if frame_number in (1, 9):
            scene.render.engine, scene.render.filepath = "CYCLES", str(tmp_path / f"played {frame_number}")
            set_output_format(scene, "exr")
            bpy.ops.render.render(write_still=True)
    expected_center = get_cube_center(tmp_path / "played 9.exr")
    assert np.abs(expected_center - get_cube_center(tmp_path / "played 1.exr")).max() > 4

    render_animation(open_blend_file(blend_file), 4, 9, tmp_path / "add-on")
    bpy.data.objects["Cube"].hide_viewport = True
    save_blend_file(blend_file)
    for name, flags in {"sequence": [], "still": ["--still", "--save-passes"], "cycles": ["--cycles"]}.items():
        run_cli("render", blend_file, "-o", tmp_path / name, *flags)
    for file_name in ("add-on/0009.exr", "sequence/0009.exr", "still/0009.exr", "cycles/0009.cycles.exr"):
        np.testing.assert_allclose(get_cube_center(tmp_path / file_name), expected_center, atol=0.7, err_msg=file_name)


def test_leftover_strip_is_announced_and_keeps_passes_and_resume(scene, blend_file, tmp_path, capfd):
    Image.new("RGB", (64, 48), "lime").save(tmp_path / "old.png")
    scene.sequence_editor_create().strips.new_image("Old render", str(tmp_path / "old.png"), 1, 1)
    save_blend_file(blend_file)
    command = ["render", blend_file, "-o", tmp_path / "output", "--frames", 1, "--still", "--save-passes"]
    run_cli(*command)
    assert "sequencer" in capfd.readouterr().err
    np.testing.assert_allclose(read_passes(tmp_path / "output/0001.exr")[0][""][CUBE_PIXEL], (0, 1, 0, 1), atol=0.01)
    base_color = read_frame(tmp_path / "output/0001.passes.exr").gbuffers.base_color
    np.testing.assert_allclose(base_color[CUBE_PIXEL], (0.8, 0.1, 0.1), atol=0.01)
    run_cli(*command)
    assert "1 of 1 frames are already rendered" in capfd.readouterr().out


def test_scene_strip_renders_like_its_scene(animated_scene, blend_file, tmp_path, cycles_renders):
    animated_scene.renderflow.keyframe_interval, animated_scene.renderflow.use_denoiser = 4, False
    expected = render_animation(animated_scene, 5, 6, tmp_path / "shot")
    expected_renders = cycles_renders.copy()
    edit, strips = create_edit_scene(animated_scene, 2)
    strips.new_scene("Shot", animated_scene, 1, 1)
    edit.render.filepath = f"{tmp_path}/add-on/"
    set_output_format(edit, "exr")
    cycles_renders.clear()
    run_render(animation=True)
    assert cycles_renders == expected_renders
    assert not animated_scene.render.use_persistent_data

    animated_scene.render.engine = "CYCLES"
    set_resolution(animated_scene, 128, 96)
    set_resolution(edit, 128, 96)
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", tmp_path / "command", "--size", "64x48", "--save-passes")
    assert list_file_names(tmp_path / "command") == ["0001.exr", "0001.passes.exr", "0002.exr", "0002.passes.exr"]
    for directory_name in ("add-on", "command"):
        assert compute_psnr(read_combined(tmp_path / directory_name / "0002.exr"), expected[6]) > 50


def test_strips_with_different_cameras_share_no_frames(scene, blend_file, tmp_path):
    first_camera, second_camera = scene.camera, add_camera_cut(scene, 2)
    scene.timeline_markers.clear()
    scene.renderflow.use_denoiser = False
    scene.renderflow.keyframe_interval, scene.camera = 0, second_camera
    expected = render_animation(scene, 1, 2, tmp_path / "shot")[2]
    scene.camera = first_camera
    _, strips = create_edit_scene(scene, 2)
    strips.new_scene("First", scene, 1, 1).right_handle = 2
    second_strip = strips.new_scene("Second", scene, 2, 1)
    second_strip.left_handle, second_strip.scene_camera = 2, second_camera
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", tmp_path / "edit")
    assert compute_psnr(read_combined(tmp_path / "edit/0002.exr"), expected) > 50


def test_error_in_scene_strip_fails_command(scene, blend_file, tmp_path, capfd):
    scene.renderflow.model = str(tmp_path / "missing.safetensors")
    create_edit_scene(scene, 1)[1].new_scene("Shot", scene, 1, 1)
    save_blend_file(blend_file)
    run_cli("render", blend_file, "-o", tmp_path / "output", expected_status=1)
    assert "missing.safetensors" in capfd.readouterr().err
    assert not list((tmp_path / "output").glob("*.exr"))


def test_add_on_saves_no_frame_of_edit_with_missing_file(scene, tmp_path):
    add_cube_texture(tmp_path / "wood.png")
    edit, strips = create_edit_scene(scene, 2)
    strips.new_scene("Shot", scene, 1, 1)
    edit.render.filepath, engine = f"{tmp_path}/", edit.render.engine
    with pytest.raises(RenderFlowError, match=r"wood\.png"):
        run_render(animation=True)
    assert not list(tmp_path.iterdir())
    assert edit.camera is None
    assert (edit.render.engine, edit.render.use_sequencer, edit.render.use_persistent_data) == (engine, True, False)


def test_freestyle_strokes_are_rendered_once_and_not_cached_or_saved(scene, cycles_renders):
    scene.render.use_freestyle = scene.view_layers[0].use_freestyle = True
    line_sets = scene.view_layers[0].freestyle_settings.linesets
    line_set = line_sets[0] if line_sets else line_sets.new("Lines")
    line_set.linestyle = line_set.linestyle or bpy.data.linestyles.new("Ink")
    scene.renderflow.keyframe_interval, scene.renderflow.use_denoiser, saved_frames = 0, False, []
    with activate_job(RenderJobState([1, 2], on_passes=lambda _, frame: saved_frames.append(frame))) as job:
        for scene.frame_current in job.frame_numbers:
            run_render()
    assert len(job.sequences) == 1
    assert [frame.gbuffers.base_color[CUBE_PIXEL][0] for frame in saved_frames] == pytest.approx([0.8, 0.8], abs=0.01)
    guide_count, world_count, stroke_count = 6, 2, 2
    assert len(cycles_renders) == guide_count + world_count + stroke_count
