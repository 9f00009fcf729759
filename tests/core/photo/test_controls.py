"""The material controls, ambient occlusion and the sphere preview."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.photo.controls import MaterialControls, MaterialEstimate, apply_controls
from renderflow.core.photo.height_map import height_to_normals
from renderflow.core.photo.maps import TextureSet
from renderflow.core.photo.occlusion import compute_ambient_occlusion
from renderflow.core.photo.sphere_preview import render_sphere_preview
from tests.helpers.photos import make_value_noise

COLUMNS = torch.arange(192.0).expand(1, 96, -1)
COARSE_WAVE, FINE_WAVE = 4 * (COLUMNS * torch.pi / 48).sin(), 0.3 * (COLUMNS * torch.pi / 3).sin()


def make_estimate(height_map):
    base_color, photo_color, roughness = make_value_noise(7, *height_map.shape[1:], seed=0).split(3)
    normal = height_to_normals(height_map, tileable=True)
    maps = TextureSet(base_color, normal, 0.5 + 0.2 * roughness, torch.zeros_like(roughness), height_map)
    return MaterialEstimate(maps, photo_color, tileable=True)


@pytest.mark.parametrize(("detail", "expected_height"), [(-1, COARSE_WAVE), (1, FINE_WAVE)])
def test_detail_separates_fine_from_coarse_relief(detail, expected_height):
    maps = apply_controls(make_estimate(COARSE_WAVE + FINE_WAVE), MaterialControls(detail=detail))
    expected_normal = height_to_normals(expected_height, tileable=True)
    assert (maps.normal[0] - expected_normal[0]).std() < 0.15 * expected_normal[0].std()


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.floats(0, 3), st.floats(-1, 1), st.booleans(), st.integers(1, 70), st.integers(1, 70))
def test_normals_stay_the_slope_of_the_height(strength, detail, invert, height, width):
    estimate = make_estimate(2 * make_value_noise(1, height, width, seed=1))
    maps = apply_controls(estimate, MaterialControls(strength, detail, invert))
    torch.testing.assert_close(maps.normal, height_to_normals(maps.height, tileable=True), atol=1e-4, rtol=0)


def test_controls_change_their_maps_and_not_the_estimate():
    estimate = make_estimate(COARSE_WAVE.clone())
    controls = MaterialControls(2, invert=True, roughness_range=(0.1, 0.9), metallic=0.75, delighting=0)
    maps = apply_controls(estimate, controls)
    torch.testing.assert_close(maps.height, -2 * COARSE_WAVE)
    assert maps.roughness.quantile(torch.tensor([0.01, 0.99])).tolist() == pytest.approx([0.1, 0.9], abs=0.01)
    assert (maps.metallic == 0.75).all()
    assert maps.base_color.equal(estimate.photo_color)
    assert all(map(torch.equal, estimate.maps, make_estimate(COARSE_WAVE).maps))


def test_occlusion_of_a_round_pit_matches_its_solid_angle():
    y, x = torch.meshgrid(*[torch.arange(129.0) - 64] * 2, indexing="ij")
    cone = (x.hypot(y).clamp(max=40) - 40)[None]  # its walls rise at 45 degrees, which hides half of the light
    occlusion = compute_ambient_occlusion(cone, tileable=False)
    assert occlusion[0, 64, 64] == pytest.approx(0.5, abs=0.03)
    assert occlusion[0, 2, 2] == pytest.approx(1, abs=0.01)


def test_occlusion_of_a_tileable_map_wraps_around():
    height_map = 6 * make_value_noise(1, 24, 24, seed=0)
    occlusion = compute_ambient_occlusion(height_map, tileable=True)
    torch.testing.assert_close(compute_ambient_occlusion(height_map.roll(5, 2), tileable=True), occlusion.roll(5, 2))


def test_sphere_preview_lights_slopes_that_face_the_upper_left():
    def render_center(normal):
        maps = make_estimate(COARSE_WAVE).maps._replace(normal=torch.tensor(normal)[:, None, None].expand(3, 96, 192))
        preview = render_sphere_preview(maps, torch.ones_like(maps.height), 33)
        assert (preview[3, 16, 16], preview[3, 0, 0]) == (1, 0)
        return preview[:3, 16, 16].mean()

    assert render_center([-0.6, 0, 0.8]) > 1.3 * render_center([0.6, 0, 0.8])
    assert render_center([0, 0.6, 0.8]) > 1.3 * render_center([0, -0.6, 0.8])
