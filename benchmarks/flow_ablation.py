"""Run the RenderFlow paper's ablations on the base network, and print their validation scores as a Markdown table.

    python benchmarks/flow_ablation.py DATASET VALIDATION -o DIR [--steps 500] [--seeds 2]

Every variant trains for the same number of steps. Finished runs in DIR are reused.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from statistics import mean

import torch

from renderflow.core.common.color import error_to_psnr
from renderflow.models.devices import CPU, select_device
from renderflow.models.modules import flow
from renderflow.models.render.loading import load_renderer
from renderflow.training.common.batching import to_float32
from renderflow.training.common.lpips import Lpips
from renderflow.training.common.metrics import to_display_srgb
from renderflow.training.common.task import TrainingRun
from renderflow.training.render.config import RendererTrainingConfig
from renderflow.training.render.dataset import load_render_examples
from renderflow.training.render.task import train_renderer

DEFAULT_CONFIG = RendererTrainingConfig(keyframe_step_count=0, batch_size=4, crop_size=48)
PAPER_CONFIG = replace(DEFAULT_CONFIG, start_probability=0.25, display_weight=0)
VARIANTS = {
    "Uniform times, SDE": replace(PAPER_CONFIG, start_probability=0, uniform_times=True),
    "4-step schedule, ODE": replace(PAPER_CONFIG, sigma=0),
    "4-step schedule, SDE: the paper's": PAPER_CONFIG,
    "The paper's, latent loss alone": replace(PAPER_CONFIG, lpips_interval=0, gradient_weight=0),
    "The paper's, latent + LPIPS": replace(PAPER_CONFIG, gradient_weight=0),
    "The default: 90% at t = 0, + display": DEFAULT_CONFIG,
}
GUIDE_SAMPLE_COUNTS = {"denoised": 4, "raw": 4, "paper": 0}  # by guide mode


def integrate_flow(renderer, inputs, step_count: int, sigma: float) -> torch.Tensor:
    """Return the linear image after `step_count` steps along the bridge toward the predicted endpoint."""
    z_t = renderer.compute_flow_start(inputs)
    for step in range(step_count):
        z_1, _ = renderer(inputs, z_t, torch.tensor([step / step_count]))
        noise = sigma * (1 - step / step_count) ** 0.5 * torch.randn_like(z_t)
        z_t = flow.interpolate_bridge(z_t, z_1, torch.tensor([1 / (step_count - step)]), noise)
    return renderer.codec.decode_image(z_t)


@torch.no_grad()
def compute_scores(renderer, examples, sigma: float, lpips: Lpips) -> dict[str, float]:
    """Return the mean PSNR of every guide mode with 1 and 4 steps, and LPIPS for raw guides, by column title."""
    scores = defaultdict(list)
    for mode, sample_count in GUIDE_SAMPLE_COUNTS.items():
        for example in examples[mode]:
            if example.inputs.sample_count != sample_count:
                continue
            inputs, target = to_float32(example, CPU)
            target_srgb = to_display_srgb(target[0], target[0])
            one_step_srgb, four_step_srgb = (
                to_display_srgb(integrate_flow(renderer, inputs, step_count, sigma)[0], target[0])
                for step_count in (1, 4)
            )
            scores[f"{mode.capitalize()}, 1 step"].append(error_to_psnr(one_step_srgb - target_srgb))
            scores[f"{mode.capitalize()}, 4 steps"].append(error_to_psnr(four_step_srgb - target_srgb))
            if mode == "raw":
                scores["Raw, LPIPS"].append(float(lpips(one_step_srgb[None], target_srgb[None])))
    return {column: mean(values) for column, values in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("validation", type=Path, help="a dataset whose width and height are multiples of 16")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--seeds", type=int, default=2)
    options = parser.parse_args()
    examples, lpips, rows = load_render_examples([options.validation]), Lpips(), []
    for index, (name, variant_config) in enumerate(VARIANTS.items()):
        scores_by_seed = []
        for seed in range(options.seeds):
            config = replace(variant_config, step_count=options.steps, validation_interval=options.steps, seed=seed)
            output_directory = options.output / f"{index}-{seed}"
            run = TrainingRun([options.dataset], options.validation, output_directory, config, select_device())
            scores_by_seed.append(compute_scores(load_renderer(train_renderer(run)), examples, config.sigma, lpips))
        columns = list(scores_by_seed[0])
        cells = (
            ", ".join(f"{scores[column]:.{3 if 'LPIPS' in column else 2}f}" for scores in scores_by_seed)
            for column in columns
        )
        rows.append(f"| {name} | {' | '.join(cells)} |")
    print(f"| Recipe | {' | '.join(columns)} |", "|---" * (len(columns) + 1) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
