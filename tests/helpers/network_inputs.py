"""Random inputs for the renderer networks, and Hypothesis settings for tests that run a network."""

import math

import torch
from hypothesis import settings

from renderflow.models.config import PATCH_SIZE, WORLD_SIZE, DiTConfig
from renderflow.models.render.inputs import SURFACE_CHANNELS, VISIBILITY_CHANNELS, RenderInputs
from renderflow.models.render.temporal_inputs import CONTEXT_CHANNELS, WARP_FEATURE_CHANNELS, TemporalInputs

limit_examples = settings(max_examples=12, deadline=None, derandomize=True)


def make_random_render_inputs(height, width, mode):
    """Return a batch of one frame in the `GuideMode` `mode`, with HDR emission."""

    def make_image(*shape):
        return torch.rand(1, *shape, height, width)

    return RenderInputs(
        albedo=make_image(3, 3),
        normal=make_image(3),
        surface=make_image(SURFACE_CHANNELS),
        alpha=make_image(1),
        emitted=make_image(3) ** 8 * 100,
        reflected=make_image(3, 3),
        world=torch.rand(1, 3, *WORLD_SIZE),
        sample_count=torch.tensor([4.0]),
        denoised=make_image(3) if mode == "denoised" else None,
        unshadowed=make_image(3, 3) if mode == "paper" else None,
        visibility=make_image(VISIBILITY_CHANNELS) if mode == "paper" else None,
    )


def make_random_temporal_inputs(height, width):
    """Return a batch of one opaque frame whose sources are all valid."""

    def make_image(*shape):
        return torch.rand(1, *shape, height, width)

    return TemporalInputs(
        current_frame=torch.cat([make_image(3), torch.ones(1, 1, height, width)], 1),
        context=make_image(CONTEXT_CHANNELS),
        sources=make_image(2, 4, 4),
        warp_features=make_image(2, 3, WARP_FEATURE_CHANNELS),
        albedo_residual=make_image(2, 3),
        frame_distances=torch.tensor([[[1.0, 2, 3], [1, 2, 5]]]),
        tokens=torch.randn(1, DiTConfig().width, math.ceil(height / PATCH_SIZE), math.ceil(width / PATCH_SIZE)),
        world=torch.zeros(1, 3, *WORLD_SIZE),
        sample_count=torch.tensor([4.0]),
    )
