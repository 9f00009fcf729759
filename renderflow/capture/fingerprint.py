"""List the external files that the open .blend file references, and detect changes to them or to the file itself."""

import hashlib
import re
from collections.abc import Iterator
from os.path import normpath
from pathlib import Path

import bpy

from .scene.external_files import FRAME_NUMBER_PATTERN

PLACEHOLDER_PATTERN = re.compile(r"<UDIM>|<UVTILE>|#+")  # the part of a file name that Blender fills in
INDEX_EXPRESSION = r"(-?\d+|u\d+_v\d+)"  # matches what it is filled with
# File systems and network protocols keep modification times with different precision, and a farm mixes them.
MTIME_RESOLUTION_NS = 1000


def compute_blend_fingerprint() -> str:
    """Hash the .blend file's contents, and the name, size and modification time of each texture, library and cache."""
    with Path(bpy.data.filepath).open("rb") as file:
        digest = hashlib.file_digest(file, "sha256")
    file_stats = [(path.name, path.stat()) for path in list_external_files()]
    for entry in sorted((name, stat.st_size, stat.st_mtime_ns // MTIME_RESOLUTION_NS) for name, stat in file_stats):
        digest.update(repr(entry).encode())
    return digest.hexdigest()


def list_external_files() -> list[Path]:
    """Return the existing files that the open .blend file references, with all frames, tiles and cache files."""
    references = {Path(normpath(path)) for path in bpy.utils.blend_paths(absolute=True) if path}
    if bpy.data.filepath:
        blend_path = Path(bpy.data.filepath)
        references.add(blend_path.with_name(f"blendcache_{blend_path.stem}"))
    references |= set(_iterate_sequence_templates())
    return sorted({path for reference in references for path in _expand_path(reference) if path.is_file()})


def _iterate_sequence_templates() -> Iterator[Path]:
    """Yield the path of each file sequence, with a placeholder for its frame number: the last number in the stem."""
    data = bpy.data
    sequences = [source for source in (*data.images, *data.movieclips) if source.source == "SEQUENCE"]
    sequences += [source for source in (*data.volumes, *data.cache_files) if source.is_sequence]
    for sequence in sequences:
        path = Path(normpath(bpy.path.abspath(sequence.filepath, library=sequence.library)))
        yield path.parent / (FRAME_NUMBER_PATTERN.sub("#", path.stem) + path.suffix)


def _expand_path(path: Path) -> Iterator[Path]:
    """Yield the paths that `path` refers to: itself, a directory's contents, or all that fill in its placeholders."""
    yield path
    if path.is_dir():
        yield from path.rglob("*")
    elif len(literal_parts := PLACEHOLDER_PATTERN.split(path.name)) > 1:
        name_pattern = re.compile(INDEX_EXPRESSION.join(map(re.escape, literal_parts)), re.IGNORECASE)
        yield from (sibling for sibling in path.parent.glob("*") if name_pattern.fullmatch(sibling.name))
