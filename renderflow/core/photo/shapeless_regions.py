"""Detection of the regions of a photo whose predicted geometry is meaningless: sky, backdrops, windows and lamps."""

from typing import NamedTuple

import torch
from torch import Tensor

from ...models.modules.image_ops import apply_box_blur
from ..common.color import linear_to_srgb
from ..common.geometry import resize_image
from .morphology import (
    dilate_image,
    erode_image,
    fill_enclosed_pixels,
    fill_masked_pixels,
    label_components,
    ramp_values,
)

# Limits on the sRGB range within 3x3 pixels of a flat region.
MAX_BACKDROP_CONTRAST = 0.02
MAX_CLOUD_CONTRAST = 0.05
MIN_SKY_BLUE = 0.4  # in sRGB
SKY_HUE_TOLERANCE = 0.02  # by which red or green may exceed blue

MIN_BACKDROP_AREA = 0.02  # as a fraction of the frame
BORDER_HEIGHT_FRACTION = 0.5  # a backdrop touches the top border, or this upper part of a side border
MIN_DEPTH_MARGIN = 0.25  # in log depth, behind the median of the textured pixels
MIN_GAP_DEPTH_FRACTION = 0.6  # of the backdrop's log depth, for an enclosed region of its color
# A flat region that fades into texture, such as part of a blurred hedge, would get a visible seam.
MIN_OUTLINE_CONTRAST = 0.08
MIN_SHARP_OUTLINE_FRACTION = 0.6
EDGE_RADIUS = 3  # pixels along an outline that fail the flatness test
COLOR_DISTANCE_RAMP = (0.1, 0.03)  # in sRGB, from not backdrop to backdrop

# Luminance, as a multiple of the median.
WINDOW_BRIGHTNESS_RAMP = (2, 2.6)
LAMP_BRIGHTNESS_RAMP = (8, 12)
CLIPPED_RAMP = (0.85, 0.97)  # linear
WINDOW_DEPTH_RAMP = (0.1, 0.2)  # in log depth, behind the median of the textured pixels
MIN_WINDOW_FAR_FRACTION = 0.15
MAX_FRAME_FAR_FRACTION = 0.5
WINDOW_CLOSING_RADIUS = 6  # pixels; fills the mullions and the dark parts of a view
MIN_EMITTER_RADIUS = 1  # pixels; removes glints


class ShapelessRegions(NamedTuple):
    """Soft (1, h, w) masks in [0, 1]."""

    backdrop: Tensor  # the sky and plain backdrops
    emitter: Tensor  # windows and lamps


def detect_shapeless_regions(color: Tensor, log_depth: Tensor) -> ShapelessRegions:
    """Return masks at the size of the (1, h, w) `log_depth`, which is relative to its median.

    `color` is linear (3, H, W) in [0, 1]. The thresholds in pixels suit the scene pipeline's working size.
    """
    color = resize_image(color, log_depth.shape[1:])
    srgb = linear_to_srgb(color)
    denoised_srgb = apply_box_blur(srgb)
    contrast = (dilate_image(denoised_srgb, 1) - erode_image(denoised_srgb, 1)).amax(0, keepdim=True)
    is_textured = contrast >= MAX_BACKDROP_CONTRAST
    if not is_textured.any():
        return ShapelessRegions(torch.ones_like(log_depth), torch.zeros_like(log_depth))
    log_depth = log_depth - log_depth[is_textured].median()
    backdrop = _detect_backdrop(srgb, contrast, log_depth)
    return ShapelessRegions(backdrop, _detect_emitters(color, log_depth) * (1 - backdrop))


