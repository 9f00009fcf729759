"""The arguments that commands of several products share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

NETWORK_DEVICES = ("auto", "cpu", "cuda", "mps")
CYCLES_DEVICES = ("CPU", "CUDA", "OPTIX", "HIP", "ONEAPI", "METAL")


def add_output_argument(parser: ArgumentParser, default_directory: str | None = None) -> None:
    """Add `--output`, which is required unless there is a `default_directory`."""
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=not default_directory,
        default=default_directory,
        metavar="DIR",
        help="output directory; default: %(default)s" if default_directory else "output directory",
    )


def add_overwrite_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="also replace files of another command, source or size, and files that RenderFlow did not write",
    )


def add_network_arguments(
    parser: ArgumentParser,
    model_help: str = "a checkpoint, its directory or a Hugging Face repository; default: the bundled weights",
    default_device: str | None = "auto",
) -> None:
    """Add `--model` and `--device`."""
    parser.add_argument("--model", help=model_help)
    parser.add_argument("--device", choices=NETWORK_DEVICES, default=default_device, help="device of the network")


def add_cycles_device_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--cycles-device",
        type=str.upper,
        choices=CYCLES_DEVICES,
        help="device of Cycles and the denoiser; default: a GPU, unless the .blend file is set to CPU",
    )


def add_scheduler_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on the workers of this Dask scheduler")


def get_explicit_options(options: Namespace, *names: str, **names_by_keyword: str) -> dict[str, Any]:
    """Return the options that are not None as keyword arguments, so that the callee's defaults apply to the others.

    Each of `names` is both an argparse destination and its keyword. `names_by_keyword` maps other keywords to theirs.
    """
    destinations = {name: name for name in names} | names_by_keyword
    return {keyword: value for keyword, name in destinations.items() if (value := getattr(options, name)) is not None}
