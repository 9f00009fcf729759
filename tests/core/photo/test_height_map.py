"""Conversions between height maps, gradients and normal maps."""

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.photo.height_map import height_to_normals, integrate_poisson, normals_to_gradients
from tests.helpers.photos import make_value_noise


def test_normals_follow_the_opengl_convention():
    y, x = torch.meshgrid(*[torch.arange(33.0) - 16] * 2, indexing="ij")
    normal_x, normal_y, _ = height_to_normals(5 * torch.exp(-(x**2 + y**2) / 50)[None], tileable=False)
    assert normal_y[11, 16] > 0.4  # above the center of the bump
    assert normal_x[16, 21] > 0.4  # to its right


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(40, 130), st.integers(40, 130), st.integers(0, 99), st.booleans())
def test_poisson_integration_recovers_the_height_map(height, width, seed, tileable):
    height_map = 4 * make_value_noise(1, height, width, seed)
    gradients = normals_to_gradients(height_to_normals(height_map, tileable=tileable))
    error = integrate_poisson(gradients, tileable=tileable) - height_map
    assert error.std() < 0.25 * height_map.std()
