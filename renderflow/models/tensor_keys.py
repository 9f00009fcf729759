"""Translate between the attribute names of a module and the tensor keys in its checkpoint.

Tensor keys are part of the file format, so they must not change when an attribute is renamed. A module whose attribute
differs from its key declares `STORED_NAMES: ClassVar[dict[str, str]] = {"attribute": "stored_name"}`. The tables of
nested modules compose.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn


def get_stored_state(module: nn.Module) -> dict[str, Tensor]:
    """Return `module.state_dict()` under the stored keys."""
    state = module.state_dict()
    return {stored_key: state[state_key] for stored_key, state_key in _build_key_table(module).items()}


def load_stored_state(module: nn.Module, tensors: Mapping[str, Tensor], *, assign: bool = False) -> None:
    """Load `tensors`, which must have exactly the stored keys of `module`. `assign` is as in `load_state_dict`."""
    state_keys = _build_key_table(module)
    if missing_keys := state_keys.keys() - tensors.keys():
        raise ValueError(f"tensors lacks keys of {type(module).__name__}: {_format_keys(missing_keys)}")
    if unexpected_keys := tensors.keys() - state_keys.keys():
        raise ValueError(f"tensors has keys unknown to {type(module).__name__}: {_format_keys(unexpected_keys)}")
    module.load_state_dict({state_keys[key]: tensor for key, tensor in tensors.items()}, assign=assign)


def _build_key_table(module: nn.Module) -> dict[str, str]:
    """Map each stored key to its key in `module.state_dict()`."""
    state_keys: dict[str, str] = {}
    for state_key in module.state_dict():
        stored_key = _to_stored_key(module, state_key)
        if state_keys.setdefault(stored_key, state_key) != state_key:
            raise ValueError(f"{state_keys[stored_key]} and {state_key} are both stored as {stored_key}")
    return state_keys


def _to_stored_key(module: nn.Module, state_key: str) -> str:
    parent: Any = module
    stored_names = []
    for attribute in state_key.split("."):
        stored_names.append(getattr(parent, "STORED_NAMES", {}).get(attribute, attribute))
        parent = getattr(parent, attribute)
    return ".".join(stored_names)


def _format_keys(keys: set[str], max_count: int = 3) -> str:
    listed_keys = ", ".join(sorted(keys)[:max_count])
    return listed_keys if len(keys) <= max_count else f"{listed_keys} and {len(keys) - max_count} more"
