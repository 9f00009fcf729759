"""Focal lengths. In millimeters they are 35 mm equivalents, which are defined by the diagonal of the frame."""

import math

FULL_FRAME_DIAGONAL = math.hypot(36, 24)  # millimeters
DEFAULT_FOCAL_LENGTH = 35.0  # millimeters
MIN_FOCAL_LENGTH = 8
MAX_FOCAL_LENGTH = 2000

# The median depth of a scene, in meters. A photo does not determine it.
DEFAULT_DISTANCE = 3.0
MIN_DISTANCE = 0.05
MAX_DISTANCE = 10_000


def convert_focal_length_to_pixels(focal_length: float, height: int, width: int) -> float:
    return focal_length * math.hypot(height, width) / FULL_FRAME_DIAGONAL
