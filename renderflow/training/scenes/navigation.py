"""Camera paths that imitate viewport navigation through a static scene. Poses are 4x4 camera-to-world matrices."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import bpy
import numpy as np

from mathutils import Matrix, Vector

from .builder import SceneBuilder

PIVOT_RAY_GRID = (15, 9)  # rays across the width and the height of the frame
CLEARANCE_FACTOR = 1.5  # free distance required ahead of each camera step, relative to its length
RETRY_ANGLE_SCALE = 0.85


def cast_camera_rays(scene: bpy.types.Scene) -> Iterator[tuple[Vector, bpy.types.Object]]:
    """Yield the world position and the object of each hit of a grid of camera rays."""
    pose = scene.camera.matrix_world.normalized()
    depsgraph = bpy.context.evaluated_depsgraph_get()
    frustum_corner = scene.camera.data.view_frame(scene=scene)[0]
    column_count, row_count = PIVOT_RAY_GRID
    for x in np.linspace(-1, 1, column_count):
        for y in np.linspace(-1, 1, row_count):
            direction = pose.to_3x3() @ Vector((frustum_corner.x * x, frustum_corner.y * y, frustum_corner.z))
            is_hit, position, _, _, hit_object, _ = scene.ray_cast(depsgraph, pose.translation, direction.normalized())
            if is_hit:
                yield position, hit_object


def compute_orbit_pivot(scene: bpy.types.Scene) -> Vector:
    """Return the world position on the camera's axis at the median depth of the visible surfaces."""
    pose = scene.camera.matrix_world.normalized()
    depths = [-(pose.inverted() @ position).z for position, _ in cast_camera_rays(scene)]
    return pose @ Vector((0, 0, -float(np.median(depths or [1.0]))))


def orbit_pose(pose: Matrix, pivot: Vector, degrees: float, axis: str | Vector = "Z") -> Matrix:
    """Return `pose` rotated by `degrees` about the world-space `axis` through `pivot`."""
    rotation = Matrix.Rotation(math.radians(degrees), 4, axis)
    return Matrix.Translation(pivot) @ rotation @ Matrix.Translation(-pivot) @ pose


def add_animated_camera(scene: bpy.types.Scene, poses: Sequence[Matrix], first_frame: int = 0) -> None:
    """Replace the active camera with one that has the same lens and takes one of `poses` per frame."""
    camera = scene.camera = bpy.data.objects.new("Orbit", scene.camera.data)
    scene.collection.objects.link(camera)
    camera.rotation_mode = "QUATERNION"
    for frame_number, pose in enumerate(poses, first_frame):
        camera.location, camera.rotation_quaternion, _ = pose.decompose()
        camera.keyframe_insert("location", frame=frame_number)
        camera.keyframe_insert("rotation_quaternion", frame=frame_number)


def sample_navigation_poses(builder: SceneBuilder, step_count: int) -> list[Matrix]:
    """Return `step_count + 1` poses on an orbit from the active camera, with some pan and dolly.

    A path that collides with the scene is drawn again with a smaller angle, down to one degree.
    """
    scene, rng = builder.scene, builder.rng
    start_pose, pivot = scene.camera.matrix_world.normalized(), compute_orbit_pivot(scene)
    pivot_distance, field_of_view = (pivot - start_pose.translation).length, scene.camera.data.angle
    camera_right = start_pose.col[0].xyz
    degrees = builder.sample_log_uniform(6, 30)
    while True:
        axis = Vector((0, 0, rng.choice((-1, 1)))) + camera_right * rng.gauss(0, 0.3)
        translation = builder.sample_in_box(field_of_view / 2, field_of_view / 3, 1) * pivot_distance * degrees / 60
        translation *= builder.sample_bool(0.5)
        path_lengths = np.cumsum([0, *(builder.sample_log_uniform(0.3, 1) for _ in range(step_count))])
        poses = [
            orbit_pose(start_pose, pivot, degrees * fraction, axis.normalized())
            @ Matrix.Translation(translation * fraction)
            for fraction in (path_lengths / path_lengths[-1]).tolist()
        ]
        if degrees < 1 or not _has_collision(scene, poses):
            return poses
        degrees *= RETRY_ANGLE_SCALE


def _has_collision(scene: bpy.types.Scene, poses: Sequence[Matrix]) -> bool:
    """Return whether a camera that moves through `poses` would hit, or nearly hit, a surface."""
    depsgraph = bpy.context.evaluated_depsgraph_get()
    for pose, next_pose in pairwise(poses):
        step = next_pose.translation - pose.translation
        is_hit, *_ = scene.ray_cast(depsgraph, pose.translation, step, distance=CLEARANCE_FACTOR * step.length)
        if is_hit:
            return True
    return False
