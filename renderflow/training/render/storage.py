"""The renderer's dataset samples: a directory of passes files, named `FRAME-PURPOSE-SAMPLES.exr`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from ...core.common.color import to_finite_tensor
from ...core.common.frame import Frame
from ...core.common.render_request import RenderRequest
from ...errors import RenderFlowError
from ...exporters.passes_file import read_frame
from ..common.storage import list_sample_directories

TARGET_SAMPLE_RATIO = 4  # a render is a valid target if it has at least this many times the samples of the guide


@dataclass(frozen=True)
class RenderSample:
    """The Cycles renders of one still or sequence, by frame number. Every frame holds the sample's world."""

    name: str
    guides: dict[int, list[Frame]]  # in order of increasing sample count
    keyframes: dict[int, Frame]
    references: dict[int, Frame]


def format_render_file_name(frame_number: int, request: RenderRequest) -> str:
    return f"{frame_number:04}-{request.purpose}-{request.sample_count}.exr"


def has_keyframes(sample_directory: Path) -> bool:
    return any(sample_directory.glob("*-keyframe-*"))


def list_render_samples(datasets: Sequence[Path]) -> list[Path]:
    """Return the sample directories of `datasets`. Raise RenderFlowError for an empty dataset or another type."""
    all_directories = []
    for dataset in datasets:
        if not (directories := list_sample_directories(dataset)):
            raise RenderFlowError(f"{dataset} holds no clips: generate them with `renderflow dataset`")
        if any(directories[0].glob("*.safetensors")):
            raise RenderFlowError(
                f"{dataset} holds orbits or photos: train on it with --viewport, --photos or --relight"
            )
        all_directories += directories
    return all_directories


def read_render_samples(datasets: Sequence[Path], *, sequences_only: bool = False) -> Iterator[RenderSample]:
    """Yield the samples of `datasets`; with `sequences_only`, only those that have keyframes."""
    for directory in tqdm(list_render_samples(datasets), "Reading clips", unit="clip", leave=False):
        if not sequences_only or has_keyframes(directory):
            yield read_render_sample(directory)


def read_render_sample(directory: Path) -> RenderSample:
    """Read one sample. Raise RenderFlowError if it has no target, or a frame between its targets has no guide."""
    frames = {path: read_frame(path) for path in sorted(directory.glob("*.exr"))}
    world = next((frame.world for frame in frames.values() if frame.world is not None), None)  # one file stores it
    guides: dict[int, list[Frame]] = defaultdict(list)
    targets: dict[str, dict[int, Frame]] = {"keyframe": {}, "reference": {}}
    for path in sorted(frames, key=lambda path: get_sample_count(frames[path])):
        frame_number, purpose, _ = path.stem.split("-")
        frame = replace(frames[path], world=world)
        if purpose == "guide":
            guides[int(frame_number)].append(frame)
        else:
            targets[purpose][int(frame_number)] = frame
    target_numbers = {*targets["keyframe"], *targets["reference"]}
    if not target_numbers or not set(range(min(target_numbers), max(target_numbers) + 1)) <= set(guides):
        raise RenderFlowError(f"{directory} is incomplete: delete it, and run `renderflow dataset` again")
    return RenderSample(directory.name, dict(guides), targets["keyframe"], targets["reference"])


def get_sample_count(frame: Frame) -> int:
    """Return the number of Cycles samples of `frame`, or 0 in paper mode."""
    return frame.guide.sample_count if frame.guide else 0


def get_denoised_rgba(frame: Frame) -> Tensor:
    """Return the (4, H, W) scene-linear image of a keyframe or a reference."""
    if frame.guide is None or frame.guide.denoised is None:
        raise RenderFlowError("the dataset has no denoised references: generate it with a Blender that has OIDN")
    return torch.cat([to_finite_tensor(frame.guide.denoised).clamp(min=0), to_finite_tensor(frame.gbuffers.alpha)])
