"""`renderflow evaluate`, on a sequence and on single frames."""

import json

import numpy as np
import pytest
from PIL import Image

from renderflow.cli.render.savings import MethodScore, SavingsReport
from tests.helpers.commands import list_file_names, run_cli


def test_evaluate_reports_savings_of_middle_interval(animated_scene, blend_file, output_directory, capsys):
    run_cli("evaluate", blend_file, "-o", output_directory)
    report = json.loads((output_directory / "savings.json").read_text())
    assert set(report["renderflow"]) == {"name", "seconds", "psnr_by_frame"}
    renderflow_psnrs = report["renderflow"]["psnr_by_frame"]
    low_sample_psnrs, *_, high_sample_psnrs = (baseline["psnr_by_frame"] for baseline in report["cycles"])
    assert list(renderflow_psnrs) == ["120", "122", "124"]
    for frame_key, renderflow_psnr in renderflow_psnrs.items():
        assert low_sample_psnrs[frame_key] < min(renderflow_psnr, high_sample_psnrs[frame_key])
    assert report["verdict"] in capsys.readouterr().out
    assert np.asarray(Image.open(output_directory / "savings.png")).std() > 10


@pytest.mark.parametrize(
    ("seconds_per_frame", "psnr", "expected_summary"),
    [
        (2, 34, "At equal error, RenderFlow is 2.0 times faster"),
        (32, 45, "less error than Cycles 16, and is 2.0 times slower"),
    ],
)
def test_speedup_is_interpolated_between_baselines(seconds_per_frame, psnr, expected_summary):
    baselines = [MethodScore("Cycles 1", 1, {1: 30}), MethodScore("Cycles 16", 16, {1: 38})]
    report = SavingsReport(MethodScore("RenderFlow", seconds_per_frame, {1: psnr}), baselines)
    assert expected_summary in report.format_summary()


@pytest.mark.parametrize("argument", ["second.blend", "--hdri=sky.exr", "--eevee", "--cache=cache"])
def test_scoring_argument_requires_stills_flag(argument, output_directory, capsys):
    run_cli("evaluate", "first.blend", argument, "-o", output_directory, expected_status=1)
    assert "add --stills" in capsys.readouterr().err


def test_stills_scores_rank_renderflow_above_baselines(blend_file, output_directory, tmp_path):
    cache_directory = tmp_path / "cache"
    flags = ["--size", "48x32", "--stills", 2, 0, "--reference-samples", 64, "--cache", cache_directory]
    run_cli("evaluate", blend_file, "-o", output_directory, *flags)
    scores = json.loads((output_directory / "scores.json").read_text())["mean"]
    renderflow_scores, deferred_scores = scores["RenderFlow 2"], scores["Deferred shading"]
    assert renderflow_scores["psnr"] > scores["Cycles + OIDN 2"]["psnr"] > deferred_scores["psnr"]
    assert all(renderflow_scores[metric] > deferred_scores[metric] for metric in ("psnr", "ssim"))
    assert all(renderflow_scores[metric] < deferred_scores[metric] for metric in ("lpips", "flip", "hdr_error"))
    assert Image.open(output_directory / "sheet.png").width == 48 * 6
    assert len(list_file_names(cache_directory)) == 2
