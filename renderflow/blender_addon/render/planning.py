"""Derive sample counts, the keyframe timeline and Cycles render requests from a scene's settings."""

from dataclasses import replace

import bpy

from ...capture.session import HAS_DENOISER, CyclesSession
from ...capture.timeline import find_camera_cuts, find_unbaked_simulations, get_marked_keyframes
from ...core.common.render_request import (
    RenderRequest,
    build_guide_request,
    build_keyframe_request,
    get_default_guide_samples,
)
from ...core.render.sampling_level import DEFAULT_LEVEL, PLAIN_LEVEL, PRESET_LEVELS, SamplingLevel
from ...core.render.timeline import Timeline


def set_guide_samples(scene: bpy.types.Scene, sample_count: int) -> None:
    """Set a fixed sample count for the guide, in place of the automatic one. 0 selects paper mode."""
    scene.renderflow.auto_guide_samples = False
    scene.renderflow.guide_samples = sample_count


def get_keyframe_samples(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> int:
    """Return a keyframe's sample count: RenderFlow's setting if nonzero, else Cycles' count for `view_layer`."""
    scene_samples = scene.cycles.samples
    layer_samples = view_layer.samples or scene_samples
    samples_by_mode = {"USE": layer_samples, "BOUNDED": min(layer_samples, scene_samples), "IGNORE": scene_samples}
    return int(scene.renderflow.keyframe_samples or samples_by_mode[scene.cycles.use_layer_samples])


def get_guide_samples(
    scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer, level: SamplingLevel | None = None
) -> int:
    """Return the guide's sample count at `level`, by default the preset's. It is 0 in paper mode."""
    if not scene.renderflow.auto_guide_samples:
        return int(scene.renderflow.guide_samples)
    guide_divisor = (level or _get_preset_level(scene)).guide_divisor
    return get_default_guide_samples(get_keyframe_samples(scene, view_layer), guide_divisor)


def should_denoise_guide(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> bool:
    """Return whether there is a guide, and OpenImageDenoise is both available and enabled for it."""
    return bool(HAS_DENOISER and scene.renderflow.use_denoiser and get_guide_samples(scene, view_layer))


def get_fixed_level(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> SamplingLevel | None:
    """Return the level that the preset and the user's own settings prescribe, or None if it must be measured.

    A level has no keyframes unless they have more samples than the guides.
    """
    settings, level = scene.renderflow, _get_preset_level(scene)
    is_automatic = settings.auto_guide_samples and settings.auto_keyframe_interval
    if is_automatic and settings.preset not in PRESET_LEVELS and should_denoise_guide(scene, view_layer):
        return None
    keyframe_interval = level.keyframe_interval if settings.auto_keyframe_interval else settings.keyframe_interval
    if get_keyframe_samples(scene, view_layer) <= get_guide_samples(scene, view_layer):
        keyframe_interval = 0
    # With the scene's unscaled noise threshold or time limit, a guide could take as long as a keyframe.
    scales_limits = settings.auto_guide_samples and keyframe_interval > 0
    return replace(level, keyframe_interval=keyframe_interval, scales_limits=scales_limits)


def _get_preset_level(scene: bpy.types.Scene) -> SamplingLevel:
    return PRESET_LEVELS.get(scene.renderflow.preset, DEFAULT_LEVEL)


def build_timeline(scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> Timeline:
    """Build the scene's timeline. It has no keyframes if its level must be measured."""
    level = get_fixed_level(scene, view_layer)
    return Timeline(level.keyframe_interval if level else 0, get_marked_keyframes(scene), find_camera_cuts(scene))


def find_live_simulations(scene: bpy.types.Scene) -> list[str]:
    """Return the names of the simulations that run during the render: none if the user declares them all baked."""
    return [] if scene.renderflow.has_baked_simulations else find_unbaked_simulations(scene)


def get_guide_request(session: CyclesSession, level: SamplingLevel | None = None) -> RenderRequest:
    """Return the request for the guide of the session's current frame, or for its G-buffers in paper mode.

    `level` is that of a sequence. Without it, the guide keeps the scene's noise threshold and time limit.
    """
    scene, view_layer = session.scene, session.depsgraph.view_layer_eval
    request = build_guide_request(
        get_guide_samples(scene, view_layer, level),
        scene.cycles.seed,
        scene.frame_current,
        denoise=should_denoise_guide(scene, view_layer),
    )
    if level and level.is_plain and not scene.cycles.use_animated_seed:
        return replace(request, seed=scene.cycles.seed)  # static noise, as with Cycles
    return replace(request, sample_budget_scale=1 / level.guide_divisor) if level and level.scales_limits else request


def get_still_request(session: CyclesSession) -> RenderRequest:
    """Return the request for a single frame. Except in a draft, an automatic guide takes Cycles' own samples."""
    settings = session.scene.renderflow
    if not settings.auto_guide_samples:
        return get_guide_request(session)
    return get_guide_request(session, DEFAULT_LEVEL if settings.preset == "DRAFT" else PLAIN_LEVEL)


def get_pattern_sample_count(session: CyclesSession) -> int:
    """Return the size of the sample pattern that the renders of a sequence share, or 0 for none."""
    scene, view_layer = session.scene, session.depsgraph.view_layer_eval
    level = get_fixed_level(scene, view_layer)
    has_guides_and_keyframes = level is None or (level.keyframe_interval and get_guide_samples(scene, view_layer))
    return get_keyframe_samples(scene, view_layer) if has_guides_and_keyframes else 0


def get_keyframe_request(session: CyclesSession) -> RenderRequest:
    """Return the request for a keyframe at the session's current frame."""
    scene = session.scene
    sample_count = get_keyframe_samples(scene, session.depsgraph.view_layer_eval)
    return build_keyframe_request(sample_count, scene.cycles.seed, scene.frame_current)
