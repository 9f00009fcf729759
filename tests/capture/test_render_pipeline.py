"""The render pipeline with the bundled weights, on frames captured from Cycles."""

from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import torch

from renderflow.capture.blend_files import set_resolution
from renderflow.core.common.frame import ALPHA, RGB, Frame
from renderflow.core.common.tiling import run_tiled
from renderflow.core.pipeline import Pipeline
from renderflow.core.render.compact_pipeline import CompactPipeline
from renderflow.core.render.keyframe_cache import KeyframeCacheEntry
from renderflow.core.render.preprocessing import build_render_inputs
from renderflow.core.render.timeline import TemporalWindow
from renderflow.core.render.world_replacement import replace_world
from renderflow.errors import RenderFlowError
from renderflow.exporters.passes_file import read_frame, write_frame
from renderflow.models.devices import CPU, CPU_HAS_BFLOAT16
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import capture_scene, render_image

WINDOW = TemporalWindow(3, range(2, 5), previous_keyframe=2, next_keyframe=4)
MULTI_TILE_SIZE = (610, 300)  # width and height


def fill_sequence_renderer(scene, pipeline):
    """Return a sequence renderer with all renders of `WINDOW`, and the captured frames by number."""
    renderer, frames = pipeline.create_sequence_renderer(), {}
    for frame_number in WINDOW.frame_range:
        scene.frame_set(frame_number)
        frames[frame_number] = frame = capture_scene(scene, 1, motion=True)
        renderer.add_guide(frame_number, frame)
        renderer.add_keyframe_image(frame_number, pipeline.render(frame))
    return renderer, frames


@pytest.mark.parametrize("sample_count", [0, 1])
def test_tiled_still_matches_untiled(scene, pipeline, sample_count):
    set_resolution(scene, *MULTI_TILE_SIZE)
    inputs, _ = build_render_inputs(capture_scene(scene, sample_count).drop_denoised_guide(), CPU)
    expected = pipeline.network.render(inputs)
    tiled = run_tiled(pipeline.network.render, inputs, pipeline.backend.tile_alignment, max_pixels=1)
    torch.testing.assert_close(list(tiled), list(expected), atol=1e-3, rtol=2e-3)


@pytest.mark.large
@pytest.mark.parametrize(("width", "height"), [(1080, 1920), (3840, 2160)])
def test_large_partly_black_frame_is_independent_of_tile_size(scene, monkeypatch, width, height):
    set_resolution(scene, width, height)
    scene.world = None
    expected = render_image(scene, 1, denoise=False)
    monkeypatch.setattr("renderflow.core.render.network_runner.get_max_tile_pixels", lambda *_: round(0.9 * 2**20))
    assert expected.shape == (4, height, width)
    assert expected[RGB, :100].max() < 1e-4 < expected[RGB, -100:].mean()
    np.testing.assert_allclose(render_image(scene, 1, denoise=False), expected, atol=0.02 if CPU_HAS_BFLOAT16 else 2e-3)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("is_denoised", [False, True])
def test_non_finite_pixel_does_not_affect_other_pixels(scene, pipeline, value, is_denoised):
    frame = capture_scene(scene) if is_denoised else capture_scene(scene).drop_denoised_guide()
    expected = pipeline.render(frame)
    for array in (*vars(frame.guide).values(), *vars(frame.gbuffers).values()):
        if isinstance(array, np.ndarray):
            array[:, 40, 10] = value
    image = pipeline.render(frame)
    assert np.isfinite(image).all()
    image[:, 40, 10] = expected[:, 40, 10]
    assert np.abs(image - expected).max() < 0.05


def test_output_scales_with_scene_brightness(scene, pipeline):
    frame, scale = capture_scene(scene).drop_denoised_guide(), 64
    radiances = {name: getattr(frame.guide, name) * scale for name in ("raw", "diffuse_direct", "diffuse_indirect")}
    bright_frame = replace(
        frame,
        gbuffers=replace(frame.gbuffers, background=frame.gbuffers.background * scale),
        guide=replace(frame.guide, **radiances),
    )
    assert compute_psnr(pipeline.render(bright_frame)[RGB] / scale, pipeline.render(frame)) > 55


