"""Test single-frame renders of the engine with the default weights, through Blender's render operator."""

import sys

import bpy
import numpy as np
import pytest
from PIL import Image

from renderflow.blender_addon.render.planning import get_guide_samples, set_guide_samples
from renderflow.capture.blend_files import set_resolution
from renderflow.capture.session import RenderCancelledError
from renderflow.core.common.frame import ALPHA, RGB
from renderflow.errors import RenderFlowError
from renderflow.training.evaluation.protocol import render_cycles
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.baselines import render_baseline
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import CUBE_PIXEL, get_cube_shader, get_scene_state, render_image, render_reference


def render_png(scene, path):
    """Render the current frame to `path`, and return its 8-bit values as (H, W, 4) floats."""
    scene.render.filepath = str(path)
    bpy.ops.render.render(write_still=True)
    return np.asarray(Image.open(path), float)


def test_quality_matches_cycles_with_oidn(scene):
    reference = render_reference(scene)
    baseline_psnr = compute_psnr(render_baseline(scene, 1), reference)
    assert compute_psnr(render_image(scene), reference) > baseline_psnr - 0.3
    assert compute_psnr(render_image(scene, denoise=False), reference) > baseline_psnr - 2


def test_paper_mode_uses_scene_lights(scene):
    assert compute_psnr(render_image(scene, 0), render_reference(scene)) > 26


def test_raw_guide_is_used_without_oidn(scene, monkeypatch):
    expected = render_image(scene, denoise=False)
    monkeypatch.setattr("renderflow.blender_addon.render.planning.HAS_DENOISER", False)
    np.testing.assert_allclose(render_image(scene), expected, atol=1e-3)


def test_render_is_determined_by_seed(scene):
    first_image = render_image(scene)
    np.testing.assert_array_equal(render_image(scene), first_image)
    scene.cycles.seed = 1
    assert not np.array_equal(render_image(scene), first_image)


def test_converged_guide_is_not_degraded(scene):
    reference = render_cycles(scene, 1, 2048, 3)
    baseline_psnr = compute_psnr(render_baseline(scene, 1, 256), reference)
    assert compute_psnr(render_image(scene, 256), reference) > baseline_psnr - 0.1


@pytest.mark.parametrize(("scene_samples", "layer_samples", "expected"), [(4096, 0, 512), (16, 0, 4), (128, 64, 8)])
def test_automatic_guide_uses_one_eighth_of_samples(scene, scene_samples, layer_samples, expected):
    scene.cycles.samples, scene.view_layers[0].samples = scene_samples, layer_samples
    assert get_guide_samples(scene, scene.view_layers[0]) == expected


@pytest.mark.parametrize("error_type", [None, ZeroDivisionError, RenderCancelledError, KeyboardInterrupt])
def test_render_leaves_scene_unchanged(scene, monkeypatch, tmp_path, error_type):
    def raise_error(*_):
        raise error_type

    if error_type:
        monkeypatch.setattr("renderflow.capture.frame._read_gbuffers", raise_error)
    set_guide_samples(scene, 0)
    scene.render.filepath = str(tmp_path / "frame.png")
    expected = get_scene_state(scene)
    if error_type in (None, RenderCancelledError):
        bpy.ops.render.render()
    else:
        with pytest.raises(RuntimeError, match=error_type.__name__):
            bpy.ops.render.render(write_still=True)
    assert get_scene_state(scene) == expected
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("guide_samples", [0, 4])
def test_semi_transparent_object_on_transparent_film_matches_cycles(scene, guide_samples):
    scene.render.film_transparent = True
    bpy.data.objects.remove(bpy.data.objects["Floor"])
    set_inputs(get_cube_shader(), {"Alpha": 0.49})
    image, reference = render_image(scene, guide_samples), render_reference(scene)
    assert np.abs(image[ALPHA] - reference[ALPHA]).mean() < 0.01
    assert image[:, :4, :4].max() < 1e-3
    assert image[CUBE_PIXEL][0] > 0.3 * reference[CUBE_PIXEL][0]


@pytest.mark.parametrize("use_crop", [False, True])
@pytest.mark.parametrize("guide_samples", [0, 4])
def test_render_border_matches_cycles(scene, use_crop, guide_samples):
    settings = scene.render
    settings.use_border, settings.use_crop_to_border = True, use_crop
    settings.border_min_x, settings.border_max_x, settings.border_min_y = 0.25, 0.8, 0.3
    image, reference = render_image(scene, guide_samples), render_reference(scene)
    np.testing.assert_array_equal(image[ALPHA], reference[ALPHA])
    assert compute_psnr(image, reference) > (33 if guide_samples else 24)


