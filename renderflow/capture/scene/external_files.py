"""List the files that a dependency of a render reads, and test whether they can be read."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bpy
import imbuf

from ..timeline import iterate_point_caches
from .dependencies import Dependency
from .sequencer import get_content_indices

FRAME_NUMBER_PATTERN = re.compile(r"\d+(?=\D*$)")  # in the stem of a file of a sequence
FIRST_UDIM_TILE, UDIM_TILES_PER_ROW = 1001, 10
IMAGE_HEADER_SIZE = 4096  # bytes
SINGLE_FILE_TYPES = (bpy.types.MovieClip, bpy.types.VectorFont, bpy.types.Sound)


def find_missing_files(dependency: Dependency) -> list[Path]:
    """Return the files that `dependency` reads, and that are missing or cannot be decoded."""
    struct = dependency.struct
    if getattr(struct, "packed_file", None):
        return []
    file_paths = dict.fromkeys(filter(None, _iterate_file_paths(*dependency)))
    # The path of an image sequence is relative to the image's library, which may differ from its user's.
    owner = getattr(struct, "image", None) or struct.id_data
    paths = [Path(bpy.path.abspath(file_path, library=owner.library)) for file_path in file_paths]
    is_still_image = isinstance(struct, bpy.types.Image) and struct.source != "MOVIE"
    return [path for path in paths if not _has_content(path) or (is_still_image and not _is_image_file(path))]


def _iterate_file_paths(struct: Any, frame_numbers: list[int]) -> Iterator[str]:
    """Yield the paths, as Blender stores them, that `struct` reads at `frame_numbers`."""
    if isinstance(struct, bpy.types.Image):
        yield from _iterate_image_paths(struct)
    elif isinstance(struct, bpy.types.Volume):
        yield from _iterate_volume_paths(struct, frame_numbers)
    elif isinstance(struct, bpy.types.CacheFile):
        yield struct.filepath
        yield from (layer.filepath for layer in struct.layers if not layer.hide_layer)
    elif isinstance(struct, SINGLE_FILE_TYPES):
        yield "" if struct.filepath == "<builtin>" else struct.filepath
    elif isinstance(struct, bpy.types.Modifier):
        yield from _iterate_modifier_paths(struct)
    elif isinstance(struct, bpy.types.MovieStrip):
        yield struct.filepath
    elif isinstance(struct, bpy.types.ImageStrip):
        last_index = len(struct.elements) - 1
        for index in get_content_indices(struct, frame_numbers):
            yield struct.directory + struct.elements[max(0, min(index, last_index))].filename
    elif isinstance(struct, bpy.types.ShaderNodeTexIES | bpy.types.ShaderNodeScript):
        yield struct.filepath if struct.mode == "EXTERNAL" else ""
    elif getattr(struct, "image", None):
        yield from _iterate_image_sequence_paths(struct, frame_numbers)
    else:  # an input of a node or a modifier, such as the path of Import OBJ
        for name in ("default_value", "value"):
            if getattr(struct.bl_rna.properties.get(name), "subtype", None) == "FILE_PATH":
                yield getattr(struct, name)


def _iterate_image_paths(image: bpy.types.Image) -> Iterator[str]:
    """Yield the file of `image`, or those of its UDIM tiles. The files of a sequence depend on its user."""
    if image.is_dirty:  # it is rendered from memory
        return
    if image.source in ("FILE", "MOVIE"):
        yield image.filepath
    elif image.source == "TILED":
        for tile in image.tiles:
            if not tile.is_generated_tile:
                row, column = divmod(tile.number - FIRST_UDIM_TILE, UDIM_TILES_PER_ROW)
                yield image.filepath.replace("<UDIM>", str(tile.number)).replace(
                    "<UVTILE>", f"u{column + 1}_v{row + 1}"
                )


def _iterate_image_sequence_paths(user: Any, frame_numbers: list[int]) -> Iterator[str]:
    """Yield the files of the image sequence that the node or texture `user` shows at `frame_numbers`."""
    timing = getattr(user, "image_user", user)  # a compositor node has these properties itself
    if user.image.source != "SEQUENCE" or not getattr(timing, "frame_duration", 0):
        return
    for frame_number in frame_numbers:
        position = frame_number - timing.frame_start + 1
        if timing.use_cyclic:
            position = (position - 1) % timing.frame_duration + 1
        # Before the sequence starts, Blender asks for position 0, which it does not expect to exist.
        if position > 0:
            yield _replace_frame_number(user.image.filepath, min(position, timing.frame_duration) + timing.frame_offset)


def _iterate_volume_paths(volume: bpy.types.Volume, frame_numbers: list[int]) -> Iterator[str]:
    """Yield the file of `volume`, or the files of its sequence at `frame_numbers`."""
    if not volume.is_sequence:
        yield volume.filepath
        return
    duration = volume.frame_duration
    for frame_number in frame_numbers if duration else ():
        index = frame_number - volume.frame_start
        if volume.sequence_mode == "EXTEND":
            index = max(0, min(index, duration - 1))
        elif volume.sequence_mode == "REPEAT":
            index %= duration
        elif volume.sequence_mode == "PING_PONG":
            period = max(2 * duration - 2, 1)
            index = min(index % period, period - index % period)
        if 0 <= index < duration:
            yield _replace_frame_number(volume.filepath, index + 1 + volume.frame_offset)


def _iterate_modifier_paths(modifier: bpy.types.Modifier) -> Iterator[str]:
    """Yield the files and the directories of baked data that `modifier` reads."""
    if modifier.type == "MESH_CACHE":
        yield modifier.filepath
    elif modifier.type == "MULTIRES":
        yield modifier.filepath if modifier.is_external else ""
    elif modifier.type == "OCEAN":
        yield modifier.filepath if modifier.is_cached else ""
    elif modifier.type == "FLUID" and modifier.fluid_type == "DOMAIN":
        domain = modifier.domain_settings
        if domain.cache_type != "REPLAY" and domain.has_cache_baked_data:
            yield f"{domain.cache_directory}/data"
    for cache in iterate_point_caches(modifier):
        if cache.use_external:
            yield cache.filepath
        elif cache.is_baked and cache.use_disk_cache and bpy.data.filepath:
            library = modifier.id_data.library if cache.use_library_path else None
            yield f"//blendcache_{Path(library.filepath if library else bpy.data.filepath).stem}"


def _replace_frame_number(file_path: str, frame_number: int) -> str:
    """Return the path of `frame_number` in the sequence that `file_path` belongs to."""
    file_name = bpy.path.basename(file_path)
    stem, suffix = Path(file_name).stem, Path(file_name).suffix
    stem = FRAME_NUMBER_PATTERN.sub(lambda match: str(frame_number).zfill(len(match[0])), stem)
    return file_path.removesuffix(file_name) + stem + suffix


def _has_content(path: Path) -> bool:
    """Return whether `path` is a readable file or directory that is not empty."""
    try:
        if path.is_dir():
            return any(path.iterdir())
        with path.open("rb") as file:
            return bool(file.read(1))
    except OSError:
        return False


def _is_image_file(path: Path) -> bool:
    """Return whether Blender can decode `path`. It is decoded only if its header is not recognized."""
    if not hasattr(imbuf, "file_type_from_buffer"):  # decoding every texture would be too slow
        return True
    try:
        with path.open("rb") as file:
            if not imbuf.file_type_from_buffer(file.read(IMAGE_HEADER_SIZE)):
                imbuf.load(str(path)).free()
    except (OSError, ValueError):
        return False
    return True
