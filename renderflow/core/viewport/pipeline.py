"""The viewport pipeline: render an image from a rasterized frame and Cycles' latest samples."""

from dataclasses import replace
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.devices import CPU, get_preprocessing_device, run_with_cpu_fallback, select_device, use_mixed_precision
from ...models.modules.image_ops import RGB
from ...models.viewport.inputs import (
    WARP_FEATURE_CHANNELS,
    WARP_OCCLUDER_ERROR,
    WARP_VALID,
    ViewportInputs,
)
from ...models.viewport.loading import load_viewport_network
from ..common.color import remove_exposure
from ..common.geometry import resize_image
from ..common.tiling import get_max_tile_pixels, run_tiled
from .edited_inputs import build_edited_inputs
from .frame import (
    BACKGROUND_DEPTH,
    DENOISING_START_SAMPLE,
    BaseCorrection,
    CyclesViewportImage,
    ViewportFrame,
    ViewportResult,
)
from .gbuffers import ViewportGBuffers, hwc_to_tensor, tensor_to_hwc
from .history import ViewportHistory, ViewportKeyframe
from .preprocessing import append_albedo, build_viewport_inputs
from .relighting import ALPHA_OFFSET, DIRECT_GAIN, INDIRECT, compute_correction, compute_ratio_offset
from .warping import MAX_DEPTH_ERROR_FEATURE, build_history_buffer

NOISY_FADE_START_SAMPLE = 128  # above it, the network's output fades into an undenoised Cycles image
EDGE_ERROR_THRESHOLD = 0.9 * MAX_DEPTH_ERROR_FEATURE
MAX_DETAIL_LOG_GAIN = 2.0  # a keyframe that needs this much correction no longer supplies detail


class ViewportPipeline:
    """Render the successive frames of one viewport. An instance is not thread-safe.

    `model` is a viewport checkpoint or its directory, by default the bundled weights. `memory_limit` is in gigabytes;
    0 selects the device's default tile size.
    """

    def __init__(self, model: str | Path | None = None, device: str = "auto", *, memory_limit: float = 0.0) -> None:
        self.device = select_device(device)
        self.memory_limit = memory_limit
        self.warning = ""
        self._network = load_viewport_network(model).requires_grad_(False)
        self._history: ViewportHistory | None = None

    @torch.inference_mode()
    def render_frame(
        self, frame: ViewportFrame, cycles_image: CyclesViewportImage | None = None, pass_name: str = "COMBINED"
    ) -> ViewportResult:
        """Render `frame`, or the network input that `pass_name` selects.

        `cycles_image` is Cycles' latest image, of this view and revision or of earlier ones. If the GPU runs out of
        memory, the pipeline moves to the CPU permanently and sets `warning`.
        """
        return run_with_cpu_fallback(
            lambda device: self._render_on_device(frame, cycles_image, pass_name, device),
            self.device,
            on_fallback=self._move_to_cpu,
        )

    def _move_to_cpu(self) -> None:
        self.device, self._history = CPU, None
        self._network.cpu()
        self.warning = "Out of GPU memory: the network runs on the CPU"

    def _render_on_device(
        self, frame: ViewportFrame, cycles_image: CyclesViewportImage | None, pass_name: str, device: torch.device
    ) -> ViewportResult:
        """Update the history with `frame` and `cycles_image`, then render the pass."""
        history = self._history = self._history or ViewportHistory(frame, get_preprocessing_device(device))
        history.advance_to(frame)
        if cycles_image:
            history.add_cycles_image(cycles_image)
        gbuffers, cycles_image = history.get_gbuffers(frame), history.get_matching_image(frame)
        is_edited, is_converged = history.is_edited(frame), bool(cycles_image and cycles_image.is_converged)
        keyframe = None if is_edited and is_converged else history.keyframe

        if pass_name == "COMBINED" and not history.guide and (is_edited or not keyframe):
            # Without new samples, the network has nothing to add to the prediction.
            image, keyframe_weight = history.predict(frame).image, torch.ones_like(gbuffers.depth)
            result = _build_result(frame, image, compute_correction(image, gbuffers), gbuffers)
            return _attach_relit_keyframe(result, image, keyframe_weight, history)
        if is_edited and not is_converged and history.guide:
            inputs, exposure = build_edited_inputs(frame, history)
        else:
            buffer = keyframe.resize_buffer(keyframe.radiance, frame.size) if keyframe else None
            inputs, exposure = build_viewport_inputs(gbuffers, history.shader, buffer, history.guide)
        if pass_name != "COMBINED":
            return ViewportResult(frame, tensor_to_hwc(_render_input_pass(pass_name, gbuffers, inputs, exposure)))

        image, keyframe_weight = self._predict_image(inputs, exposure, cycles_image, gbuffers)
        correction = compute_correction(image, gbuffers)
        result = _build_result(frame, image, correction, gbuffers)
        if is_converged and cycles_image and cycles_image.frame.size == frame.size:
            radiance = build_history_buffer(append_albedo(image, gbuffers), 1, gbuffers)
            history.pending_keyframe = ViewportKeyframe(result, radiance, radiance._replace(image=correction))
        if not keyframe or (cycles_image and cycles_image.downsample_factor == 1):
            return result
        if is_edited:
            return _attach_relit_keyframe(result, image, keyframe_weight, history)
        gain = torch.cat([_compute_ratio(image[RGB], inputs.keyframe[0, RGB] / exposure), keyframe_weight])
        if frame.size[0] < keyframe.result.frame.size[0] and not frame.lighting.unrasterized_bounds:
            # A downsampled keyframe mixes surfaces at edges, so there the display shows the keyframe alone.
            gain.masked_fill_(_compute_keyframe_edge_mask(inputs), 1)
        gain[RGB].masked_fill_(inputs.valid_mask[0, :1] == 0, 1)
        return replace(result, keyframe=keyframe.result, keyframe_gain=tensor_to_hwc(gain))

    def _predict_image(
        self,
        inputs: ViewportInputs,
        exposure: float,
        cycles_image: CyclesViewportImage | None,
        gbuffers: ViewportGBuffers,
    ) -> tuple[Tensor, Tensor]:
        """Like `_run_network`, but blend the output with `cycles_image`, which has the frame's camera."""
        if cycles_image is None:
            return self._run_network(inputs, exposure)
        cycles_rgba = resize_image(hwc_to_tensor(cycles_image.pixels, gbuffers.depth.device), inputs.size)
        blend_factor = torch.full_like(gbuffers.depth, _compute_network_weight(cycles_image))
        if gbuffers.unrasterized_mask is not None:
            blend_factor = blend_factor * ~gbuffers.unrasterized_mask
        if not blend_factor.any():
            return cycles_rgba, blend_factor
        image, keyframe_weight = self._run_network(inputs, exposure)
        return cycles_rgba.lerp(image, blend_factor), keyframe_weight * blend_factor

    def _run_network(self, inputs: ViewportInputs, exposure: float) -> tuple[Tensor, Tensor]:
        """Return the (4, H, W) scene-linear RGBA image, and the keyframe's (1, H, W) blend weight in it."""

        def render_tile(tile: ViewportInputs) -> list[Tensor]:
            network = self._network.to(self.device)
            return [torch.cat(network.render(tile.map(lambda tensor: tensor.to(self.device))), 1)]

        max_tile_pixels = get_max_tile_pixels(self.device, self.memory_limit)
        with use_mixed_precision(self.device):
            [output] = run_tiled(render_tile, inputs, self._network.size_multiple, max_tile_pixels)
        image, keyframe_weight = output[0].to(inputs.alpha.device).split([4, 1])
        return remove_exposure(image, exposure), keyframe_weight


