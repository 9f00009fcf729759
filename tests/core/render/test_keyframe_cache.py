"""Keyframes that are shared through a directory."""

from dataclasses import replace

import numpy as np
import pytest

from renderflow.core.common.render_request import RenderRequest
from renderflow.core.render.keyframe_cache import KeyframeCacheEntry, StoredRequest

IMAGE, RAW_GUIDE = np.random.default_rng(0).random((2, 4, 3, 5), np.float32)


@pytest.fixture
def saved_entry(tmp_path):
    entry = KeyframeCacheEntry(tmp_path, 8, "settings", RAW_GUIDE)
    entry.save(IMAGE)
    return entry


def test_guide_that_differs_by_rounding_is_a_hit(saved_entry):
    np.testing.assert_array_equal(replace(saved_entry, raw_guide=RAW_GUIDE * (1 + 1e-6)).load(), IMAGE)


@pytest.mark.parametrize(
    "changes",
    [{"raw_guide": RAW_GUIDE * 1.01}, {"raw_guide": RAW_GUIDE[:, 1:]}, {"settings_key": "other"}, {"frame_number": 9}],
)
def test_different_guide_settings_or_frame_is_a_miss(saved_entry, changes):
    assert replace(saved_entry, **changes).load() is None


def test_request_keeps_its_stored_representation():
    request = StoredRequest(RenderRequest("keyframe", 32, 7, denoise=True))
    assert repr(request) == "Shot(kind='keyframe', samples=32, seed=7, denoise=True, effort=1.0)"
