"""The lines of `render --json`. Their keys are public."""

import json
from pathlib import Path

import bpy

from ...blender_addon.render.final import RenderJobState
from ...blender_addon.render.planning import build_timeline
from ...capture.device_report import DeviceReport
from .scene_options import get_enabled_view_layers


def format_json_plan(
    scene: bpy.types.Scene, frame_range: range, pending_frames: list[int], devices: DeviceReport, *, has_keyframes: bool
) -> str:
    """Return the first line, which describes the job. It lists no keyframes if their interval is measured."""
    timeline = build_timeline(scene, get_enabled_view_layers(scene)[0])
    keyframes = [number for number in frame_range if timeline.get_window(number).previous_keyframe == number]
    plan = {
        "frames": list(frame_range),
        "keyframes": keyframes if has_keyframes else [],
        "finished": sorted(set(frame_range) - set(pending_frames)),
        "fps": scene.render.fps / scene.render.fps_base,
        "view_layers": [layer.name for layer in get_enabled_view_layers(scene)],
        "devices": devices.to_json(),
    }
    return json.dumps(plan)


def format_json_frame(frame_number: int, path: Path, seconds: float, job: RenderJobState | None = None) -> str:
    """Return the line for a frame that `job` has saved."""
    job = job or RenderJobState()
    windows = [sequence.window for sequence in job.sequences.values()]
    line = {
        "frame": frame_number,
        "file": str(path),
        "seconds": seconds,
        "time_left": job.format_time_left(),
        "time_saved": job.format_time_saved(),
        "keyframe": any(window and window.previous_keyframe == window.frame_number for window in windows),
    }
    return json.dumps(line)


def format_json_video(path: Path) -> str:
    """Return the last line of a job that encodes a video."""
    return json.dumps({"video": str(path)})
