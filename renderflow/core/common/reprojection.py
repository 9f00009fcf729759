"""Reprojection of surface positions to another camera, and the motion vectors of a static scene."""

from typing import NamedTuple

import torch
from torch import Tensor

from .color import to_finite_tensor
from .frame import MOTION_TO_NEXT, MOTION_TO_PREVIOUS, XY, Camera, Frame
from .geometry import dot, transform_vectors

OFF_SCREEN_OFFSET = 1e4  # pixels; the screen position given to a point behind the camera


class PositionMap(NamedTuple):
    """The surface positions that a camera sees."""

    position: Tensor  # (3, H, W) in the space of `camera`; zero on the background
    camera: Camera


def build_position_map(frame: Frame) -> PositionMap:
    """Return the position pass of `frame`, on the CPU, with its camera."""
    return PositionMap(to_finite_tensor(frame.gbuffers.position), frame.camera)


def compute_camera_motion(
    earlier: PositionMap, later: PositionMap, earlier_motion: Tensor, later_motion: Tensor
) -> None:
    """Write the motion vectors between two consecutive frames into their (4, H, W) motion tensors, in place."""
    earlier_motion[MOTION_TO_NEXT] = compute_motion_to_camera(earlier, later.camera)
    later_motion[MOTION_TO_PREVIOUS] = compute_motion_to_camera(later, earlier.camera)


def compute_motion_to_camera(source: PositionMap, target_camera: Camera) -> Tensor:
    """Return the (2, H, W) offset in pixels from each point of `source` to its position in `target_camera`.

    The offset is zero on the background, and if either camera is panoramic.
    """
    position, source_camera = source
    if source_camera.projection is None or target_camera.projection is None:
        return torch.zeros_like(position[XY])
    _, height, width = position.shape

    def project_to_pixels(camera: Camera) -> Tensor:
        x, y, _, w = project_to_camera(source, camera)
        return torch.where(w > 0, torch.stack([x * width, -y * height]) / (2 * w), OFF_SCREEN_OFFSET)

    hit_mask = dot(position, position) > 0
    return torch.where(hit_mask, project_to_pixels(target_camera) - project_to_pixels(source_camera), 0)


def project_to_camera(source: PositionMap, target_camera: Camera) -> Tensor:
    """Return (4, H, W): the clip-space x and y, linear depth and clip-space w of `source` in `target_camera`."""
    projection, target_to_world, source_to_world = (
        torch.tensor(matrix, dtype=torch.float64)
        for matrix in (target_camera.projection, target_camera.to_world, source.camera.to_world)
    )
    projection[2] = projection.new_tensor([0, 0, -1, 0])  # linear depth replaces clip-space z
    matrix = (projection @ target_to_world.inverse() @ source_to_world).to(source.position)
    linear_part, translation = matrix[:, :3], matrix[:, 3, None, None]
    return transform_vectors(linear_part, source.position).add_(translation)
