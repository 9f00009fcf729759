"""Static scenes with several camera views, chosen as a photographer would choose them."""

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import bpy

from mathutils import Matrix, Vector

from .builder import SceneBuilder
from .interiors import build_furnished_room
from .layouts import SceneLayout, build_outdoor_layout, build_product_layout
from .navigation import add_animated_camera

MAX_VIEW_ATTEMPTS = 12
PROBE_COORDINATES = (-0.7, -0.3, 0, 0.3, 0.7)  # of the rays that test a view, in normalized device coordinates
MIN_SURFACE_DISTANCE = 0.7  # meters
MAX_OBSTRUCTED_RAYS = 3


class Viewpoint(NamedTuple):
    location: Vector
    target: Vector


def build_multi_view_scene(builder: SceneBuilder, view_count: int) -> None:
    """Replace the scene with a random static one, whose camera takes a new view on frames 0 to `view_count - 1`."""
    builder.clear_scene()
    scene_type = builder.sample_weighted({"interior": 48, "outdoor": 20, "product": 32})
    if scene_type == "interior":
        sample_viewpoint = partial(_sample_interior_viewpoint, builder, build_furnished_room(builder))
        focal_length = builder.sample_log_uniform(17, 45)
    else:
        layout = build_outdoor_layout(builder) if scene_type == "outdoor" else build_product_layout(builder)
        sample_viewpoint = partial(_sample_orbit_viewpoint, builder, layout)
        focal_length = builder.sample_log_uniform(28, 85)
    builder.scene.camera = builder.add_camera(focal_length)
    add_animated_camera(
        builder.scene, [_sample_unobstructed_pose(builder, sample_viewpoint) for _ in range(view_count)]
    )


def _sample_interior_viewpoint(builder: SceneBuilder, upper_corner: Vector) -> Viewpoint:
    """Draw a viewpoint at eye level that looks across the room, usually slightly downward."""
    location = builder.sample_in_box(upper_corner.x - 0.5, upper_corner.y - 0.5, 0.5) + Vector((0, 0, 1.45))
    target = builder.sample_in_box(upper_corner.x, upper_corner.y, 0.6) - location / 2
    downward_slope = builder.rng.gauss(0.15, 0.17)
    target.z = location.z - (target - location).xy.length * downward_slope
    return Viewpoint(location, target)


def _sample_orbit_viewpoint(builder: SceneBuilder, layout: SceneLayout) -> Viewpoint:
    """Draw a variation of the layout's viewpoint, at another azimuth, height and distance."""
    rng = builder.rng
    offset = Matrix.Rotation(rng.uniform(0, math.tau), 3, "Z") @ (layout.camera_location - layout.camera_target)
    offset.z *= rng.uniform(0.1, 1.5)
    target = layout.camera_target + builder.sample_in_box(0.08, 0.08, 0.04) * offset.length
    return Viewpoint(target + offset * rng.uniform(0.4, 1.2), target)


def _sample_unobstructed_pose(builder: SceneBuilder, sample_viewpoint: Callable[[], Viewpoint]) -> Matrix:
    """Rejection-sample a camera pose that sees several objects, and few surfaces that are close or back-facing.

    After MAX_VIEW_ATTEMPTS, return the last pose drawn.
    """
    scene, depsgraph = builder.scene, bpy.context.evaluated_depsgraph_get()
    frustum_corner = scene.camera.data.view_frame(scene=scene)[0]
    directions = [
        Vector((frustum_corner.x * x, frustum_corner.y * y, frustum_corner.z))
        for x, y in product(PROBE_COORDINATES, repeat=2)
    ]
    for _ in range(MAX_VIEW_ATTEMPTS):
        location, target = sample_viewpoint()
        roll = builder.rng.gauss(0, 0.03)
        rotation = (target - location).to_track_quat("-Z", "Y").to_matrix() @ Matrix.Rotation(roll, 3, "Z")
        obstructed_count, visible_names = 0, set()
        for direction in directions:
            hit = scene.ray_cast(depsgraph, location, (rotation @ direction).normalized())
            is_hit, position, normal, _, hit_object, _ = hit
            if is_hit:
                offset = position - location
                obstructed_count += offset.length < MIN_SURFACE_DISTANCE or normal.dot(offset) > 0
                visible_names.add(hit_object.name)
        if obstructed_count <= MAX_OBSTRUCTED_RAYS and len(visible_names) > 1:
            break
    return Matrix.Translation(location) @ rotation.to_4x4()
