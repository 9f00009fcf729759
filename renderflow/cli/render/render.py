"""`renderflow render`. It runs the add-on's engine through Blender, so the compositor and view transform apply."""

import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

import bpy

from ... import blender_addon
from ...blender_addon.render.final import RenderJobState, activate_job, load_pipeline
from ...blender_addon.render.planning import find_live_simulations
from ...blender_addon.settings import get_model_and_device
from ...capture.blend_files import get_output_size, set_output_format
from ...capture.console import suppress_blender_output
from ...capture.device_report import DeviceReport, build_device_report
from ...capture.fingerprint import list_external_files
from ...capture.scene.sequencer import find_strip_scenes
from ...capture.video import encode_video, require_video_resolution
from ...errors import RenderFlowError
from ...outputs.file_names import format_frame_number
from ...outputs.policy import OutputWriter, claim_outputs
from ...outputs.records import Origin
from ..arguments.render import RENDER_FORMATS
from .cycles_frames import render_with_cycles
from .farm_tasks import render_on_farm
from .file_outputs import FileOutputs
from .frame_files import FrameFiles, compute_job_fingerprint
from .frame_saver import FrameSaver
from .image_metadata import is_intact_image, is_legacy_render_output
from .output_path import get_named_format
from .reports import format_json_frame, format_json_plan, format_json_video
from .scene_options import load_scene
from .scene_renderer import check_scene, open_scene_renderer
from .view_lut import write_view_lut


def run_command(options: Namespace) -> None:
    """Render the frames of `options.scene` to `options.output`."""
    if options.scheduler:
        for flag, is_set in (("--json", options.json), ("--cycles", options.cycles)):
            if is_set:
                raise RenderFlowError(f"{flag} applies to local renders, and cannot be combined with --scheduler")
    with blender_addon.register_temporarily():
        scene = load_scene(options.scene, options)
        for rendered_scene in [scene, *find_strip_scenes(scene)]:
            rendered_scene.renderflow.use_compositor_passes |= options.guide_pass
            if options.keyframe_directory:
                rendered_scene.renderflow.keyframe_folder = str(options.keyframe_directory.resolve())
        first_frame, last_frame = options.frames or (scene.frame_start, scene.frame_end)
        frame_range = range(first_frame, last_frame + 1, scene.frame_step)
        named_format = get_named_format(options.output, RENDER_FORMATS, len(frame_range))
        if named_format and options.format not in (None, named_format):
            raise RenderFlowError(f"--format {options.format} does not match the suffix of --output {options.output}")
        options.format = named_format or options.format or "exr"
        if options.view_lut:
            write_view_lut(options, scene)
        if options.cycles:
            render_with_cycles(options, scene, frame_range)
        else:
            _render_with_renderflow(options, scene, frame_range, is_output_a_file=bool(named_format))


def _render_with_renderflow(
    options: Namespace, scene: bpy.types.Scene, frame_range: range, *, is_output_a_file: bool
) -> None:
    """Write one image per frame, or an MP4, in the directory or as the file that `options.output` names."""
    output, file_format = options.output, options.format
    fingerprint = compute_job_fingerprint(options, scene, load_pipeline(scene))  # an invalid model creates no directory
    if file_format == "mp4":
        video_name = f"{format_frame_number(frame_range.start)}-{format_frame_number(frame_range.stop - 1)}.mp4"
        _render_video(options, scene, frame_range, output if is_output_a_file else output / video_name, fingerprint)
    elif not is_output_a_file:
        _render_images(options, scene, frame_range, FrameFiles(output, file_format, fingerprint))
    elif options.scheduler:
        raise RenderFlowError(f"with --scheduler, --output must be a directory or an .mp4 file, got {output}")
    else:
        _render_images(options, scene, frame_range, FrameFiles(output.parent, file_format, fingerprint, output.name))
    if not options.scheduler:
        _get_devices(scene).print_summary()  # last, so that a failure prints only its own line


def _render_video(
    options: Namespace, scene: bpy.types.Scene, frame_range: range, video_path: Path, fingerprint: str
) -> None:
    """Render an MP4. Its frames are kept as PNGs in a hidden directory until the video has been published."""
    require_video_resolution(scene)
    frame_files = FrameFiles(video_path.with_name(f".{video_path.stem}.frames"), "png", fingerprint)
    hidden_passes_paths = {
        video_path.with_name(path.name): path
        for frame_number in (frame_range if options.save_passes else ())
        for path in frame_files.get_passes_paths(scene, frame_number).values()
    }
    with _claim_files(options, scene, [video_path, *hidden_passes_paths]) as writer:
        try:
            _render_images(options, scene, frame_range, frame_files)
        finally:
            with suppress(OSError):
                frame_files.directory.rmdir()  # fails unless it is empty
        with writer.write(video_path) as staging_path, suppress_blender_output():
            encode_video(scene, frame_range, list(map(frame_files.get_path, frame_range)), staging_path)
        writer.publish({path: hidden_path for path, hidden_path in hidden_passes_paths.items() if hidden_path.exists()})
        shutil.rmtree(frame_files.directory, ignore_errors=True)
    print(format_json_video(video_path) if options.json else video_path)


