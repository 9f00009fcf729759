"""Direct lighting, compared with closed-form values."""

import math

import pytest
import torch

from renderflow.core.common.frame import SceneLight
from renderflow.core.common.geometry import SurfaceGeometry
from renderflow.core.shading.direct_lighting import (
    RAY_ANGULAR_RADIUS,
    RAY_DIRECTION,
    RAY_DISTANCE,
    compute_direct_lighting,
)

WHITE, ORIGIN, UP, DOWN = (1, 1, 1), (0, 0, 0), (0, 0, 1), (0, 0, -1)


def shade_origin(light, roughness=0.5):
    """Shade one pixel: a surface at the origin that faces +z, viewed along its normal."""
    position, normal, view_direction = (torch.tensor(vector).float().view(3, 1, 1) for vector in (ORIGIN, UP, DOWN))
    geometry = SurfaceGeometry(position, normal, view_direction, torch.ones(1, 1, 1, dtype=torch.bool))
    return compute_direct_lighting(light, geometry, torch.full((1, 1, 1), roughness))


def get_diffuse_radiance(light):
    return float(shade_origin(light).diffuse.mean())


@pytest.mark.parametrize(("degrees", "cosine"), [(0, 1), (60, 0.5), (120, 0)])
def test_sun_follows_lamberts_cosine_law(degrees, cosine):
    direction = (math.sin(math.radians(degrees)), 0, -math.cos(math.radians(degrees)))
    lighting = shade_origin(SceneLight("SUN", (1, 2, 3), ORIGIN, direction, radius=0))
    assert lighting.diffuse.flatten().tolist() == pytest.approx([power * cosine / math.pi for power in (1, 2, 3)])


@pytest.mark.parametrize("distance", [1, 4])
def test_point_light_follows_the_inverse_square_law(distance):
    light = SceneLight("POINT", WHITE, (0, 0, distance), DOWN, radius=0)
    assert get_diffuse_radiance(light) == pytest.approx(1 / (4 * math.pi**2 * distance**2), rel=1e-4)


@pytest.mark.parametrize(("cone_degrees", "expected_fraction"), [(100, 1), (80, 0)])
def test_spot_light_is_a_point_light_restricted_to_its_cone(cone_degrees, expected_fraction):
    position = (1, 0, 1)  # the origin is 45 degrees from the light's axis
    spot = SceneLight("SPOT", WHITE, position, DOWN, radius=0, cone_angle=math.radians(cone_degrees))
    point = SceneLight("POINT", WHITE, position, DOWN, radius=0)
    assert get_diffuse_radiance(spot) == pytest.approx(expected_fraction * get_diffuse_radiance(point))


@pytest.mark.parametrize(("direction", "intensity"), [(DOWN, 1 / math.pi), (UP, 0)])
def test_area_light_emits_from_one_side(direction, intensity):
    light = SceneLight("AREA", WHITE, (0, 0, 1), direction, radius=0, cone_angle=math.pi)
    assert get_diffuse_radiance(light) == pytest.approx(intensity / math.pi, rel=1e-3)


@pytest.mark.parametrize("roughness", [0.5, 1.0])
def test_highlight_at_normal_incidence_is_the_ggx_peak(roughness):
    lighting = shade_origin(SceneLight("SUN", WHITE, ORIGIN, DOWN, radius=0), roughness)
    assert float(lighting.glossy.mean()) == pytest.approx(1 / (4 * math.pi * roughness**4), rel=1e-4)


def test_shadow_ray_points_at_the_light():
    shadow_ray = shade_origin(SceneLight("POINT", WHITE, (3, 0, 4), DOWN, radius=0.5)).shadow_ray
    assert shadow_ray[RAY_DIRECTION].flatten().tolist() == pytest.approx([0.6, 0, 0.8])
    assert float(shadow_ray[RAY_DISTANCE]) == pytest.approx(5)
    assert float(shadow_ray[RAY_ANGULAR_RADIUS]) == pytest.approx(math.atan(0.1))
