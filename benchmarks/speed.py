"""Time and peak memory of each feature through each interface, against Cycles + OIDN. Prints Markdown tables.

    python benchmarks/speed.py SCENE.blend PHOTO [--sizes 256x256 1920x1080 3840x2160] [--features still animation ...]

The `device` feature needs a CUDA GPU, and runs only on request. For the viewport, see `viewport_speed.py`.
"""

import argparse
import json
import os
import tempfile
from functools import partial
from pathlib import Path
from statistics import mean, median
from unittest.mock import patch

import numpy as np
import timed_networks
import timed_photos
import timed_renders
from markdown_tables import print_header, print_row
from PIL import Image
from timed_renders import KEYFRAME_INTERVAL, KEYFRAME_SAMPLE_FACTOR
from timing import ProcessMeasurement, measure_command, measure_in_subprocess

from build_addon import build_extension
from renderflow.cli.arguments.value_types import parse_resolution

REPEAT_COUNT = 3
HELP_REPEAT_COUNT = 5
SINGLE_RUN_PIXEL_COUNT = 3_000_000  # an image of this size or larger is timed once


def format_cell(measurement: ProcessMeasurement, seconds: float | None = None) -> str:
    """Format `seconds` (default: the subprocess's result) with the subprocess's peak memory."""
    return f"{measurement.result if seconds is None else seconds:.2f} s, {measurement.peak_gigabytes:.1f} GB"


def format_wall_time_cell(measurement: ProcessMeasurement) -> str:
    return format_cell(measurement, measurement.wall_seconds)


def get_repeat_count(size: str) -> int:
    width, height = parse_resolution(size)
    return REPEAT_COUNT if width * height < SINGLE_RUN_PIXEL_COUNT else 0


def measure_render_command(options: argparse.Namespace, size: str, *flags: object) -> ProcessMeasurement:
    with tempfile.TemporaryDirectory() as output_directory:
        shared_flags = "-o", output_directory, "--size", size, "--guide-samples", options.samples
        return measure_command("render", options.scene, *shared_flags, *flags)


def benchmark_still(options: argparse.Namespace) -> None:
    """Time one frame. The library's rows are preprocessing and inference, also as a fraction of OIDN's time."""
    print_header("Size", "Still", "Time, peak memory")
    for size in options.sizes:
        repeat_count = get_repeat_count(size)
        measure_still = partial(
            measure_in_subprocess, timed_renders.time_still, options.scene, size, options.samples, repeat_count
        )
        raw_cycles, denoised_cycles = measure_still("CYCLES", False), measure_still("CYCLES", True)
        oidn_seconds = denoised_cycles.result - raw_cycles.result
        print_row(size, "Cycles", format_cell(raw_cycles))
        print_row(size, "Cycles + OIDN", format_cell(denoised_cycles))
        print_row(size, "Add-on, denoised guide", format_cell(measure_still("RENDERFLOW", True)))
        print_row(size, "Add-on, raw guide", format_cell(measure_still("RENDERFLOW", False)))
        command = measure_render_command(options, size, "--frames=1", "--still")
        print_row(size, "Command line, with start-up", format_wall_time_cell(command))
        library = measure_in_subprocess(timed_renders.time_library, options.scene, size, repeat_count)
        for name, seconds in library.result.items():
            print_row(size, f"Library, {name}", f"{seconds:.2f} s, {seconds / oidn_seconds:.2f} of OIDN")


def benchmark_animation(options: argparse.Namespace) -> None:
    """Time a frame of a sequence, averaged over one keyframe interval after the first frame."""
    print_header(
        "Size", "Cycles + OIDN, a keyframe", "Add-on, a frame", "Of that, outside Cycles", "Command line, a frame"
    )
    keyframe_sample_count = KEYFRAME_SAMPLE_FACTOR * options.samples
    flags = (
        f"--frames=0-{KEYFRAME_INTERVAL}",
        f"--keyframe-interval={KEYFRAME_INTERVAL}",
        f"--keyframe-samples={keyframe_sample_count}",
    )
    for size in options.sizes:
        baseline = measure_in_subprocess(
            timed_renders.time_still, options.scene, size, keyframe_sample_count, get_repeat_count(size), "CYCLES", True
        )
        addon = measure_in_subprocess(timed_renders.time_animation, options.scene, size, options.samples)
        addon_seconds, overhead_seconds = addon.result
        command = measure_render_command(options, size, *flags, "--json")
        command_seconds = mean(json.loads(line)["seconds"] for line in command.result[-KEYFRAME_INTERVAL:])
        print_row(
            size,
            format_cell(baseline),
            format_cell(addon, addon_seconds),
            f"{overhead_seconds:.2f} s",
            format_cell(command, command_seconds),
        )


