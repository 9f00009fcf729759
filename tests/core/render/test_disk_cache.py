"""Memory-mapped temporary copies of arrays."""

import numpy as np
import pytest

from renderflow.core.render.disk_cache import copy_to_memory_map, evict_frames_before, release_unused_pages
from renderflow.errors import RenderFlowError


def test_copies_keep_shapes_and_values_as_float32(tmp_path):
    image = np.arange(24, dtype=np.float64).reshape(2, 3, 4)
    arrays = [image, image[:, ::-1, 1:], np.array(0.5)]
    for copy, array in zip(copy_to_memory_map(arrays, str(tmp_path)), arrays, strict=True):
        np.testing.assert_array_equal(copy, array.astype(np.float32), strict=True)


def test_float16_stays_float16_and_later_copies_stay_aligned(tmp_path):
    half, single = copy_to_memory_map([np.ones(3, np.float16), np.ones(3, np.float32)], str(tmp_path))
    assert half.dtype == np.float16
    assert single.flags.aligned


def test_copy_is_writable_and_independent_of_its_source(tmp_path):
    array = np.zeros((1, 2, 2), np.float32)
    [copy] = copy_to_memory_map([array], str(tmp_path))
    copy += 1
    release_unused_pages()
    assert copy.all()
    assert not array.any()


def test_released_copies_leave_no_file(tmp_path):
    copy_to_memory_map([np.ones((1, 2, 2), np.float32)], str(tmp_path))
    assert not list(tmp_path.iterdir())


def test_empty_list_is_accepted():
    assert copy_to_memory_map([]) == []


def test_missing_directory_is_named_in_the_error(tmp_path):
    with pytest.raises(RenderFlowError, match=r"cannot write temporary frame data to .*absent"):
        copy_to_memory_map([np.ones((1, 2, 2), np.float32)], str(tmp_path / "absent"))


def test_eviction_keeps_the_first_frame_and_later_ones():
    cache = dict.fromkeys([5, -1, 3, 2])
    evict_frames_before(cache, 3)
    assert sorted(cache) == [3, 5]
