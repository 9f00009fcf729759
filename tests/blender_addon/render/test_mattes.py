"""Mattes, alpha, sparks and Freestyle lines at the scene's sample count, and what a saved file says and holds."""

import bpy
import numpy as np
import pytest
from scipy.ndimage import maximum_filter

from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.capture.blend_files import render_still, save_render_result, set_output_format, set_resolution
from renderflow.core.common.frame import ALPHA, RGB
from renderflow.exporters.exr import read_passes
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import animate_property, get_cube_shader, render_animation


@pytest.fixture
def small_scene(animated_scene):
    """`animated_scene` at 32x24, with a keyframe on every second frame and no denoiser."""
    set_resolution(animated_scene, 32, 24)
    animated_scene.renderflow.keyframe_interval = 2
    animated_scene.renderflow.use_denoiser = animated_scene.cycles.use_denoising = False
    animated_scene.cycles.use_adaptive_sampling = False
    return animated_scene


def render_passes(scene, engine, frame_number, path):
    """Render a still, save it as the Image Editor does, and return its passes and header."""
    scene.render.engine = engine
    render_still(scene, frame_number)
    set_output_format(scene, "exr")
    save_render_result(scene, path)
    return read_passes(path)


def test_mattes_and_alpha_equal_those_of_cycles_on_every_frame(small_scene, tmp_path):
    layer = small_scene.view_layers[0]
    layer.use_pass_cryptomatte_object = layer.use_pass_mist = small_scene.render.film_transparent = True
    layer.aovs.add().name = "Mask"
    aov_node = get_cube_shader().id_data.nodes.new("ShaderNodeOutputAOV")
    aov_node.aov_name, aov_node.inputs["Color"].default_value = "Mask", (0, 1, 0, 1)
    render_animation(small_scene, 1, 2, tmp_path)
    for frame_number, expected_samples in ((1, "4"), (2, "32")):
        passes, header = read_passes(tmp_path / f"{frame_number:04}.exr")
        expected, _ = render_passes(small_scene, "CYCLES", frame_number, tmp_path / "cycles.exr")
        for name in ("CryptoObject00", "Mist", "Mask"):
            np.testing.assert_allclose(passes[name], expected[name], atol=1e-5)
        alpha = passes["Combined"][ALPHA]
        np.testing.assert_allclose(alpha, expected["Combined"][ALPHA], atol=1e-5)
        assert not (passes["Combined"][RGB] * (maximum_filter(alpha, 3) == 0)).any()
        assert header["cycles.ViewLayer.samples"] == expected_samples
        assert header["renderflow.ViewLayer.guide_samples"] == "4"
        assert header["renderflow.ViewLayer.matte_samples"] == "32"


@pytest.mark.parametrize("feature", ["holdout", "transparent_glass", "shadow_catcher_pass"])
def test_still_with_few_guide_samples_has_the_alpha_of_cycles(small_scene, feature):
    cycles_settings, layer = small_scene.cycles, small_scene.view_layers[0]
    bpy.data.objects["Cube"].is_holdout = feature == "holdout"
    small_scene.render.film_transparent = feature != "holdout"
    if feature == "transparent_glass":
        cycles_settings.film_transparent_glass, cycles_settings.film_transparent_roughness = True, 1
        get_cube_shader().inputs["Transmission Weight"].default_value = 1
    elif feature == "shadow_catcher_pass":
        bpy.data.objects["Floor"].is_shadow_catcher = layer.cycles.use_pass_shadow_catcher = True
        small_scene.renderflow.use_denoiser = True
    set_guide_samples(small_scene, 2)
    alpha = render_still(small_scene, 1)[ALPHA]
    small_scene.render.engine = "CYCLES"
    np.testing.assert_allclose(alpha, render_still(small_scene, 1)[ALPHA], atol=0.02)
    assert alpha.min() == 0


def test_camera_rays_are_rendered_only_for_a_small_moving_emitter(small_scene, cycles_renders, tmp_path):
    get_cube_shader().inputs["Emission Color"].default_value = 1, 0.3, 0.05, 1
    get_cube_shader().inputs["Emission Strength"].default_value = 200
    render_animation(small_scene, 1, 1, tmp_path)
    assert (1, 32) not in cycles_renders

    cube = bpy.data.objects["Cube"]
    cube.scale = (0.05, 0.05, 0.05)
    animate_property(cube, "location", {0: (-1, 0, 0.5), 4: (1, 0, 0.5)})
    image = render_animation(small_scene, 1, 1, tmp_path)[1]
    assert (1, 32) in cycles_renders
    small_scene.render.engine = "CYCLES"
    energy, expected_energy = ((pixels[0] - 1.5).clip(0).sum() for pixels in (image, render_still(small_scene, 1)))
    assert expected_energy > 5
    assert energy == pytest.approx(expected_energy, rel=0.1)


def test_saved_render_result_has_no_internal_pass(small_scene, tmp_path):
    set_guide_samples(small_scene, 4)
    small_scene.view_layers[0].use_pass_z = small_scene.view_layers[0].use_pass_normal = True
    small_scene.renderflow.use_denoiser = small_scene.cycles.use_denoising = True
    passes, header = render_passes(small_scene, "RENDERFLOW", 1, tmp_path / "image.exr")
    assert set(passes) == {"Combined", "Depth", "Normal"}
    assert passes["Normal"].any()
    assert header["cycles.ViewLayer.samples"] == "4"


def test_full_sample_still_is_the_denoised_image_of_cycles(small_scene):
    small_scene.renderflow.use_denoiser = small_scene.cycles.use_denoising = True
    image = render_still(small_scene, 1)
    small_scene.render.engine = "CYCLES"
    np.testing.assert_allclose(image, render_still(small_scene, 1), atol=1e-4)


def test_releasing_the_denoiser_changes_no_pass(small_scene, cycles_renders, tmp_path, monkeypatch):
    small_scene.renderflow.use_denoiser = small_scene.view_layers[0].use_pass_normal = True
    render_animation(small_scene, 2, 2, tmp_path / "retained")
    monkeypatch.setattr("renderflow.capture.frame.MAX_RETAINED_DENOISER_PIXELS", 0)
    render_animation(small_scene, 2, 2, tmp_path / "released")
    assert (2, 1) in cycles_renders
    (passes, _), (expected, _) = (read_passes(tmp_path / name / "0002.exr") for name in ("released", "retained"))
    for name, pixels in expected.items():
        np.testing.assert_allclose(passes[name], pixels, atol=1e-3)


def test_freestyle_lines_take_the_scene_samples(small_scene):
    small_scene.render.use_freestyle, small_scene.render.line_thickness = True, 0.3
    line_sets = small_scene.view_layers[0].freestyle_settings.linesets
    line_set = line_sets[0] if line_sets else line_sets.new("Lines")
    line_set.linestyle = line_set.linestyle or bpy.data.linestyles.new("Ink")
    line_set.linestyle.color = 1, 1, 1
    bpy.data.lights["Sun"].energy = small_scene.world.node_tree.nodes["Background"].inputs[1].default_value = 0
    set_guide_samples(small_scene, 2)
    image = render_still(small_scene, 1)
    small_scene.render.engine = "CYCLES"
    assert image[RGB].max() > 0.05
    assert compute_psnr(image, render_still(small_scene, 1)) > 50
