"""Score relighting against Cycles' render under the target light.

python benchmarks/relight.py score DATASET -o DIR
python benchmarks/relight.py words [--test]
python benchmarks/relight.py ablation DATASET --validation DATASET -o DIR
python benchmarks/relight.py real PHOTO... -o SHEET.png
"""

import argparse
import csv
import math
import random
from collections import defaultdict
from itertools import chain, cycle, product
from pathlib import Path
from statistics import mean

import torch
from skimage.metrics import structural_similarity

from renderflow.core.common.color import error_to_psnr, linear_to_srgb
from renderflow.core.common.geometry import build_pixel_grid
from renderflow.core.photo.photo import Photo, make_thumbnail
from renderflow.core.relight.composition import compose_learned_change
from renderflow.core.relight.gobos import compute_gobo
from renderflow.core.relight.lighting_change import apply_lighting_change
from renderflow.core.relight.preprocessing import build_relight_inputs
from renderflow.core.relight.presets import attributes_to_rig
from renderflow.core.relight.prompt_parser import PromptParser
from renderflow.core.relight_pipeline import DEFAULT_STEP_COUNT, RelightPipeline
from renderflow.exporters.contact_sheet import write_contact_sheet
from renderflow.exporters.photos import read_photo
from renderflow.models.devices import select_device
from renderflow.models.photo.channels import LOG_DEPTH_CHANNELS
from renderflow.models.photo.inputs import LOG_OFFSET
from renderflow.models.relight.light_attributes import LightAttributes
from renderflow.models.relight.loading import load_relighter
from renderflow.training.common.lpips import Lpips
from renderflow.training.common.metrics import apply_best_color_gain
from renderflow.training.common.task import TrainingRun
from renderflow.training.common.trainer import Trainer
from renderflow.training.photo.storage import list_photo_files
from renderflow.training.relight.batching import build_validation_pairs
from renderflow.training.relight.dataset import (
    compose_relit_target,
    load_scene_pipelines,
    load_subject_groups,
    read_subject_groups,
)
from renderflow.training.relight.losses import LOSS_VARIANTS
from renderflow.training.relight.task import RelighterTask, RelighterTrainingConfig

PROMPTS_PATH = Path(__file__).with_name("light_wordings.tsv")
TEST_PROMPTS_PATH = Path(__file__).with_name("light_wordings_test.tsv")  # held out: never tune to it
DEFAULT_LIGHTS = ("from the right", "Rembrandt", "split", "rim", "golden hour", "window blinds", "unlit")
THUMBNAIL_SIZE = 256
EXAMPLES_PER_SHEET_ROW = 3
MAX_LABEL_LENGTH = 40
ABLATION_BATCH_SIZE = 4
ABLATION_LPIPS_INTERVAL = 3  # pairs
MIN_ALBEDO = 0.02  # of the pixels whose irradiance is scored


def read_labeled_prompts(path=PROMPTS_PATH):
    """Return (text, attributes) pairs. The attributes are None for a text that describes no light."""
    with path.open(encoding="utf-8") as file:
        _, *rows = csv.reader(file, delimiter="\t")
    return [(text, LightAttributes(*fields) if any(fields) else None) for text, *fields in rows]


