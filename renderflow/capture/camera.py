"""Convert Blender's camera matrices to a `Camera`."""

import bpy  # noqa: F401 - makes mathutils importable

from mathutils import Matrix

from ..core.common.frame import Camera


def build_camera(pose: Matrix, projection: Matrix | None) -> Camera:
    """Build a `Camera` from a 4x4 camera-to-world `pose` and a 4x4 `projection`, which is None if panoramic."""
    return Camera(_to_row_tuples(pose), projection and _to_row_tuples(projection))


def crop_projection(projection: Matrix, left: float, right: float, bottom: float, top: float) -> Matrix:
    """Return the projection that maps a region of the frame to [-1, 1]. The edges are fractions of the full frame."""
    translation = Matrix.Translation((1 - left - right, 1 - bottom - top, 0))
    scale = Matrix.Diagonal((1 / (right - left), 1 / (top - bottom), 1, 1))
    return scale @ translation @ projection


def _to_row_tuples(matrix: Matrix) -> tuple[tuple[float, ...], ...]:
    return tuple(tuple(row) for row in matrix)