def _render_images(options: Namespace, scene: bpy.types.Scene, frame_range: range, frame_files: FrameFiles) -> None:
    """Render the unfinished frames of `frame_range`, in this process or on a cluster."""
    set_output_format(scene, frame_files.file_format)
    file_outputs = FileOutputs(scene)
    paths_by_frame, pending_frames = {}, []
    frames_by_node_path: dict[Path, Path] = {}
    for frame_number, node_paths in file_outputs.predict_paths(list(frame_range)).items():
        passes_paths = frame_files.get_passes_paths(scene, frame_number).values() if options.save_passes else ()
        paths_by_frame[frame_number] = [frame_files.get_path(frame_number), *passes_paths, *node_paths]
        frames_by_node_path |= dict.fromkeys(node_paths, frame_files.get_path(frame_number))
        if (
            frame_files.find_unfinished([frame_number])
            or not all(path.exists() for path in passes_paths)
            or any(map(frame_files.is_stale_file_output, node_paths))
        ):
            pending_frames.append(frame_number)
    if pending_frames and not options.still and (simulation_names := find_live_simulations(scene)):
        if options.scheduler:
            raise RenderFlowError(f"--scheduler requires baked simulations; unbaked: {', '.join(simulation_names)}")
        pending_frames = list(frame_range)  # a frame is predicted from the preceding ones, which cannot be revisited

    pending_paths = [path for frame_number in pending_frames for path in paths_by_frame.pop(frame_number)]
    finished_paths = [path for paths in paths_by_frame.values() for path in paths]
    with _claim_files(
        options, scene, pending_paths, finished_paths, frame_files.fingerprint, frames_by_node_path
    ) as writer:
        check_scene(scene, frame_range, options)
        if options.json:
            plan = format_json_plan(
                scene, frame_range, pending_frames, _get_devices(scene), has_keyframes=not options.still
            )
            print(plan, flush=True)
        elif finished_count := len(frame_range) - len(pending_frames):
            print(f"{finished_count} of {len(frame_range)} frames are already rendered", flush=True)
        if options.scheduler:
            render_on_farm(options, frame_files, pending_frames)
        elif pending_frames:
            with file_outputs.redirect(frame_files.get_path(pending_frames[0])):
                _render_locally(options, scene, pending_frames, frame_files, file_outputs, writer)


def _claim_files(
    options: Namespace,
    scene: bpy.types.Scene,
    paths: Iterable[Path],
    finished_paths: Iterable[Path] = (),
    fingerprint: str | None = None,
    frames_by_node_path: Mapping[Path, Path] | None = None,
) -> AbstractContextManager[OutputWriter]:
    """Apply the overwrite policy to `paths`. Processes with the same `fingerprint`, such as farm tasks, share them."""
    origin = Origin("render", (options.scene,), get_output_size(scene), scene.name)
    return claim_outputs(
        dict.fromkeys(paths, origin),
        inputs=list_external_files(),
        overwrite=options.overwrite,
        keep_previous_outputs=not scene.render.use_overwrite,
        job_id=fingerprint,
        locked_paths=finished_paths,
        is_legacy_output=lambda path: is_legacy_render_output(path, origin, (frames_by_node_path or {}).get(path)),
        is_intact=is_intact_image,
    )


def _render_locally(
    options: Namespace,
    scene: bpy.types.Scene,
    frame_numbers: list[int],
    frame_files: FrameFiles,
    file_outputs: FileOutputs,
    writer: OutputWriter,
) -> None:
    """Render and save `frame_numbers` in this process, and print a line for each."""
    job = RenderJobState(
        frame_numbers=None if options.still else frame_numbers,
        metadata=frame_files.metadata,
        on_passes=partial(frame_files.save_passes, writer, scene) if options.save_passes else None,
    )
    _get_devices(scene).print_warnings()
    with activate_job(job), open_scene_renderer(scene, frame_numbers) as render_frame, FrameSaver(writer) as saver:
        for frame_number in frame_numbers:
            start_time = time.perf_counter()
            render_frame(frame_number)
            saver.wait_for_save()
            with suppress_blender_output():
                file_outputs.publish(writer)
            seconds = time.perf_counter() - start_time
            path = frame_files.get_path(frame_number)
            text_line = f"{path}  {seconds:.1f} s  {job.format_time_left()}".strip()
            line = format_json_frame(frame_number, path, seconds, job) if options.json else text_line
            # Last, as it marks the frame as finished. A passes file would share `writer` and OpenEXR's thread pool.
            can_overlap = frame_number != frame_numbers[-1] and not options.save_passes
            saver.save_frame(scene, path, partial(print, line, file=sys.stdout, flush=True), can_overlap=can_overlap)
    if not options.json and (time_saved := job.format_time_saved()):
        print(time_saved, file=sys.stderr)


def _get_devices(scene: bpy.types.Scene) -> DeviceReport:
    with suppress_blender_output():
        return build_device_report(scene, get_model_and_device(scene)[1])