def _build_result(
    frame: ViewportFrame, image: Tensor, correction: Tensor, gbuffers: ViewportGBuffers
) -> ViewportResult:
    direct_gain = torch.cat([correction[DIRECT_GAIN], gbuffers.depth])
    indirect = torch.cat([correction[INDIRECT], correction[ALPHA_OFFSET]])
    return ViewportResult(frame, tensor_to_hwc(image), BaseCorrection(*map(tensor_to_hwc, (direct_gain, indirect))))


def _attach_relit_keyframe(
    result: ViewportResult, image: Tensor, keyframe_weight: Tensor, history: ViewportHistory
) -> ViewportResult:
    """Add the keyframe of an earlier revision to `result`, whose pixels are `image`. It fades out where it is wrong."""
    if not history.keyframe:
        return result
    prediction = history.predict(result.frame)
    gain = _compute_ratio(image[RGB], prediction.image[RGB])
    agreement = (1 - gain.log().abs_().amax(0, keepdim=True) / MAX_DETAIL_LOG_GAIN).clamp_(min=0)
    keyframe_gain = torch.cat([gain, keyframe_weight * agreement * prediction.is_reliable])
    return replace(result, keyframe=history.keyframe.result, keyframe_gain=tensor_to_hwc(keyframe_gain))


def _compute_ratio(radiance: Tensor, keyframe_radiance: Tensor) -> Tensor:
    offset = compute_ratio_offset(radiance.clamp(min=0), keyframe_radiance)
    return (radiance.clamp(min=0) + offset) / (keyframe_radiance + offset)


def _compute_network_weight(image: CyclesViewportImage) -> float:
    """Return the network's blend weight against `image`. It falls as samples rise, so the view converges to Cycles."""
    if image.is_denoised:
        return 0 if image.is_final else min(DENOISING_START_SAMPLE / image.sample_count, 1.0)
    return min(NOISY_FADE_START_SAMPLE / image.sample_count, 1.0)


def _compute_keyframe_edge_mask(inputs: ViewportInputs) -> Tensor:
    """Return a (1, H, W) mask of the pixels where the keyframe is invalid or beside an occluder, dilated by one."""
    keyframe_features = inputs.warp_features[0, :WARP_FEATURE_CHANNELS]
    is_edge = (keyframe_features[WARP_VALID] == 0) | (keyframe_features[WARP_OCCLUDER_ERROR] > EDGE_ERROR_THRESHOLD)
    return F.max_pool2d(is_edge.float()[None], 3, 1, 1) > 0


def _render_input_pass(pass_name: str, gbuffers: ViewportGBuffers, inputs: ViewportInputs, exposure: float) -> Tensor:
    """Visualize one input as opaque (4, H, W) RGBA. Normals and depth are squared to offset the display's gamma."""
    depth = gbuffers.depth
    is_surface = depth < BACKGROUND_DEPTH
    near, far = depth[is_surface].aminmax() if is_surface.any() else (0, 1)
    color = {
        "ALBEDO": gbuffers.albedo,
        "NORMAL": (gbuffers.normal / 2 + 0.5).square(),
        "DEPTH": ((far - depth) / (far - near + 1e-6)).clamp_(min=0).square_(),
        "ROUGHNESS": gbuffers.roughness,
        "EMISSION": gbuffers.emission,
        "SHADING": inputs.deferred_shading[0] / exposure,
        "GUIDE": inputs.guide[0, RGB] / exposure,
        "KEYFRAME": inputs.keyframe[0, RGB] / exposure,
    }[pass_name]
    return torch.cat([color.expand(3, -1, -1), torch.ones_like(depth)])
