"""Read the metadata of rendered EXR and PNG files, and check their pixels."""

from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from PIL import Image

from ...capture.console import suppress_blender_output
from ...errors import RenderFlowError
from ...exporters.exr import read_header, read_parts
from ...exporters.passes_file import METADATA_ATTRIBUTE
from ...exporters.shaded_files import get_exr_size
from ...file_integrity import is_complete_file
from ...outputs.records import Origin

FINGERPRINT_METADATA_KEY = "renderflow/job"
MAX_COMPOSITING_SECONDS = 60


class ImageMetadata(NamedTuple):
    attributes: dict[Any, Any]
    size: tuple[int, ...]  # width and height in pixels


def read_image_metadata(path: Path) -> ImageMetadata:
    """Read the header of an image. The result is empty if the file is missing or unreadable."""
    with suppress(RenderFlowError, OSError, SyntaxError), suppress_blender_output():  # Pillow raises SyntaxError
        if path.suffix.lower() == ".exr":
            header = read_header(path)
            return ImageMetadata(header, get_exr_size(header))
        with Image.open(path) as image:
            return ImageMetadata(image.info, image.size)
    return ImageMetadata({}, ())


def is_legacy_render_output(path: Path, origin: Origin, frame_path: Path | None) -> bool:
    """Return whether RenderFlow 0.1 wrote `path` for `origin`.

    The file of a File Output node has no mark of RenderFlow. It must have been written just before its frame,
    `frame_path`, and have the same size.
    """
    if frame_path is None:
        return _is_legacy_frame(path, origin)
    return (
        _is_legacy_frame(frame_path, origin)
        and read_image_metadata(path).size == origin.size
        and 0 <= frame_path.stat().st_mtime - path.stat().st_mtime < MAX_COMPOSITING_SECONDS
    )


def _is_legacy_frame(path: Path, origin: Origin) -> bool:
    """Return whether RenderFlow 0.1 wrote `path` as a frame or a passes file of `origin`, by its metadata."""
    attributes, size = read_image_metadata(path)
    blend_name = origin.sources[0].name
    return (
        (FINGERPRINT_METADATA_KEY in attributes or METADATA_ATTRIBUTE in attributes)
        and size == origin.size
        and PureWindowsPath(attributes.get("File", blend_name)).name == blend_name  # accepts both separators
        and attributes.get("Scene", origin.scene_name) == origin.scene_name
    )


def is_intact_image(path: Path) -> bool:
    """Return whether the file is complete and, as an EXR has no checksums, whether its pixels can be decoded."""
    with suppress(RenderFlowError), suppress_blender_output():
        return is_complete_file(path) and (path.suffix.lower() != ".exr" or bool(read_parts(path)))
    return False