@torch.inference_mode()
def score_pipeline(options):
    """Score the pipeline against Cycles, both under the basis lights that a prompt's label means.

    Prompts that only tint are trivial, and are excluded. `words` scores the parser.
    """
    pipeline, relighter, lpips = RelightPipeline(options.model), load_relighter(options.model), Lpips()
    scores, examples = defaultdict(list), []
    labeled_rigs = [(str(label), attributes_to_rig(label)) for _, label in read_labeled_prompts() if label]
    labeled_rigs = [(label, rig._replace(exact_lights=())) for label, rig in labeled_rigs if rig.weights.any()]
    random.Random(0).shuffle(labeled_rigs)
    rigs = cycle(labeled_rigs)
    for path in list_photo_files([options.data]):
        for subject in chain(*read_subject_groups(path)[: options.source_lights]):
            photo, _, basis_images, log_depth, albedo = (tensor.float() for tensor in subject)
            prepared_photo, (label, rig) = pipeline.prepare(Photo(photo)), next(rigs)
            target, _ = compose_relit_target(rig, basis_images, log_depth, photo)
            gobo = compute_gobo(rig, prepared_photo.flow_maps[LOG_DEPTH_CHANNELS])
            inputs = build_relight_inputs(prepared_photo.flow_color, prepared_photo.flow_maps, rig, gobo)
            changes = {
                "RenderFlow": pipeline.predict_change(prepared_photo, rig, DEFAULT_STEP_COUNT, 0),
                "The flow alone": compose_learned_change(
                    prepared_photo, relighter.sample(inputs, DEFAULT_STEP_COUNT, 0)
                ),
            }
            images = {name: apply_lighting_change(Photo(photo), change, 1).color for name, change in changes.items()}
            images["Best color gain"] = apply_best_color_gain(photo, target)
            for method, image in images.items():
                scores[method].append(compute_metrics(image, target, albedo, lpips))
            cells = ("photo", photo), (label[:MAX_LABEL_LENGTH], images["RenderFlow"]), ("Cycles", target)
            examples.append([(label, linear_to_srgb(image)) for label, image in cells])
    print_score_table(scores)
    row_starts = range(0, len(examples), EXAMPLES_PER_SHEET_ROW)
    sheet_rows = [list(chain(*examples[start : start + EXAMPLES_PER_SHEET_ROW])) for start in row_starts]
    write_contact_sheet(options.output / "sheet.png", sheet_rows)


def score_prompt_classifier(options):
    """Print the accuracy by category, and each misclassified prompt of the development set."""
    parser, results = PromptParser(options.model), defaultdict(list)
    for text, expected in read_labeled_prompts(TEST_PROMPTS_PATH if options.test else PROMPTS_PATH):
        predicted = parser.classify(text)
        results["lights, in every field" if expected else "other texts rejected"].append(predicted == expected)
        if expected and expected.side:
            results["sides"].append(bool(predicted) and predicted.side == expected.side)
        if predicted != expected and not options.test:
            print(f"{text!r}: predicted {predicted}; expected {expected}")
    for category, is_correct in results.items():
        print(f"{category}: {sum(is_correct)} of {len(is_correct)}")


def run_loss_ablation(options):
    """Train and score a relighter per loss and seed, with equal steps and batches. Finished runs are reused."""
    groups = load_subject_groups([options.validation], load_scene_pipelines(None, "auto"))
    albedos = [subject.albedo.float() for group in groups for subject in group]
    pairs, lpips, scores = build_validation_pairs(groups), Lpips(), defaultdict(list)
    for loss, seed in product(options.losses, range(options.seeds)):
        config = RelighterTrainingConfig(
            step_count=options.steps,
            batch_size=ABLATION_BATCH_SIZE,
            crop_size=options.crop,
            validation_interval=options.steps,
            seed=seed,
            loss=loss,
        )
        run_directory = options.output / f"{loss}-{seed}"
        run = TrainingRun([options.data], options.validation, run_directory, config, select_device())
        relighter = load_relighter(Trainer(RelighterTask(run)).train()).requires_grad_(False)
        for index, ((inputs, target, _), albedo) in enumerate(zip(pairs, albedos, strict=True)):
            relit, neutral = (
                relighter.sample(variant, DEFAULT_STEP_COUNT, 0).apply_to(inputs.photo)[0]
                for variant in (inputs, inputs.to_neutral_prompt())
            )
            metrics = compute_metrics(relit, target[0], albedo, None if index % ABLATION_LPIPS_INTERVAL else lpips)
            metrics["Neutral"] = compute_srgb_psnr(neutral, inputs.photo[0])
            scores[f"{loss}, seed {seed}"].append(metrics)
    print_score_table(scores)


