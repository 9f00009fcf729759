"""Stitching the results of tiles."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from renderflow.models.modules.image_ops import apply_box_blur
from renderflow.models.modules.tiling import map_tiles
from tests.helpers.network_inputs import limit_examples


def blur_and_downsample(image):
    return [apply_box_blur(image), image[..., ::8, ::8]]


@limit_examples
@given(st.integers(9, 158), st.integers(1, 150), st.integers(16, 78))
def test_tiles_of_any_size_match_the_untiled_result(height, width, tile_size):
    image = torch.rand(1, 2, height, width)
    outputs = map_tiles(
        lambda tile: blur_and_downsample(tile.crop(image)), (height, width), (tile_size, tile_size), halo=8, alignment=8
    )
    torch.testing.assert_close(list(outputs), blur_and_downsample(image))
