"""Linear interpolation between the weights of two checkpoints."""

from pathlib import Path
from typing import Any

from torch import Tensor

from ...errors import RenderFlowError
from ...models.checkpoints import load_tensors, save_tensors

# The config key of a relighter's learned prompts. They are no part of its architecture, so the result keeps both lists.
PROMPTS_KEY = "prompts"


def interpolate_checkpoints(first_path: Path, second_path: Path, weight: float, output_path: Path) -> None:
    """Write the checkpoint `(1 - weight) * first + weight * second`, computed in float32.

    Both inputs must have the same config and tensor shapes. Tensors that are equal in both stay bit-identical, so
    interpolating two keyframe adapters preserves their base network and its checksum.
    """
    if not 0 <= weight <= 1:
        raise RenderFlowError(f"weight must be in [0, 1], got {weight}")
    for input_path in (first_path, second_path):
        if output_path.exists() and output_path.samefile(input_path):
            raise RenderFlowError(f"the output {output_path} would overwrite the input {input_path}")
    first_tensors, first_metadata = _load_network_checkpoint(first_path)
    second_tensors, second_metadata = _load_network_checkpoint(second_path)
    first_config, second_config = first_metadata["config"], second_metadata["config"]
    mismatch = _find_config_mismatch(first_config, second_config) or _find_shape_mismatch(first_tensors, second_tensors)
    if mismatch:
        raise RenderFlowError(f"{first_path} and {second_path} have different architectures: {mismatch}")

    tensors = {
        key: tensor.float().lerp(second_tensors[key].float(), weight).to(tensor.dtype)
        for key, tensor in first_tensors.items()
    }
    config = dict(first_config)
    if PROMPTS_KEY in config:
        config[PROMPTS_KEY] = list(dict.fromkeys([*first_config[PROMPTS_KEY], *second_config.get(PROMPTS_KEY, ())]))
    recipe = {"weight": weight, "first": first_metadata.get("recipe"), "second": second_metadata.get("recipe")}
    save_tensors(output_path, tensors, {"config": config, "recipe": {"interpolation": recipe}})


def _load_network_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    tensors, metadata = load_tensors(path)
    if "config" not in metadata:
        raise RenderFlowError(f"{path} is not a network checkpoint: its metadata has no config")
    return tensors, metadata


def _find_config_mismatch(first: dict[str, Any], second: dict[str, Any]) -> str | None:
    """Describe the first differing entry of two stored configs, or return None."""
    for key in sorted((first.keys() | second.keys()) - {PROMPTS_KEY}):
        if first.get(key) != second.get(key):
            return f"config entry {key!r} is {first.get(key, 'missing')} and {second.get(key, 'missing')}"
    return None


def _find_shape_mismatch(first: dict[str, Tensor], second: dict[str, Tensor]) -> str | None:
    """Describe the first tensor that is missing from one checkpoint or differs in shape, or return None."""
    for key in sorted(first.keys() | second.keys()):
        first_shape, second_shape = (
            tuple(tensors[key].shape) if key in tensors else "missing" for tensors in (first, second)
        )
        if first_shape != second_shape:
            return f"tensor {key!r} is {first_shape} and {second_shape}"
    return None
