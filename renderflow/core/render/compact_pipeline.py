"""Final renders with the `compact` architecture: a base network for each frame, and a keyframe adapter for sequences.

Images are (4, H, W) scene-linear, premultiplied RGBA.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ...errors import RenderFlowError
from ...models.config import PATCH_SIZE
from ...models.devices import CPU, get_preprocessing_device, use_mixed_precision
from ...models.render.inputs import RenderInputs
from ...models.render.network import SIZE_MULTIPLE, Renderer, RendererOutput
from ...models.render.temporal_inputs import TemporalInputs
from ..common.color import remove_exposure, to_finite_tensor
from ..common.frame import MOTION_CHANNELS, ChwArray, Frame
from ..common.render_request import RenderPurpose
from ..common.reprojection import PositionMap, build_position_map, compute_camera_motion
from ..common.tiling import run_tiled
from .base_prediction import BasePrediction, build_base_prediction
from .disk_cache import evict_frames_before, release_unused_pages
from .keyframe_cache import KeyframeCacheEntry
from .light_change import measure_light_change
from .network_runner import NetworkRunner
from .preprocessing import build_render_inputs
from .saved_passes import SavedPasses, WarpedSources, attach_warped_sources
from .timeline import TemporalWindow, Timeline
from .warping import build_temporal_inputs, warp_sources
from .window_store import WindowStore

# The adapter's activations relative to the base network's. On a CPU, cache-sized tiles remove the difference.
GPU_ADAPTER_MEMORY_RATIO = 2


class CompactPipeline:
    """The `RenderBackend` of a `compact` checkpoint. `memory_limit` is in gigabytes, and 0 is automatic."""

    def __init__(self, network: Renderer, device: torch.device, *, memory_limit: float = 0.0) -> None:
        self.network, self.device = network, device
        self._runner = NetworkRunner(network, device, memory_limit)
        # With tiles aligned to attention windows and pyramid cells, a tile gives the same result as the whole frame.
        self.tile_alignment = math.lcm(SIZE_MULTIPLE, PATCH_SIZE * (network.config.dit.window_size or 1))

    def render(self, frame: Frame) -> ChwArray:
        """Run the base network on `frame`. For `SavedPasses`, also run the keyframe adapter on its warped sources."""
        if isinstance(frame, SavedPasses):
            warped = WarpedSources(*map(torch.from_numpy, frame.warped_sources))
            return self.fuse_warped_sources(self.predict_base(frame), warped)

        def render_still(device: torch.device, max_tile_pixels: int) -> ChwArray:
            _, output, exposure = self._run_base_network(frame, device, max_tile_pixels)
            return remove_exposure(output.image[0], exposure).cpu().numpy()

        return self._runner.run_inference(render_still)

    def render_clip(self, frames: Sequence[Frame]) -> list[ChwArray]:
        raise RenderFlowError("render_clip requires a `wan` model, got a `compact` model: call render for each frame")

    def create_sequence_renderer(self, temporary_directory: str | None = None) -> "CompactSequenceRenderer":
        return CompactSequenceRenderer(self, temporary_directory)

    def predict_base(self, frame: Frame, store: WindowStore | None = None) -> BasePrediction:
        """Run the base network on `frame`, and return what the keyframe adapter needs: in `store`, or on the CPU."""

        def predict(device: torch.device, max_tile_pixels: int) -> BasePrediction:
            vectors = frame.gbuffers.motion
            motion = torch.zeros(MOTION_CHANNELS, *frame.size) if vectors is None else to_finite_tensor(vectors)
            prediction = build_base_prediction(*self._run_base_network(frame, device, max_tile_pixels), motion)
            if store:
                return store.store_prediction(prediction)
            return BasePrediction(*(tensor.cpu() for tensor in prediction))

        return self._runner.run_inference(predict)

    def fuse_window(
        self, window: TemporalWindow, predictions: Mapping[int, BasePrediction], keyframes: Mapping[int, Tensor]
    ) -> ChwArray:
        """Warp the `predictions` and `keyframes` of `window` to its frame, and run the keyframe adapter."""
        get_sources = partial(warp_sources, window, predictions, keyframes)
        return self._runner.run_inference(partial(self._run_adapter, predictions[window.frame_number], get_sources))

    def fuse_warped_sources(self, prediction: BasePrediction, warped: WarpedSources[Tensor]) -> ChwArray:
        """Run the keyframe adapter on sources that are already warped to the frame of `prediction`."""
        return self._runner.run_inference(partial(self._run_adapter, prediction, lambda _: warped))

    def measure_light_change(
        self, window: TemporalWindow, predictions: Mapping[int, BasePrediction], keyframes: Mapping[int, Tensor]
    ) -> float:
        """Return how far the light of the frame of `window` is from that of its keyframes."""
        frame_number, is_keyframe = window.frame_number, window.frame_number in window.keyframes
        neighbors = window.neighbors if is_keyframe else range(frame_number, frame_number + 1)
        window = replace(window, neighbors=neighbors, blend_keyframe=False)

        def measure(device: torch.device, _: int) -> float:
            warped = warp_sources(window, predictions, keyframes, get_preprocessing_device(device))
            return measure_light_change(
                build_temporal_inputs(predictions[frame_number], warped), is_keyframe=is_keyframe
            )

        return self._runner.run_inference(measure)

    def _run_base_network(
        self, frame: Frame, device: torch.device, max_tile_pixels: int
    ) -> tuple[RenderInputs, RendererOutput, float]:
        """Return the network's inputs and output as batches of one, and the exposure that both are scaled by."""
        # A guide already contains the world's light, so guided frames are normally captured without the world.
        if frame.guide:
            frame = replace(frame, world=None)
        inputs, exposure = build_render_inputs(frame, get_preprocessing_device(device))
        inputs = inputs.map(lambda tensor: tensor.to(device))
        with use_mixed_precision(device):
            outputs = run_tiled(self.network.render, inputs, self.tile_alignment, max_tile_pixels)
        return inputs, RendererOutput(*outputs), exposure

    def _run_adapter(
        self,
        prediction: BasePrediction,
        get_sources: Callable[[torch.device], WarpedSources[Tensor]],
        device: torch.device,
        max_tile_pixels: int,
    ) -> ChwArray:
        """Return the image of the frame of `prediction`. `get_sources` takes the device to warp on."""

        def fuse_tile(tile: TemporalInputs) -> list[Tensor]:
            return [self.network.fuse_sources(tile.map(lambda tensor: tensor.to(device, torch.float32)))]

        inputs = build_temporal_inputs(prediction, get_sources(get_preprocessing_device(device)))
        release_unused_pages()
        if device != CPU:
            max_tile_pixels //= GPU_ADAPTER_MEMORY_RATIO
        with use_mixed_precision(device):
            [image] = run_tiled(fuse_tile, inputs, self.tile_alignment, max_tile_pixels)
        return remove_exposure(image[0], float(prediction.exposure)).cpu().numpy()


