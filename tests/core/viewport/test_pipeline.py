"""The viewport pipeline, on synthetic frames."""

import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.common.threads import InterruptibleMode
from renderflow.core.viewport.frame import CyclesViewportImage
from renderflow.core.viewport.pipeline import ViewportPipeline
from renderflow.models.devices import CPU
from tests.helpers.viewport_frames import UNIFORM_LIGHTING, compute_result_psnr, make_wall_frame

EDITED_LIGHTING = replace(UNIFORM_LIGHTING, revision=2)


@pytest.fixture
def converged_pipeline():
    """A pipeline that has rendered the final image of the default wall frame."""
    pipeline = ViewportPipeline(device="cpu")
    frame, target = make_wall_frame()
    pipeline.render_frame(frame, CyclesViewportImage(frame, target, 64, is_denoised=True, is_final=True))
    return pipeline


def test_converged_view_becomes_keyframe_of_next_view(converged_pipeline):
    frame, target = make_wall_frame(x=0.1)
    assert compute_result_psnr(converged_pipeline.render_frame(frame), target) > 32


def test_edit_relights_keyframe_with_new_base(converged_pipeline):
    shadow_pattern = 0.5 * (np.arange(48) < 20)
    edited_frame, target = make_wall_frame(lighting=EDITED_LIGHTING, direct_radiance=shadow_pattern)
    assert compute_result_psnr(converged_pipeline.render_frame(edited_frame), target) > 35


def test_indirect_light_follows_world_strength_without_samples(converged_pipeline):
    edited_frame, target = make_wall_frame(lighting=replace(EDITED_LIGHTING, world=3 * EDITED_LIGHTING.world))
    np.testing.assert_allclose(converged_pipeline.render_frame(edited_frame).pixels[..., :3], 3 * target[..., :3], 0.01)


@pytest.mark.parametrize("gain", [0.2, 3])
def test_noisy_samples_correct_what_base_does_not_predict(converged_pipeline, gain):
    edited_frame, target = make_wall_frame(lighting=EDITED_LIGHTING)
    target[..., 0] *= gain
    noisy = target.copy()
    noisy[..., :3] *= np.random.default_rng(0).gamma(2, 0.5, (48, 48, 1))
    stale_psnr = compute_result_psnr(converged_pipeline.render_frame(edited_frame), target)
    result = converged_pipeline.render_frame(edited_frame, CyclesViewportImage(edited_frame, noisy, 1))
    assert compute_result_psnr(result, target) > stale_psnr + 8


def test_samples_of_previous_revision_do_not_hold_back_edit(converged_pipeline):
    stale_frame, stale_pixels = make_wall_frame(lighting=EDITED_LIGHTING)
    lighting = replace(UNIFORM_LIGHTING, revision=3)
    edited_frame, target = make_wall_frame(lighting=lighting, direct_radiance=0.5 * (np.arange(48) < 20))
    result = converged_pipeline.render_frame(edited_frame, CyclesViewportImage(stale_frame, stale_pixels, 4))
    assert compute_result_psnr(result, target) > 30


def test_converged_image_replaces_keyframe_of_previous_revision(converged_pipeline):
    edited_frame, target = make_wall_frame(lighting=EDITED_LIGHTING)
    target[..., :3] = 0.4
    converged_pipeline.render_frame(edited_frame, CyclesViewportImage(edited_frame, target, 16, is_denoised=True))
    moved_frame, _ = make_wall_frame(x=0.1, lighting=EDITED_LIGHTING)
    assert converged_pipeline.render_frame(moved_frame).pixels[..., 0].std() < 0.02


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(2, 40), st.integers(2, 40), st.sampled_from([0, 1e-6, 1, 1e9, np.nan]), st.integers(1, 4096))
def test_output_is_finite_for_any_size_or_radiance(height, width, radiance, sample_count):
    pipeline = ViewportPipeline(device="cpu")
    frame, pixels = make_wall_frame(size=(height, width))
    moved_frame, _ = make_wall_frame(x=0.2, size=(height, width))
    pixels[::2, :, :3] = radiance
    static_result = pipeline.render_frame(frame, CyclesViewportImage(frame, pixels, sample_count))
    edited_frame, _ = make_wall_frame(size=(height, width), lighting=EDITED_LIGHTING)
    edited_image = CyclesViewportImage(edited_frame, pixels, 1)
    for result in (
        static_result,
        pipeline.render_frame(moved_frame),
        pipeline.render_frame(edited_frame, edited_image),
    ):
        assert result.pixels.shape == (height, width, 4)
        assert np.isfinite([result.pixels, *result.correction]).all()


def test_out_of_gpu_memory_falls_back_to_cpu_with_warning(converged_pipeline, monkeypatch):
    pipeline, render_on_device = converged_pipeline, converged_pipeline._render_on_device

    def fail_on_gpu(*arguments):
        if pipeline.device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return render_on_device(*arguments)

    pipeline.device = torch.device("cuda")
    monkeypatch.setattr(pipeline, "_render_on_device", fail_on_gpu)
    frame, target = make_wall_frame(x=0.1)
    assert compute_result_psnr(pipeline.render_frame(frame, CyclesViewportImage(frame, target, 32)), target) > 35
    assert pipeline.device == CPU
    assert "Out of GPU memory" in pipeline.warning


def test_interrupted_frame_preserves_keyframe(converged_pipeline):
    frame, target = make_wall_frame(x=0.1)
    interrupt_event = threading.Event()
    interrupt_event.set()
    with pytest.raises(InterruptedError), InterruptibleMode(interrupt_event):
        converged_pipeline.render_frame(frame)
    assert torch.is_grad_enabled()
    assert compute_result_psnr(converged_pipeline.render_frame(frame), target) > 32
