"""Find the input files of `denoise`, check their headers, and split them into shots."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ...core.common.color_space import ColorSpace
from ...core.render.passes import names
from ...core.render.passes.cycles_frame import RECOMMENDED_PASSES, list_missing_passes
from ...errors import RenderFlowError, print_warning_once
from ...exporters.exr import ExrHeader, get_color_space, read_part_headers
from ...exporters.multilayer_file import ChannelsByPass, group_channels
from ...limits import MAX_DIMENSION

FINGERPRINT_ATTRIBUTE = "renderflow.denoise"  # in each output file
COMPOSITE_LAYER_NAME = "Composite"
ASSUMED_SAMPLE_COUNT = 32  # of a file whose metadata has none
PASSES_REMEDY = "in Blender, click Enable Denoise Passes in the View Layer properties"
MIN_CHANNEL_COUNTS = {names.VECTOR: 4, names.DEPTH: 1}  # any other pass that is read needs 3
_FRAME_NUMBER_PATTERN = re.compile(r"(.*?)((?:(?<![^._ ])-)?\d+)(\D*)")  # the last number; "a-1" is not negative


@dataclass(frozen=True)
class InputFile:
    """What the name and the header of one input say."""

    path: Path
    sequence_name: tuple[str, ...]  # the parts of the name around the frame number
    frame_number: int
    size: tuple[int, ...]  # width and height of the pixel data
    sample_counts: dict[str, int]  # by the name of each view layer to denoise
    color_space: ColorSpace
    shot_key: tuple[object, ...]  # equal for files that can be each other's neighbors


def read_input_files(paths: Sequence[Path]) -> list[InputFile]:
    """Read the header of each file in `paths`, and of each EXR file in a directory in `paths`."""
    paths_by_name: dict[str, Path] = {}
    for path in _expand_directories(paths):
        other_path = paths_by_name.setdefault(path.name, path)
        if not other_path.samefile(path):
            raise RenderFlowError(f"{other_path} and {path} have the same name: denoise each directory separately")
    return [_read_input_file(path) for path in paths_by_name.values()]


def split_into_shots(files: Sequence[InputFile]) -> list[dict[int, InputFile]]:
    """Group `files` into runs of consecutive frames with one camera, size and set of passes, each by frame number."""
    shots: list[dict[int, InputFile]] = []
    for file in sorted(files, key=lambda file: (file.sequence_name, file.frame_number)):
        previous = shots[-1].get(file.frame_number - 1) if shots and file.frame_number not in shots[-1] else None
        if not previous or (previous.sequence_name, previous.shot_key) != (file.sequence_name, file.shot_key):
            shots.append({})
        shots[-1][file.frame_number] = file
    return shots


def _expand_directories(paths: Sequence[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_file():
            yield path
        elif not path.is_dir():
            raise RenderFlowError(f"{path}: no such file or directory")
        elif exr_paths := sorted(path.glob("[!.]*.[eE][xX][rR]")):
            yield from exr_paths
        else:
            raise RenderFlowError(f"directory {path} contains no .exr files")


def _read_input_file(path: Path) -> InputFile:
    headers = read_part_headers(path)
    header = headers[0]
    if FINGERPRINT_ATTRIBUTE in header:
        raise RenderFlowError(f"{path} is an output of `denoise`: pass the frames that Cycles rendered")
    if len(header.get("multiView", ())) > 1 or len({part_header.get("view") for part_header in headers}) > 1:
        raise RenderFlowError(f"{path} has several views: set the Views Format in Blender to Individual")
    top_left, bottom_right = header["dataWindow"]
    size = tuple((bottom_right - top_left + 1).tolist())
    if max(size) > MAX_DIMENSION:
        raise RenderFlowError(f"{path} is {size[0]}x{size[1]}, over the limit of {MAX_DIMENSION} pixels per dimension")
    channel_names = sorted(channel.name for part_header in headers for channel in part_header["channels"])
    layer_names = _select_layers(path, group_channels(channel_names))
    match = _FRAME_NUMBER_PATTERN.fullmatch(path.stem)
    return InputFile(
        path,
        sequence_name=(match[1], match[3]) if match else (path.stem,),
        frame_number=int(match[2]) if match else 0,
        size=size,
        sample_counts={name: _get_sample_count(header, name) for name in layer_names},
        color_space=get_color_space(header),
        shot_key=(header.get("Scene"), header.get("Camera"), top_left.tolist(), size, channel_names),
    )


def _select_layers(path: Path, layers: dict[str, ChannelsByPass]) -> list[str]:
    """Return the names of the layers that have every required pass. Warn about the others, or raise if that is all."""
    selected_names, problems = [], []
    for layer_name, channels_by_pass in layers.items():
        pass_names = [name for name, channels in channels_by_pass.items() if _has_all_channels(name, channels)]
        if names.COMBINED not in pass_names:
            continue
        label = f"layer {layer_name!r}" if layer_name else "the image"
        if layer_name == COMPOSITE_LAYER_NAME and len(pass_names) == 1:
            print_warning_once(f"{label} is copied unchanged: composite the denoised passes again")
        elif missing_names := list_missing_passes(pass_names):
            problems.append(f"{label} lacks the passes {', '.join(missing_names)}")
        else:
            selected_names.append(layer_name)
            if missing_names := [name for name in RECOMMENDED_PASSES if name not in pass_names]:
                print_warning_once(f"{label} would denoise better with the passes {', '.join(missing_names)}")
    if not selected_names:
        cause = problems[0] if problems else "no Combined pass; it must be a multilayer EXR"
        raise RenderFlowError(f"{path}: {cause}; {PASSES_REMEDY}")
    for problem in problems:
        print_warning_once(f"{problem}, and is copied unchanged; {PASSES_REMEDY}")
    return selected_names


def _has_all_channels(pass_name: str, channel_names: Sequence[str]) -> bool:
    return len(channel_names) >= MIN_CHANNEL_COUNTS.get(pass_name, 3)


def _get_sample_count(header: ExrHeader, layer_name: str) -> int:
    text = str(header.get(f"cycles.{layer_name}.samples", ""))
    return max(1, int(text)) if text.isdecimal() else ASSUMED_SAMPLE_COUNT