class CompactSequenceRenderer:
    """The `SequenceRenderer` of a `compact` checkpoint.

    The base network runs once for each guide, and its prediction is kept on the GPU or in `temporary_directory`.
    """

    def __init__(self, pipeline: CompactPipeline, temporary_directory: str | None = None) -> None:
        self._pipeline, self.store = pipeline, WindowStore(pipeline.device, temporary_directory)
        self.predictions: dict[int, BasePrediction] = {}
        self.keyframes: dict[int, Tensor] = {}
        self._previous_positions: PositionMap | None = None

    def plan_window(self, timeline: Timeline, frame_number: int) -> TemporalWindow:
        return timeline.get_window(frame_number)

    def get_missing_renders(self, window: TemporalWindow) -> list[tuple[int, RenderPurpose]]:
        return [
            (frame_number, purpose)
            for frame_number, purpose in window.get_required_renders()
            if frame_number not in (self.keyframes if purpose == "keyframe" else self.predictions)
        ]

    def add_guide(self, frame_number: int, frame: Frame) -> None:
        """Run the base network on `frame`. Frames without motion vectors must be added in ascending order."""
        prediction = self._pipeline.predict_base(frame, self.store)
        if frame.gbuffers.motion is None:
            self._fill_camera_motion(frame_number, frame, prediction.motion)
        self.predictions[frame_number] = prediction

    def add_keyframe(self, frame_number: int, frame: Frame, cache_entry: KeyframeCacheEntry | None = None) -> None:
        """Keep the denoised image of `frame`. If Cycles has not denoised it, the base network does."""
        if frame.guide and frame.guide.denoised is not None:
            image = np.concatenate([frame.guide.denoised, frame.gbuffers.alpha])
        else:
            image = self._pipeline.render(frame)
        if cache_entry:
            cache_entry.save(image)
        self.add_keyframe_image(frame_number, image)

    def add_keyframe_image(self, frame_number: int, image: ChwArray) -> None:
        """Add a keyframe that is already denoised."""
        self.keyframes[frame_number] = self.store.store_image(to_finite_tensor(image))

    def load_keyframe(self, cache_entry: KeyframeCacheEntry) -> bool:
        image = cache_entry.load()
        if image is not None:
            self.add_keyframe_image(cache_entry.frame_number, image)
        return image is not None

    def get_image(self, frame_number: int, purpose: RenderPurpose) -> ChwArray:
        image = self.keyframes[frame_number] if purpose == "keyframe" else self.predictions[frame_number].image
        return image.float().cpu().numpy()

    def measure_light_change(self, window: TemporalWindow) -> float:
        return self._pipeline.measure_light_change(window, self.predictions, self.keyframes)

    def render(self, window: TemporalWindow) -> ChwArray:
        image = self._pipeline.fuse_window(window, self.predictions, self.keyframes)
        release_unused_pages()
        return image

    def render_with_passes(self, window: TemporalWindow, frame: Frame) -> tuple[ChwArray, SavedPasses]:
        warped = self.warp_sources(window)
        image = self._pipeline.fuse_warped_sources(self.predictions[window.frame_number], warped)
        return image, attach_warped_sources(frame, WarpedSources(*(tensor.numpy() for tensor in warped)))

    def warp_sources(self, window: TemporalWindow) -> WarpedSources[Tensor]:
        """Warp the neighbors and keyframes of `window` to its frame, on the CPU."""
        return warp_sources(window, self.predictions, self.keyframes, CPU)

    def evict_before(self, window: TemporalWindow) -> None:
        evict_frames_before(self.predictions, window.frame_range.start)
        evict_frames_before(self.keyframes, window.frame_range.start)

    def _fill_camera_motion(self, frame_number: int, frame: Frame, motion: Tensor) -> None:
        """Write the camera's motion since the previous frame into `motion`, and into that frame's prediction."""
        positions = build_position_map(frame)
        if self._previous_positions and frame_number - 1 in self.predictions:
            previous_motion = self.predictions[frame_number - 1].motion
            compute_camera_motion(self._previous_positions, positions, previous_motion, motion)
        self._previous_positions = positions
