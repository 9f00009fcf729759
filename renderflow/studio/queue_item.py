"""A shot in the render queue. Each is stored in a directory of its own, so two windows cannot lose each other's."""

import json
import os
import secrets
import time
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from ..errors import print_warning_once
from ..files import write_atomically
from ..outputs.file_names import CYCLES_SUFFIX, format_frame_number
from .shot_settings import ShotSettings

READY, WAITING, RENDERING, STOPPED, DONE = "Ready", "Waiting", "Rendering", "Stopped", "Done"
OVERWRITE_FLAG = "--overwrite"
ITEM_FILE_NAME = "shot.json"
VIEW_LUT_FILE_NAME = "view_lut.png"


def get_output_directory(input_path: Path) -> Path:
    """Return the default directory, beside a .blend file or a photo, to which the Studio writes its results."""
    return input_path.with_name(f"{input_path.stem}_renderflow")


@dataclass
class RenderProgress:
    """What `render --json` has reported. The field names are stored keys."""

    frame_numbers: list[int] = field(default_factory=list)
    keyframes: set[int] = field(default_factory=set)
    finished_frames: set[int] = field(default_factory=set)
    view_layers: list[str] = field(default_factory=list)
    fps: float = 24
    devices: str = ""  # for display, with any warnings
    time_saved: str = ""
    video_path: str = ""

    def __post_init__(self) -> None:
        self.keyframes, self.finished_frames = set(self.keyframes), set(self.finished_frames)  # JSON has lists


@dataclass(eq=False)
class RenderQueueItem:
    """One shot. `state_directory` holds its stored fields, its view transform and its frames from Cycles."""

    blend_path: Path
    state_directory: Path
    settings: ShotSettings = field(default_factory=ShotSettings)
    status: str = READY  # or another of the constants, or an error message
    rendered_settings: ShotSettings = field(default_factory=ShotSettings)  # those of the frames in `progress`
    progress: RenderProgress = field(default_factory=RenderProgress)
    time_left: str = ""
    overwrite: bool = False  # whether the user has agreed that the next run replaces the files of another job
    revision: int = 0  # increases whenever a file that the player has read may have changed

    @property
    def is_scheduled(self) -> bool:
        return self.status in (WAITING, RENDERING)

    @property
    def view_lut_path(self) -> Path:
        return self.state_directory / VIEW_LUT_FILE_NAME

    def resolve_output_directory(self, settings: ShotSettings) -> Path:
        if not settings.output:
            return get_output_directory(self.blend_path)
        return self.blend_path.parent / os.path.expanduser(settings.output.removeprefix("//"))  # Blender's notation

    def get_frame_path(self, frame_number: int) -> Path:
        settings = self.rendered_settings
        return self.resolve_output_directory(settings) / f"{format_frame_number(frame_number)}.{settings.format}"

    def get_cycles_path(self, frame_number: int) -> Path:
        return self.state_directory / f"{format_frame_number(frame_number)}{CYCLES_SUFFIX}"

    def build_render_arguments(self) -> list[str]:
        """Return the arguments of the `renderflow` command that renders this shot."""
        settings = replace(self.settings, output=str(self.resolve_output_directory(self.settings)))
        flags = [*settings.build_flags(), "--json", f"--view-lut={self.view_lut_path}"]
        flags += ["--guide-pass"] if settings.format == "exr" else []
        return ["render", str(self.blend_path), *flags, *([OVERWRITE_FLAG] if self.overwrite else [])]

    def build_cycles_arguments(self, frame_number: int) -> list[str]:
        """Return the arguments of the command that renders a frame with Cycles, into `state_directory`."""
        settings = replace(
            self.rendered_settings, output=str(self.state_directory), format="exr", frames=str(frame_number)
        )
        return ["render", str(self.blend_path), *settings.build_flags(), "--cycles", OVERWRITE_FLAG]

    def apply_report(self, report: dict[str, Any]) -> None:
        """Update `progress` from a line of `render --json`: the plan, then each frame, then any video."""
        progress = self.progress
        if "frames" in report:
            self.rendered_settings, self.revision = self.settings, self.revision + 1
            finished_frames = set(report["finished"])
            self.progress = RenderProgress(
                report["frames"],
                set(report["keyframes"]) | (progress.keyframes & finished_frames),
                finished_frames,
                report["view_layers"],
                report["fps"],
                _format_devices(report["devices"]),
                progress.time_saved if finished_frames else "",
            )
        elif "frame" in report:
            progress.finished_frames.add(report["frame"])
            (progress.keyframes.add if report["keyframe"] else progress.keyframes.discard)(report["frame"])
            progress.time_saved, self.time_left = report.get("time_saved", ""), report["time_left"]
        elif "video" in report:
            progress.video_path = report["video"]

    def save(self) -> None:
        """Store the item. A shot that has been started is stored as stopped, so that no later window starts it."""
        fields = {
            "blend_path": str(self.blend_path),
            "status": STOPPED if self.is_scheduled else self.status,
            "settings": asdict(self.settings),
            "rendered_settings": asdict(self.rendered_settings),
            "progress": asdict(self.progress),
        }
        with write_atomically(self.state_directory / ITEM_FILE_NAME) as staging_path:
            staging_path.write_text(json.dumps(fields, default=sorted), encoding="utf-8")


def create_item(blend_path: Path, queue_directory: Path) -> RenderQueueItem:
    """Return a new item, whose directory sorts after those of the earlier items."""
    return RenderQueueItem(blend_path, queue_directory / f"{time.time_ns()}-{secrets.token_hex(4)}")


def load_items(queue_directory: Path) -> list[RenderQueueItem]:
    """Read the stored items in the order of their creation. A damaged one is reported, skipped and left in place."""
    items = []
    for path in sorted(queue_directory.glob(f"*/{ITEM_FILE_NAME}")):
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            item = RenderQueueItem(Path(fields["blend_path"]), path.parent, status=fields["status"])
            item.settings = ShotSettings(**fields["settings"])
            item.rendered_settings = ShotSettings(**fields["rendered_settings"])
            item.progress = RenderProgress(**fields["progress"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            print_warning_once(f"skipping the queued shot {path}, which is unreadable ({error})")
        else:
            items.append(item)
    return items


def _format_devices(devices: dict[str, Any]) -> str:
    """Format the "devices" of the plan as one line, followed by one line per warning."""
    labels = [f"{part.capitalize()}: {devices[part]}" for part in ("cycles", "denoiser", "network") if devices[part]]
    return "\n".join([", ".join(labels), *devices["warnings"]])
