"""Batch processing for `pbr` and `decompose`. An invalid photo is reported and skipped."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ...capture.console import suppress_blender_output
from ...core.photo.maps import SceneMaps, TextureSet
from ...core.photo.photo import Photo
from ...core.photo.rectification import Point, plan_rectification
from ...errors import RenderFlowError
from ...exporters.map_files import MAP_SUFFIXES, find_legacy_maps, get_map_paths, reserve_unique_stem, write_maps
from ...exporters.material_files import CONTROL_SUFFIXES, DERIVED_SUFFIXES
from ...exporters.photos import CAMERA_RAW_SUFFIXES, READABLE_SUFFIXES, read_photo, read_photo_size
from ...models.config import PhotoType
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin

MapEstimator = Callable[[Photo], TextureSet | SceneMaps]


class ExtraOutputs(NamedTuple):
    """Files that are named STEM + suffix, and are published together with a photo's maps."""

    suffixes: tuple[str, ...]
    write: Callable[[Any, Path, list[Path]], None]  # takes the maps, the photo's path and the staging paths


class _InvalidPhotoError(RenderFlowError):
    """An error that affects one photo, so the batch can continue."""


class _PhotoJob(NamedTuple):
    """A photo whose header is valid, and the files of its maps."""

    photo_path: Path
    stem: str
    map_paths: list[Path]
    output_paths: list[Path]  # `map_paths`, followed by those of the `ExtraOutputs`
    map_size: tuple[int, int]  # width and height


def process_photos(
    options: Namespace,
    photo_type: PhotoType,
    load_estimator: Callable[[], MapEstimator],
    corners: Sequence[Point] | None = None,
    *,
    extra_outputs: ExtraOutputs | None = None,
    photo_group: Sequence[Path] = (),
) -> None:
    """Write the maps of each of `options.photos` to `options.output`, and print their paths.

    All output paths are checked first. `load_estimator` is not called until a photo has been read, so invalid input
    fails before the network loads. `corners` are those that the estimator rectifies. A `photo_group` replaces
    `options.photos` with one job: the estimator gets its first photo, and reads the others itself.
    """
    input_paths = photo_group or list_input_photos(options)
    paths = photo_group[:1] or input_paths
    output_directory = options.output.resolve()
    reserved_names = {path.name.casefold() for path in input_paths if path.parent.resolve() == output_directory}
    extra_suffixes = extra_outputs.suffixes if extra_outputs else ()
    jobs = []
    for path in paths:
        with _skip_invalid_photo(len(paths)):
            map_size = _compute_map_size(path, corners)
            stem = reserve_unique_stem(path, photo_type, reserved_names, extra_suffixes)
            map_paths = get_map_paths(options.output, stem, photo_type)
            extra_paths = [options.output / (stem + suffix) for suffix in extra_suffixes]
            jobs.append(_PhotoJob(path, stem, map_paths, map_paths + extra_paths, map_size))

    origins = {
        path: Origin(options.command, (job.photo_path, *photo_group[1:]), job.map_size)
        for job in jobs
        for path in job.output_paths
    }
    with suppress_blender_output():
        legacy_paths = {path for job in jobs for path in find_legacy_maps(job.map_paths, job.map_size)}
    get_estimator, success_count = cache(load_estimator), 0
    with claim_outputs(
        origins, inputs=input_paths, overwrite=options.overwrite, is_legacy_output=legacy_paths.__contains__
    ) as outputs:
        for job in jobs:
            with _skip_invalid_photo(len(paths)):
                maps = _estimate_maps(job.photo_path, get_estimator)
                with outputs.write_all(job.output_paths) as staging_paths:
                    write_maps(maps, staging_paths[0].parent, job.stem, directx=options.directx)
                    if extra_outputs:
                        extra_outputs.write(maps, job.photo_path, staging_paths[len(job.map_paths) :])
                del maps  # free them before the next photo's are allocated
                print(*job.output_paths, sep="\n", flush=True)
                success_count += 1
    if success_count < len(paths):
        raise RenderFlowError(f"{len(paths) - success_count} of {len(paths)} photos failed")


def list_input_photos(options: Namespace) -> list[Path]:
    """Return `options.photos` without duplicates, and with the photos in each directory in place of it."""
    return list({path.resolve(): path for path in _expand_directories(options.photos, options.output)}.values())


@contextmanager
def _skip_invalid_photo(photo_count: int) -> Iterator[None]:
    """Report and suppress an `_InvalidPhotoError`, unless the batch has only one photo."""
    try:
        yield
    except _InvalidPhotoError as error:
        if photo_count == 1:
            raise
        print("renderflow: skipped:", *str(error).split(), file=sys.stderr)


@contextmanager
def _translate_photo_errors(message_prefix: str = "") -> Iterator[None]:
    """Convert the errors of reading or processing one photo to `_InvalidPhotoError`."""
    try:
        yield
    except (RenderFlowError, OSError) as error:
        raise _InvalidPhotoError(f"{message_prefix}{error}") from error


def _compute_map_size(path: Path, corners: Sequence[Point] | None) -> tuple[int, int]:
    """Return the width and the height of the maps of the photo at `path`, from its header."""
    if path.is_dir():
        raise _InvalidPhotoError(f"{path} contains no photos")
    with _translate_photo_errors(), suppress_blender_output():
        size = read_photo_size(path)
    if corners:
        with _translate_photo_errors(f"{path}: "):
            _, size = plan_rectification(*size, corners)
    return size


def _estimate_maps(path: Path, get_estimator: Callable[[], MapEstimator]) -> TextureSet | SceneMaps:
    """Read the photo at `path`, and return its maps."""
    with _translate_photo_errors(), suppress_blender_output():
        photo = read_photo(path)
    estimator = get_estimator()  # an invalid model must abort the batch
    with _translate_photo_errors(f"{path}: "):
        return estimator(photo)


def _expand_directories(paths: Sequence[Path], output_directory: Path) -> Iterator[Path]:
    """Yield `paths`, replacing each directory with its photos. One without photos is kept, to be reported."""
    map_suffixes = tuple(chain(*MAP_SUFFIXES.values(), DERIVED_SUFFIXES, CONTROL_SUFFIXES))
    for path in paths:
        photo_paths = list_photos(path) if path.is_dir() else []
        if path.resolve() == output_directory.resolve():  # maps are not photos
            photo_paths = [photo_path for photo_path in photo_paths if not photo_path.name.endswith(map_suffixes)]
        yield from photo_paths or [path]


def list_photos(directory: Path) -> list[Path]:
    """List the photos in `directory`. A camera raw file is included, to be reported, unless it has a developed copy."""
    entries = [entry for entry in sorted(directory.iterdir()) if not entry.name.startswith(".")]
    readable_stems = {entry.stem for entry in entries if entry.suffix.lower() in READABLE_SUFFIXES}
    return [
        entry
        for entry in entries
        if entry.suffix.lower() in READABLE_SUFFIXES
        or (entry.suffix.lower() in CAMERA_RAW_SUFFIXES and entry.stem not in readable_stems)
    ]
