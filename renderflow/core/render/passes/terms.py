"""Split a Cycles render into the terms whose sum is its image, and store them in half precision.

There are two decompositions. One is the light passes times their color passes, plus emission and the environment.
The other is the light groups. Each has a remainder: the passes that are not enabled, or the lights in no group.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ...common.color import MAX_RADIANCE, to_finite_tensor
from ...common.frame import RGB, ChwArray, Frame
from ..disk_cache import copy_to_memory_map
from .names import (
    COLOR_PASSES,
    EMITTED_PASSES,
    ENVIRONMENT,
    LIGHT_PASS_COLORS,
    NOISY_IMAGE,
    get_standard_name,
    is_light_group,
)

LOBE_REMAINDER, GROUP_REMAINDER = "Lobe Remainder", "Group Remainder"
HIDDEN_ENVIRONMENT = "Hidden Environment"  # behind a transparent film: not a term of the image
MIN_VISIBLE_ENVIRONMENT_FRACTION = 0.9
REMAINDER_TOLERANCE = 2e-3  # relative to the image; covers the rounding of half-precision files
MAX_HALF_EXPONENT = 15
SCALE_PREFIX, SAMPLE_COUNT_KEY = "scale/", "sample_count"  # keys in the keyframe cache

NamedPasses = Iterable[tuple[str, ChwArray]]  # a generator keeps only one pass in memory


class HalfImage(NamedTuple):
    """A non-negative image of any range, as float16 `pixels` times a power of two. A black image has one pixel."""

    pixels: ChwArray
    scale: float

    @classmethod
    def from_tensor(cls, image: Tensor, temporary_directory: str | None) -> Self:
        """Store a (C, H, W) CPU `image` in a memory-mapped file in `temporary_directory`."""
        if not (maximum := float(image.max())) > torch.finfo(torch.float32).eps ** 2:
            return cls(np.zeros((len(image), 1, 1), np.float16), 0.0)
        scale = 2.0 ** (math.ceil(math.log2(maximum)) - MAX_HALF_EXPONENT)
        [pixels] = copy_to_memory_map([(image / scale).half().numpy()], temporary_directory)
        return cls(pixels, scale)

    def to_tensor(self, device: torch.device) -> Tensor:
        return torch.from_numpy(self.pixels).to(device).float().mul_(self.scale)


@dataclass(frozen=True)
class RenderTerms:
    """The noisy image of one Cycles render, its color passes, its terms, and its other filtered passes."""

    sample_count: int
    images: dict[str, HalfImage]  # by standard name; a light pass is multiplied by its color pass

    def to_arrays(self) -> dict[str, ChwArray]:
        """Return the arrays that `from_arrays` reads."""
        scales = {SCALE_PREFIX + name: np.array([image.scale], np.float32) for name, image in self.images.items()}
        pixels = {name: image.pixels for name, image in self.images.items()}
        return {SAMPLE_COUNT_KEY: np.array([self.sample_count], np.float32), **pixels, **scales}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, ChwArray]) -> Self:
        """Read the result of `to_arrays`, and ignore any other entries of `arrays`."""
        names = [name for name in arrays if SCALE_PREFIX + name in arrays]
        images = {name: HalfImage(arrays[name], arrays[SCALE_PREFIX + name].item()) for name in names}
        return cls(int(arrays[SAMPLE_COUNT_KEY].item()), images)


def get_remainder_name(name: str) -> str | None:
    """Return the remainder of the decomposition that has the term `name`, or None if `name` is not a term."""
    if is_light_group(name) or name == GROUP_REMAINDER:
        return GROUP_REMAINDER
    return LOBE_REMAINDER if name in (*LIGHT_PASS_COLORS, *EMITTED_PASSES, LOBE_REMAINDER) else None


def load_nonnegative(array: ChwArray, device: torch.device | None = None) -> Tensor:
    """Return the RGB of `array` as a finite, non-negative float32 tensor."""
    return to_finite_tensor(array[RGB], device).clamp_(0, MAX_RADIANCE)


def is_environment_visible(environment: ChwArray, noisy_image: ChwArray) -> bool:
    """Return whether `noisy_image` includes its Environment pass, which is not so with a transparent film."""
    visible_energy = np.nansum(np.minimum(environment[RGB], noisy_image[RGB]), dtype=np.float64)
    return bool(visible_energy >= MIN_VISIBLE_ENVIRONMENT_FRACTION * np.nansum(environment[RGB], dtype=np.float64))


def split_render(
    frame: Frame, noisy_image: ChwArray, passes: NamedPasses, temporary_directory: str | None = None
) -> RenderTerms:
    """Return the terms of the render of `frame`, which has `noisy_image` and the filtered `passes`."""
    image, gbuffers = load_nonnegative(noisy_image), frame.gbuffers
    color_arrays = gbuffers.diffuse_color, gbuffers.glossy_color, gbuffers.transmission_color
    colors = dict(zip(COLOR_PASSES, map(load_nonnegative, color_arrays), strict=True))
    images = {
        name: HalfImage.from_tensor(pixels, temporary_directory)
        for name, pixels in {NOISY_IMAGE: image, **colors}.items()
    }
    remainders: dict[str, Tensor] = {}
    for pass_name, pixels in passes:
        if (name := get_standard_name(pass_name)) in colors:
            continue
        if name == ENVIRONMENT and not is_environment_visible(pixels, noisy_image):
            name = HIDDEN_ENVIRONMENT
        term = load_nonnegative(pixels)
        if color_name := LIGHT_PASS_COLORS.get(name):
            term *= colors[color_name]
        if remainder_name := get_remainder_name(name):
            remainders[remainder_name] = remainders.get(remainder_name, image) - term
        images[name] = HalfImage.from_tensor(term, temporary_directory)
    for name, remainder in remainders.items():
        remainder *= remainder > REMAINDER_TOLERANCE * image
        images[name] = HalfImage.from_tensor(remainder, temporary_directory)
    return RenderTerms(frame.guide.sample_count if frame.guide else 1, images)
