"""`renderflow interpolate`."""

from argparse import Namespace
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...errors import RenderFlowError
from ...models.checkpoints import load_tensors, resolve_checkpoint
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin
from ...training.common.interpolation import interpolate_checkpoints

CHECKPOINT_SUFFIX = ".safetensors"


def run_command(options: Namespace) -> None:
    """Write the interpolated checkpoint, and print its path."""
    first_path, second_path = _resolve_input(options.first_model), _resolve_input(options.second_model)
    output_path = options.output if options.output.suffix == CHECKPOINT_SUFFIX else options.output / first_path.name
    input_paths = first_path, second_path
    claim = claim_outputs(
        {output_path: Origin("interpolate", input_paths)},
        overwrite=options.overwrite,
        is_legacy_output=partial(_is_legacy_interpolation, input_paths),
    )
    with claim as writer, writer.write(output_path) as staging_path:
        interpolate_checkpoints(first_path, second_path, options.weight, staging_path)
    print(output_path)


def _is_legacy_interpolation(input_paths: tuple[Path, Path], path: Path) -> bool:
    """Return whether the recipe of the checkpoint at `path` is an interpolation of the recipes of `input_paths`."""
    with suppress(RenderFlowError, KeyError):
        interpolation = load_tensors(path)[1]["recipe"]["interpolation"]
        input_recipes = [load_tensors(input_path)[1].get("recipe") for input_path in input_paths]
        return [interpolation["first"], interpolation["second"]] == input_recipes
    return False


def _resolve_input(model: str) -> Path:
    """Return the only checkpoint in the directory `model`. Resolve any other `model` as `--model` does."""
    checkpoints = list(Path(model).glob(f"*{CHECKPOINT_SUFFIX}")) if Path(model).is_dir() else []
    return checkpoints[0] if len(checkpoints) == 1 else resolve_checkpoint(model)
