"""A write that fails raises one error, and leaves the previous files intact."""

import pytest
import torch

from renderflow.core.photo.maps import SceneMaps, TextureSet
from renderflow.core.photo.photo import Photo
from renderflow.errors import RenderFlowError
from renderflow.exporters.map_files import write_maps
from renderflow.exporters.photo_files import write_photo
from renderflow.exporters.photos import PHOTO_SUFFIXES
from tests.helpers.full_disk import limit_file_size
from tests.helpers.photos import make_value_noise, read_directory


@pytest.mark.parametrize("suffix", PHOTO_SUFFIXES)
def test_truncated_photo_is_not_published(tmp_path, suffix):
    photo, path = Photo(make_value_noise(3, 64, 96, seed=0)), tmp_path / f"photo{suffix}"
    write_photo(photo, path)
    expected_files, size = read_directory(tmp_path), path.stat().st_size
    for byte_count in (size // 2, size - 1):
        with pytest.raises(RenderFlowError) as error, limit_file_size(byte_count):
            write_photo(photo, path)
        assert str(error.value).startswith(f"cannot write to {path}: ")
        assert ".partial" not in str(error.value)
        assert read_directory(tmp_path) == expected_files


@pytest.mark.parametrize("maps_type", [TextureSet, SceneMaps])
def test_no_map_is_replaced_if_one_fails(tmp_path, maps_type):
    channel_counts = (3, 3, 1, 1, 1)
    write_maps(maps_type(*(torch.zeros(count, 64, 96) for count in channel_counts)), tmp_path, "wall")
    expected_files = read_directory(tmp_path)
    maps = maps_type(*(torch.ones(count, 64, 96) for count in channel_counts[:-1]), make_value_noise(1, 64, 96, seed=0))
    with pytest.raises(RenderFlowError, match="cannot write"), limit_file_size(4000):
        write_maps(maps, tmp_path, "wall")
    assert read_directory(tmp_path) == expected_files
