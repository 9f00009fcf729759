"""Writing a photo in every format, and reading it back."""

import pytest
import torch

from renderflow.core.common.color import error_to_psnr, linear_to_srgb
from renderflow.core.photo.photo import Photo
from renderflow.exporters.photo_files import write_photo
from renderflow.exporters.photos import PHOTO_SUFFIXES, read_photo
from tests.helpers.photos import save_smooth_image


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
@pytest.mark.parametrize("bit_depth", [8, 16])
def test_every_format_round_trips(tmp_path, suffix, bit_depth):
    color = read_photo(save_smooth_image(tmp_path / "source.png")).color
    alpha = None if suffix in (".jpg", ".jpeg", ".bmp", ".hdr") else torch.linspace(0.2, 1, 48).expand(1, 32, 48)
    write_photo(Photo(color, alpha, bit_depth), tmp_path / f"copy{suffix}")
    loaded = read_photo(tmp_path / f"copy{suffix}")
    expected_bit_depths = {".png": bit_depth, ".tif": bit_depth, ".tiff": bit_depth, ".exr": 32, ".hdr": 32}
    assert error_to_psnr(linear_to_srgb(loaded.color) - linear_to_srgb(color)) > 33
    assert loaded.alpha is None if alpha is None else error_to_psnr(loaded.alpha - alpha) > 40
    assert loaded.bit_depth == expected_bit_depths.get(suffix, 8)
