"""Light rigs from attributes and from HDRIs."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.lights import build_light_rig, turned_camera, world_light
from renderflow.core.relight.presets import attributes_to_rig
from renderflow.core.shading.environment import compute_texel_directions
from renderflow.errors import RenderFlowError
from renderflow.models.relight.light_attributes import ATTRIBUTE_CHOICES, LightAttributes
from renderflow.models.relight.light_basis import AMBIENT_RADIANCE, IS_AMBIENT, IS_HARD, MIRRORED_LIGHT_INDICES
from renderflow.models.relight.light_setup import Light, LightSetup
from renderflow.models.relight.shading import compute_key_direction, compute_rec709_luminance


def test_attribute_choices_are_in_the_order_of_the_fields():
    assert tuple(ATTRIBUTE_CHOICES) == LightAttributes._fields


@settings(derandomize=True, deadline=None)
@given(st.builds(LightAttributes, *map(st.sampled_from, ATTRIBUTE_CHOICES.values())))
def test_any_attributes_give_normalized_rigs_that_mirror_by_side(attributes):
    left_rig, right_rig = (attributes_to_rig(attributes._replace(side=side)) for side in ("left", "right"))
    assert (left_rig.weights >= 0).all()
    torch.testing.assert_close(left_rig.weights[MIRRORED_LIGHT_INDICES], right_rig.weights)
    torch.testing.assert_close(left_rig.weights.sum(0), torch.ones(3))
    assert 0.1 < compute_rec709_luminance(left_rig.brightness[:, None, None]) <= 2.01


@pytest.mark.parametrize(
    ("sun_column", "rotation", "expected_sign"), [(21, 0, -1), (106, 0, 1), (64, 120, -1), (64, -120, 1)]
)
def test_hdri_sun_becomes_a_hard_light_on_its_side(sun_column, rotation, expected_sign):
    world = torch.full((3, 64, 128), 0.1)
    world[:, 24, sun_column] = torch.tensor([2700, 2100, 1200])
    rig = world_light(world, turned_camera(rotation))
    key_x, _, _ = compute_key_direction(rig.weights[None])[0]
    red, _, blue = rig.brightness
    assert expected_sign * key_x > 0.4
    assert rig.weights[IS_HARD].sum() > 1.5
    assert red > 1 > blue


def test_uniform_world_becomes_ambient_light():
    assert (world_light(torch.ones(3, 16, 32), turned_camera(0)).weights[IS_AMBIENT] > 0.8).all()


def test_bright_zenith_becomes_light_from_above():
    (_, _, elevation_sine), _ = compute_texel_directions(16, 32, torch.device("cpu"))
    rig = world_light(elevation_sine.clamp(min=0).expand(3, -1, -1), turned_camera(math.pi))
    _, key_y, _ = compute_key_direction(rig.weights[None])[0]
    assert key_y > 0.3


def test_black_world_is_rejected():
    with pytest.raises(RenderFlowError, match="black"):
        world_light(torch.zeros(3, 16, 32), turned_camera(0))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.builds(Light, st.floats(-110, 110), st.floats(-45, 60), st.floats(0, 1)), st.floats(1, 64))
def test_rig_keeps_the_direction_and_the_ratio_of_a_light(light, ratio):
    rig = build_light_rig(LightSetup((light,), ratio))
    [(disk_light, weight)] = rig.list_disk_lights()
    assert disk_light == (light.azimuth, light.elevation, 90 * light.softness)
    torch.testing.assert_close(weight / (AMBIENT_RADIANCE * rig.ambient_weight), torch.full((3,), ratio))
    assert torch.cosine_similarity(compute_key_direction(rig.weights[None]), torch.tensor([disk_light.direction])) > 0.9


def test_black_setup_is_rejected():
    with pytest.raises(RenderFlowError, match="all black"):
        build_light_rig(LightSetup((Light(power=0),), fill_color=(0, 0, 0)))
