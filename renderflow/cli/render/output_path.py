"""Interpret `--output` of `render` and `shade`, which names a directory or, by its suffix, one file."""

from collections.abc import Collection
from pathlib import Path

from ...errors import RenderFlowError

# An output with one of these suffixes is meant as a file. Any other dot may be part of a directory's name.
MEDIA_SUFFIXES = (
    *(".avif", ".bmp", ".dpx", ".exr", ".gif", ".hdr", ".jpeg", ".jpg", ".png", ".tga", ".tif", ".tiff", ".webp"),
    *(".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ogv", ".webm"),
)


def get_named_format(output: Path, supported_formats: Collection[str], image_count: int) -> str | None:
    """Return the format of the file that `output` names, or None if it names a directory.

    Raise `RenderFlowError` unless that format is in `supported_formats`, and can hold `image_count` images.
    """
    suffix = output.suffix.lower()
    if suffix not in MEDIA_SUFFIXES or output.is_dir():
        return None
    file_format = suffix.removeprefix(".")
    if file_format not in supported_formats:
        suffixes = ", ".join(f".{name}" for name in supported_formats)
        raise RenderFlowError(f"--output must be a directory or end in {suffixes}, got {output}")
    if file_format != "mp4" and image_count > 1:
        raise RenderFlowError(f"--output {output} names one image, but there are {image_count}: pass a directory")
    return file_format
