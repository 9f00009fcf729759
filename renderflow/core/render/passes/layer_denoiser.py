"""Denoise one view layer of existing Cycles renders: Combined with the networks, and then its passes."""

from collections.abc import Mapping

import torch

from ....errors import RenderFlowError
from ...common.color import to_finite_tensor
from ...common.color_space import ColorSpace
from ...common.frame import ALPHA, RGB, ChwArray
from ...common.refinement import replace_alpha, restore_sparks
from ...pipeline import Pipeline
from ..compact_pipeline import CompactPipeline
from ..timeline import TemporalWindow
from .cycles_frame import build_cycles_frame
from .names import COMBINED, EMISSION, NOISY_IMAGE, is_filtered_pass
from .pass_filter import PassFilter
from .terms import load_nonnegative


class LayerDenoiser:
    """Each frame is a guide, and there are no keyframes. Frames must be denoised in ascending order."""

    def __init__(self, pipeline: Pipeline) -> None:
        if not isinstance(pipeline.backend, CompactPipeline):
            raise RenderFlowError("denoising requires a `compact` model, got a `wan` model")
        self._renderer, self._pass_filter = pipeline.create_sequence_renderer(), PassFilter(pipeline.device)

    def add_frame(
        self, frame_number: int, passes: Mapping[str, ChwArray], sample_count: int, color_space: ColorSpace
    ) -> None:
        """Add the (C, H, W) `passes` of a frame, by standard name."""
        frame = build_cycles_frame(passes, sample_count, color_space)
        self._renderer.add_guide(frame_number, frame)
        noisy_image = passes[NOISY_IMAGE if NOISY_IMAGE in passes else COMBINED]
        filtered_passes = ((name, passes[name]) for name in passes if is_filtered_pass(name))
        self._pass_filter.add_guide(frame_number, frame, noisy_image, filtered_passes)

    def denoise_frame(self, window: TemporalWindow, passes: Mapping[str, ChwArray]) -> dict[str, ChwArray]:
        """Return the RGB of each of the frame's `passes` that changes. Alpha stays Cycles' own, as the mattes do."""
        self._renderer.evict_before(window)
        self._pass_filter.evict_before(window)
        image, combined = torch.from_numpy(self._renderer.render(window)), to_finite_tensor(passes[COMBINED])
        emission = load_nonnegative(passes[EMISSION]) if EMISSION in passes else None
        if len(combined) == len(image):  # without an Emission pass, only Combined shows what glows in empty pixels
            image = replace_alpha(image, combined[ALPHA], combined[RGB].clamp(min=0) if emission is None else emission)
        if emission is not None:
            image = restore_sparks(image, emission)
        return {COMBINED: image[RGB].numpy(), **self._pass_filter.filter_passes(window, image.numpy())}
