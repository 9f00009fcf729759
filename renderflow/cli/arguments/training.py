"""The arguments of `dataset`, `train` and `interpolate`."""

from argparse import ArgumentParser, _ActionsContainer
from pathlib import Path
from typing import Any

from .common import (
    add_cycles_device_argument,
    add_network_arguments,
    add_output_argument,
    add_overwrite_argument,
    add_scheduler_argument,
)
from .value_types import make_float_parser, make_int_parser, parse_resolution

PHOTO_TYPES = ("surface", "scene")
TRANSPORT_LOSSES = ("l1", "l1+l2", "l1+l3", "same-pair", "random-pair", "full", "l1+lamps", "l1+lamps+ssim")
MAX_HYPERPARAMETER = 100

# The flags of every hyperparameter of `train`, by argparse destination. A destination is the name of a field in the
# config of every task that it applies to. Every default is None, so that `train` can tell which options were given.
HYPERPARAMETER_FLAGS = {
    "step_count": ("--steps",),
    "batch_size": ("--batch-size", "--batch"),
    "crop_size": ("--crop-size", "--crop"),
    "learning_rate": ("--learning-rate",),
    "validation_interval": ("--validation-interval", "--validate-every"),
    "seed": ("--seed",),
    "keyframe_step_count": ("--keyframe-steps",),
    "start_probability": ("--start-fraction", "--start-share"),
    "lpips_interval": ("--lpips-interval", "--lpips-every"),
    "gradient_weight": ("--gradient-weight",),
    "display_weight": ("--display-weight",),
    "wan_source": ("--wan",),
    "use_dino": ("--no-dino",),
    "classifier_step_count": ("--classifier-steps", "--reader-steps"),
    "loss": ("--loss",),
    "uniform_times": ("--uniform-times",),
    "sigma": ("--sigma",),
}


