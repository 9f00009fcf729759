"""Count what a frame of a sequence moves between the CPU and a GPU, on the mock CUDA device."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from renderflow.blender_addon.render.sequence import LayerSequence
from renderflow.capture.blend_files import set_resolution
from renderflow.capture.session import CyclesSession
from renderflow.core.pipeline import Pipeline, clear_network_cache
from renderflow.core.render.timeline import TemporalWindow
from tests.helpers.mock_cuda import mock_cuda
from tests.helpers.scenes import capture_scene, render_animation

WIDTH, HEIGHT = 32, 24
CHANNEL_BYTES = 4 * WIDTH * HEIGHT
GUIDE_CHANNELS = 44  # G-buffers with motion vectors, and the guide with its denoised image
MAX_SYNCHRONIZATIONS = 17  # mostly the check of each uploaded pass for NaN


def test_frame_uploads_its_guide_once_and_downloads_only_its_image(animated_scene, tmp_path, monkeypatch):
    set_resolution(animated_scene, WIDTH, HEIGHT)
    animated_scene.renderflow.keyframe_interval = 0
    totals, restarts = [], []
    render_frame, restart = LayerSequence.render_frame, CyclesSession.restart

    def record_totals(*arguments, **options):
        render_frame(*arguments, **options)
        totals.append((replace(traffic), len(restarts)))

    monkeypatch.setattr(LayerSequence, "render_frame", record_totals)
    monkeypatch.setattr(CyclesSession, "restart", lambda session: restarts.append(True) or restart(session))
    with mock_cuda() as traffic:
        render_animation(animated_scene, 1, 2, tmp_path)
    clear_network_cache()  # its weights are on the mock device
    (before, restarts_before), (after, restarts_after) = totals
    assert (after.uploaded_bytes - before.uploaded_bytes) // CHANNEL_BYTES == GUIDE_CHANNELS
    assert after.downloaded_bytes - before.downloaded_bytes == 4 * CHANNEL_BYTES
    assert after.synchronization_count - before.synchronization_count <= MAX_SYNCHRONIZATIONS
    assert restarts_after == restarts_before


def test_window_beyond_the_device_budget_is_kept_on_disk_with_the_same_result(animated_scene):
    set_resolution(animated_scene, WIDTH, HEIGHT)
    frame, window = capture_scene(animated_scene, motion=True), TemporalWindow(1, range(3), 0, 2)

    def render_window(total_bytes):
        with mock_cuda(), patch.object(torch.cuda, "mem_get_info", lambda _: (total_bytes, total_bytes)):
            renderer = Pipeline().create_sequence_renderer()
            for frame_number in window.frame_range:
                renderer.add_guide(frame_number, frame)
            for frame_number in window.keyframes:
                renderer.add_keyframe(frame_number, frame)
            image, predictions = renderer.render(window), list(renderer.predictions.values())
            assert predictions[0].surface.dtype == predictions[-1].context.dtype == torch.float16
            return image, [prediction.image.is_cuda for prediction in predictions], renderer.store.resident_byte_count

    expected, is_resident, byte_count = render_window(2**33)
    assert is_resident == [True, True, True]
    image, is_resident, limited_byte_count = render_window(2 * byte_count)
    clear_network_cache()
    assert is_resident == [True, False, False]
    assert limited_byte_count <= byte_count / 2
    np.testing.assert_allclose(image, expected, atol=1e-3)