@pytest.mark.parametrize("camera_type", ["ORTHO", "PANO"])
@pytest.mark.parametrize("guide_samples", [0, 4])
def test_non_perspective_camera_matches_cycles(scene, camera_type, guide_samples):
    scene.camera.data.type, scene.camera.data.panorama_type = camera_type, "EQUIRECTANGULAR"
    assert compute_psnr(render_image(scene, guide_samples), render_reference(scene)) > (33 if guide_samples else 24)


@pytest.mark.parametrize("view_transform", ["AgX", "Filmic", "Standard"])
def test_view_transform_is_applied_once(scene, tmp_path, view_transform):
    scene.view_settings.view_transform, scene.cycles.film_exposure = view_transform, 1.5
    image = render_png(scene, tmp_path / "renderflow.png")
    scene.render.engine = "CYCLES"
    assert np.abs(image - render_png(scene, tmp_path / "cycles.png")).mean() < 1.5


@pytest.mark.parametrize(("width", "height"), [(1, 1), (17, 9), (9, 130)])
@pytest.mark.parametrize("guide_samples", [0, 4])
def test_arbitrary_resolution_is_supported(scene, width, height, guide_samples):
    set_resolution(scene, width, height)
    image = render_image(scene, guide_samples)
    assert image.shape == (4, height, width)
    assert 0 < image[RGB].min() <= image[RGB].max() < 2
    if (width, height) != (1, 1):  # the mean of a single pixel is too noisy to compare
        assert image[RGB].mean() == pytest.approx(render_reference(scene)[RGB].mean(), rel=0.15)


def test_image_may_exceed_cycles_tile_size(scene):
    scene.cycles.tile_size = 16
    assert compute_psnr(render_image(scene), render_reference(scene)) > 33


@pytest.mark.parametrize(("guide_samples", "denoise"), [(0, False), (4, False), (4, True)])
def test_dynamic_range_is_preserved(scene, guide_samples, denoise):
    scene.world = None
    bpy.data.objects.remove(bpy.data.objects["Sun"])
    assert render_image(scene, guide_samples, denoise=denoise)[RGB].max() < 1e-4
    set_inputs(get_cube_shader(), {"Emission Color": (1, 1, 1, 1), "Emission Strength": 500})
    assert render_image(scene, guide_samples, denoise=denoise)[CUBE_PIXEL][RGB] == pytest.approx([500] * 3, rel=0.05)


def test_ignored_missing_texture_matches_cycles(scene):
    texture_node = add_node(get_cube_shader().id_data, "ShaderNodeTexImage", {})
    texture_node.image = bpy.data.images.new("missing", 4, 4)
    texture_node.image.source, texture_node.image.filepath = "FILE", "//missing.png"
    set_inputs(get_cube_shader(), {"Base Color": texture_node.outputs[0]})
    scene.renderflow.ignore_scene_errors = True
    assert compute_psnr(render_image(scene), render_reference(scene)) > 33


@pytest.mark.parametrize("property_name", ["is_shadow_catcher", "is_holdout"])
@pytest.mark.parametrize("denoise", [False, True])
def test_shadow_catcher_or_holdout_matches_cycles(scene, property_name, denoise):
    scene.render.film_transparent = True
    setattr(bpy.data.objects["Floor"], property_name, True)
    image, reference = render_image(scene, 16, denoise=denoise), render_reference(scene)
    baseline = render_baseline(scene, 1, 16, denoise=denoise)
    assert np.abs(image - reference)[ALPHA].mean() <= np.abs(baseline - reference)[ALPHA].mean() + 1e-4
    assert compute_psnr(image, reference) > compute_psnr(baseline, reference) - 0.3
    assert image[:, -1, 0].max() < 0.02


def test_paper_mode_rejects_shadow_catcher(scene):
    bpy.data.objects["Floor"].is_shadow_catcher = True
    with pytest.raises(RenderFlowError, match="shadow catchers are not supported in paper mode"):
        render_image(scene, 0)


def test_error_names_missing_torch(scene, monkeypatch):
    for module_name in ("renderflow.core.pipeline", "renderflow.models.devices"):  # makes the import reach torch again
        monkeypatch.delitem(sys.modules, module_name, raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(RenderFlowError, match="cannot import torch"):
        render_image(scene)


def test_cycles_panels_are_enabled_except_bake(scene):
    for panel_name in (
        "CYCLES_LIGHT_PT_light",
        "CYCLES_WORLD_PT_surface",
        "CYCLES_MATERIAL_PT_surface",
        "CYCLES_RENDER_PT_film",
    ):
        assert "RENDERFLOW" in getattr(bpy.types, panel_name).COMPAT_ENGINES
    assert "RENDERFLOW" not in bpy.types.CYCLES_RENDER_PT_bake.COMPAT_ENGINES


def test_cycles_renders_after_renderflow(scene):
    render_image(scene)
    assert render_reference(scene)[CUBE_PIXEL][0] > 0.1
