"""Convert passes to display colors, and describe the difference between two displayed images."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.common.color import MAX_RADIANCE, error_to_psnr
from ..core.common.view_lut import apply_view_lut

BACKGROUND_DEPTH = 1e9  # Cycles writes 1e10 where no surface is hit
LEVEL_COUNT = 255  # of an 8-bit display
VISIBLE_DIFFERENCE = 8  # levels
MAP_SATURATION_DIFFERENCE = 4 * VISIBLE_DIFFERENCE
MAP_BACKGROUND_GAIN = 0.25
MAP_LEGEND = f"red at {VISIBLE_DIFFERENCE} of {LEVEL_COUNT} levels, yellow at {MAP_SATURATION_DIFFERENCE}"
# The lowest PSNR in dB of each verdict.
VERDICTS = ((46, "No visible difference"), (38, "Very close"), (30, "Small differences"), (0, "Clear differences"))


class RenderPass(NamedTuple):
    """The stored values of a pass."""

    channel_ids: str  # such as "RGBA" or "XYZ". Cryptomatte's are lowercase
    values: Tensor  # (C, H, W), float32
    is_display_referred: bool = False  # as a PNG is

    def format_pixel(self, x: int, y: int) -> str:
        """Return the values at column `x` and row `y` from the top, or an empty string outside the image."""
        _, height, width = self.values.shape
        if not (0 <= x < width and 0 <= y < height):
            return ""
        pairs = zip(self.channel_ids, self.values[:, y, x].tolist(), strict=False)
        return "  ".join(f"{channel_id} {value:.4g}" for channel_id, value in pairs)


def convert_to_display(render_pass: RenderPass, view_lut: Tensor, exposure: float) -> Tensor:
    """Return (3, H, W) display values in [0, 1]. Colors get the view transform, and data is scaled to fit."""
    channel_ids, values, is_display_referred = render_pass
    if is_display_referred:
        return values[:3] * values[3:] if channel_ids == "RGBA" else values.expand(3, -1, -1)
    if channel_ids.islower():  # the bits of Cryptomatte's first ID, weighted by its coverage
        id_bits = values[0].view(torch.int32)
        return torch.stack([(id_bits >> shift) & 255 for shift in (0, 8, 16)]) / 255 * values[1].clamp(0, 1)
    values, gain = values[:3].nan_to_num(0, MAX_RADIANCE, 0), 2**exposure
    if channel_ids.startswith("RGB"):
        return apply_view_lut(values * gain, view_lut)
    magnitude = values.abs()
    scaled = values * (gain / max(1, float(magnitude.where(magnitude < BACKGROUND_DEPTH, 0).max())))
    if len(values) == 1:
        return scaled.clamp(0, 1).expand(3, -1, -1)
    return torch.cat([scaled, torch.zeros_like(scaled)])[:3].clamp(-1, 1) / 2 + 0.5


def describe_difference(left: Tensor, right: Tensor) -> str:
    """Return a verdict on two (3, H, W) display images, with its figures."""
    difference = left - right
    psnr = error_to_psnr(difference)
    verdict = next(text for min_psnr, text in VERDICTS if max(psnr, 0) >= min_psnr)
    fraction = float((LEVEL_COUNT * difference.abs().amax(0) > VISIBLE_DIFFERENCE).float().mean())
    return f"{verdict}: {fraction:.1%} of the pixels differ by more than {VISIBLE_DIFFERENCE} levels ({psnr:.1f} dB)"


def build_difference_map(left: Tensor, right: Tensor) -> Tensor:
    """Return a (3, H, W) heat map of the difference, over a dark gray copy of `left`."""
    levels = LEVEL_COUNT * (left - right).abs().amax(0)
    red = (levels / VISIBLE_DIFFERENCE).clamp(max=1).square()
    green = ((levels - VISIBLE_DIFFERENCE) / (MAP_SATURATION_DIFFERENCE - VISIBLE_DIFFERENCE)).clamp(0, 1)
    return torch.stack([red, green, torch.zeros_like(red)]) + MAP_BACKGROUND_GAIN * left.mean(0) * (1 - red)
