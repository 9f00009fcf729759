"""`renderflow render --scheduler`: one `render` command per frame range, on a Dask cluster."""

from argparse import Namespace
from collections.abc import Callable
from itertools import groupby
from pathlib import Path
from typing import Any

from ...errors import RenderFlowError
from ...farm import run_commands_on_cluster
from .frame_files import FrameFiles


def _resolve_model(model: str) -> str:
    """Make a local path absolute, and leave a Hugging Face repository name unchanged."""
    return str(Path(model).resolve()) if model and Path(model).exists() else model


# The options that are forwarded to the workers, by argparse destination. A worker has its own working directory.
VALUE_FLAGS: dict[str, tuple[str, Callable[[Any], object]]] = {  # the flag, and the formatter of its value
    "size": ("--size", lambda size: "x".join(map(str, size))),
    "preset": ("--preset", str),
    "guide_samples": ("--guide-samples", str),
    "keyframe_interval": ("--keyframe-interval", str),
    "keyframe_samples": ("--keyframe-samples", str),
    "keyframe_directory": ("--keyframe-directory", Path.resolve),
    "cycles_device": ("--cycles-device", str),
    "device": ("--device", str),
    "model": ("--model", _resolve_model),
}
BOOLEAN_FLAGS = {  # the flag for each value that is not the default
    "still": {True: "--still"},
    "save_passes": {True: "--save-passes"},
    "guide_pass": {True: "--guide-pass"},
    "run_scripts": {True: "--run-scripts"},
    "ignore_scene_errors": {True: "--ignore-scene-errors"},
    "overwrite": {True: "--overwrite"},
    "use_denoiser": {True: "--denoiser", False: "--no-denoiser"},
}


def render_on_farm(options: Namespace, frame_files: FrameFiles, frame_numbers: list[int]) -> None:
    """Render the ascending `frame_numbers` on the cluster, and verify that the files have this job's fingerprint."""
    shared_arguments = [
        "render",
        str(options.scene.resolve()),
        f"--output={frame_files.directory.resolve()}",
        f"--format={frame_files.file_format}",
        *build_forwarded_flags(options),
    ]
    # Counted from frame 1, as stretches are, so that two tasks do not measure the same stretch.
    chunks = [list(chunk) for _, chunk in groupby(frame_numbers, lambda number: (number - 1) // options.task_frames)]
    commands = [[*shared_arguments, f"--frames={chunk[0]}-{chunk[-1]}"] for chunk in chunks]
    for task_output in run_commands_on_cluster(options.scheduler, commands):
        print(task_output, end="", flush=True)
    if unfinished_frames := frame_files.find_unfinished(frame_numbers):
        raise RenderFlowError(
            f"{frame_files.get_path(unfinished_frames[0])} is missing or has another job's fingerprint: the workers"
            " need the same paths and versions as this machine, and the scene must not change during the render"
        )


def build_forwarded_flags(options: Namespace) -> list[str]:
    """Return the flags that reproduce `options` on a worker."""
    flags = []
    for destination, (flag, format_value) in VALUE_FLAGS.items():
        if (value := getattr(options, destination)) is not None:
            flags.append(f"{flag}={format_value(value)}")
    for destination, flags_by_value in BOOLEAN_FLAGS.items():
        if (value := getattr(options, destination)) in flags_by_value:
            flags.append(flags_by_value[value])
    return flags
