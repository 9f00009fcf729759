"""Bridge matching."""

import torch

from renderflow.models.modules.flow import compute_velocity, interpolate_bridge, sample_times

TIMES = torch.tensor([0, 0.25, 0.5, 0.75])


def test_bridge_follows_its_formula():
    z_0, z_1, noise = torch.randn(3, 4, 3, 2, 2)
    z_t = interpolate_bridge(z_0, z_1, TIMES, 0.005 * noise)
    torch.testing.assert_close(z_t[0], z_0[0])
    torch.testing.assert_close(z_t[2], (z_0[2] + z_1[2]) / 2 + 0.0025 * noise[2])


def test_one_euler_step_reaches_the_endpoint_from_any_time():
    z_0, z_1, noise = torch.randn(3, 4, 3, 2, 2)
    z_t = interpolate_bridge(z_0, z_1, TIMES, 0.005 * noise)
    torch.testing.assert_close(z_t + (1 - TIMES.view(-1, 1, 1, 1)) * compute_velocity(z_t, z_1, TIMES), z_1)


def test_paper_schedule_samples_four_times_uniformly():
    times, counts = sample_times(4000, 0.25, torch.Generator().manual_seed(0)).unique(return_counts=True)
    assert times.tolist() == TIMES.tolist()
    assert counts.min() > 900
