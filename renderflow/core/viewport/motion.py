"""The 4x4 matrices that take a surface point to another view, and to another scene revision. No torch is imported."""

import numpy as np
from numpy.typing import NDArray

from ..common.frame import Camera

MIN_DETERMINANT = 1e-20

Matrices = NDArray[np.float64]


def find_invertible(transforms: Matrices) -> NDArray[np.bool_]:
    """Return an (N,) mask of the invertible matrices among (N, 4, 4) `transforms`."""
    return np.asarray(np.abs(np.linalg.det(transforms)) > MIN_DETERMINANT)


def compute_reprojection_matrix(camera: Camera, target_camera: Camera) -> Matrices:
    """Return the matrix from the space of `camera` to (clip x, clip y, depth, clip w) of `target_camera`."""
    projection = np.array(target_camera.projection)
    projection[2] = (0, 0, -1, 0)
    return projection @ np.linalg.inv(target_camera.to_world) @ camera.to_world


def compute_object_motion(transforms: Matrices, earlier_transforms: Matrices, camera: Camera) -> Matrices:
    """Return, for each of the (N, 4, 4) `transforms`, the matrix that moves a point back to `earlier_transforms`.

    The points are in the space of `camera`. If no object has moved, the result is one identity: clamp the index.
    """
    count = min(len(transforms), len(earlier_transforms))
    moved = np.flatnonzero((transforms[:count] != earlier_transforms[:count]).any((1, 2)))
    moved = moved[find_invertible(transforms[moved])]
    motion = np.tile(np.eye(4), (int(moved.max(initial=-1)) + 2, 1, 1))
    world_motion = earlier_transforms[moved] @ np.linalg.inv(transforms[moved])
    motion[moved] = np.linalg.inv(camera.to_world) @ world_motion @ np.array(camera.to_world)
    return motion
