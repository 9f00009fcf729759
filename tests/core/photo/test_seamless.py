"""Making maps tileable."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.photo.seamless import make_seamless
from tests.helpers.photos import make_value_noise


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(8, 150), st.integers(8, 150), st.integers(0, 99))
def test_border_steps_are_removed(height, width, seed):
    maps = make_value_noise(5, height, width, seed) + torch.linspace(0, 1, width)
    make_seamless([maps], make_value_noise(1, height, width, seed + 1))
    for oriented_maps in (maps, maps.mT):
        assert (oriented_maps[..., 0] - oriented_maps[..., -1]).abs().mean() <= oriented_maps.diff().abs().mean()


def test_center_of_a_pattern_without_a_period_is_unchanged():
    maps = make_value_noise(3, 200, 240, seed=0)
    original_maps = maps.clone()
    make_seamless([maps], make_value_noise(1, 200, 240, seed=1))
    assert torch.equal(maps[:, 25:-25, 30:-30], original_maps[:, 25:-25, 30:-30])


def test_whole_number_of_periods_is_unchanged():
    stripes = (torch.arange(240) % 24 // 4 == 2).float().expand(3, 64, 240)
    maps = stripes.clone()
    make_seamless([maps], -stripes[:1].clone())
    torch.testing.assert_close(maps, stripes)


@settings(max_examples=10, derandomize=True, deadline=None)
@given(st.integers(20, 60), st.integers(200, 260), st.integers(0, 59))
def test_courses_keep_their_mortar_and_spacing_across_the_border(period, height, phase):
    mortar = ((torch.arange(height) + phase) % period < 4).float()[:, None].expand(1, -1, 96)
    maps = 0.2 + 0.5 * mortar + 0.1 * make_value_noise(3, height, 96, seed=phase)
    make_seamless([maps], -mortar.clone())
    is_mortar = maps.mean((0, 2)) > 0.5
    [joint_rows] = (is_mortar & ~is_mortar.roll(1)).nonzero().T
    course_heights = joint_rows.diff(append=joint_rows[:1] + height)
    assert course_heights.max() - course_heights.min() <= 3
    assert period <= course_heights.float().mean() < 1.4 * period
    assert maps.mean((0, 2))[(joint_rows + 1) % height].min() > 0.65