def benchmark_photos(options: argparse.Namespace) -> None:
    """Time each photo command, on the photo tiled to each size."""
    print_header("Size", "Job", "Command line", "Add-on, first use", "Library, `run` alone")
    pixels = np.array(Image.open(options.photo).convert("RGB"))
    for size in options.sizes:
        width, height = parse_resolution(size)
        tiled_pixels = np.pad(pixels, ((0, height), (0, width), (0, 0)), "wrap")[:height, :width]
        with tempfile.TemporaryDirectory() as directory:
            photo_path = f"{directory}/photo.jpg"
            Image.fromarray(tiled_pixels).save(photo_path, quality=92)
            flags_by_command = {
                "pbr": ["-o", directory],
                "decompose": ["-o", directory],
                "relight": ["-o", f"{directory}/relit.png", "--light", timed_photos.LIGHT_PROMPT],
            }
            for command_name, flags in flags_by_command.items():
                command = measure_command(command_name, photo_path, *flags)
                addon = measure_in_subprocess(timed_photos.time_addon_operator, command_name, photo_path)
                library = measure_in_subprocess(timed_photos.time_library_call, command_name, photo_path)
                cells = format_wall_time_cell(command), format_cell(addon), format_cell(library)
                print_row(size, f"`{command_name}`", *cells)


def benchmark_scaling(options: argparse.Namespace) -> None:
    """Compare the times at two pixel counts, and at two frame counts, that differ by a factor of ten."""
    print_header("Ten times the", "Small", "Large", "Ratio")
    small, large = (
        measure_in_subprocess(timed_renders.time_library, options.scene, size, REPEAT_COUNT)
        for size in ("608x342", "1920x1080")
    )
    for name, small_seconds in small.result.items():
        large_seconds = large.result[name]
        cells = format_cell(small, small_seconds), format_cell(large, large_seconds)
        print_row(f"Pixels: library, {name}", *cells, f"{large_seconds / small_seconds:.1f}")
    small, large = (
        measure_render_command(options, "128x72", f"--frames=1-{frame_count}", "--keyframe-samples=8", "--no-denoiser")
        for frame_count in (16, 160)
    )
    cells = format_wall_time_cell(small), format_wall_time_cell(large)
    print_row("Frames: command line, 16 and 160", *cells, f"{large.wall_seconds / small.wall_seconds:.1f}")


def benchmark_startup(options: argparse.Namespace) -> None:
    """Time `--help`, and enabling the extension in a new Blender profile."""
    print_header("Start-up", "Seconds")
    help_seconds = median(measure_command("--help").wall_seconds for _ in range(HELP_REPEAT_COUNT))
    print_row("`renderflow --help`", f"{help_seconds:.2f}")
    with (
        tempfile.TemporaryDirectory() as profile_directory,
        patch.dict(os.environ, BLENDER_USER_RESOURCES=profile_directory),
    ):
        zip_path = build_extension(Path(profile_directory))
        enable_seconds = measure_in_subprocess(timed_renders.time_extension_enable, str(zip_path)).result
    print_row("Enabling the extension, the first time", f"{enable_seconds:.2f}")


def benchmark_device(options: argparse.Namespace) -> None:
    """Time the networks on a CUDA device, without transfers."""
    print_header("Size", "Arrays on the device", "A frame, peak memory")
    compact_timers = timed_networks.time_still, timed_networks.time_keyframe_adapter
    timers_by_size = {"512x512": (*compact_timers, timed_networks.time_wan), "1920x1080": compact_timers}
    for size, timers in timers_by_size.items():
        with tempfile.TemporaryDirectory() as directory:
            passes_path = f"{directory}/passes.exr"
            measure_in_subprocess(timed_renders.save_passes, options.scene, size, passes_path)
            for timer in timers:
                for name, (seconds, peak_gigabytes) in measure_in_subprocess(timer, passes_path).result.items():
                    print_row(size, name, f"{1000 * seconds:.1f} ms, {peak_gigabytes:.1f} GB")


DEFAULT_BENCHMARKS = {
    "still": benchmark_still,
    "animation": benchmark_animation,
    "photos": benchmark_photos,
    "scaling": benchmark_scaling,
    "startup": benchmark_startup,
}
BENCHMARKS = {**DEFAULT_BENCHMARKS, "device": benchmark_device}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scene")
    parser.add_argument("photo")
    parser.add_argument("--sizes", nargs="+", default=["256x256", "1920x1080", "3840x2160"])
    parser.add_argument("--features", nargs="+", choices=BENCHMARKS, default=list(DEFAULT_BENCHMARKS))
    parser.add_argument("--samples", type=int, default=1, help="guide sample count")
    options = parser.parse_args()
    for name in options.features:
        BENCHMARKS[name](options)


if __name__ == "__main__":
    main()