def test_tiled_sequence_frame_with_nan_keyframe_pixel_matches_untiled(animated_scene, pipeline, monkeypatch):
    set_resolution(animated_scene, *MULTI_TILE_SIZE)
    renderer, _ = fill_sequence_renderer(animated_scene, pipeline)
    monkeypatch.setattr("renderflow.core.render.compact_pipeline.use_mixed_precision", lambda _: nullcontext())
    expected = renderer.render(WINDOW)
    corrupt_keyframe = renderer.keyframes[2].numpy().copy()
    corrupt_keyframe[:, 5, 5] = np.nan
    renderer.add_keyframe_image(2, corrupt_keyframe)
    monkeypatch.setattr("renderflow.core.render.network_runner.CPU_TILE_PIXELS", 1)
    np.testing.assert_allclose(renderer.render(WINDOW), expected, atol=2e-3)


def test_saved_passes_reproduce_the_sequence_image(animated_scene, pipeline, tmp_path):
    renderer, frames = fill_sequence_renderer(animated_scene, pipeline)
    image, saved_passes = renderer.render_with_passes(WINDOW, frames[WINDOW.frame_number])
    np.testing.assert_array_equal(image, renderer.render(WINDOW))
    write_frame(tmp_path / "frame.passes.exr", saved_passes)
    np.testing.assert_array_equal(pipeline.render(read_frame(tmp_path / "frame.passes.exr")), image)


def test_replace_world_drops_the_guide_and_warped_sources(animated_scene, pipeline):
    renderer, frames = fill_sequence_renderer(animated_scene, pipeline)
    _, saved_passes = renderer.render_with_passes(WINDOW, frames[WINDOW.frame_number])
    frame = replace_world(saved_passes, np.ones((3, 8, 16), np.float32))
    assert type(frame) is Frame
    assert frame.guide is None
    assert frame.lights == saved_passes.lights


@pytest.mark.parametrize("is_denoised", [False, True])
def test_keyframe_is_denoised_once_and_shared_through_the_cache(scene, pipeline, tmp_path, is_denoised):
    frame = capture_scene(scene) if is_denoised else capture_scene(scene).drop_denoised_guide()
    cache_entry = KeyframeCacheEntry(tmp_path, 8, "settings", frame.guide.raw)
    writer, reader = pipeline.create_sequence_renderer(), pipeline.create_sequence_renderer()
    assert not reader.load_keyframe(cache_entry)
    writer.add_keyframe(8, frame, cache_entry)
    assert reader.load_keyframe(cache_entry)
    expected_color = pipeline.render(frame)[RGB] if frame.guide.denoised is None else frame.guide.denoised
    for renderer in (writer, reader):
        np.testing.assert_array_equal(renderer.keyframes[8][RGB], expected_color)
        np.testing.assert_array_equal(renderer.keyframes[8][ALPHA], frame.gbuffers.alpha)


def test_render_clip_rejects_a_compact_model(scene, pipeline):
    with pytest.raises(RenderFlowError, match="requires a `wan` model"):
        pipeline.render_clip([capture_scene(scene, 0)])


def test_out_of_memory_retries_with_smaller_tiles_then_on_the_cpu(scene, pipeline, monkeypatch):
    frame, attempts = capture_scene(scene), []
    expected = pipeline.render(frame)
    gpu_pipeline = CompactPipeline(pipeline.network, torch.device("cuda"))
    run_base_network = gpu_pipeline._run_base_network

    def fail_on_gpu(frame, device, max_tile_pixels):
        attempts.append((device.type, max_tile_pixels))
        if device.type == "cuda":
            raise torch.OutOfMemoryError("CUDA out of memory")
        return run_base_network(frame, device, max_tile_pixels)

    monkeypatch.setattr(pipeline.network, "to", lambda device: None)
    monkeypatch.setattr(gpu_pipeline, "_run_base_network", fail_on_gpu)
    np.testing.assert_array_equal(gpu_pipeline.render(frame), expected)
    device_types, tile_pixels = zip(*attempts, strict=True)
    assert device_types == ("cuda", "cuda", "cuda", "cpu")
    assert tile_pixels[0] > tile_pixels[1] > tile_pixels[2]


def test_memory_limit_sets_the_tile_size(scene, monkeypatch):
    tile_pixels = []

    def record_tile_pixels(network, inputs, alignment, max_pixels):
        tile_pixels.append(max_pixels)
        return network(inputs)

    monkeypatch.setattr("renderflow.core.render.compact_pipeline.run_tiled", record_tile_pixels)
    Pipeline(device="cpu", memory_limit=0.25).render(capture_scene(scene))
    assert tile_pixels == [2**18]
