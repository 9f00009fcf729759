"""Perspective rectification of a rectangle that was photographed at an angle."""

import math
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import RenderFlowError
from ...models.modules.image_ops import ALPHA, RGB
from ..common.geometry import sample_image
from .photo import Photo, append_alpha

Point = tuple[float, float]  # x and y, in pixels from the top left
FloatArray = NDArray[np.float64]

# In diagonals of the photo. The default replaces an estimate outside the range.
MIN_FOCAL_LENGTH = 0.3
MAX_FOCAL_LENGTH = 5.0
DEFAULT_FOCAL_LENGTH = 0.8
MIN_EDGE_LENGTH = 4  # pixels
REVERSED_WINDING = [0, 3, 2, 1]


def rectify_perspective(photo: Photo, corners: Sequence[Point]) -> Photo:
    """Warp the quadrilateral `corners` to a frontal view, with the rectangle's aspect ratio and the same pixel count.

    `corners` go around the rectangle in either direction, starting at the one that becomes the top left.
    """
    _, photo_height, photo_width = photo.color.shape
    homography, (width, height) = plan_rectification(photo_width, photo_height, corners)
    u, v = ((torch.arange(extent) + 0.5) / extent for extent in (width, height))
    x, y, w = (a * u + (b * v + c)[:, None] for a, b, c in homography.tolist())
    grid = torch.stack([x.div_(w).mul_(2 / photo_width), y.div_(w).mul_(2 / photo_height)])
    source = append_alpha(photo.color, photo.alpha)
    image = sample_image(source, grid, "bicubic").clamp_(0, float(source.max()))  # bicubic filtering overshoots
    return Photo.from_straight_alpha(image[RGB], image[ALPHA], photo.bit_depth)


def plan_rectification(
    photo_width: int, photo_height: int, corners: Sequence[Point]
) -> tuple[FloatArray, tuple[int, int]]:
    """Validate `corners`, and return their homography about the photo's center, and the result's width and height."""
    points = np.array(corners, float)
    for x, y in points:
        if not (-1 <= x <= photo_width + 1 and -1 <= y <= photo_height + 1):
            raise RenderFlowError(f"corner {x:g},{y:g} lies outside the photo, which is {photo_width}x{photo_height}")
    cross_products = _compute_edge_cross_products(points)
    is_convex = abs(np.sign(cross_products).sum()) >= 4
    if not is_convex or np.abs(cross_products).min() < MIN_EDGE_LENGTH**2:
        formatted_corners = " ".join(f"{x:g},{y:g}" for x, y in points)
        raise RenderFlowError(f"the four corners must go around a rectangle, in order, got {formatted_corners}")
    if cross_products[0] < 0:  # a counterclockwise order would mirror the result
        points = points[REVERSED_WINDING]

    homography = compute_homography(points - (photo_width / 2, photo_height / 2))
    aspect_ratio = _estimate_aspect_ratio(homography, math.hypot(photo_height, photo_width))
    area = np.abs(cross_products).sum() / 4
    width, height = (max(round(math.sqrt(area * ratio)), 1) for ratio in (aspect_ratio, 1 / aspect_ratio))
    return homography, (width, height)


def compute_homography(points: FloatArray) -> FloatArray:
    """Return the 3x3 matrix that maps the corners (0, 0), (1, 0), (1, 1) and (0, 1) to the (4, 2) `points`."""
    top_left, top_right, bottom_right, bottom_left = np.column_stack([points, np.ones(4)])
    right_scale, bottom_scale, origin_scale = np.linalg.solve(
        np.column_stack([top_right, bottom_left, -top_left]), bottom_right
    )
    origin = origin_scale * top_left
    return np.column_stack([right_scale * top_right - origin, bottom_scale * bottom_left - origin, origin])


def _compute_edge_cross_products(points: FloatArray) -> FloatArray:
    """Return the cross product of each edge of a polygon with the next one. It is positive for a clockwise turn."""
    edges = np.roll(points, -1, 0) - points
    return np.array([x0 * y1 - y0 * x1 for (x0, y0), (x1, y1) in pairwise([*edges, edges[0]])])


def _estimate_aspect_ratio(homography: FloatArray, diagonal: float) -> float:
    """Return the rectangle's width / height, at the focal length that makes its edges orthogonal (Zhang and He 2007).

    `homography` maps to pixels from the center of the photo, and `diagonal` is the photo's, in pixels.
    """
    u_axis, v_axis, _ = homography.T
    squared_focal_length = -(u_axis[:2] @ v_axis[:2]) / (u_axis[2] * v_axis[2] or 1e-30)
    is_plausible = (MIN_FOCAL_LENGTH * diagonal) ** 2 < squared_focal_length < (MAX_FOCAL_LENGTH * diagonal) ** 2
    focal_length = math.sqrt(squared_focal_length) if is_plausible else DEFAULT_FOCAL_LENGTH * diagonal
    to_camera_space = np.array([1, 1, focal_length])
    return float(np.linalg.norm(u_axis * to_camera_space) / np.linalg.norm(v_axis * to_camera_space))
