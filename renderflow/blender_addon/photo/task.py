"""The background task that predicts and writes the maps of one photo. It must not use bpy."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from ...core.common.frame import ChwArray
from ...errors import translate_import_errors
from ...files import require_writable, write_all_atomically
from ...models.config import PhotoType

if TYPE_CHECKING:
    from ...core.photo.controls import MaterialEstimate
    from ...core.photo.maps import SceneMaps

PREVIEW_SIZE = 128  # pixels


class TextureRequest(NamedTuple):
    """The panel's settings, read on the main thread. The fields from `model` to `memory_limit` are the pipeline's."""

    photo_path: Path
    photo_type: PhotoType
    tileable: bool
    corners: list[float] | None  # x and y of four points, as fractions of the photo's size
    directx: bool
    output_directory: Path | None  # None writes to the task's temporary directory
    model: str
    device: str
    dino_directory: str
    online: bool
    memory_limit: float
    other_photo_paths: list[Path] | None = None  # with Multi-Light


class TextureResult(NamedTuple):
    """The maps, in the order of `settings.MAP_PROPERTIES` and, for a surface, `settings.SURFACE_PROPERTIES`."""

    paths: list[Path]
    previews: list[ChwArray]  # (3, H, W) sRGB, of `settings.MAP_PROPERTIES`
    height_range: float | None = None  # in image widths; None for a scene
    roughness_range: tuple[float, float] | None = None


def make_maps(request: TextureRequest, temporary_directory: Path, cancel_event: Event) -> TextureResult:
    """Predict the maps and write them. If `cancel_event` is set, no file is left behind."""
    output_directory = request.output_directory or temporary_directory
    require_writable(output_directory)
    with translate_import_errors():
        from ...core.photo.controls import MaterialEstimate, measure_roughness_range
        from ...core.photo.maps import make_map_previews
        from ...exporters.map_files import compute_height_range, get_map_paths, reserve_unique_stem, write_maps
        from ...exporters.material_files import (
            CONTROL_SUFFIXES,
            DERIVED_SUFFIXES,
            write_control_maps,
            write_derived_files,
        )

        estimate = _predict_maps(request, cancel_event)
    maps = estimate.maps if isinstance(estimate, MaterialEstimate) else estimate
    extra_suffixes = (*DERIVED_SUFFIXES, *CONTROL_SUFFIXES) if request.photo_type == "surface" else ()
    # Earlier maps are never overwritten, since a material may use them.
    existing_names = {path.name.casefold() for path in output_directory.iterdir()}
    stem = reserve_unique_stem(request.photo_path, request.photo_type, existing_names, extra_suffixes)
    map_paths = get_map_paths(output_directory, stem, request.photo_type)
    extra_paths = [output_directory / (stem + suffix) for suffix in extra_suffixes]
    with write_all_atomically(map_paths + extra_paths) as staging_paths:
        write_maps(maps, staging_paths[0].parent, stem, directx=request.directx)
        if isinstance(estimate, MaterialEstimate):
            control_index = -len(CONTROL_SUFFIXES)
            derived_paths = staging_paths[len(map_paths) : control_index]
            write_derived_files(estimate.maps, derived_paths, tileable=request.tileable)
            write_control_maps(estimate, staging_paths[control_index:])
        if cancel_event.is_set():
            raise InterruptedError
    previews = [preview.numpy() for preview in make_map_previews(maps, PREVIEW_SIZE)]
    if not isinstance(estimate, MaterialEstimate):
        return TextureResult(map_paths, previews)
    paths = [*map_paths, extra_paths[0], *extra_paths[-len(CONTROL_SUFFIXES) :]]
    return TextureResult(
        paths, previews, compute_height_range(estimate.maps.height), measure_roughness_range(maps.roughness)
    )


def _predict_maps(request: TextureRequest, cancel_event: Event) -> "MaterialEstimate | SceneMaps":
    """Read the photos, and run the pipeline for their type until `cancel_event` is set."""
    from ...core.common.threads import InterruptibleMode
    from ...core.photo.multi_light.registration import validate_photo_sizes
    from ...core.scene_pipeline import ScenePipeline
    from ...core.texture_pipeline import TexturePipeline
    from ...exporters.photos import read_photo, read_photo_size

    if request.other_photo_paths is not None:
        paths = list(dict.fromkeys([request.photo_path, *request.other_photo_paths]))
        validate_photo_sizes([path.name for path in paths], [read_photo_size(path) for path in paths])
    photo = read_photo(request.photo_path)
    pipeline_arguments = request.model, request.device, request.dino_directory, request.online
    run_pipeline: Callable[[], MaterialEstimate | SceneMaps]
    if request.photo_type == "scene":
        run_pipeline = partial(ScenePipeline(*pipeline_arguments, memory_limit=request.memory_limit).run, photo)
    else:
        _, height, width = photo.color.shape
        fractions = request.corners or []
        corners = [(x * width, y * height) for x, y in zip(fractions[::2], fractions[1::2], strict=True)]
        photos = photo if request.other_photo_paths is None else chain([photo], map(read_photo, paths[1:]))
        pipeline = TexturePipeline(*pipeline_arguments, memory_limit=request.memory_limit)
        run_pipeline = partial(pipeline.estimate, photos, tileable=request.tileable, corners=corners, keep_photo=True)
    with InterruptibleMode(cancel_event):
        return run_pipeline()
