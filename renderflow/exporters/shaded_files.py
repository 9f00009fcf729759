"""The overwrite policy of the images that `shade` and Shade Saved Passes render from passes files."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from ..errors import RenderFlowError
from ..outputs.policy import OutputWriter, claim_outputs
from ..outputs.records import Origin
from .exr import ExrHeader, read_header

FIRST_PART_NAME = "part0"  # of `write_channels`; Blender names a part after its pass, or not at all
COMBINED_CHANNEL_NAMES = {f"ViewLayer.Combined.{channel}" for channel in "RGBA"}


def claim_shaded_images(
    passes_paths_by_output: Mapping[Path, Path], **policy_options: Any
) -> AbstractContextManager[OutputWriter]:
    """Call `claim_outputs` with `policy_options`, for the result of `plan_output_paths`."""
    origins = {}
    for output_path, passes_path in passes_paths_by_output.items():
        if not passes_path.is_file():
            raise RenderFlowError(f"{passes_path}: no such file")
        origins[output_path] = Origin("shade", (passes_path,), get_exr_size(read_header(passes_path)))
    return claim_outputs(
        origins, is_legacy_output=lambda path: is_legacy_combined_image(path, origins[path].size), **policy_options
    )


def is_legacy_combined_image(path: Path, size: tuple[int, ...]) -> bool:
    """Return whether `path` has `size`, and the layout that `shade` and `render --cycles` had in RenderFlow 0.1."""
    with suppress(RenderFlowError):
        header = read_header(path)
        channel_names = {channel.name for channel in header["channels"]}
        is_combined_image = header.get("name") == FIRST_PART_NAME and channel_names == COMBINED_CHANNEL_NAMES
        return is_combined_image and get_exr_size(header) == size
    return False


def get_exr_size(header: ExrHeader) -> tuple[int, ...]:
    """Return the width and height in pixels."""
    top_left, bottom_right = header["displayWindow"]
    return tuple((bottom_right - top_left + 1).tolist())
