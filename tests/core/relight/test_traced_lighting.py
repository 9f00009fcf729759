"""Cast shadows, highlights and rims, on surfaces whose answer is known."""

import math

import pytest
import torch

from renderflow.core.common.geometry import build_pixel_grid
from renderflow.core.lights import build_light_rig
from renderflow.core.relight.geometry import build_relight_geometry
from renderflow.core.relight.traced_lighting import compute_cast_shadow, trace_lighting
from renderflow.models.relight.light_basis import DiskLight
from renderflow.models.relight.light_setup import Light, LightSetup

SIZE = 128
CENTER = SIZE // 2
RADIUS = 40  # pixels


def trace_disk(light, *, is_sphere):
    """Light a sphere or a frontal disk in front of a far wall."""
    x, y = build_pixel_grid(SIZE, SIZE, torch.device("cpu")) * CENTER / RADIUS
    coverage = (x.hypot(y) < 1).float()[None]
    x, y = torch.stack([x, -y]) * coverage * is_sphere
    normal = torch.stack([x, y, (1 - x.square() - y.square()).sqrt()])
    maps = torch.cat([torch.zeros(3, SIZE, SIZE), normal, 1 - coverage])
    no_backdrop, ones = torch.zeros_like(coverage), torch.ones_like(coverage)
    geometry = build_relight_geometry(0.5 * coverage.expand(3, -1, -1), maps, no_backdrop, ones)
    diffuse, specular = trace_lighting(geometry, build_light_rig(LightSetup((light,), ratio=16)), ones)
    return diffuse[0], specular[0] * coverage[0]


@pytest.mark.parametrize(("azimuth", "elevation", "rotation_count"), [(-45, 0, 0), (0, 45, 1), (45, 0, 2), (0, -45, 3)])
def test_step_casts_a_shadow_as_long_as_its_height_at_45_degrees(azimuth, elevation, rotation_count):
    height_map = torch.zeros(1, SIZE, SIZE)
    height_map[..., :CENTER] = 6
    shadow = compute_cast_shadow(height_map.rot90(-rotation_count, (1, 2)), DiskLight(azimuth, elevation, 1))
    profile = shadow.rot90(rotation_count, (1, 2))[0, CENTER]
    assert not profile[:CENTER].any()
    assert profile[CENTER : CENTER + 3].min() == 1
    assert profile.sum() == pytest.approx(6, abs=1)


def test_softer_light_has_a_wider_penumbra():
    height_map = torch.zeros(1, SIZE, SIZE)
    height_map[..., :CENTER] = 4
    hard_shadow, soft_shadow = (compute_cast_shadow(height_map, DiskLight(-45, 0, diameter)) for diameter in (1, 60))
    assert (soft_shadow * (1 - soft_shadow)).sum() > 2 * (hard_shadow * (1 - hard_shadow)).sum()


def test_highlight_is_where_the_normal_bisects_the_light_and_the_view():
    _, specular = trace_disk(Light(azimuth=60, elevation=0, softness=0.1), is_sphere=True)
    row, column = divmod(int(specular.argmax()), SIZE)
    assert (row, column) == pytest.approx((CENTER, CENTER + RADIUS * math.sin(math.radians(30))), abs=3)


def test_back_light_reaches_only_the_near_side_of_its_silhouette():
    diffuse, _ = trace_disk(Light(azimuth=-130, elevation=0), is_sphere=False)
    profile, left_edge = diffuse[CENTER], CENTER - RADIUS
    rim = profile[left_edge : left_edge + 3].mean()
    assert rim > 4 * profile[left_edge + 15 :].max()
    assert rim > 4 * profile[: left_edge - 2].max()