@torch.inference_mode()
def preview_real_photos(options):
    """Write a contact sheet of real photos under each light, and print how the first two lights differ."""
    pipeline, sheet_rows = RelightPipeline(options.model), []
    for path in options.photos:
        photo = read_photo(path)
        prepared_photo, results = pipeline.prepare(photo), {}
        for light in options.lights:
            change = pipeline.predict_change(
                prepared_photo, pipeline.prompt_parser.parse(light).rig, DEFAULT_STEP_COUNT, 0
            )
            results[light] = make_thumbnail(apply_lighting_change(photo, change, 1).color, THUMBNAIL_SIZE)
        cells = (path.stem, make_thumbnail(photo.color, THUMBNAIL_SIZE)), *results.items()
        sheet_rows.append([(label, linear_to_srgb(image)) for label, image in cells])
        first_result, second_result, *_ = results.values()
        stops, residual_fraction = compare_shading(first_result, second_result)
        print(f"{path.stem}: {stops:.2f} stops, {residual_fraction:.0%} not a gradient")
    write_contact_sheet(options.output, sheet_rows)


def compare_shading(first_image, second_image):
    """Return the deviation of two images' log ratio in stops, and the fraction of variance that a plane fit leaves."""
    log_ratio = (first_image.mean(0) + LOG_OFFSET).log() - (second_image.mean(0) + LOG_OFFSET).log()
    pixel_grid = build_pixel_grid(*log_ratio.shape, log_ratio.device)
    design_matrix = torch.cat([pixel_grid, torch.ones_like(log_ratio)[None]]).flatten(1).T
    values = log_ratio.flatten()[:, None]
    residual = values - design_matrix @ torch.linalg.lstsq(design_matrix, values).solution
    return values.std() / math.log(2), residual.var() / values.var()


def compute_srgb_psnr(image, target):
    return error_to_psnr(linear_to_srgb(image) - linear_to_srgb(target))


def compute_metrics(image, target, albedo, lpips):
    """Return {metric: value} for linear (3, H, W) images. LPIPS is omitted if `lpips` is None."""
    predicted_srgb, target_srgb = linear_to_srgb(image), linear_to_srgb(target)
    ssim = structural_similarity(predicted_srgb.numpy(), target_srgb.numpy(), data_range=1, channel_axis=0)
    metrics = {"PSNR": error_to_psnr(predicted_srgb - target_srgb), "SSIM": float(ssim)}
    if lpips:
        metrics["LPIPS"] = float(lpips(predicted_srgb[None], target_srgb[None]))
    if (valid_mask := albedo > MIN_ALBEDO).any():
        metrics["Irradiance"] = float(((image.clamp(0, 1) - target.clamp(0, 1)).abs() / albedo)[valid_mask].mean())
    return metrics


def print_score_table(scores_by_name):
    """Print a Markdown table with each name's mean metrics, each over the pairs that have it."""
    columns = list(next(iter(scores_by_name.values()))[0])
    print("| | Pairs |", " | ".join(columns), "|\n|" + "---|" * (len(columns) + 2))
    for name, scores in scores_by_name.items():
        means = (mean(metrics[column] for metrics in scores if column in metrics) for column in columns)
        print(f"| {name} | {len(scores)} |", " | ".join(f"{value:.{2 if value > 5 else 3}f}" for value in means), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)

    def add_command(name, handler):
        command = subparsers.add_parser(name)
        command.set_defaults(handler=handler)
        return command

    score_command = add_command("score", score_pipeline)
    words_command = add_command("words", score_prompt_classifier)
    ablation_command = add_command("ablation", run_loss_ablation)
    real_command = add_command("real", preview_real_photos)
    for command in (score_command, ablation_command, real_command):
        command.add_argument("-o", "--output", type=Path, required=True)
    for command in (score_command, words_command, real_command):
        command.add_argument("--model")
    for command in (score_command, ablation_command):
        command.add_argument("data", type=Path)
    score_command.add_argument("--source-lights", type=int, default=3, help="per subject; the first is an HDRI")
    words_command.add_argument("--test", action="store_true", help="score the held-out set")
    ablation_command.add_argument("--validation", type=Path, required=True)
    ablation_command.add_argument("--losses", nargs="+", choices=LOSS_VARIANTS, default=list(LOSS_VARIANTS))
    for flag, default in (("--steps", 500), ("--crop", 64), ("--seeds", 2)):
        ablation_command.add_argument(flag, type=int, default=default)
    real_command.add_argument("photos", type=Path, nargs="+")
    real_command.add_argument("--lights", nargs="+", default=DEFAULT_LIGHTS)
    options = parser.parse_args()
    options.handler(options)


if __name__ == "__main__":
    main()
