"""Denoise the passes of a frame with the renders of its window, and share the final image out among them.

The filter does not depend on the network that made the final image. It works on one pass at a time, and keeps all
others in memory-mapped files.
"""

from collections.abc import Mapping

import torch

from ....models.devices import get_preprocessing_device, run_with_cpu_fallback
from ....models.modules.transfer import encode_hdr
from ...common.color import to_finite_tensor
from ...common.frame import MOTION_CHANNELS, ChwArray, Frame
from ...common.geometry import dot
from ...common.reprojection import PositionMap, build_position_map, compute_camera_motion
from ..base_prediction import dilate_foreground_motion
from ..disk_cache import copy_to_memory_map, evict_frames_before
from ..timeline import TemporalWindow
from .frame_filter import FrameFilter
from .temporal import FrameGeometry
from .terms import NamedPasses, RenderTerms, load_nonnegative, split_render

BACKGROUND_DISTANCE = 1e12  # scene units


class PassFilter:
    """Keeps the raw passes of guides and keyframes in `temporary_directory`, and filters those of one frame."""

    def __init__(self, device: torch.device, temporary_directory: str | None = None) -> None:
        self._device, self._temporary_directory = get_preprocessing_device(device), temporary_directory
        self.guides: dict[int, RenderTerms] = {}
        self.keyframes: dict[int, RenderTerms] = {}  # from `split_render`, with the passes of the guides
        self._geometries: dict[int, FrameGeometry] = {}
        self._previous_positions: PositionMap | None = None

    def add_guide(self, frame_number: int, frame: Frame, noisy_image: ChwArray, passes: NamedPasses) -> None:
        """Add the raw `passes` of a guide. Frames without motion vectors must be added in ascending order."""
        self.guides[frame_number] = split_render(frame, noisy_image, passes, self._temporary_directory)
        gbuffers, positions = frame.gbuffers, build_position_map(frame)
        distance = dot(positions.position, positions.position).sqrt_()
        log_distance = distance.where(distance > 0, BACKGROUND_DISTANCE).clamp_(max=BACKGROUND_DISTANCE).log_()
        albedo = load_nonnegative(gbuffers.diffuse_color + gbuffers.glossy_color + gbuffers.transmission_color)
        surface = torch.cat([encode_hdr(albedo), to_finite_tensor(gbuffers.normal).clamp_(-1, 1), log_distance])
        if gbuffers.motion is None:
            motion = torch.zeros(MOTION_CHANNELS, *frame.size)
            if self._previous_positions and (previous := self._geometries.get(frame_number - 1)):
                compute_camera_motion(self._previous_positions, positions, previous.motion, motion)
            self._previous_positions = positions
        else:
            motion = dilate_foreground_motion(to_finite_tensor(gbuffers.motion), log_distance / 2)
        arrays = copy_to_memory_map([surface.half().numpy(), motion.numpy()], self._temporary_directory)
        self._geometries[frame_number] = FrameGeometry(*map(torch.from_numpy, arrays))

    def filter_passes(
        self, window: TemporalWindow, image: ChwArray, converged_passes: Mapping[str, ChwArray] | None = None
    ) -> dict[str, ChwArray]:
        """Return the (3, H, W) passes of the frame of `window` by standard name, given its final RGB or RGBA `image`.

        The terms of each decomposition are non-negative, and sum to the non-negative part of `image`.
        `converged_passes` are color, emission or environment passes that need no filtering.
        """
        renders = [(number, self.keyframes[number]) for number in window.keyframes if number in self.keyframes]
        renders += [(number, self.guides[number]) for number in window.neighbors]
        renders.sort(key=lambda render: render[0] != window.frame_number)

        def filter_on_device(device: torch.device) -> dict[str, ChwArray]:
            color = load_nonnegative(image, device)
            frame_filter = FrameFilter(window, renders, self._geometries, color, self._temporary_directory)
            return frame_filter.filter_passes(converged_passes or {})

        return run_with_cpu_fallback(filter_on_device, self._device)

    def evict_before(self, window: TemporalWindow) -> None:
        """Release the renders that neither `window` nor a later window needs."""
        for cache in (self.guides, self.keyframes, self._geometries):
            evict_frames_before(cache, window.frame_range.start)
