"""The operations that all network input types share."""

import torch

from renderflow.models.render.inputs import RenderInputs
from tests.helpers.network_inputs import make_random_render_inputs, make_random_temporal_inputs


def test_map_changes_only_the_named_tensors():
    inputs = make_random_render_inputs(4, 6, "raw")
    mapped = inputs.map(torch.neg, ("normal", "denoised"))
    assert isinstance(mapped, RenderInputs)
    torch.testing.assert_close(mapped.normal, -inputs.normal)
    assert mapped.denoised is None
    assert mapped.albedo is inputs.albedo


def test_crop_changes_only_the_images():
    inputs = make_random_render_inputs(20, 40, "paper")
    cropped = inputs.crop(slice(2, 7), slice(8, 24))
    assert cropped.size == (5, 16)
    torch.testing.assert_close(cropped.visibility, inputs.visibility[..., 2:7, 8:24])
    assert cropped.world is inputs.world


def test_temporal_crop_keeps_the_tokens_that_cover_its_pixels():
    inputs = make_random_temporal_inputs(20, 40)
    cropped = inputs.crop(slice(8, 20), slice(16, 32))
    assert cropped.size == (12, 16)
    torch.testing.assert_close(cropped.tokens, inputs.tokens[..., 1:3, 2:4])
