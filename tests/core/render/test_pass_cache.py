"""Storage of passes between a guide render and the output of its frame."""

from dataclasses import asdict, fields

import numpy as np

from renderflow.core.common.frame import Camera, Frame, GBuffers, Guide
from renderflow.core.render.pass_cache import PassCache


def test_passes_and_frame_are_returned_unchanged(tmp_path):
    images = iter(np.random.default_rng(0).random((16, 3, 2, 4), np.float32))
    gbuffers = GBuffers(**{field.name: next(images) for field in fields(GBuffers) if field.name != "motion"})
    frame = Frame(gbuffers, Camera((), None), guide=Guide(4, next(images), next(images), next(images)))
    layer_passes, cache = {"Mist": next(images)}, PassCache(str(tmp_path))
    cache.store(7, layer_passes, frame)
    cached = cache.load(7)
    np.testing.assert_equal(cached.layer_passes, layer_passes)
    np.testing.assert_equal(asdict(cached.frame), asdict(frame))
    assert not np.shares_memory(cached.frame.guide.raw, frame.guide.raw)


def test_frames_without_passes_are_stored_until_evicted():
    cache = PassCache()
    for frame_number in (1, 2, 3):
        cache.store(frame_number, {})
    cache.evict_before(2)
    assert 1 not in cache
    assert len(cache) == 2
    assert cache.load(2) == ({}, None)
