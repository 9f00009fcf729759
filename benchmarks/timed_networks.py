"""The networks that `speed.py` times on a CUDA device, with their inputs already on the device."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from timing import BYTES_PER_GIGABYTE, measure_seconds

from renderflow.core.pipeline import Pipeline
from renderflow.core.render.base_prediction import BasePrediction
from renderflow.core.render.compact_pipeline import CompactPipeline
from renderflow.core.render.preprocessing import build_clip_inputs, build_render_inputs
from renderflow.core.render.timeline import WINDOW_FRAME_COUNT, TemporalWindow
from renderflow.core.render.warping import build_temporal_inputs, warp_sources
from renderflow.exporters.passes_file import read_frame
from renderflow.models.devices import use_mixed_precision
from renderflow.models.render.loading import load_renderer

CUDA = torch.device("cuda")
REPEAT_COUNT = 9

DeviceMeasurement = tuple[float, float]  # seconds per frame, and peak gigabytes on the device


def time_still(passes_path: str) -> dict[str, DeviceMeasurement]:
    """Time the base network: in eager mode, as a CUDA graph, and compiled."""
    renderer = load_renderer().to(CUDA)
    inputs, _ = build_render_inputs(read_frame(Path(passes_path)), CUDA)
    render_eager = partial(renderer.render, inputs)
    render_compiled = partial(torch.compile(renderer.render), inputs)
    return {
        "A still": _measure_on_device(render_eager),
        "A still, as a CUDA graph": _measure_on_device(render_eager, use_cuda_graph=True),
        "A still, compiled, as a CUDA graph": _measure_on_device(render_compiled, use_cuda_graph=True),
    }


def time_keyframe_adapter(passes_path: str) -> dict[str, DeviceMeasurement]:
    """Time warping and the keyframe adapter, with one frame's prediction as every source."""
    pipeline = Pipeline().backend
    assert isinstance(pipeline, CompactPipeline)
    window = TemporalWindow(frame_number=4, neighbors=range(2, 7), previous_keyframe=0, next_keyframe=8)
    cpu_prediction = pipeline.predict_base(read_frame(Path(passes_path)))
    prediction = BasePrediction(*(tensor.to(CUDA) for tensor in cpu_prediction))
    predictions = dict.fromkeys(window.frame_range, prediction)
    keyframe_images = dict.fromkeys(window.keyframes, prediction.image)
    renderer = pipeline.network.to(CUDA)

    def render_frame() -> None:
        warped_sources = warp_sources(window, predictions, keyframe_images, CUDA)
        renderer.fuse_sources(build_temporal_inputs(prediction, warped_sources))

    return {"Warping and the adapter": _measure_on_device(render_frame)}


def time_wan(passes_path: str) -> dict[str, DeviceMeasurement]:
    """Time the paper's architecture, Wan2.1 1.3B, with random weights."""
    from diffusers import AutoencoderKLWan, WanTransformer3DModel

    from renderflow.training.render.wan_conversion import convert_wan_to_renderer

    with CUDA:
        transformer = WanTransformer3DModel(num_attention_heads=12, ffn_dim=8960, num_layers=30)
        renderer = convert_wan_to_renderer(AutoencoderKLWan(), transformer)
    del transformer
    paper_mode_frame = replace(read_frame(Path(passes_path)), guide=None)
    inputs, _ = build_clip_inputs([paper_mode_frame] * WINDOW_FRAME_COUNT, CUDA)
    seconds, peak_gigabytes = _measure_on_device(partial(renderer.render, inputs))
    return {"The paper's architecture": (seconds / WINDOW_FRAME_COUNT, peak_gigabytes)}


@torch.no_grad()
def _measure_on_device(function: Callable[[], object], *, use_cuda_graph: bool = False) -> DeviceMeasurement:
    """Return the median seconds of `function` in mixed precision, and the peak memory after a warm-up call."""

    def run_synchronized() -> None:
        function()
        torch.cuda.synchronize()

    with use_mixed_precision(CUDA):
        function()
        torch.cuda.reset_peak_memory_stats()
        if use_cuda_graph:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                function()
            function = graph.replay
        seconds = measure_seconds(run_synchronized, REPEAT_COUNT)
    return seconds, torch.cuda.max_memory_allocated() / BYTES_PER_GIGABYTE
