"""The text that tells the user what a scene's latest render has saved, or what a render would save."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import bpy

from ...capture.frame import capture_image
from ...capture.session import CyclesSession
from ...core.render.progress import EtaEstimator, format_duration
from .planning import get_keyframe_request

if TYPE_CHECKING:
    from .sequence import LayerSequence

MIN_REPORTED_SPEED_RATIO = 1.15  # a smaller difference is within the error of the estimate

_lines_by_scene_uid: dict[int, list[str]] = {}


def get_speed_report(scene: bpy.types.Scene) -> list[str]:
    return _lines_by_scene_uid.get(scene.session_uid, [])


def set_speed_report(scene: bpy.types.Scene, lines: Iterable[str]) -> None:
    _lines_by_scene_uid[scene.session_uid] = list(filter(None, lines))


def format_measurement(
    session: CyclesSession, sequence: "LayerSequence", eta_estimators: Sequence[EtaEstimator]
) -> list[str]:
    """Extrapolate the frame that `sequence` has just rendered to the scene's range, for the layers so far."""
    if sequence.eta_estimator.cycles_frame_seconds is None:
        with sequence.eta_estimator.time_full_render():
            capture_image(session, get_keyframe_request(session))
    scene = session.scene
    frame_count = len(range(scene.frame_start, scene.frame_end + 1, scene.frame_step))
    # The guides of skipped frames are rendered too.
    rendered_count = frame_count if sequence.level.is_plain else scene.frame_end - scene.frame_start + 1
    seconds = rendered_count * sum(estimator.estimate_frame_seconds() for estimator in eta_estimators)
    cycles_seconds = frame_count * sum(estimator.cycles_frame_seconds or 0 for estimator in eta_estimators)
    lines = [
        _format_speedup(cycles_seconds / seconds),
        f"{frame_count} frames: {format_duration(seconds)}",
        f"With Cycles: {format_duration(cycles_seconds)}",
    ]
    if sequence.planner:
        lines += [sequence.level.format_summary(), f"Reason: {sequence.planner.choice.reason}"]
    return lines


def _format_speedup(speedup: float) -> str:
    if speedup > MIN_REPORTED_SPEED_RATIO:
        return f"{speedup:.1f} times faster than Cycles"
    if speedup < 1 / MIN_REPORTED_SPEED_RATIO:
        return f"{1 / speedup:.1f} times slower than Cycles"
    return "About as fast as Cycles"
