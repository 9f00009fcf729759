"""`renderflow pbr`: PBR texture sets from photos of surfaces."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from ...capture.console import suppress_blender_output
from ...core.photo.controls import MaterialControls
from ...core.photo.maps import TextureSet
from ...core.photo.multi_light.registration import validate_photo_sizes
from ...core.photo.photo import Photo
from ...core.texture_pipeline import TexturePipeline
from ...errors import RenderFlowError
from ...exporters.material_files import DERIVED_SUFFIXES, write_derived_files
from ...exporters.photos import read_photo, read_photo_size
from .batch import ExtraOutputs, MapEstimator, list_input_photos, process_photos


def run_command(options: Namespace) -> None:
    """Write a texture set for each of `options.photos`, or with `options.multi_light` one for all of them."""
    controls = _build_controls(options)
    photo_group = list_input_photos(options) if options.multi_light else []
    if photo_group:
        with suppress_blender_output():
            sizes = [read_photo_size(path) for path in photo_group]
        validate_photo_sizes(list(map(str, photo_group)), sizes)

    def load_estimator() -> MapEstimator:
        pipeline = TexturePipeline(options.model, options.device, options.dino)
        run_pipeline = partial(pipeline.run, tileable=options.tileable, corners=options.corners, controls=controls)
        return lambda photo: run_pipeline(_read_group(photo, photo_group[1:]) if photo_group else photo)

    def write_extra_files(maps: TextureSet, photo_path: Path, staging_paths: list[Path]) -> None:
        write_derived_files(maps, staging_paths, tileable=options.tileable, size=options.size)

    extra_outputs = ExtraOutputs(DERIVED_SUFFIXES, write_extra_files)
    process_photos(
        options, "surface", load_estimator, options.corners, extra_outputs=extra_outputs, photo_group=photo_group
    )


def _build_controls(options: Namespace) -> MaterialControls:
    roughness_range = None
    if options.roughness:
        roughness_range = min_roughness, max_roughness = tuple(options.roughness)
        if min_roughness > max_roughness:
            raise RenderFlowError(f"--roughness MIN must not exceed MAX, got {min_roughness:g} {max_roughness:g}")
    return MaterialControls(
        relief_strength=options.relief,
        detail=options.detail,
        invert=options.invert,
        roughness_range=roughness_range,
        metallic=options.metallic,
        delighting=options.delight,
    )


def _read_group(first_photo: Photo, other_paths: Sequence[Path]) -> Iterator[Photo]:
    yield first_photo
    for path in other_paths:
        with suppress_blender_output():
            photo = read_photo(path)
        yield photo
