"""`renderflow render --cycles`: Cycles' own frames, to compare with."""

import time
from argparse import Namespace

import bpy

from ...capture.blend_files import get_output_size, read_render_result
from ...capture.color_management import get_working_space
from ...capture.console import suppress_blender_output
from ...capture.device_report import build_device_report
from ...capture.fingerprint import list_external_files
from ...exporters.exr import write_combined
from ...exporters.shaded_files import is_legacy_combined_image
from ...outputs.file_names import CYCLES_SUFFIX, format_frame_number
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin
from .output_path import get_named_format
from .reports import format_json_frame, format_json_plan
from .scene_renderer import check_scene, open_scene_renderer, select_cycles


def render_with_cycles(options: Namespace, scene: bpy.types.Scene, frame_range: range) -> None:
    """Write `NNNN.cycles.exr` files at the keyframe sample count, with the scene's other Cycles settings."""
    paths = {number: options.output / f"{format_frame_number(number)}{CYCLES_SUFFIX}" for number in frame_range}
    if get_named_format(options.output, ["exr"], len(frame_range)):
        paths = {frame_range.start: options.output}
    origin = Origin("render --cycles", (options.scene,), get_output_size(scene), scene.name)
    with claim_outputs(
        dict.fromkeys(paths.values(), origin),
        inputs=list_external_files(),
        overwrite=options.overwrite,
        keep_previous_outputs=not scene.render.use_overwrite,
        is_legacy_output=lambda path: is_legacy_combined_image(path, origin.size),
    ) as writer:
        check_scene(scene, frame_range, options)
        devices = build_device_report(scene, None)
        devices.print_warnings()
        if options.json:
            print(format_json_plan(scene, frame_range, list(frame_range), devices, has_keyframes=False), flush=True)
        select_cycles(scene)
        with open_scene_renderer(scene, frame_range) as render_frame:
            for frame_number, path in paths.items():
                start_time = time.perf_counter()
                render_frame(frame_number)
                with suppress_blender_output(), writer.write(path) as staging_path:
                    write_combined(staging_path, read_render_result(scene), get_working_space())
                seconds = time.perf_counter() - start_time
                print(format_json_frame(frame_number, path, seconds) if options.json else path, flush=True)
    devices.print_summary()
