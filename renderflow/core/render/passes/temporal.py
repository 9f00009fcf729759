"""Temporal accumulation: the weight of each warped render, which all passes share, and their weighted sum."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ....models.modules.image_ops import apply_box_blur, apply_high_pass
from ....models.modules.transfer import encode_hdr
from ...common.geometry import offsets_to_grid, sample_image
from ..base_prediction import ALBEDO, NORMAL
from ..timeline import TemporalWindow
from ..warping import MAX_FORWARD_BACKWARD_ERROR, chain_motion_vectors
from .names import NOISY_IMAGE
from .terms import RenderTerms

# Of a source's weight. These were fitted on generated scenes.
SAMPLE_COUNT_EXPONENT = 0.5
WARP_ERROR_EXPONENT = 3.2
IMAGE_ERROR_EXPONENT = 0.44
SYSTEMATIC_ERROR_GAIN = 0.46
ALBEDO_FALLOFF, NORMAL_FALLOFF = 2.5, 4.3
MIN_IMAGE_ERROR = 1e-7

ACCUMULATED_NOISE_FRACTION = 0.25  # stands in for the noise where the frame's own samples all missed a light


class WarpedSource(NamedTuple):
    """One render in the window of the current frame."""

    terms: RenderTerms
    grid: Tensor | None  # (2, H, W) `sample_image` coordinates; None for a render of the current frame
    weight: Tensor  # (1, H, W); the weights of a window sum to 1

    def has_image(self, name: str) -> bool:
        """Return whether the render has an image `name` that is not black."""
        return name in self.terms.images and self.terms.images[name].scale > 0

    def warp_image(self, name: str) -> Tensor:
        """Return the image `name`, aligned with the current frame. A black image has one pixel."""
        if not self.has_image(name):
            return self.weight.new_zeros(3, 1, 1)
        image = self.terms.images[name].to_tensor(self.weight.device)
        return image if self.grid is None else sample_image(image, self.grid, "bicubic")


class FrameGeometry(NamedTuple):
    surface: Tensor  # (7, H, W), float16: as in `BasePrediction`, and then the logarithm of the distance
    motion: Tensor  # (4, H, W), as in `BasePrediction`


def compute_mean_square(image: Tensor, blur_count: int = 2) -> Tensor:
    """Return the (1, H, W) local mean square of a (C, H, W) `image`, over `blur_count` 3x3 box blurs."""
    mean_square = image.square().mean(0, keepdim=True)
    for _ in range(blur_count):
        mean_square = apply_box_blur(mean_square)
    return mean_square


def build_sources(
    window: TemporalWindow,
    renders: Sequence[tuple[int, RenderTerms]],
    geometries: Mapping[int, FrameGeometry],
    image: Tensor,
    exposure: float,
) -> list[WarpedSource]:
    """Weight `renders`, each given with its frame number. The first one must be of the frame of `window`.

    A render counts less where it differs from the final (3, H, W) `image`. That difference measures its noise, its
    resampling blur and any change of lighting at once, also under adaptive sampling.
    """
    device, unit_weight = image.device, image.new_ones(1, 1, 1)
    if len(renders) == 1:
        return [WarpedSource(renders[0][1], None, unit_weight)]
    log_image = encode_hdr(image * exposure)
    current_surface = geometries[window.frame_number].surface[: NORMAL.stop].to(device, torch.float32)
    warps = dict(_track_pixels(window, {frame_number for frame_number, _ in renders}, geometries, device))
    sources = []
    for frame_number, terms in renders:
        grid, warp_error = warps.get(frame_number, (None, None))
        source = WarpedSource(terms, grid, unit_weight)
        difference = encode_hdr(source.warp_image(NOISY_IMAGE).clamp(min=0) * exposure) - log_image
        systematic_error = compute_mean_square(apply_box_blur(difference), blur_count=1)
        image_error = compute_mean_square(difference) + SYSTEMATIC_ERROR_GAIN * systematic_error + MIN_IMAGE_ERROR
        weight = terms.sample_count**SAMPLE_COUNT_EXPONENT * image_error**-IMAGE_ERROR_EXPONENT
        if grid is not None and warp_error is not None:
            surface = geometries[frame_number].surface[: NORMAL.stop].to(device, torch.float32)
            change = (sample_image(surface, grid) - current_surface).abs_()
            weight *= (-ALBEDO_FALLOFF * change[ALBEDO].mean(0) - NORMAL_FALLOFF * change[NORMAL].mean(0)).exp_()
            weight *= (1 + warp_error) ** -WARP_ERROR_EXPONENT * (warp_error < MAX_FORWARD_BACKWARD_ERROR)
        sources.append(source._replace(weight=weight))
    total_weight = sum(source.weight for source in sources)
    return [source._replace(weight=source.weight / total_weight) for source in sources]


def accumulate_pass(
    sources: Sequence[WarpedSource], name: str, size: Sequence[int], noise_tolerance: float | None
) -> tuple[Tensor, Tensor]:
    """Return the (3, H, W) weighted sum of the image `name` of `sources`, and its (1, H, W) local variance.

    The shared weights miss a change in a pass that adds little to the image, such as a dim light that turns off. So
    where the first source differs from the sum by more than noise, it replaces the sum. `noise_tolerance` is the ratio
    of the squared difference that counts as noise to the pass's high-frequency energy. None accepts any difference.
    """
    images = [source.warp_image(name) for source in sources]
    total, variance = images[0].new_zeros(3, *size), images[0].new_zeros(1, *size)
    for source, image in zip(sources, images, strict=True):
        total.addcmul_(image, source.weight)
    total.clamp_(min=0)  # bicubic resampling undershoots
    if len(sources) == 1 or not any(source.has_image(name) for source in sources):
        return total, variance
    if noise_tolerance is not None:
        current = images[0].expand_as(total)
        change = compute_mean_square(apply_box_blur(current - total), blur_count=1)
        current_noise, total_noise = (compute_mean_square(apply_high_pass(image)) for image in (current, total))
        noise = noise_tolerance * (current_noise + ACCUMULATED_NOISE_FRACTION * total_noise)
        total.lerp_(current, change / (change + noise + torch.finfo(total.dtype).tiny))
    for source, image in zip(sources, images, strict=True):
        variance.addcmul_(compute_mean_square(image - total, blur_count=0), source.weight.square())
    return total, apply_box_blur(apply_box_blur(variance))


def _track_pixels(
    window: TemporalWindow, frame_numbers: set[int], geometries: Mapping[int, FrameGeometry], device: torch.device
) -> Iterator[tuple[int, tuple[Tensor, Tensor]]]:
    """Yield each of `frame_numbers` but the current one, with its sampling grid and its forward-backward error."""
    for direction, farthest_frame in ((-1, min(frame_numbers)), (1, max(frame_numbers))):
        tracked_frames = range(window.frame_number, farthest_frame + direction, direction)
        motions = (geometries[frame_number].motion.to(device) for frame_number in tracked_frames)
        for frame_number, (offset, error) in zip(tracked_frames, chain_motion_vectors(motions, direction), strict=True):
            if frame_number in frame_numbers and frame_number != window.frame_number:
                yield frame_number, (offsets_to_grid(offset), error)
