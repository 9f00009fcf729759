"""Train the keyframe adapter without attention and without warping, and print validation PSNRs as a Markdown table.

    python benchmarks/keyframe_ablation.py DATASET VALIDATION -o DIR [--steps 1500]

Every variant starts from the same random adapter, and trains for the same number of steps.
"""

import argparse
import json
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import torch

from renderflow.core.render import warping
from renderflow.models.checkpoints import save_network
from renderflow.models.devices import select_device
from renderflow.models.render.keyframe_adapter import KeyframeAdapter, KeyframeBlockAdapter
from renderflow.models.render.loading import load_renderer
from renderflow.training.common.task import TrainingRun
from renderflow.training.common.trainer import HISTORY_FILE_NAME
from renderflow.training.render.config import RendererTrainingConfig
from renderflow.training.render.task import KeyframeAdapterTask, train_renderer


def chain_zero_motion(motions, direction):
    """Replace `chain_motion_vectors`: yield a zero (2, H, W) offset and a zero (1, H, W) error for every frame."""
    return ((motion.new_zeros(2, *motion.shape[1:]), motion.new_zeros(1, *motion.shape[1:])) for motion in motions)


VARIANT_PATCHES = {
    "Warping and attention": nullcontext(),
    "Warping alone": patch.object(KeyframeBlockAdapter, "attend", lambda *_: 0),
    "Attention alone": patch.object(warping, "chain_motion_vectors", chain_zero_motion),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("validation", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    config = RendererTrainingConfig(step_count=0, keyframe_step_count=options.steps, validation_interval=options.steps)

    torch.manual_seed(0)
    renderer, initial_checkpoint = load_renderer(), options.output / "start.safetensors"
    renderer.keyframe_adapter = KeyframeAdapter(renderer.config)
    save_network(initial_checkpoint, renderer, {})
    rows = []
    for name, variant_patch in VARIANT_PATCHES.items():
        output_directory = options.output / name
        run = TrainingRun(
            [options.dataset], options.validation, output_directory, config, select_device(), str(initial_checkpoint)
        )
        with variant_patch:
            train_renderer(run)
        history = json.loads((output_directory / KeyframeAdapterTask.name / HISTORY_FILE_NAME).read_text())
        scores = history[-1]["scores"]
        rows.append(f"| {name} | " + " | ".join(f"{psnr:.2f}" for psnr, _ in scores.values()) + " |")
    rows.append("| The base alone | " + " | ".join(f"{baseline:.2f}" for _, baseline in scores.values()) + " |")
    print(f"| PSNR, dB | {' | '.join(scores)} |", "|---" * (len(scores) + 1) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
