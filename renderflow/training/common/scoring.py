"""Validation scores, and their preview images."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.common.color import error_to_psnr
from ...exporters.contact_sheet import LabeledImage, write_contact_sheet
from .metrics import to_display_srgb

PREVIEWS_PER_CASE = 3

ValidationScores = dict[str, tuple[float, float]]  # by case: the network's score and the baseline's, in decibels


class ValidationResult(NamedTuple):
    """One validation image. The tensors are (1, C, H, W) and scene-linear."""

    case: str  # results of one case are averaged
    target: Tensor
    prediction: Tensor
    baseline: Tensor  # the estimate that the network started from


@torch.no_grad()
def compute_validation_scores(results: Iterable[ValidationResult], preview_path: Path) -> ValidationScores:
    """Return the mean sRGB PSNRs of every case, and write its first results as a row of a contact sheet."""
    prediction_psnrs: dict[str, list[float]] = defaultdict(list)
    baseline_psnrs: dict[str, list[float]] = defaultdict(list)
    preview_rows: dict[str, list[LabeledImage]] = defaultdict(list)
    for result in results:
        target, prediction, baseline = (
            to_display_srgb(image[0], result.target[0]) for image in (result.target, result.prediction, result.baseline)
        )
        psnr = error_to_psnr(prediction - target)
        prediction_psnrs[result.case].append(psnr)
        baseline_psnrs[result.case].append(error_to_psnr(baseline - target))
        if len(prediction_psnrs[result.case]) <= PREVIEWS_PER_CASE:
            preview_rows[result.case] += [
                (result.case, baseline),
                (f"{psnr:.1f} dB", prediction),
                ("reference", target),
            ]
    write_contact_sheet(preview_path, list(preview_rows.values()))
    return {case: (mean(psnrs), mean(baseline_psnrs[case])) for case, psnrs in prediction_psnrs.items()}
