"""Score an inverse adapter on the validation set."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.common.color import error_to_psnr, linear_to_srgb
from ...exporters.contact_sheet import write_contact_sheet
from ...models.devices import use_mixed_precision
from ...models.modules.dit import DiT
from ...models.photo.adapter import MAP_PROMPTS, InverseAdapter, MapPrompt
from ...models.photo.channels import MATERIAL_OFFSET
from ...models.photo.inputs import apply_albedo_gain
from ..common.batching import to_float32
from ..common.metrics import compute_albedo_psnr, compute_normal_error
from ..common.scoring import ValidationScores
from .dataset import PhotoBatch

PREVIEW_COUNT = 10
MIN_VALID_FRACTION = 0.1  # a photo with fewer pixels that have an albedo is skipped
BASELINE_NORMAL = (0, 0, 1)
BASELINE_MATERIAL = (0.6, 0)  # roughness and metallic


@torch.no_grad()
def validate_inverse_adapter(
    adapter: InverseAdapter, backbone: DiT, examples: Sequence[PhotoBatch], device: torch.device, preview_path: Path
) -> ValidationScores:
    """Return each map's score in decibels with that of a trivial baseline, and write a contact sheet.

    Albedo and depth scores are PSNRs. Normal and material scores are -20 log10 of the mean error, so 3.1 dB more is
    30% less error.
    """
    metrics: dict[str, list[list[float]]] = defaultdict(list)
    preview_rows = []
    for example in examples:
        example = to_float32(example, device)
        if example.target.albedo_valid_mask.mean() < MIN_VALID_FRACTION:
            continue
        with use_mixed_precision(device):
            raw_maps = adapter(backbone, adapter.embedder(example.inputs), MAP_PROMPTS[adapter.config.photo_type])
        maps = _decode_maps(raw_maps, example.inputs.photo[0])
        for map_name, values in _compute_metrics(maps, example).items():
            metrics[map_name].append(values)
        preview_rows.append(
            [
                ("photo", linear_to_srgb(example.inputs.photo[0])),
                ("albedo", linear_to_srgb(maps["albedo"])),
                ("target", linear_to_srgb(example.target.albedo[0])),
                ("normal", maps["normal"] / 2 + 0.5),
                ("target", example.target.normal[0] / 2 + 0.5),
            ]
        )
    write_contact_sheet(preview_path, select_preview_rows(preview_rows))
    means = {map_name: torch.tensor(values).mean(0) for map_name, values in metrics.items()}
    means |= {map_name: -20 * means[map_name].log10() for map_name in ("normal", "material")}
    return {map_name: (float(score), float(baseline)) for map_name, (score, baseline) in means.items()}


def select_preview_rows(rows: list[list[tuple[str, Tensor]]]) -> list[list[tuple[str, Tensor]]]:
    """Return about PREVIEW_COUNT evenly spaced `rows` of labeled images."""
    return rows[:: max(len(rows) // PREVIEW_COUNT, 1)]


def _decode_maps(raw_maps: Mapping[MapPrompt, Tensor], photo: Tensor) -> dict[MapPrompt, Tensor]:
    """Convert the adapter's (1, C, H, W) outputs for a (3, H, W) `photo` to (C, H, W) maps in the target's units."""
    maps = {prompt: raw_map[0] for prompt, raw_map in raw_maps.items()}
    maps["albedo"] = apply_albedo_gain(photo, maps["albedo"])
    maps["normal"] = F.normalize(maps["normal"], dim=0)
    maps["material"] = maps["material"] + MATERIAL_OFFSET
    return maps


def _compute_metrics(maps: Mapping[MapPrompt, Tensor], example: PhotoBatch) -> dict[str, list[float]]:
    """Return the metric of each predicted map, then that of its baseline: the photo for albedo, or else a constant."""
    photo, target = example.inputs.photo[0], example.target
    valid_mask = target.albedo_valid_mask[0, 0] > 0
    baseline_normal, baseline_material = (
        photo.new_tensor(values)[:, None, None] for values in (BASELINE_NORMAL, BASELINE_MATERIAL)
    )
    metrics = {
        "albedo": [compute_albedo_psnr(albedo, target.albedo[0], valid_mask) for albedo in (maps["albedo"], photo)],
        "normal": [
            math.radians(compute_normal_error(normal, target.normal[0])) for normal in (maps["normal"], baseline_normal)
        ],
        "material": [
            float((material - target.material[0])[:, valid_mask].norm(dim=0).mean())
            for material in (maps["material"], baseline_material)
        ],
    }
    if "depth" in maps:
        depth_valid_mask = example.depth_valid_mask > 0
        metrics["depth"] = [error_to_psnr((depth - target.depth)[depth_valid_mask]) for depth in (maps["depth"], 0)]
    return metrics
