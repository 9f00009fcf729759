"""The kernel pyramid."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from renderflow.models.modules.kernel_prediction import COARSE_TAPS, KERNEL_CHANNELS, filter_pyramid, sum_weighted_taps
from tests.helpers.network_inputs import limit_examples


@limit_examples
@given(st.floats(0.1, 30))
def test_filtered_radiance_stays_within_the_input_range(logit_std):
    radiance = 2 + torch.rand(1, 3, 16, 16)
    logits = [logit_std * torch.randn(1, KERNEL_CHANNELS, size, size) for size in (16, 8, 4, 2, 1)]
    filtered = filter_pyramid(radiance, 0.01 + torch.rand(1, 1, 16, 16), logits)
    assert 2 - 1e-4 <= filtered.min() <= filtered.max() <= 3 + 1e-4


def test_tap_sum_gradient_matches_finite_differences():
    image = torch.rand(1, 2, 4, 5, dtype=torch.float64, requires_grad=True)
    weights = torch.rand(1, len(COARSE_TAPS), 4, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda *inputs: sum_weighted_taps(*inputs, COARSE_TAPS), (image, weights))
