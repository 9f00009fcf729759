"""Procedural gobos for window blinds and light shafts. A prompt cannot position these patterns, so they are fixed."""

import math

import torch
from torch import Tensor

from ...models.relight.shading import compute_key_direction
from ..common.geometry import build_pixel_grid
from ..lights import LightRig

SLAT_COUNT = 8  # over the height of a square image
SLAT_SLOPE = 0.3
SLAT_DEPTH_SHIFT = 0.5  # bends the shadows over the geometry
SLAT_SHARPNESS = 5
SLAT_BIAS = 0.5  # makes the gaps wider than the shadows

SHAFT_SOURCE_OFFSET = 2.4  # the shafts radiate from a point beyond the upper corner, which is at 1
SHAFT_WAVES = ((1, 29, 0), (0.7, 67, 1), (0.3, 151, 0))  # amplitude, angular frequency and phase
SHAFT_SHARPNESS = 2
SHAFT_BIAS = -1
BASE_TRANSMITTANCE, SHAFT_TRANSMITTANCE = 0.45, 0.55  # everywhere, and added within a shaft
HAZE_DENSITY = 0.7  # per median depth
HAZE_FALLOFF = 0.5  # with distance from the source


def compute_gobo(rig: LightRig, log_depth: Tensor) -> Tensor:
    """Return the (2, H, W) transmittance of the hard lights of `rig`, and its haze, over a (1, H, W) `log_depth`."""
    _, height, width = log_depth.shape
    x, y = build_pixel_grid(height, width, log_depth.device)
    x, y = x * math.sqrt(width / height), y * math.sqrt(height / width)
    key_x, _, _ = compute_key_direction(rig.weights[None])[0]
    if key_x > 0:  # the patterns are defined for a key light on the left
        x = -x
    transmittance, haze = torch.ones_like(x), torch.zeros_like(x)
    if rig.has_blinds:
        transmittance = _compute_blinds_mask(x, y, log_depth[0])
    if rig.has_haze:
        shaft_mask = _compute_shaft_mask(x, y)
        transmittance = BASE_TRANSMITTANCE + SHAFT_TRANSMITTANCE * shaft_mask
        opacity = 1 - (-HAZE_DENSITY * log_depth[0].exp()).exp()
        haze = shaft_mask * opacity * (-HAZE_FALLOFF * (y + x)).exp()
    return torch.stack([transmittance, haze])


def _compute_blinds_mask(x: Tensor, y: Tensor, log_depth: Tensor) -> Tensor:
    """Return (H, W) stripes in (0, 1), which are high between the slats."""
    position = y - SLAT_SLOPE * x - SLAT_DEPTH_SHIFT * log_depth.tanh()
    return (SLAT_SHARPNESS * (math.pi * SLAT_COUNT * position).sin() + SLAT_BIAS).sigmoid()


def _compute_shaft_mask(x: Tensor, y: Tensor) -> Tensor:
    """Return (H, W) irregular rays in (0, 1), which are high within a shaft."""
    angle = torch.atan2(y + SHAFT_SOURCE_OFFSET, x + SHAFT_SOURCE_OFFSET)
    waves = torch.zeros_like(angle)
    for amplitude, frequency, phase in SHAFT_WAVES:
        waves += amplitude * (frequency * angle + phase).sin()
    return (SHAFT_SHARPNESS * waves + SHAFT_BIAS).sigmoid()
