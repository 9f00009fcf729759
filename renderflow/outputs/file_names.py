"""The names of frame files, which the commands and the Studio share."""

CYCLES_SUFFIX = ".cycles.exr"


def format_frame_number(frame_number: int) -> str:
    """Return the number that starts the name of each of a frame's files, padded as in Blender: `0005` or `-0005`."""
    return f"{'-' if frame_number < 0 else ''}{abs(frame_number):04}"
