"""The quality of rendered sequences under the evaluation protocol, against Cycles + OIDN. Prints Markdown tables.

python benchmarks/animation.py SCENE_DIRECTORY [-o DIR] [--model FILE] [--only TABLE...]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

import torch
from markdown_tables import print_header, print_row
from matplotlib.figure import Figure
from scored_sequence import GUIDE_SAMPLE_COUNT, KEYFRAME_SAMPLE_COUNT, ScoredSequence
from torch import Tensor

from renderflow.core.common.color import error_to_psnr, remove_exposure
from renderflow.core.pipeline import Pipeline
from renderflow.core.render.compact_pipeline import CompactSequenceRenderer
from renderflow.core.render.timeline import Timeline
from renderflow.exporters.contact_sheet import write_contact_sheet
from renderflow.models.modules.image_ops import ALPHA, RGB
from renderflow.models.modules.transfer import decode_hdr_rgba
from renderflow.models.render.temporal_inputs import KEYFRAME_INDEX, WARP_CONFIDENCE
from renderflow.training.common.metrics import compute_temporal_psnr
from renderflow.training.evaluation.protocol import LONG_SEQUENCE_FRAMES, SCORED_FRAMES, EvaluationProtocol

NOISY_SCENES = ("white_room", "kitchen", "living_room", "bmw27")
LONG_SEQUENCE_SCENES = ("kitchen", "animated_lamp")
LONG_SEQUENCE_SIZE = (160, 96)
LOCKED_CAMERA_ROW = "white_room, locked"
KEYFRAME_INTERVAL = 8
COMPARED_KEYFRAME_INTERVALS = (4, 8, 16, 32, 0)  # 0 disables keyframes
ERROR_MAP_GAIN = 8
HDR_ERROR_OFFSET = 0.25  # times the reference's median; bounds the relative error of dark pixels
WEIGHT_EPSILON = 1e-6

TableRow = tuple[str, dict[str, float]]  # the row's name, and its value in each column


def score_scenes(options: argparse.Namespace, pipeline: Pipeline) -> Iterator[TableRow]:
    """Yield each scene's PSNR, temporal PSNR and errors, and write the contact sheet `scenes.png`."""
    cases = [(path.stem, path, EvaluationProtocol()) for path in sorted(options.scenes.glob("*.blend"))]
    cases.append((LOCKED_CAMERA_ROW, options.scenes / "white_room.blend", EvaluationProtocol(is_camera_locked=True)))
    baseline_name = f"OIDN {KEYFRAME_SAMPLE_COUNT}"
    sheet_rows = []
    for scene_name, path, protocol in cases:
        sequence = ScoredSequence(path, protocol, SCORED_FRAMES)
        predictions = sequence.render_with_renderflow(pipeline, KEYFRAME_INTERVAL)
        images_by_method = {
            "Guide": sequence.load_denoised_guides(),
            baseline_name: sequence.render_with_cycles(KEYFRAME_SAMPLE_COUNT),
            "RenderFlow": predictions,
        }
        row = {method: sequence.compute_psnr(images) for method, images in images_by_method.items()}
        raw_guide_predictions = sequence.render_with_renderflow(pipeline, KEYFRAME_INTERVAL, use_raw_guides=True)
        row["Raw guides"] = sequence.compute_psnr(raw_guide_predictions)
        motion = sequence.load_motion(SCORED_FRAMES[0])
        for method in (baseline_name, "RenderFlow"):
            errors = sequence.compute_errors(images_by_method[method])
            row[f"Temporal PSNR, {method}"] = compute_temporal_psnr(errors, motion)
        for method in (baseline_name, "RenderFlow"):
            row[f"HDR error, {method}"] = _compute_relative_error(images_by_method[method], sequence.references)
        row["Alpha error"] = float((predictions - sequence.references)[:, ALPHA].abs().mean())

        labeled_images = [
            (f"{method}: {row[method]:.1f} dB", sequence.to_display_srgb(images)[-1])
            for method, images in images_by_method.items()
        ]
        error_map = (ERROR_MAP_GAIN * sequence.compute_errors(predictions)[-1]).abs().clamp(max=1)
        sheet_rows.append([*labeled_images, (f"{scene_name}: {ERROR_MAP_GAIN} times the error", error_map)])
        yield scene_name, row
    write_contact_sheet(options.output / "scenes.png", sheet_rows)


def score_keyframe_intervals(options: argparse.Namespace, pipeline: Pipeline) -> Iterator[TableRow]:
    """Yield each noisy scene's PSNR at each keyframe interval."""
    for scene_name in NOISY_SCENES:
        sequence = ScoredSequence(options.scenes / f"{scene_name}.blend", EvaluationProtocol(), SCORED_FRAMES)
        row = {
            f"Interval {interval}": sequence.compute_psnr(sequence.render_with_renderflow(pipeline, interval))
            for interval in COMPARED_KEYFRAME_INTERVALS
        }
        yield scene_name, row


