"""`renderflow evaluate`: RenderFlow's time and error against Cycles + OIDN, as a table and a plot."""

import json
from argparse import Namespace
from pathlib import Path

import bpy
from matplotlib.figure import Figure

from ... import blender_addon
from ...blender_addon.render.final import load_pipeline
from ...blender_addon.render.planning import find_live_simulations
from ...blender_addon.settings import get_model_and_device
from ...capture.blend_files import get_output_size
from ...capture.device_report import build_device_report
from ...capture.fingerprint import list_external_files
from ...errors import RenderFlowError
from ...exporters.contact_sheet import write_contact_sheet
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin
from .savings import SavingsReport, measure_savings
from .scene_options import load_scene

DEFAULT_FRAME_COUNT = 8  # for a scene without keyframes
SHEET_COLUMN_COUNT = 2
OUTPUT_FILE_NAMES = ("savings.json", "sheet.png", "savings.png")


def run_command(options: Namespace) -> None:
    """Evaluate a sequence of one scene or, with `--stills`, score a model on single frames of several."""
    if options.stills is not None:
        from .evaluate_stills import evaluate_stills  # requires the `train` extra

        evaluate_stills(options)
        return
    if len(options.scenes) > 1:
        raise RenderFlowError(f"expected one scene, got {len(options.scenes)}: add --stills to score several")
    for flag, value in (("--hdri", options.hdri), ("--eevee", options.eevee), ("--cache", options.cache)):
        if value:
            raise RenderFlowError(f"{flag} applies only to scoring a model: add --stills")
    _evaluate_sequence(options)


def _evaluate_sequence(options: Namespace) -> None:
    """Write `savings.json`, `savings.png` and `sheet.png`, and print each method's score."""
    paths = [options.output / name for name in OUTPUT_FILE_NAMES]
    with blender_addon.register_temporarily():
        scene = load_scene(options.scenes[0], options)
        scene.renderflow.keyframe_folder = ""  # a cached keyframe would hide its render time
        load_pipeline(scene)  # an invalid model fails before any directory is created
        if simulation_names := find_live_simulations(scene):
            raise RenderFlowError(f"evaluate requires baked simulations; unbaked: {', '.join(simulation_names)}")
        first_frame, last_frame = options.frames or _get_middle_interval(scene)
        origins = dict.fromkeys(paths, Origin("evaluate", tuple(options.scenes), get_output_size(scene), scene.name))
        with claim_outputs(origins, inputs=list_external_files(), overwrite=options.overwrite) as writer:
            devices = build_device_report(scene, get_model_and_device(scene)[1])
            devices.print_warnings()
            report, images = measure_savings(scene, range(first_frame, last_frame + 1), options.reference_samples)
            with writer.write_all(paths) as (staged_json, staged_sheet, staged_plot):
                staged_json.write_text(json.dumps(report.to_json(), indent=1), encoding="utf-8")
                write_contact_sheet(staged_sheet, [images[:SHEET_COLUMN_COUNT], images[SHEET_COLUMN_COUNT:]])
                _write_plot(report, staged_plot)

    devices.print_summary()
    for score in (*report.baselines, report.renderflow):
        print(f"{score.name:<32}{score.seconds_per_frame:8.2f} s per frame{score.psnr:8.1f} dB")
    print(report.format_summary())
    print(paths[-1])


def _get_middle_interval(scene: bpy.types.Scene) -> tuple[int, int]:
    """Return the first and the last frame of the keyframe interval that contains the scene's middle frame."""
    frame_count = scene.renderflow.keyframe_interval or DEFAULT_FRAME_COUNT
    middle_frame = (scene.frame_start + scene.frame_end) // 2
    keyframe = middle_frame - middle_frame % frame_count
    return max(scene.frame_start, keyframe), min(scene.frame_end, keyframe + frame_count - 1)


def _write_plot(report: SavingsReport, path: Path) -> None:
    """Plot each method's PSNR against its render time, and against the frame number."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    time_axes, frame_axes = figure.subplots(1, 2)
    baseline_seconds = [baseline.seconds_per_frame for baseline in report.baselines]
    time_axes.plot(baseline_seconds, [baseline.psnr for baseline in report.baselines], "-", color="gray")
    for score in (report.renderflow, *report.baselines):
        marker, marker_size = ("*", 14) if score is report.renderflow else ("o", 7)
        time_axes.plot(score.seconds_per_frame, score.psnr, marker, markersize=marker_size)
        frame_axes.plot(list(score.psnr_by_frame), list(score.psnr_by_frame.values()), "o-", label=score.name)
    time_axes.set(xlabel="Seconds per frame", ylabel="PSNR, dB (higher is better)", xlim=(0, None))
    frame_axes.set(xlabel="Frame", xticks=list(report.renderflow.psnr_by_frame))
    figure.suptitle(report.format_summary())
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path)
