"""Each pipeline gives the same result on a GPU as on the CPU. A machine without a GPU uses `mock_cuda`."""

from contextlib import nullcontext
from unittest.mock import patch

import pytest
import torch

from renderflow.core.common.color import error_to_psnr
from renderflow.core.photo.photo import Photo
from renderflow.core.pipeline import Pipeline
from renderflow.core.relight_pipeline import RelightPipeline
from renderflow.core.render.timeline import TemporalWindow
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.core.viewport.frame import CyclesViewportImage
from renderflow.core.viewport.pipeline import ViewportPipeline
from renderflow.models.devices import CPU, select_device
from tests.helpers.metrics import compute_psnr
from tests.helpers.mock_cuda import mock_cuda
from tests.helpers.scenes import capture_scene
from tests.helpers.viewport_frames import compute_result_psnr, make_wall_frame


def run_on_gpu_and_cpu(function):
    """Return the results of `function`, which takes a device name, on the GPU and on the CPU."""
    with mock_cuda() if select_device() == CPU else nullcontext():
        gpu_result = function("auto")
    return gpu_result, function("cpu")


def test_mock_cuda_rejects_mixed_devices():
    with mock_cuda():
        gpu_tensor = torch.ones(2, device=select_device()) * 2
        with pytest.raises(RuntimeError, match="two devices"):
            gpu_tensor + torch.ones(2)


def test_mock_cuda_converts_to_numpy_only_on_the_cpu():
    with mock_cuda():
        gpu_tensor = torch.ones(2, device=select_device()) * 2
        with pytest.raises(TypeError, match="numpy"):
            gpu_tensor.numpy()
        assert gpu_tensor.cpu().numpy().tolist() == [2, 2]


@pytest.mark.parametrize("sample_count", [0, 4])
def test_still_on_gpu_matches_cpu(scene, sample_count):
    frame = capture_scene(scene, sample_count, world=True)
    assert compute_psnr(*run_on_gpu_and_cpu(lambda device: Pipeline(device=device).render(frame))) > 45


@pytest.mark.parametrize("has_motion_vectors", [True, False])
@pytest.mark.parametrize(
    "window",
    [TemporalWindow(3, range(2, 5), 2, 4), TemporalWindow(3, range(2, 5), 3)],
    ids=["between_keyframes", "on_keyframe"],
)
def test_sequence_frame_on_gpu_matches_cpu(animated_scene, window, has_motion_vectors):
    frames = {}
    for frame_number in window.frame_range:
        animated_scene.frame_set(frame_number)
        frames[frame_number] = capture_scene(animated_scene, 4, motion=has_motion_vectors)

    def render_window(device):
        pipeline = Pipeline(device=device)
        renderer = pipeline.create_sequence_renderer()
        for frame_number, frame in frames.items():
            renderer.add_guide(frame_number, frame)
            renderer.add_keyframe_image(frame_number, pipeline.render(frame))
        return renderer.render(window)

    assert compute_psnr(*run_on_gpu_and_cpu(render_window)) > 45


def test_viewport_on_gpu_matches_cpu():
    static_frame, reference = make_wall_frame()
    guide_frame, guide = make_wall_frame(0.1)
    moving_frame, _ = make_wall_frame(0.2, size=(24, 24))

    def render_orbit(device):
        pipeline = ViewportPipeline(device=device)
        keyframe = CyclesViewportImage(static_frame, reference, 64, is_denoised=True, is_final=True)
        return [
            pipeline.render_frame(static_frame),
            pipeline.render_frame(static_frame, CyclesViewportImage(static_frame, reference, 2)),
            pipeline.render_frame(static_frame, keyframe),
            pipeline.render_frame(moving_frame, CyclesViewportImage(guide_frame, guide, 1)),
            pipeline.render_frame(moving_frame, pass_name="DEPTH"),
        ]

    for gpu_result, cpu_result in zip(*run_on_gpu_and_cpu(render_orbit), strict=True):
        assert compute_result_psnr(gpu_result, cpu_result.pixels) > 45


@pytest.mark.parametrize(
    "process_photo",
    [
        lambda photo, device: TexturePipeline(device=device).run(photo).normal,
        lambda photo, device: RelightPipeline(device=device).run(photo, "light from the left").color,
    ],
    ids=["pbr", "relight"],
)
def test_photo_pipeline_on_gpu_matches_cpu(process_photo):
    _, pixels = make_wall_frame(size=(32, 48))
    photo = Photo(torch.from_numpy(pixels).permute(2, 0, 1)[:3].contiguous())
    gpu_result, cpu_result = run_on_gpu_and_cpu(lambda device: process_photo(photo, device))
    assert error_to_psnr(gpu_result - cpu_result) > 40


def test_weights_stay_on_the_gpu_and_its_cache_is_kept_between_frames(scene, monkeypatch):
    frame, cache_releases = capture_scene(scene), []
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: cache_releases.append(True))
    with mock_cuda():
        pipeline = Pipeline()
        addresses = []
        for _ in range(2):
            pipeline.render(frame)
            addresses.append([(weight.is_cuda, weight.data_ptr()) for weight in pipeline.network.parameters()])
        assert addresses[0] == addresses[1]
        assert all(is_cuda for is_cuda, _ in addresses[0])
        assert not cache_releases
        with patch.object(torch.cuda, "mem_get_info", lambda _: (2**30, 8 * 2**30)):
            pipeline.render(frame)
        assert len(cache_releases) == 1
        pipeline.network.cpu()
