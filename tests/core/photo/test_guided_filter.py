"""Edge-aware upsampling and smoothing."""

import torch

from renderflow.core.common.geometry import resize_image
from renderflow.core.photo.guided_filter import apply_guided_filter, smooth_flat_regions

SIZE = 64
EDGE_COLUMN = 29  # not on the border of a low-resolution pixel


def make_step_edge():
    """Return a (1, SIZE, SIZE) image that is 0 to the left of EDGE_COLUMN, and 1 from there on."""
    return (torch.arange(SIZE) >= EDGE_COLUMN).float().expand(1, SIZE, SIZE)


def make_noise(seed):
    return torch.randn(1, SIZE, SIZE, generator=torch.Generator().manual_seed(seed))


def test_upsampling_restores_an_edge_of_the_guidance():
    guidance_image = make_step_edge()
    expected = torch.cat([2 * guidance_image + 1, -guidance_image])
    coarse_maps = resize_image(expected, (8, 8))
    assert (resize_image(coarse_maps, (SIZE, SIZE)) - expected).abs().max() > 0.5
    torch.testing.assert_close(apply_guided_filter(coarse_maps, guidance_image, 1e-6), expected, atol=1e-2, rtol=0)


def test_constant_map_gets_no_texture_from_the_guidance():
    upsampled = apply_guided_filter(torch.full((1, 8, 8), 0.7), make_noise(0), 0.01)
    torch.testing.assert_close(upsampled, torch.full((1, SIZE, SIZE), 0.7), atol=1e-4, rtol=0)


def test_large_epsilon_gives_plain_resizing():
    coarse_maps = resize_image(make_step_edge(), (8, 8))
    expected = resize_image(coarse_maps, (SIZE, SIZE))
    torch.testing.assert_close(apply_guided_filter(coarse_maps, make_step_edge(), 1e6), expected, atol=1e-4, rtol=0)


def test_guidance_of_the_same_size_gives_a_copy():
    maps = make_noise(0)
    output = apply_guided_filter(maps, make_step_edge(), 0.01)
    assert output.equal(maps)
    assert output.data_ptr() != maps.data_ptr()


def test_adjacent_flat_regions_are_smoothed_separately():
    expected = make_step_edge()
    smoothed = smooth_flat_regions(expected + 0.2 * make_noise(0), guidance_image=2 * expected - 3)
    is_far_from_edge = (torch.arange(SIZE) - EDGE_COLUMN).abs() > 5
    assert (smoothed - expected)[..., is_far_from_edge].abs().max() < 0.05


def test_textured_region_is_not_smoothed():
    maps = make_noise(0)
    torch.testing.assert_close(smooth_flat_regions(maps, guidance_image=make_noise(1) - 2), maps)
