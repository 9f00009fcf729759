"""`renderflow relight`: a photo, or a directory of frames, under the lighting of a prompt, of lights or of an HDRI."""

import re
import sys
from argparse import Namespace
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from ..capture.console import suppress_blender_output
from ..core.lights import LightRig, turned_camera, world_light
from ..core.photo.photo import Photo
from ..core.relight.masks import photo_to_mask
from ..core.relight.prompt_parser import ParsedPrompt
from ..core.relight.temporal_filter import TemporalFilter
from ..core.relight_pipeline import RelightPipeline
from ..errors import RenderFlowError
from ..exporters.photo_files import validate_output_format, write_photo
from ..exporters.photos import PHOTO_SUFFIXES, read_photo, read_photo_size
from ..models.relight.light_setup import WHITE, LightSetup, format_color
from ..outputs.policy import claim_outputs
from ..outputs.records import Origin
from .arguments.common import get_explicit_options
from .photo.batch import list_photos


class _FrameJob(NamedTuple):
    photo_path: Path
    mask_path: Path | None
    output_path: Path


def run_command(options: Namespace) -> None:
    """Relight `options.photo`, and write it to `options.output`. All paths are validated before the first frame."""
    jobs, origins = _plan_jobs(options), {}
    for job in jobs:
        with suppress_blender_output():
            origins[job.output_path] = Origin(options.command, (job.photo_path,), read_photo_size(job.photo_path))
    pipeline = RelightPipeline(options.model, options.device, options.dino, encoder=options.encoder)
    light_rig = _fit_light_rig(options) if options.hdri else None
    temporal_filter = TemporalFilter() if len(jobs) > 1 else None
    run_options = get_explicit_options(options, "strength", "steps", "seed")
    read_mask = lru_cache(maxsize=1)(_read_mask)

    input_paths = filter(None, [options.hdri, *(job.mask_path for job in jobs)])
    with claim_outputs(origins, inputs=input_paths, overwrite=options.overwrite) as outputs:
        for job in jobs:
            photo, mask = _read_photo(job.photo_path), read_mask(job.mask_path)
            validate_output_format(photo, job.output_path)
            light_rig = light_rig or _build_light_rig(options, pipeline)  # it prints, so it follows the validation
            photo = pipeline.run(photo, light_rig, mask=mask, temporal_filter=temporal_filter, **run_options)
            with outputs.write(job.output_path) as staging_path:
                write_photo(photo, staging_path)
            print(job.output_path, flush=True)
    if pipeline.warning:
        print(f"renderflow: {pipeline.warning}", file=sys.stderr)


def _plan_jobs(options: Namespace) -> list[_FrameJob]:
    """Return one job for a photo, or one per frame of a directory. A frame keeps its name, and so its format."""
    if not options.photo.is_dir():
        if options.output.is_dir():
            raise RenderFlowError(f"--output {options.output} is a directory: pass a file name, such as relit.png")
        return [_FrameJob(options.photo, options.mask, options.output)]
    if not options.output.is_dir() and (options.output.exists() or options.output.suffix.lower() in PHOTO_SUFFIXES):
        raise RenderFlowError(f"--output {options.output} must be a directory, because {options.photo} is one")
    frame_paths = _list_frames(options.photo)
    has_mask_directory = options.mask and options.mask.is_dir()
    mask_paths = _list_frames(options.mask) if has_mask_directory else [options.mask] * len(frame_paths)
    if len(mask_paths) != len(frame_paths):
        raise RenderFlowError(f"--mask {options.mask} has {len(mask_paths)} masks for {len(frame_paths)} frames")
    output_names = (path.name if path.suffix.lower() in PHOTO_SUFFIXES else f"{path.name}.png" for path in frame_paths)
    return list(map(_FrameJob, frame_paths, mask_paths, (options.output / name for name in output_names)))


def _list_frames(directory: Path) -> list[Path]:
    """List the images in `directory` in numeric order, so that `9.png` precedes `10.png`."""
    if not (paths := list_photos(directory)):
        raise RenderFlowError(f"{directory} contains no images")
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda number: number[0].zfill(20), path.name))


def _read_photo(path: Path) -> Photo:
    with suppress_blender_output():
        return read_photo(path)


def _read_mask(path: Path | None) -> Tensor | None:
    return None if path is None else photo_to_mask(_read_photo(path))


def _build_light_rig(options: Namespace, pipeline: RelightPipeline) -> LightRig:
    """Build the rig of `--lamp` or `--light`, with the options that override it. Print how a prompt was parsed."""
    if options.lamp:
        parsed_prompt = ParsedPrompt(LightSetup(tuple(options.lamp)), summary="")
    else:
        parsed_prompt = pipeline.prompt_parser.parse(options.light)
    setup = replace(parsed_prompt.setup, **get_explicit_options(options, "ratio", "intensity", fill_color="fill"))
    if not options.lamp:
        print(f"Light: {parsed_prompt.summary}", file=sys.stderr)
        if setup.lights:
            print(f"Controls: {_format_controls(setup)}", file=sys.stderr)
    return parsed_prompt._replace(setup=setup).rig


def _format_controls(setup: LightSetup) -> str:
    """Return the options that give the lights and the fill of `setup`."""
    flags = [f"--lamp {light}" for light in setup.lights]
    flags += [f"--ratio {setup.ratio:.3g}", f"--intensity {setup.intensity:.3g}"]
    return " ".join(flags if setup.fill_color == WHITE else [*flags, f"--fill {format_color(setup.fill_color)}"])


def _fit_light_rig(options: Namespace) -> LightRig:
    """Fit the basis lights to `--hdri`, for a camera that is rotated to the right of its center."""
    if options.ratio or options.fill:
        raise RenderFlowError("--ratio and --fill do not apply with --hdri, which has its own ambient light")
    environment = _read_photo(options.hdri).color
    try:
        rig = world_light(environment, turned_camera(options.rotation))
    except RenderFlowError as error:
        raise RenderFlowError(f"{options.hdri}: {error}") from error
    return rig._replace(brightness=rig.brightness * (options.intensity or 1))
