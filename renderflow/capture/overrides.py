"""Temporarily override Blender properties."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def override_properties(get_owner: Callable[[], Any], **values: Any) -> Iterator[None]:
    """Set `values` on the struct that `get_owner` returns, and restore the original values on exit.

    The struct is looked up on every access. When Cycles steps over a camera cut to compute motion vectors,
    Blender copies the evaluated scene again, and a write to the stale struct would crash.
    """
    original_values = {
        name: getattr(get_owner(), name) for name, value in values.items() if getattr(get_owner(), name) != value
    }
    try:
        for name in original_values:
            setattr(get_owner(), name, values[name])
        yield
    finally:
        for name, value in original_values.items():
            # An enum reads as "" if its stored item is unavailable, like OptiX without an NVIDIA GPU.
            if value != "" or get_owner().bl_rna.properties[name].type != "ENUM":
                setattr(get_owner(), name, value)
