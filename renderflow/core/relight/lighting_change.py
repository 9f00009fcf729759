"""A change of lighting at low resolution, and its application to the full photo."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..common.geometry import resize_image
from ..photo.guided_filter import apply_guided_filter, compute_guidance_image
from ..photo.morphology import ramp_values
from ..photo.photo import FLOAT_BIT_DEPTH, Photo

GAIN_FILTER_EPSILON = 0.02
MASK_FILTER_EPSILON = 0.001
MASK_RAMP = (0.15, 0.6)  # removes the ringing of the guided filter from both sides of an outline


class LightingChange(NamedTuple):
    """What relighting does to each pixel. The backdrop has its own gain, so that the subject's leaves no halo on it."""

    log_gain: Tensor  # (3, h, w)
    additive_light: Tensor  # (3, h, w), linear
    backdrop_log_gain: Tensor  # (3, h, w)
    backdrop_additive_light: Tensor  # (3, h, w), linear
    backdrop_mask: Tensor  # (1, h, w)


def build_uniform_change(brightness: Tensor) -> LightingChange:
    """Return the change that multiplies a photo by the (3,) `brightness`."""
    log_gain, no_light = brightness.log()[:, None, None], torch.zeros(3, 1, 1)
    return LightingChange(log_gain, no_light, log_gain, no_light, torch.zeros(1, 1, 1))


def apply_lighting_change(photo: Photo, change: LightingChange, strength: float, mask: Tensor | None = None) -> Photo:
    """Upsample `change` along the edges of `photo`, and apply it one channel at a time, to save memory.

    The (1, h, w) `mask`, of any size, scales `strength`. Fully transparent pixels are unchanged.
    """
    size = photo.color.shape[1:]
    guidance_image, color = compute_guidance_image(photo.color), torch.empty_like(photo.color)
    pixel_strength = strength if mask is None else strength * resize_image(mask, size)
    if photo.alpha is not None:
        pixel_strength = pixel_strength * (photo.alpha > 0)
    backdrop_mask = None
    if change.backdrop_mask.any():
        backdrop_mask = ramp_values(
            apply_guided_filter(change.backdrop_mask, guidance_image, MASK_FILTER_EPSILON), *MASK_RAMP
        )

    def blend_backdrop(subject_values: Tensor, backdrop_values: Tensor) -> Tensor:
        """Combine (1, H, W) `subject_values` with (1, h, w) `backdrop_values`, and scale them by the strength."""
        if backdrop_mask is not None:
            subject_values.lerp_(resize_image(backdrop_values, size), backdrop_mask)
        return subject_values.mul_(pixel_strength)

    for channel, original in enumerate(photo.color[:, None]):
        log_gain = apply_guided_filter(change.log_gain[channel, None], guidance_image, GAIN_FILTER_EPSILON)
        relit = blend_backdrop(log_gain, change.backdrop_log_gain[channel, None]).exp_().mul_(original)
        additive_light = resize_image(change.additive_light[channel, None].clone(), size)
        relit += blend_backdrop(additive_light, change.backdrop_additive_light[channel, None])
        color[channel] = relit if photo.bit_depth == FLOAT_BIT_DEPTH else compress_highlights(relit, original)
    return photo._replace(color=color)


def compress_highlights(relit: Tensor, original: Tensor) -> Tensor:
    """Roll linear `relit` values off toward 1 in place, where they exceed `original`, so that they do not clip."""
    divisor = relit.square().square_()
    divisor -= original.square().square_()
    divisor.clamp_(min=0)
    divisor += 1
    return relit.div_(divisor.sqrt_().sqrt_())
