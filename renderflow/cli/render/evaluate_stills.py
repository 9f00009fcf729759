"""`renderflow evaluate --stills`: a model's metrics on single frames, under the evaluation protocol."""

import json
from argparse import Namespace
from pathlib import Path
from statistics import mean

from tqdm import tqdm

from ...capture.console import suppress_blender_output
from ...core.pipeline import Pipeline
from ...exporters.contact_sheet import LabeledImage, write_contact_sheet
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin
from ...training.evaluation.protocol import EvaluationProtocol
from ...training.evaluation.stills import MethodMetrics, StillEvaluator
from ..arguments.common import get_explicit_options

DEFAULT_GUIDE_SAMPLE_COUNTS = (4, 16, 0)
MEAN_KEY = "mean"  # in `scores.json`, beside the scene names


def evaluate_stills(options: Namespace) -> None:
    """Score each of `options.scenes`, write `scores.json` and `sheet.png`, and print the scores as Markdown tables."""
    protocol_options = get_explicit_options(
        options, "size", "hdri", reference_sample_count="reference_samples", cache_directory="cache"
    )
    protocol = EvaluationProtocol(**protocol_options, cycles_device=options.cycles_device)
    pipeline = Pipeline(options.model, options.device or "auto")
    evaluator = StillEvaluator(protocol, pipeline, options.stills or DEFAULT_GUIDE_SAMPLE_COUNTS, options.eevee)
    paths = [options.output / "scores.json", options.output / "sheet.png"]
    origins = dict.fromkeys(paths, Origin("evaluate --stills", tuple(options.scenes), protocol.size))
    with claim_outputs(origins, inputs=filter(None, [options.hdri]), overwrite=options.overwrite) as writer:
        scores_by_scene, sheet_rows = _score_scenes(evaluator, options.scenes)
        with writer.write_all(paths) as (staged_json, staged_sheet):
            staged_json.write_text(json.dumps(scores_by_scene, indent=1), encoding="utf-8")
            write_contact_sheet(staged_sheet, sheet_rows)

    psnrs_by_scene = {
        scene_name: {method: metrics["psnr"] for method, metrics in scores.items()}
        for scene_name, scores in scores_by_scene.items()
    }
    _print_markdown_table("PSNR, dB", psnrs_by_scene)
    _print_markdown_table("Mean of the scenes", scores_by_scene[MEAN_KEY])
    print(paths[-1])


def _score_scenes(
    evaluator: StillEvaluator, scene_paths: list[Path]
) -> tuple[dict[str, MethodMetrics], list[list[LabeledImage]]]:
    """Return the scores of each scene and their mean, and one row of the contact sheet per scene."""
    scores_by_scene: dict[str, MethodMetrics] = {}
    sheet_rows = []
    for path in tqdm(scene_paths, unit="scene", disable=None):
        scene_name = str(path) if path.stem in (*scores_by_scene, MEAN_KEY) else path.stem
        with suppress_blender_output():
            scores_by_scene[scene_name], labeled_images = evaluator.score_scene(path)
        sheet_rows.append(labeled_images)
        if devices := evaluator.device_report:
            devices.print_warnings()
            devices.print_summary()
    scores_by_scene[MEAN_KEY] = _average_scores(list(scores_by_scene.values()))
    return scores_by_scene, sheet_rows


def _average_scores(scene_scores: list[MethodMetrics]) -> MethodMetrics:
    """Average each metric of each method over the scenes."""
    return {
        method: {metric: mean(scores[method][metric] for scores in scene_scores) for metric in metrics}
        for method, metrics in scene_scores[0].items()
    }


def _print_markdown_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    """Print `rows`, which maps a row name to its value in each column."""
    column_names = list(next(iter(rows.values())))
    print(f"| {title} |", " | ".join(column_names), "|")
    print("|---" * (len(column_names) + 1) + "|")
    for row_name, row in rows.items():
        cells = (f"{value:.2f}" if value >= 1 else f"{value:.4f}" for value in row.values())
        print(f"| {row_name} |", " | ".join(cells), "|")
    print()
