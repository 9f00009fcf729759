"""Bridge matching from z_0 at t = 0 to z_1 at t = 1. Images are (B, C, H, W), and times are (B,)."""

import torch
from torch import Tensor

SCHEDULE_STEP_COUNT = 4
MAX_UNIFORM_TIME = 0.95  # the velocity is unbounded as t approaches 1


def sample_times(
    batch_size: int, start_probability: float, generator: torch.Generator, *, uniform: bool = False
) -> Tensor:
    """Draw (batch_size,) flow times: 0 with `start_probability`, and otherwise a later step of the schedule.

    A `start_probability` of 0.25 makes all four steps equally likely, as in the paper. With `uniform`, the later times
    are continuous in [0, MAX_UNIFORM_TIME).
    """
    later_times = torch.randint(1, SCHEDULE_STEP_COUNT, (batch_size,), generator=generator) / SCHEDULE_STEP_COUNT
    if uniform:
        later_times = MAX_UNIFORM_TIME * torch.rand(batch_size, generator=generator)
    return later_times * (torch.rand(batch_size, generator=generator) >= start_probability)


def interpolate_bridge(z_0: Tensor, z_1: Tensor, t: Tensor, noise: Tensor) -> Tensor:
    """Return z_t = (1 - t) z_0 + t z_1 + sqrt(t (1 - t)) noise. The standard deviation of `noise` is sigma."""
    t = t.view(-1, 1, 1, 1)
    return torch.lerp(z_0, z_1, t) + (t * (1 - t)).sqrt() * noise


def compute_velocity(z_t: Tensor, z_1: Tensor, t: Tensor) -> Tensor:
    """Return the velocity (z_1 - z_t) / (1 - t), which moves z_t to z_1 in the remaining time."""
    return (z_1 - z_t) / (1 - t.view(-1, 1, 1, 1))
