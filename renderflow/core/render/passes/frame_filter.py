"""Filter the passes of one frame, one at a time, and scale the terms of each decomposition to sum to the image."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

from ....models.modules.transfer import encode_hdr
from ...common.color import compute_auto_exposure
from ...common.frame import ChwArray
from ..base_prediction import NORMAL
from ..disk_cache import copy_to_memory_map, release_unused_pages
from ..timeline import TemporalWindow
from .names import COLOR_PASSES, EMITTED_PASSES, ENVIRONMENT, LIGHT_PASS_COLORS, NOISY_IMAGE, OCCLUSION_PASSES
from .spatial import MIN_ENERGY, NoiseLevel, build_kernels, filter_image
from .temporal import FrameGeometry, accumulate_pass, build_sources, compute_mean_square
from .terms import (
    GROUP_REMAINDER,
    HIDDEN_ENVIRONMENT,
    LOBE_REMAINDER,
    RenderTerms,
    get_remainder_name,
    load_nonnegative,
)

DEMODULATION_OFFSET, LIGHTING_FEATURE_OFFSET = 0.01, 0.03  # added to an albedo before radiance is divided by it
# See `accumulate_pass`. The only noise of colors and emission is that of antialiasing; it is given for one sample,
# and its variance falls with the square of the sample count.
LIGHT_NOISE_TOLERANCE, SURFACE_NOISE_TOLERANCE = 2.0, 80.0
FADE_OUT_COLOR = 1e-3  # a lobe's term falls to zero with its color below this, so that the light pass stays bounded
MIN_COLOR = 1e-12
MIN_VARIANCE_RATIO = 1e-3  # sources whose variance is below this fraction of their noise have the same seed
# Added to each term at the exposure of middle gray, so that a pixel in which all terms are zero is still shared out.
MIN_LIGHT, MIN_EMISSION, MIN_REMAINDER = 1e-9, 1e-12, 1e-15


class FrameFilter:
    """Filters the passes of the frame of `window`, whose final color is the non-negative (3, H, W) `image`.

    `renders` are given with their frame numbers, and start with this frame's best one.
    """

    def __init__(
        self,
        window: TemporalWindow,
        renders: Sequence[tuple[int, RenderTerms]],
        geometries: Mapping[int, FrameGeometry],
        image: Tensor,
        temporary_directory: str | None,
    ) -> None:
        self._image, self._size, self._device = image, image.shape[1:], image.device
        self._exposure = compute_auto_exposure(image)
        self._surface, self._temporary_directory = geometries[window.frame_number].surface, temporary_directory
        self._sources = build_sources(window, renders, geometries, image, self._exposure)
        self._passes: dict[str, ChwArray] = {}

    def filter_passes(self, converged_passes: Mapping[str, ChwArray]) -> dict[str, ChwArray]:
        """Return the memory-mapped (3, H, W) passes by standard name, with all three color passes."""
        names = self._sources[0].terms.images
        for name in (*COLOR_PASSES, *EMITTED_PASSES, HIDDEN_ENVIRONMENT):
            if name in names:
                pass_name = ENVIRONMENT if name == HIDDEN_ENVIRONMENT else name
                self._store_pass(pass_name, self._estimate_surface_pass(name, converged_passes.get(pass_name)))
        for name in OCCLUSION_PASSES:
            if name in names:
                occlusion, _ = accumulate_pass(self._sources, name, self._size, LIGHT_NOISE_TOLERANCE)
                self._store_pass(name, filter_image(occlusion, occlusion.new_ones(1), self._kernels, None))
        for remainder_name in (LOBE_REMAINDER, GROUP_REMAINDER):
            if term_names := [name for name in names if get_remainder_name(name) == remainder_name]:
                self._share_image(term_names)
                del self._passes[remainder_name]
        return self._passes

    @cached_property
    def _albedo(self) -> Tensor:
        """The (3, H, W) sum of the color passes. The background counts as white."""
        normal = self._surface[NORMAL].to(self._device, torch.float32)
        background_coverage = (1 - normal.square().sum(0, keepdim=True).sqrt()).clamp_(min=0)
        return sum(map(self._load_pass, COLOR_PASSES), background_coverage)

    @cached_property
    def _kernels(self) -> list[Tensor]:
        log_lighting = encode_hdr(self._image * self._exposure / (self._albedo + LIGHTING_FEATURE_OFFSET))
        return build_kernels(self._surface.to(self._device, torch.float32), log_lighting)

    @cached_property
    def _image_noise(self) -> NoiseLevel:
        noisy_image, variance = accumulate_pass(self._sources, NOISY_IMAGE, self._size, None)
        noise = compute_mean_square(noisy_image.sub_(self._image).mul_(self._exposure)).add_(MIN_ENERGY)
        variance *= self._exposure**2
        return NoiseLevel(noise.log(), variance, variance / (variance + MIN_VARIANCE_RATIO * noise))

    def _estimate_surface_pass(self, name: str, converged_pass: ChwArray | None) -> Tensor:
        if converged_pass is not None:
            return load_nonnegative(converged_pass, self._device)
        sample_count = self._sources[0].terms.sample_count
        noise_tolerance = min(SURFACE_NOISE_TOLERANCE / sample_count**2, LIGHT_NOISE_TOLERANCE)
        return accumulate_pass(self._sources, name, self._size, noise_tolerance)[0]

    def _share_image(self, term_names: Sequence[str]) -> None:
        """Store each of `term_names` as its share of the image, divided by its color pass if it has one."""
        total = torch.zeros_like(self._image)
        for name in term_names:
            total += (term := self._estimate_term(name))
            self._store_pass(name, term)
        for name in term_names:
            term = (self._load_pass(name) / total).mul_(self._image)
            if color_name := LIGHT_PASS_COLORS.get(name):
                term /= self._load_pass(color_name).clamp(min=MIN_COLOR)
            self._store_pass(name, term)

    def _estimate_term(self, name: str) -> Tensor:
        """Return the denoised term `name` at the exposure of middle gray. A remainder is positive."""
        if name in EMITTED_PASSES:
            return self._load_pass(name) * self._exposure + MIN_EMISSION
        is_remainder, color_name = name in (LOBE_REMAINDER, GROUP_REMAINDER), LIGHT_PASS_COLORS.get(name)
        if not any(source.has_image(name) for source in self._sources):
            return torch.full_like(self._image, MIN_REMAINDER if is_remainder else 0)
        if color_name:
            albedo = self._load_pass(color_name)
        else:  # a volume has no albedo
            albedo = self._image.new_ones(1) if name in LIGHT_PASS_COLORS else self._albedo
        term, variance = accumulate_pass(self._sources, name, self._size, LIGHT_NOISE_TOLERANCE)
        noise = self._image_noise._replace(variance=variance.mul_(self._exposure**2))
        term = filter_image(term.mul_(self._exposure), albedo + DEMODULATION_OFFSET, self._kernels, noise)
        term += MIN_REMAINDER if is_remainder else MIN_LIGHT
        return term.mul_((albedo / FADE_OUT_COLOR).clamp_(max=1)) if color_name else term

    def _store_pass(self, name: str, image: Tensor) -> None:
        [self._passes[name]] = copy_to_memory_map([image.cpu().numpy()], self._temporary_directory)
        release_unused_pages()

    def _load_pass(self, name: str) -> Tensor:
        return torch.from_numpy(self._passes[name]).to(self._device)
