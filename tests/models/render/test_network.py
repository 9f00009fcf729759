"""The default renderer and its keyframe adapter."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from renderflow.models.config import RendererConfig
from renderflow.models.modules.transfer import decode_hdr_rgba
from renderflow.models.render.loading import load_renderer
from renderflow.models.render.network import Renderer, WanRenderer
from tests.helpers.network_inputs import limit_examples, make_random_render_inputs, make_random_temporal_inputs


@pytest.fixture(scope="module")
def trained_renderer():
    return load_renderer().requires_grad_(False)


@limit_examples
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from(["raw", "denoised", "paper"]))
def test_untrained_renderer_returns_the_initial_estimate(height, width, mode):
    inputs = make_random_render_inputs(height, width, mode)
    image = Renderer(RendererConfig()).render(inputs).image
    torch.testing.assert_close(image, torch.cat([inputs.initial_estimate, inputs.alpha], 1), atol=1e-5, rtol=1e-4)


@limit_examples
@given(st.integers(1, 40), st.integers(1, 40))
def test_untrained_keyframe_adapter_returns_the_current_frame(height, width):
    inputs = make_random_temporal_inputs(height, width)
    torch.testing.assert_close(Renderer(RendererConfig()).fuse_sources(inputs), decode_hdr_rgba(inputs.current_frame))


def test_invalid_sources_do_not_affect_the_output(trained_renderer):
    inputs = make_random_temporal_inputs(16, 16)
    inputs.warp_features.zero_()
    scaled_inputs = inputs._replace(sources=inputs.sources * 50)
    torch.testing.assert_close(trained_renderer.fuse_sources(scaled_inputs), trained_renderer.fuse_sources(inputs))


def assert_tiled_matches_untiled(compute_image):
    expected = compute_image()  # cache tiles are used only when gradients are disabled
    with torch.no_grad():
        torch.testing.assert_close(compute_image(), expected, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("mode", ["denoised", "paper"])
def test_cache_tiles_do_not_change_a_render(trained_renderer, mode):
    inputs = make_random_render_inputs(90, 410, mode)
    assert_tiled_matches_untiled(lambda: trained_renderer.render(inputs).image)


def test_cache_tiles_do_not_change_a_fused_frame(trained_renderer):
    inputs = make_random_temporal_inputs(410, 90)
    assert_tiled_matches_untiled(lambda: trained_renderer.fuse_sources(inputs))


def test_renderer_classes_reject_the_other_codec():
    with pytest.raises(ValueError, match="must be 'compact' for a Renderer, got 'wan'"):
        Renderer(RendererConfig("wan", vae={}))
    with pytest.raises(ValueError, match="must be 'wan' for a WanRenderer, got 'compact'"):
        WanRenderer(RendererConfig())