def _detect_backdrop(srgb: Tensor, contrast: Tensor, log_depth: Tensor) -> Tensor:
    """Find large flat regions that reach the border behind the subject, and extend them over their own color."""
    is_flat, is_far = contrast < MAX_BACKDROP_CONTRAST, log_depth > MIN_DEPTH_MARGIN
    red, green, blue = srgb
    has_sky_color = (blue > MIN_SKY_BLUE) & (blue > red.maximum(green) - SKY_HUE_TOLERANCE)
    is_flat |= is_far & has_sky_color & (contrast < MAX_CLOUD_CONTRAST)

    labels = label_components(is_flat[0])
    areas = labels.flatten().bincount()
    side_labels = labels[: round(BORDER_HEIGHT_FRACTION * len(labels)), [0, -1]]
    touches_border = torch.cat([labels[0], side_labels.flatten()]).bincount(minlength=len(areas)) > 0
    is_backdrop = touches_border & (areas > MIN_BACKDROP_AREA * labels.numel())
    is_backdrop &= _compute_component_means(labels, log_depth, is_flat) > MIN_DEPTH_MARGIN
    is_outline = is_flat & (erode_image(is_flat.float(), 1) == 0)
    is_sharp = dilate_image(contrast, EDGE_RADIUS) > MIN_OUTLINE_CONTRAST
    is_backdrop &= _compute_component_means(labels, is_sharp, is_outline) > MIN_SHARP_OUTLINE_FRACTION
    core_mask = (is_backdrop[labels] & is_flat).float()
    if not core_mask.any():
        return core_mask

    color_distance = (srgb - fill_masked_pixels(srgb, core_mask)).abs().amax(0, keepdim=True)
    is_gap = is_flat & (log_depth > MIN_GAP_DEPTH_FRACTION * log_depth[core_mask > 0].mean())  # as under an arm
    candidate_mask = dilate_image(core_mask, EDGE_RADIUS).maximum(is_gap)
    return core_mask.maximum(candidate_mask * ramp_values(color_distance, *COLOR_DISTANCE_RAMP))


def _detect_emitters(color: Tensor, log_depth: Tensor) -> Tensor:
    """Find regions that are far brighter than the rest: behind it for a window, and clipped for a lamp."""
    intensity = color.mean(0, keepdim=True)
    brightness = intensity / (intensity.median() + 1e-3)
    window_mask = _detect_windows(ramp_values(brightness, *WINDOW_BRIGHTNESS_RAMP), log_depth)
    lamp_mask = ramp_values(brightness, *LAMP_BRIGHTNESS_RAMP) * ramp_values(intensity, *CLIPPED_RAMP)
    lamp_mask = dilate_image(erode_image(lamp_mask, MIN_EMITTER_RADIUS), MIN_EMITTER_RADIUS + 1)
    return apply_box_blur(window_mask.maximum(lamp_mask))


def _detect_windows(bright_mask: Tensor, log_depth: Tensor) -> Tensor:
    """Return the far parts of `bright_mask`, and the whole of each region whose far parts are inside a nearer frame."""
    radius = WINDOW_CLOSING_RADIUS
    bright_mask = dilate_image(erode_image(dilate_image(bright_mask, radius), 2 * radius), radius)
    far_mask = erode_image(dilate_image(ramp_values(log_depth, *WINDOW_DEPTH_RAMP), radius), radius)
    is_bright = bright_mask > 0
    labels = label_components(is_bright[0])
    is_outline = is_bright & (erode_image(bright_mask, 1) == 0)
    outline_far_fractions = _compute_component_means(labels, dilate_image(far_mask, radius), is_outline)
    far_fractions = _compute_component_means(labels, far_mask, is_bright)
    is_framed = (far_fractions > MIN_WINDOW_FAR_FRACTION) & (outline_far_fractions < MAX_FRAME_FAR_FRACTION)
    return (bright_mask * far_mask).maximum(fill_enclosed_pixels(bright_mask * is_framed[labels]))


def _compute_component_means(labels: Tensor, values: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean of (1, H, W) `values` for each of the (H, W) `labels`, indexed by label."""
    weighted_sums, weight_sums = (
        labels.flatten().bincount(image.flatten().float()) for image in (values * weights, weights)
    )
    return weighted_sums / (weight_sums + 1e-6)