def add_dataset_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `dataset`. `options.dataset_type` is a value of DatasetType, or None for the default."""
    parser.epilog = "Run the same command again to resume, or increase --clips to extend the dataset."
    add_output_argument(parser)
    parser.add_argument("--clips", type=make_int_parser(1), default=500, metavar="N", help="total count; default: 500")
    parser.add_argument(
        "--first-clip", type=make_int_parser(0), default=0, metavar="N", help="skip the clips with a lower index"
    )
    parser.add_argument(
        "--assets", type=Path, nargs="+", default=[], metavar="DIR", help="directories of HDRIs, glTF models, textures"
    )
    parser.add_argument("--exclude", nargs="+", default=[], metavar="NAME", help="asset files or directories to omit")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--size", type=parse_resolution, metavar="WxH", help="image resolution; default: 160x96")
    parser.add_argument(
        "--reference-samples", type=make_int_parser(1), metavar="N", help="Cycles samples per reference; default: 64"
    )
    parser.add_argument(
        "--workers", type=make_int_parser(1), metavar="N", help="processes; default: one per core, or two on a GPU"
    )
    add_cycles_device_argument(parser)
    add_scheduler_argument(parser)

    group = parser.add_argument_group("dataset type", "The default is stills and sequences, for the compact renderer.")
    group.add_argument(
        "--still-fraction",
        "--still-share",
        type=make_float_parser(0, 1),
        metavar="X",
        help="default type only: the fraction of clips with one frame; default: 0.7",
    )
    types = group.add_mutually_exclusive_group()
    types.add_argument(
        "--reference-frames",
        "--true-frames",
        type=make_int_parser(1),
        metavar="N",
        help="default type only: frames per sequence that get a reference with four times a keyframe's samples",
    )
    _add_choice_flag(types, "dataset_type", "dense", "five frames that all have a reference, for the wan preset")
    _add_choice_flag(types, "dataset_type", "viewport", "orbits, for the viewport network; needs OpenGL")
    types.add_argument(
        "--photos", dest="dataset_type", choices=PHOTO_TYPES, help="photos with their maps, for an inverse adapter"
    )
    _add_choice_flag(types, "dataset_type", "relight", "subjects under every basis light, for the relighter")


def add_train_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `train`. `options.task` is a preset, a photo type, "viewport", "relight" or None."""
    parser.epilog = (
        "Run the same command again to resume. An option that does not apply to the task is an error. "
        "docs/training.md lists the defaults."
    )
    parser.add_argument("training_datasets", type=Path, nargs="+", metavar="DATASET")
    parser.add_argument("--validation", type=Path, required=True, metavar="DATASET", help="selects the best checkpoint")
    add_output_argument(parser)
    add_overwrite_argument(parser)
    add_network_arguments(parser, "the checkpoint to start from; default: random weights")

    tasks = parser.add_argument_group("task").add_mutually_exclusive_group()
    tasks.add_argument("--preset", dest="task", choices=("compact", "wan"), help="the renderer; default: compact")
    _add_choice_flag(tasks, "task", "viewport", "the viewport network, on orbits")
    tasks.add_argument("--photos", dest="task", choices=PHOTO_TYPES, help="an inverse adapter, on photos")
    _add_choice_flag(tasks, "task", "relight", "the relighter, on rendered subjects or on photo pairs")

    group = parser.add_argument_group("options of every task")
    _add_integer(group, "step_count", 0, "training steps; compact renderer: of its base, 0 keeps that of --model")
    _add_integer(group, "batch_size", 1, "examples per step and process")
    _add_integer(group, "crop_size", 1, "in pixels")
    _add_float(group, "learning_rate", "the peak of the schedule")
    _add_integer(group, "validation_interval", 1, "in steps")
    _add_hyperparameter(group, "seed", type=int, metavar="N", help="of the initial weights and the batches")

    group = parser.add_argument_group("options of some tasks")
    _add_integer(group, "keyframe_step_count", 0, "compact renderer: steps of the keyframe adapter")
    _add_float(group, "start_probability", "renderer, --relight: fraction of examples at t = 0; paper: 0.25", maximum=1)
    _add_integer(group, "lpips_interval", 0, "renderer, --photos: steps between LPIPS losses; 0 disables them")
    _add_float(group, "gradient_weight", "renderer: weight of the loss on image gradients")
    _add_float(group, "display_weight", "renderer: weight of the loss on the sRGB image")
    _add_hyperparameter(
        group, "wan_source", metavar="DIR", help="--preset wan: directory or repository of Wan2.1; default: the 1.3B"
    )
    _add_hyperparameter(group, "use_dino", action="store_false", help="--photos: train without DINOv2 features")
    _add_integer(group, "classifier_step_count", 0, "--relight: also train a prompt classifier, for N steps")

    group = parser.add_argument_group("ablation options", "These reproduce the ablations in the benchmarks.")
    _add_hyperparameter(group, "loss", choices=TRANSPORT_LOSSES, help=f"--relight; default: {TRANSPORT_LOSSES[-1]}")
    _add_hyperparameter(
        group, "uniform_times", action="store_true", help="renderer: draw t uniformly, not from the 4-step schedule"
    )
    _add_float(group, "sigma", "renderer: standard deviation of the bridge's noise; 0 is an ODE")


def add_interpolate_arguments(parser: ArgumentParser) -> None:
    parser.epilog = (
        "The result is (1 - W) * A + W * B. A directory stands for its only checkpoint, or else for its renderer."
    )
    parser.add_argument("first_model", metavar="A", help="a checkpoint, its directory or a Hugging Face repository")
    parser.add_argument("second_model", metavar="B", help="another checkpoint of the same architecture")
    parser.add_argument(
        "--weight", type=make_float_parser(0, 1), required=True, metavar="W", help="the weight of B, in [0, 1]"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="OUT",
        help="a .safetensors file, or a directory in which the result gets the file name of A",
    )
    add_overwrite_argument(parser)


def _add_choice_flag(group: _ActionsContainer, destination: str, value: str, help_text: str) -> None:
    """Add the flag `--VALUE`, which stores `value` in `destination`."""
    group.add_argument(f"--{value}", dest=destination, action="store_const", const=value, help=help_text)


def _add_hyperparameter(group: _ActionsContainer, destination: str, **settings: Any) -> None:
    group.add_argument(*HYPERPARAMETER_FLAGS[destination], dest=destination, default=None, **settings)


def _add_integer(group: _ActionsContainer, destination: str, minimum: int, help_text: str) -> None:
    _add_hyperparameter(group, destination, type=make_int_parser(minimum), metavar="N", help=help_text)


def _add_float(group: _ActionsContainer, destination: str, help_text: str, maximum: float = MAX_HYPERPARAMETER) -> None:
    _add_hyperparameter(group, destination, type=make_float_parser(0, maximum), metavar="X", help=help_text)
