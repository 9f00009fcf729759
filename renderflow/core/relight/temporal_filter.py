"""Removal of flicker from the lighting change of a sequence, whose maps are predicted frame by frame."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import apply_box_blur
from ..common.color import linear_to_srgb
from ..common.geometry import offsets_to_grid, resize_image, sample_image
from .lighting_change import LightingChange

MAX_HISTORY_LENGTH = 8  # frames
MATCH_ERROR_SCALE = 0.06  # in sRGB: the warping error at which the history's weight falls to 1 / e
MAX_MISMATCH_FRACTION = 0.5  # of the pixels; above it, the frame starts a new shot

MIN_PYRAMID_SIZE = 16  # pixels
FLOW_ITERATION_COUNT = 3  # per pyramid level
FLOW_WINDOW_STRIDE = 4  # pixels between the windows that are solved
FLOW_REGULARIZATION = 1e-5  # in squared sRGB per pixel; flat regions keep the coarser level's flow


class TemporalFilter:
    """A running mean of each surface point's change of lighting, along the optical flow between frames."""

    def __init__(self) -> None:
        self._previous_srgb = torch.empty(0)
        self._history = torch.empty(0)  # the channels of a `LightingChange`, and then the number of frames in it

    def filter_change(self, color: Tensor, change: LightingChange) -> LightingChange:
        """Blend `change` with those of the earlier frames. `color` is the linear (3, h, w) frame, at the same size."""
        srgb, channels = linear_to_srgb(color), torch.cat(change)
        history_length = torch.ones_like(srgb[:1])
        if srgb.shape == self._previous_srgb.shape:
            grid = offsets_to_grid(estimate_optical_flow(srgb, self._previous_srgb))
            error = apply_box_blur((sample_image(self._previous_srgb, grid) - srgb).abs().amax(0, keepdim=True))
            if (error > MATCH_ERROR_SCALE).float().mean() < MAX_MISMATCH_FRACTION:
                history, previous_length = sample_image(self._history, grid, "bicubic").split([len(channels), 1])
                confidence = (-(error / MATCH_ERROR_SCALE).square()).exp()
                history_length += confidence * previous_length.clamp(0, MAX_HISTORY_LENGTH - 1)
                channels = history.lerp(channels, 1 / history_length)
        self._previous_srgb, self._history = srgb, torch.cat([channels, history_length])
        return LightingChange(*channels.split([len(field) for field in change]))


def estimate_optical_flow(image: Tensor, other_image: Tensor) -> Tensor:
    """Return the (2, H, W) offset in pixels from each pixel of `image` to its match in `other_image`.

    Both are (C, H, W). This is pyramidal Lucas-Kanade.
    """
    _, height, width = image.shape
    if min(height, width) < 2 * MIN_PYRAMID_SIZE:
        flow = torch.zeros(2, height, width)
    else:
        coarse_images = (resize_image(frame, (height // 2, width // 2)) for frame in (image, other_image))
        flow = 2 * resize_image(estimate_optical_flow(*coarse_images), (height, width))
    intensity, other_intensity = (apply_box_blur(frame.mean(0, keepdim=True)) for frame in (image, other_image))
    gradient_y, gradient_x = torch.gradient(intensity, dim=(1, 2))

    def compute_window_means(*products: Tensor) -> Tensor:
        return apply_box_blur(F.avg_pool2d(torch.cat(products), FLOW_WINDOW_STRIDE, ceil_mode=True))

    xx, xy, yy = compute_window_means(gradient_x.square(), gradient_x * gradient_y, gradient_y.square())
    xx, yy = xx + FLOW_REGULARIZATION, yy + FLOW_REGULARIZATION
    for _ in range(FLOW_ITERATION_COUNT):
        difference = intensity - sample_image(other_intensity, offsets_to_grid(flow))
        xt, yt = compute_window_means(gradient_x * difference, gradient_y * difference)
        update = torch.stack([yy * xt - xy * yt, xx * yt - xy * xt]) / (xx * yy - xy.square())
        flow += resize_image(update.clamp(-1, 1), (height, width))
    return flow
