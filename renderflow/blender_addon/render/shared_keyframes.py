"""Find the keyframe cache's entry for the session's current frame."""

import math
from dataclasses import replace
from pathlib import Path

import bpy

from ...capture.frame import capture_frame
from ...capture.overrides import override_properties
from ...capture.session import HAS_DENOISER, CyclesSession
from ...core.common.frame import ChwArray
from ...core.common.render_request import GUIDE_SAMPLE_DIVISOR
from ...core.pipeline import Pipeline
from ...core.render.disk_cache import copy_to_memory_map, evict_frames_before
from ...core.render.keyframe_cache import KeyframeCacheEntry, StoredRequest
from ...core.render.sampling_level import SamplingLevel
from .planning import get_guide_request, get_keyframe_request

# Name prefixes of the `scene.cycles` properties that can change a keyframe without changing its guide.
KEYFRAME_SETTING_PREFIXES = ("use_adaptive_sampling", "adaptive_", "time_limit", "denoising_")


class SharedKeyframes:
    """The keyframe cache in `directory`. Each entry is validated by the raw guide of its frame."""

    def __init__(self, directory: Path, pipeline: Pipeline) -> None:
        self._directory, self._pipeline = directory, pipeline
        self._raw_guides: dict[int, tuple[ChwArray, SamplingLevel]] = {}

    def add_guide(self, session: CyclesSession, level: SamplingLevel) -> None:
        """Keep the session's latest render, the guide at `level`, in case its frame becomes a keyframe."""
        [raw_guide] = copy_to_memory_map([session.read_noisy_image()], bpy.app.tempdir)
        self._raw_guides[session.scene.frame_current] = raw_guide, level

    def evict_before(self, frame_number: int) -> None:
        evict_frames_before(self._raw_guides, frame_number)

    def open_entry(self, session: CyclesSession) -> KeyframeCacheEntry | None:
        """Return the current frame's entry, migrated if necessary, or None if its guide has not been added."""
        frame_number = session.scene.frame_current
        if frame_number not in self._raw_guides:
            return None
        raw_guide, level = self._raw_guides.pop(frame_number)
        entry = KeyframeCacheEntry(self._directory, frame_number, self._build_settings_key(session), raw_guide)
        if entry.needs_migration():
            entry.migrate(_render_standalone_guide(session, level))
        return entry

    def _build_settings_key(self, session: CyclesSession) -> str:
        """Serialize the settings that affect a keyframe but not its guide.

        The string is hashed into the cache entry's file name, so a change to its format invalidates existing caches.
        """
        scene, request = session.scene, get_keyframe_request(session)
        property_names = sorted(scene.cycles.bl_rna.properties.keys())
        blend_name = Path(bpy.data.filepath).name
        settings = [
            (blend_name, scene.name, session.layer_name, bpy.app.version_string, StoredRequest(request)),
            [getattr(scene.cycles, name) for name in property_names if name.startswith(KEYFRAME_SETTING_PREFIXES)],
            HAS_DENOISER or self._pipeline.checksum,  # without OIDN, the network denoises the keyframe
        ]
        return repr(settings)


def _render_standalone_guide(session: CyclesSession, level: SamplingLevel) -> ChwArray:
    """Return the current frame's (4, H, W) raw guide, as format-1 keyframe files hold it.

    That guide has the default share of the samples and a sample pattern of its own, and Cycles derives an automatic
    minimum from its scaled threshold.
    """
    request = get_guide_request(session, replace(level, guide_divisor=GUIDE_SAMPLE_DIVISOR))
    cycles, scale = session.scene.cycles, request.sample_budget_scale
    sampling_limits = {
        "adaptive_threshold": cycles.adaptive_threshold / math.sqrt(scale),
        "adaptive_min_samples": math.ceil(cycles.adaptive_min_samples * scale),
        "time_limit": cycles.time_limit * scale,
    }
    with (
        override_properties(lambda: session, pattern_sample_count=0),
        override_properties(lambda: session.scene.cycles, **sampling_limits),
    ):
        capture_frame(session, replace(request, sample_budget_scale=1.0), with_world=False, with_motion=False)
    return session.read_noisy_image()
