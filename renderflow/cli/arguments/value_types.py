"""Converters for the `type` parameter of `add_argument`, which validate an option's text."""

import re
from argparse import ArgumentTypeError
from collections.abc import Callable

from ...limits import MAX_DIMENSION, MAX_FRAME_NUMBER, MAX_SAMPLE_COUNT, MIN_DIMENSION


def make_int_parser(minimum: int, maximum: int = MAX_SAMPLE_COUNT) -> Callable[[str], float]:
    """Return a converter to an int in [`minimum`, `maximum`]."""
    return _make_range_parser(int, minimum, maximum)


def make_float_parser(minimum: float, maximum: float) -> Callable[[str], float]:
    """Return a converter to a float in [`minimum`, `maximum`]. It rejects NaN."""
    return _make_range_parser(float, minimum, maximum)


def _make_range_parser(number_type: type[float], minimum: float, maximum: float) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        value = number_type(text)
        if not minimum <= value <= maximum:
            raise ArgumentTypeError(f"must be in [{minimum}, {maximum}], got {text}")
        return value

    parse_number.__name__ = number_type.__name__  # argparse reports a ValueError as "invalid NAME value"
    return parse_number


def parse_resolution(text: str) -> tuple[int, int]:
    """Parse `640x360` to (width, height) in pixels."""
    if not (match := re.fullmatch(r"(\d+)\s*[xX\u00d7]\s*(\d+)", text.strip())):
        raise ArgumentTypeError(f"expected WIDTHxHEIGHT, such as 640x360, got {text!r}")
    width, height = map(int, match.groups())
    for name, value in (("width", width), ("height", height)):
        if not MIN_DIMENSION <= value <= MAX_DIMENSION:
            raise ArgumentTypeError(f"{name} must be in [{MIN_DIMENSION}, {MAX_DIMENSION}] pixels, got {value}")
    return width, height


def parse_point(text: str) -> tuple[float, float]:
    """Parse `120,45` to (x, y)."""
    if not (match := re.fullmatch(r"(-?\d+\.?\d*)\s*,\s*(-?\d+\.?\d*)", text.strip())):
        raise ArgumentTypeError(f"expected X,Y, such as 120,45, got {text!r}")
    return float(match[1]), float(match[2])


def parse_frame_range(text: str) -> tuple[int, int]:
    """Parse `1-48`, `10` or `-8--1` to the first and the last frame number, both inclusive."""
    if not (match := re.fullmatch(r"(-?\d+)(?:\s*-\s*(-?\d+))?", text.strip())):
        raise ArgumentTypeError(f"expected a frame number such as 10, or a range such as 1-48, got {text!r}")
    first_frame, last_frame = int(match[1]), int(match[2] or match[1])
    if first_frame > last_frame:
        raise ArgumentTypeError(f"the first frame must not exceed the last frame, got {text}")
    if last_frame > MAX_FRAME_NUMBER:
        raise ArgumentTypeError(f"the last frame must be at most {MAX_FRAME_NUMBER}, got {last_frame}")
    if first_frame < -MAX_FRAME_NUMBER:
        raise ArgumentTypeError(f"the first frame must be at least {-MAX_FRAME_NUMBER}, got {first_frame}")
    return first_frame, last_frame
