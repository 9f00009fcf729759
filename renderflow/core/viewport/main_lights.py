"""Select the lights that the base shades, and fit their shadow cameras. Positions are in world space; no torch."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..common.frame import Camera, SceneLight

MAX_MAIN_LIGHTS = 4  # one per channel of the visibility texture
MAX_SHADOW_CAMERAS = 6  # per light: the faces of a cube
MIN_IRRADIANCE_FRACTION = 0.002  # of the strongest light's
SELECTION_HYSTERESIS = 2  # a light must be this much stronger than a selected one to replace it

FOCUS_PERCENTILE = 85  # of the visible points' distances from their median
FOCUS_MARGIN = 1.25
MIN_FOCUS_FILL = 0.45  # a focus is kept until the visible points leave it, or shrink to this fraction of its radius

SUN_CASCADE_RADII = (1, 6)  # in focus radii
SUN_DEPTH_RANGE = 1000  # in focus radii, on both sides
LOCAL_DEPTH_RANGE = (0.003, 1000)  # in focus radii
MAX_SINGLE_TANGENT = 2.0  # of a shadow camera's half angle; a light that needs more gets a cube
FILTER_MARGIN = 1.25  # a shadow camera sees this much more than it serves, for the taps of a penumbra
# The rotations of a cube's faces, relative to the light. An area or spot light needs no last one, which faces back.
CUBE_DIRECTIONS = ((0, 0, -1), (1, 0, 0), (-1, 0, 0), (0, 1, 0), (0, -1, 0), (0, 0, 1))

Points = NDArray[np.float64]  # (N, 3)


class Focus(NamedTuple):
    """A sphere around most of the visible surfaces."""

    center: tuple[float, ...] = (0.0, 0.0, 0.0)
    radius: float = 0.0


def fit_focus(points: Points, previous: Focus) -> Focus:
    """Return `previous` while it suits the visible `points`, so that shadow maps stay valid as the view moves."""
    if not len(points):
        return previous if previous.radius else Focus(radius=1.0)
    center = np.median(points, 0)
    radius, radius_from_previous = (
        float(np.percentile(np.linalg.norm(points - origin, axis=1), FOCUS_PERCENTILE))
        for origin in (center, np.array(previous.center))
    )
    if radius_from_previous <= previous.radius and radius >= MIN_FOCUS_FILL * previous.radius:
        return previous
    return Focus(tuple(center.tolist()), FOCUS_MARGIN * radius or 1.0)


def select_main_lights(lights: Sequence[SceneLight], points: Points, previous_indices: Collection[int]) -> list[int]:
    """Return the indices of the `lights` that give `points` the most irradiance, favoring `previous_indices`."""
    scores = np.array([_estimate_irradiance(light, points) for light in lights])
    scores[[index for index in previous_indices if index < len(lights)]] *= SELECTION_HYSTERESIS
    min_score = MIN_IRRADIANCE_FRACTION * scores.max(initial=0)
    return sorted(index for index in np.argsort(scores)[-MAX_MAIN_LIGHTS:].tolist() if scores[index] > min_score)


def fit_shadow_cameras(light: SceneLight, focus: Focus) -> list[Camera]:
    """Return the cameras that cover `focus` from `light`. A point uses the first one that serves it."""
    if light.light_type == "SUN":
        rotation, depth_scale = _look_along(light.direction), -1 / (SUN_DEPTH_RANGE * focus.radius)
        scales = [1 / (FILTER_MARGIN * radius * focus.radius) for radius in SUN_CASCADE_RADII]
        return [_build_camera(rotation, focus.center, np.diag([scale, scale, depth_scale, 1])) for scale in scales]

    offset = np.subtract(focus.center, light.position)
    focus_tangent = focus.radius / math.sqrt(max(offset @ offset - focus.radius**2, 1e-12))
    cone_tangent = math.tan(light.cone_angle / 2) if light.light_type == "SPOT" else math.inf
    rotation = _look_along(light.direction)
    if 0 < cone_tangent < MAX_SINGLE_TANGENT:
        rotations, tangent = [rotation], cone_tangent
    elif focus_tangent < MAX_SINGLE_TANGENT:
        rotations, tangent = [_look_along(offset)], focus_tangent
    else:
        directions = CUBE_DIRECTIONS if light.light_type == "POINT" else CUBE_DIRECTIONS[:-1]
        rotations, tangent = [rotation @ _look_along(direction) for direction in directions], 1.001
    near, far = np.multiply(LOCAL_DEPTH_RANGE, max(focus.radius, math.sqrt(offset @ offset)))
    scale, depth_row = 1 / (FILTER_MARGIN * tangent), (0, 0, (near + far) / (near - far), 2 * near * far / (near - far))
    projection = np.array([(scale, 0, 0, 0), (0, scale, 0, 0), depth_row, (0, 0, -1, 0)])
    return [_build_camera(rotation, light.position, projection) for rotation in rotations]


def _estimate_irradiance(light: SceneLight, points: Points) -> float:
    """Return the rough mean irradiance at `points`, without shadows or normals."""
    power = max(sum(light.power), 0)
    if light.light_type == "SUN" or not len(points):
        return power
    offsets = points - light.position
    squared_distances = np.square(offsets).sum(1) + 1e-12
    cosines = offsets @ light.direction / np.sqrt(squared_distances)
    is_lit = light.light_type == "POINT" or cosines > math.cos(light.cone_angle / 2)
    intensity = is_lit * (cosines / math.pi if light.light_type == "AREA" else 1 / (4 * math.pi))
    return power * float(np.mean(intensity / (squared_distances + light.radius**2)))


def _look_along(direction: Sequence[float] | Points) -> NDArray[np.float64]:
    """Return a 3x3 rotation whose -z axis is `direction`."""
    z = -np.array(direction, float)
    z = z / length if (length := np.linalg.norm(z)) else np.array([0.0, 0, 1])
    x = np.cross((0, 0, 1) if abs(z[2]) < 0.99 else (0, 1, 0), z)
    x /= np.linalg.norm(x)
    return np.stack([x, np.cross(z, x), z], 1)


def _build_camera(rotation: NDArray[np.float64], position: Sequence[float], projection: NDArray[np.float64]) -> Camera:
    to_world = np.eye(4)
    to_world[:3, :3], to_world[:3, 3] = rotation, position
    return Camera(tuple(map(tuple, to_world.tolist())), tuple(map(tuple, projection.tolist())))
