"""A user's training examples for the relighter: a directory of photos, with a CSV file of pairs and their prompts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from torch import Tensor
from tqdm import tqdm

from ...core.common.color import compute_auto_exposure
from ...core.common.geometry import resize_image
from ...core.lights import LightRig
from ...core.photo.photo import FLOAT_BIT_DEPTH
from ...core.relight.prompt_parser import PromptParser
from ...core.scene_pipeline import RELIGHT_MAP_PROMPTS, WORKING_PIXEL_COUNTS, ScenePipeline, compute_working_size
from ...errors import RenderFlowError
from ...exporters.photos import read_photo
from .dataset import MAX_TARGET_VALUE, is_too_dark, is_unchanged
from .pairs_file import PAIRS_FILE, PairRow, read_pair_rows


class UserPair(NamedTuple):
    """A photo and its relit version, at the relighter's working size."""

    photo: Tensor  # (3, H, W) linear, in [0, 1]
    maps: Tensor  # (7, H, W) from the scene adapter
    target: Tensor  # (3, H, W) linear
    rig: LightRig


def load_user_groups(directories: Sequence[Path], pipeline: ScenePipeline) -> tuple[list[list[UserPair]], list[str]]:
    """Return the groups of pairs that share a lighting change, without dark or unchanged pairs, and all prompts."""
    rows_by_group: dict[str, list[PairRow]] = defaultdict(list)
    for directory in directories:
        for row in read_pair_rows(directory / PAIRS_FILE):
            rows_by_group[row.group_name].append(row)
    for group_name, rows in rows_by_group.items():
        if len(rows) == 1:
            raise RenderFlowError(
                f"{PAIRS_FILE}: group {group_name!r} has only one pair; add another subject with the same light"
            )
    parser, groups, prompts = PromptParser(), [], []
    for group_name, rows in rows_by_group.items():
        pairs = [_read_pair(row, pipeline, parser) for row in tqdm(rows, "Reading pairs", leave=False)]
        usable_pairs = [pair for pair in pairs if _is_usable(pair)]
        if len(usable_pairs) < 2:
            raise RenderFlowError(
                f"{PAIRS_FILE}: group {group_name!r} needs two pairs that are neither dark nor unchanged, "
                f"and has {len(usable_pairs)}"
            )
        if skipped_count := len(pairs) - len(usable_pairs):
            tqdm.write(f"group {group_name!r}: skipped {skipped_count} dark or unchanged pairs")
        groups.append(usable_pairs)
        prompts += [row.prompt for row in rows]
    return groups, prompts


def _is_usable(pair: UserPair) -> bool:
    return not (is_too_dark(pair.photo) or is_too_dark(pair.target) or is_unchanged(pair.photo, pair.target))


def _read_pair(row: PairRow, pipeline: ScenePipeline, parser: PromptParser) -> UserPair:
    """Read and resize both images of `row`, and predict the maps of its source. An HDR pair is auto-exposed."""
    source, target = read_photo(row.source_path), read_photo(row.target_path)
    if source.color.shape != target.color.shape:
        source_size, target_size = (f"{image.color.shape[2]}x{image.color.shape[1]}" for image in (source, target))
        raise RenderFlowError(
            f"{row.source_path} and {row.target_path} must have the same size, got {source_size} and {target_size}"
        )
    pixel_count = WORKING_PIXEL_COUNTS[0]
    size = compute_working_size(source.color, pixel_count)
    exposure = compute_auto_exposure(source.color) if source.bit_depth == FLOAT_BIT_DEPTH else 1
    photo = (resize_image(source.color, size) * exposure).clamp(0, 1)
    maps = pipeline.predict_low_resolution_maps(photo, RELIGHT_MAP_PROMPTS, [pixel_count])
    return UserPair(
        photo=photo,
        maps=resize_image(maps, size),
        target=(resize_image(target.color, size) * exposure).clamp(0, MAX_TARGET_VALUE),
        rig=parser.parse_user_prompt(row.prompt).rig,
    )
