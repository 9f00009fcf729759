"""Light passes, light groups and the passes of keyframes, with real Cycles renders."""

import bpy
import numpy as np
import pytest

from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.capture.blend_files import run_render, save_render_result, set_output_format, set_resolution
from renderflow.core.common.frame import RGB
from renderflow.exporters.multilayer_file import MultilayerFile
from tests.helpers.commands import run_cli
from tests.helpers.scenes import render_animation
from tests.helpers.synthetic_passes import compute_rms_error, sum_light_groups, sum_light_passes


@pytest.fixture
def graded_scene(animated_scene):
    """`animated_scene` at 32x24, with the light passes, AO, normals, and a light group each for the sun and the sky."""
    scene, layer = animated_scene, animated_scene.view_layers[0]
    set_resolution(scene, 32, 24)
    set_guide_samples(scene, 4)
    scene.renderflow.auto_keyframe_interval, scene.renderflow.keyframe_interval = False, 2
    for lobe in ("diffuse", "glossy"):
        for component in ("direct", "indirect", "color"):
            setattr(layer, f"use_pass_{lobe}_{component}", True)
    layer.use_pass_environment = layer.use_pass_ambient_occlusion = layer.use_pass_normal = True
    for name, emitter in (("sun", bpy.data.objects["Sun"]), ("sky", scene.world)):
        emitter.lightgroup = layer.lightgroups.add(name=name).name
    return scene


def read_layer(path):
    return dict(MultilayerFile(path).layers["ViewLayer"])


def render_still_passes(scene, path):
    set_output_format(scene, "exr")
    run_render()
    save_render_result(scene, path)
    return read_layer(path)


def render_cycles_passes(scene, frame_number, sample_count, path):
    scene.render.engine, scene.cycles.use_denoising, scene.cycles.use_adaptive_sampling = "CYCLES", False, False
    scene.cycles.samples = sample_count
    scene.frame_set(frame_number)
    return render_still_passes(scene, path)


def assert_passes_sum_to_combined(passes):
    for total in (sum_light_passes(passes), sum_light_groups(passes)):
        np.testing.assert_allclose(total, passes["Combined"][RGB], atol=2e-3)
    assert min(pixels.min() for name, pixels in passes.items() if name.startswith(("Combined_", "Diff", "Gloss"))) >= 0


def test_sequence_passes_are_clean_and_keyframes_deliver_their_own(graded_scene, tmp_path):
    render_animation(graded_scene, 3, 4, tmp_path)
    for frame_number in (3, 4):
        passes = read_layer(tmp_path / f"{frame_number:04}.exr")
        assert_passes_sum_to_combined(passes)
        assert np.abs(passes["Correction"]).max() < 1e-3
        guide, reference = (
            render_cycles_passes(graded_scene, frame_number, count, tmp_path / "cycles.exr") for count in (4, 256)
        )
        names = ["Combined_sun", "Combined_sky", "Ambient Occlusion", *(["Normal"] if frame_number == 4 else [])]
        for name in names:
            error, guide_error = (compute_rms_error(images[name], reference[name]) for images in (passes, guide))
            assert error < 0.6 * guide_error, (frame_number, name)


def test_cached_keyframe_gives_same_passes_in_another_range(graded_scene, tmp_path, cycles_renders):
    graded_scene.renderflow.use_denoiser, graded_scene.renderflow.keyframe_folder = False, str(tmp_path / "keyframes")
    render_animation(graded_scene, 3, 4, tmp_path / "first")
    cycles_renders.clear()
    render_animation(graded_scene, 4, 4, tmp_path / "second")
    assert (4, 32) not in cycles_renders
    expected_passes, passes = (read_layer(tmp_path / name / "0004.exr") for name in ("first", "second"))
    assert passes.keys() == expected_passes.keys()
    for name, expected in expected_passes.items():
        np.testing.assert_allclose(passes[name], expected, atol=3e-3, err_msg=name)
    bpy.data.objects["Sun"].lightgroup = "sky"  # this leaves the guide unchanged
    render_animation(graded_scene, 4, 4, tmp_path / "regrouped")
    assert read_layer(tmp_path / "regrouped" / "0004.exr")["Combined_sun"].max() == 0


@pytest.mark.parametrize("film_transparent", [False, True])
def test_still_passes_sum_to_combined(graded_scene, tmp_path, film_transparent):
    graded_scene.render.film_transparent = film_transparent
    passes = render_still_passes(graded_scene, tmp_path / "still.exr")
    assert passes["Environment"][:, 0, 0] == pytest.approx([0.2, 0.3, 0.4], abs=0.02)
    if film_transparent:
        del passes["Environment"]
    assert_passes_sum_to_combined(passes)


def test_button_prepares_cycles_frames_for_denoise(animated_scene, tmp_path, capfd):
    scene = animated_scene
    set_resolution(scene, 32, 24)
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 4, False
    scene.frame_end, scene.render.filepath = 3, f"{tmp_path}/"
    scene.view_layers[0].use_pass_cryptomatte_object = True
    assert bpy.ops.renderflow.enable_denoise_passes() == {"FINISHED"}
    run_render(animation=True)
    run_cli("denoise", tmp_path, "-o", tmp_path / "denoised", "--frames", 2)
    assert "renderflow: " not in capfd.readouterr().err
    raw_passes, passes = (read_layer(directory / "0002.exr") for directory in (tmp_path, tmp_path / "denoised"))
    reference = render_cycles_passes(scene, 2, 256, tmp_path / "reference.exr")
    for name in ("Combined", "Diffuse Direct"):
        error, raw_error = (compute_rms_error(images[name], reference[name]) for images in (passes, raw_passes))
        assert error < 0.9 * raw_error, name
    np.testing.assert_array_equal(passes["CryptoObject00"], raw_passes["CryptoObject00"])
