"""Approximate an emissive mesh by area or point lights, so that it can be shaded and cast shadows."""

import math
from typing import NamedTuple

import numpy as np

from ...core.common.frame import SceneLight
from .material_approximation import FloatArray

MAX_SAMPLED_TRIANGLES = 128
MIN_FLATNESS = 0.7  # the length of the area-weighted mean normal, above which a surface is a plane
MAX_SPREAD = 4  # the mean squared distance from the center, over the area; more means separate parts


class TriangleSample(NamedTuple):
    """Evenly spaced triangles of one material slot."""

    corners: FloatArray  # (N, 3, 3), in object space
    stride: int  # each stands for this many


def approximate_emitter(sample: TriangleSample, to_world: FloatArray, radiance: FloatArray) -> list[SceneLight]:
    """Return the lights of triangles that emit RGB `radiance`, under the 4x4 `to_world`.

    A plane gives an area light for each side, and a closed shape a point light. Scattered parts give none.
    """
    corners = sample.corners @ to_world[:3, :3].T + to_world[:3, 3]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) * sample.stride / 2
    areas = np.linalg.norm(normals, axis=1)
    if not (area := float(areas.sum())) > 0:
        return []
    center = np.average(corners.mean(1), 0, areas)
    if np.average(np.square(corners - center).sum(2).mean(1), 0, areas) > MAX_SPREAD * area:
        return []
    power, position = tuple((math.pi * area * radiance).tolist()), tuple(center.tolist())
    normal = normals.sum(0) / area
    if (flatness := np.linalg.norm(normal)) < MIN_FLATNESS:
        return [SceneLight("POINT", power, position, (0, 0, -1), math.sqrt(area / (4 * math.pi)))]
    return [
        SceneLight("AREA", power, position, tuple(direction.tolist()), math.sqrt(area / math.pi), math.pi)
        for direction in (normal / flatness, -normal / flatness)
    ]
