"""Correction of an image with a better alpha and emission."""

import pytest
import torch

from renderflow.core.common.frame import ALPHA, RGB
from renderflow.core.common.refinement import replace_alpha, restore_sparks


@pytest.mark.parametrize("seed", range(5))
def test_edge_keeps_its_color_and_empty_pixels_lose_theirs(seed):
    generator = torch.Generator().manual_seed(seed)
    color = torch.rand(3, 1, 1, generator=generator) * 4
    old_alpha, alpha = torch.zeros(2, 1, 8, 8)
    old_alpha[..., :3] = alpha[..., :3] = 1
    old_alpha[..., 3], alpha[..., 3] = torch.rand(2, 8, generator=generator)
    ghost = torch.zeros(3, 8, 8)
    ghost[..., 6] = 1
    image = replace_alpha(torch.cat([color * old_alpha + ghost, old_alpha]), alpha, torch.zeros(3, 8, 8))
    torch.testing.assert_close(image, torch.cat([color * old_alpha, alpha]))


def test_glow_is_kept_where_alpha_is_noise():
    glow = torch.full((3, 8, 8), 2.0)
    alpha = 0.02 * (torch.rand(1, 8, 8, generator=torch.Generator().manual_seed(0)) > 0.5)
    image = replace_alpha(torch.cat([glow, torch.full((1, 8, 8), 0.01)]), alpha, glow)
    torch.testing.assert_close(image[RGB], glow, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kept_fraction", [0.0, 0.5, 1.4])
def test_spark_gets_its_light_and_a_large_emitter_is_unchanged(kept_fraction):
    spark, panel = torch.zeros(2, 3, 16, 24)
    spark[:, 5, 5], panel[:, 4:12, 14:20] = 10, 5
    image = torch.cat([0.3 + panel + kept_fraction * spark, torch.ones(1, 16, 24)])
    restored = restore_sparks(image, spark + panel)
    torch.testing.assert_close(restored[RGB], 0.3 + panel + spark, atol=2e-3, rtol=0)
    assert restored[ALPHA].eq(1).all()