def score_long_sequences(options: argparse.Namespace, pipeline: Pipeline) -> Iterator[TableRow]:
    """Yield the gain over the guide at and between keyframes, and plot each frame's scores in `long-shots.png`."""
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes_by_scene = figure.subplots(2, len(LONG_SEQUENCE_SCENES), sharex=True).T
    frame_numbers = torch.tensor(LONG_SEQUENCE_FRAMES)
    is_keyframe = frame_numbers % KEYFRAME_INTERVAL == 0
    pair_has_keyframe = is_keyframe[1:] | is_keyframe[:-1]
    protocol = EvaluationProtocol(size=LONG_SEQUENCE_SIZE)
    for scene_name, (psnr_axes, temporal_axes) in zip(LONG_SEQUENCE_SCENES, axes_by_scene, strict=True):
        sequence = ScoredSequence(options.scenes / f"{scene_name}.blend", protocol, LONG_SEQUENCE_FRAMES)
        predictions = sequence.render_with_renderflow(pipeline, KEYFRAME_INTERVAL)
        psnrs, temporal_psnrs = _compute_psnr_curves(sequence, predictions)
        guide_psnrs, guide_temporal_psnrs = _compute_psnr_curves(sequence, sequence.load_denoised_guides())

        psnr_axes.plot(frame_numbers, psnrs, ".-", label="RenderFlow")
        psnr_axes.plot(frame_numbers, guide_psnrs, ".-", label=f"Its guide: Cycles + OIDN {GUIDE_SAMPLE_COUNT}")
        for curve in (temporal_psnrs, guide_temporal_psnrs):
            temporal_axes.plot(frame_numbers[1:] - 0.5, curve, ".-")
        psnr_axes.set(title=scene_name, ylabel="PSNR, dB")
        temporal_axes.set(
            xlabel="Frame; grid lines are keyframes",
            ylabel="Temporal PSNR, dB",
            xticks=LONG_SEQUENCE_FRAMES[::KEYFRAME_INTERVAL],
        )
        psnr_axes.grid(axis="x")
        temporal_axes.grid(axis="x")

        gains, temporal_gains = psnrs - guide_psnrs, temporal_psnrs - guide_temporal_psnrs
        row = {
            "Guide": guide_psnrs.mean(),
            "RenderFlow": psnrs.mean(),
            "Minimum gain": gains.min(),
            "Gain on keyframes": gains[is_keyframe].mean(),
            "Gain between": gains[~is_keyframe].mean(),
            "Temporal gain at keyframes": temporal_gains[pair_has_keyframe].mean(),
            "Temporal gain between": temporal_gains[~pair_has_keyframe].mean(),
        }
        yield scene_name, {column_name: float(value) for column_name, value in row.items()}
    figure.legend(*psnr_axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(options.output / "long-shots.png")


def score_paper_mode(options: argparse.Namespace, pipeline: Pipeline) -> Iterator[TableRow]:
    """Yield each scene's PSNR in paper mode, and that of a baseline that only warps the keyframes."""
    for path in sorted(options.scenes.glob("*.blend")):
        sequence = ScoredSequence(path, EvaluationProtocol(), SCORED_FRAMES)
        renderer = sequence.build_renderer(pipeline, KEYFRAME_INTERVAL, guide_sample_count=0)
        baseline_images = torch.stack([_average_warped_keyframes(renderer, number) for number in SCORED_FRAMES])
        predictions = sequence.render_with_renderflow(pipeline, KEYFRAME_INTERVAL, guide_sample_count=0)
        row = {
            "Keyframes warped and averaged": sequence.compute_psnr(baseline_images),
            "Paper mode": sequence.compute_psnr(predictions),
        }
        yield path.stem, row


def _average_warped_keyframes(renderer: CompactSequenceRenderer, frame_number: int) -> Tensor:
    """Return the (4, H, W) scene-linear mean of both keyframes, warped to the frame and weighted by confidence."""
    warped = renderer.warp_sources(Timeline(KEYFRAME_INTERVAL).get_window(frame_number))
    weights = warped.warp_features[:, KEYFRAME_INDEX, WARP_CONFIDENCE] + WEIGHT_EPSILON
    average = (weights * decode_hdr_rgba(warped.sources[:, KEYFRAME_INDEX])).sum(0) / weights.sum(0)
    return remove_exposure(average, float(renderer.predictions[frame_number].exposure))


def _compute_psnr_curves(sequence: ScoredSequence, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (T,) PSNR of each frame, and the (T - 1,) temporal PSNR of each pair of consecutive frames."""
    errors = sequence.compute_errors(images)
    temporal_psnrs = [
        compute_temporal_psnr(errors[index : index + 2], sequence.load_motion(frame_number))
        for index, frame_number in enumerate(sequence.frame_numbers[:-1])
    ]
    return torch.tensor([error_to_psnr(error) for error in errors]), torch.tensor(temporal_psnrs)


def _compute_relative_error(images: Tensor, references: Tensor) -> float:
    """Return the mean relative L1 error of the RGB of (T, 4, H, W) scene-linear `images`."""
    color, target = images[:, RGB], references[:, RGB]
    return float(((color - target).abs() / (target.abs() + HDR_ERROR_OFFSET * target.median())).mean())


def print_score_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    """Print `rows` and their mean. If the noisy scenes are a proper subset of them, also print that subset's mean."""
    column_names = list(next(iter(rows.values())))
    scene_names = [name for name in rows if name != LOCKED_CAMERA_ROW]
    groups = {"Mean": scene_names}
    if set(NOISY_SCENES) < set(scene_names):
        groups["Mean of the noisy scenes"] = list(NOISY_SCENES)
    mean_rows = {
        label: {column_name: mean(rows[name][column_name] for name in names) for column_name in column_names}
        for label, names in groups.items()
    }
    print_header(title, *column_names)
    for row_name, row in (rows | mean_rows).items():
        print_row(row_name, *(f"{value:.{4 if 'error' in column_name else 2}f}" for column_name, value in row.items()))


TABLES = {
    "scenes": score_scenes,
    "keyframe_intervals": score_keyframe_intervals,
    "long_sequences": score_long_sequences,
    "paper_mode": score_paper_mode,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("scenes", type=Path, help="a directory of .blend files")
    parser.add_argument("-o", "--output", type=Path, default=Path("evaluation"))
    parser.add_argument("--model")
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    pipeline = Pipeline(options.model)
    for name in options.only:
        print_score_table(name, dict(TABLES[name](options, pipeline)))


if __name__ == "__main__":
    main()
