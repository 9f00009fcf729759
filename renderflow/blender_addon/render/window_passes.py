"""Feed a session's renders to the pass filter, keep the data passes of keyframes, and write the render result."""

from collections.abc import Mapping

import bpy
import numpy as np
import torch

from ...capture.passes import get_internal_passes, get_user_passes, has_light_passes, has_shadow_catcher
from ...capture.session import CORRECTION_PASS, CyclesSession
from ...core.common.frame import RGB, ChwArray, Frame
from ...core.render.disk_cache import copy_to_memory_map, evict_frames_before
from ...core.render.keyframe_cache import KeyframeCacheEntry
from ...core.render.passes.names import get_standard_name, is_filtered_pass
from ...core.render.passes.pass_filter import PassFilter
from ...core.render.passes.terms import NamedPasses, RenderTerms, split_render
from ...core.render.timeline import TemporalWindow
from .mattes import Mattes
from .planning import should_denoise_guide

# Name prefixes of the unfiltered passes that more samples change. Depth, Position and the indices take one sample, and
# `capture_mattes` renders the mattes and AOVs.
SAMPLED_PASS_PREFIXES = ("Normal", "UV", "Noisy ", "Denoising ", "Debug Sample", "Volume Scatter", "Volume Transmit")
DATA_PREFIX = "data/"  # of an unfiltered pass in the keyframe cache


class WindowPasses:
    """The output passes of one view layer that depend on more than the frame's guide. Without any, it does nothing."""

    def __init__(self, device: torch.device) -> None:
        self._filter = PassFilter(device, bpy.app.tempdir)
        self._keyframe_data: dict[int, dict[str, ChwArray]] = {}

    def add_guide(self, session: CyclesSession, frame: Frame) -> None:
        """Add the session's latest render, from which `frame` was captured, as the guide of its current frame."""
        if _list_filtered_passes(session):
            frame_number = session.scene.frame_current
            self._filter.add_guide(frame_number, frame, session.read_noisy_image(), _read_filtered_passes(session))

    def discard_guide(self, frame_number: int) -> None:
        """Forget the guide of `frame_number`, whose passes then go unfiltered."""
        self._filter.guides.pop(frame_number, None)

    def add_keyframe(self, session: CyclesSession, frame: Frame, cache_entry: KeyframeCacheEntry | None) -> None:
        """Add the session's latest render as the keyframe of its current frame, and save it to `cache_entry`."""
        arrays = {DATA_PREFIX + name: session.read_pass(name) for name in _list_sampled_passes(session)}
        if filters_keyframes(session):
            passes = _read_filtered_passes(session)
            arrays |= split_render(frame, session.read_noisy_image(), passes, bpy.app.tempdir).to_arrays()
        if cache_entry and arrays:
            cache_entry.save_passes(_build_passes_key(session), arrays)
        self._add_keyframe_arrays(session, arrays)

    def load_keyframe(self, session: CyclesSession, cache_entry: KeyframeCacheEntry) -> bool:
        """Add the passes that are saved in `cache_entry`. Return False if the keyframe must be rendered for them."""
        if not (filters_keyframes(session) or _list_sampled_passes(session)):
            return True
        arrays = cache_entry.load_passes(_build_passes_key(session))
        if arrays is not None:
            self._add_keyframe_arrays(session, arrays)
        return arrays is not None

    def write_result(
        self,
        session: CyclesSession,
        window: TemporalWindow,
        image: ChwArray,
        guide_passes: Mapping[str, ChwArray],
        mattes: Mattes,
    ) -> None:
        """Write the render result of `window`, from the network's (4, H, W) `image` and the unfiltered passes."""
        image, passes = mattes.refine_image(image), dict(guide_passes)
        if window.frame_number in window.keyframes:
            passes |= self._keyframe_data.get(window.frame_number, {})
        if window.frame_number in self._filter.guides:
            if mattes.alpha is not None and mattes.emission is not None:
                # No light pass can hold the color that denoising spreads to a pixel without a surface.
                image[RGB] = np.where(mattes.alpha > 0, image[RGB], np.maximum(mattes.emission, 0))
            converged_passes = {get_standard_name(name): pixels for name, pixels in mattes.shading_passes.items()}
            filtered_passes = self._filter.filter_passes(window, image, converged_passes)
            passes |= {name: filtered_passes[get_standard_name(name)] for name in _list_filtered_passes(session)}
            if has_light_passes(session.depsgraph.view_layer):
                passes[CORRECTION_PASS] = np.minimum(image[RGB], 0)  # the passes share out only what is positive
        session.write_result({**passes, **mattes.passes, "Combined": image})

    def evict_before(self, window: TemporalWindow) -> None:
        """Release what neither `window` nor a later window needs."""
        self._filter.evict_before(window)
        evict_frames_before(self._keyframe_data, window.frame_range.start)

    def _add_keyframe_arrays(self, session: CyclesSession, arrays: dict[str, ChwArray]) -> None:
        frame_number = session.scene.frame_current
        arrays = dict(zip(arrays, copy_to_memory_map(list(arrays.values()), bpy.app.tempdir), strict=True))
        self._keyframe_data[frame_number] = {name: arrays[DATA_PREFIX + name] for name in _list_sampled_passes(session)}
        if filters_keyframes(session):
            self._filter.keyframes[frame_number] = RenderTerms.from_arrays(arrays)


def filters_keyframes(session: CyclesSession) -> bool:
    """Return whether the pass filter takes keyframes, which must then be rendered with the noisy pass.

    That pass would corrupt the shadow catchers of guides that are not denoised.
    """
    return bool(_list_filtered_passes(session)) and (
        should_denoise_guide(session.scene, session.depsgraph.view_layer_eval)
        or not has_shadow_catcher(session.depsgraph)
    )


def _list_filtered_passes(session: CyclesSession) -> list[str]:
    return sorted(filter(is_filtered_pass, get_user_passes(session.depsgraph.scene, session.depsgraph.view_layer)))


def _list_sampled_passes(session: CyclesSession) -> list[str]:
    scene, view_layer = session.depsgraph.scene, session.depsgraph.view_layer
    pass_names = get_user_passes(scene, view_layer) - get_internal_passes(scene, view_layer)
    return sorted(name for name in pass_names if name.startswith(SAMPLED_PASS_PREFIXES) and session.has_pass(name))


def _read_filtered_passes(session: CyclesSession) -> NamedPasses:
    return ((name, session.read_pass(name)) for name in _list_filtered_passes(session))


def _build_passes_key(session: CyclesSession) -> str:
    """Serialize what a keyframe's passes depend on, but its guide's image does not."""
    depsgraph = session.depsgraph
    world = depsgraph.scene.world
    group_members = sorted((member.name_full, member.lightgroup) for member in depsgraph.objects if member.lightgroup)
    ambient_occlusion_distance = world and world.light_settings.distance
    pass_names = _list_filtered_passes(session), _list_sampled_passes(session)
    return repr((pass_names, group_members, world and world.lightgroup, ambient_occlusion_distance))
