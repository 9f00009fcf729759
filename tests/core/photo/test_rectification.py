"""Perspective rectification."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.photo.photo import Photo
from renderflow.core.photo.rectification import rectify_perspective
from renderflow.errors import RenderFlowError

PHOTO_SIZE = 300


def photograph_rectangle(aspect_ratio, yaw, pitch, focal_length):
    """Return a photo whose red and green are the UV coordinates of a rectangle's plane, and its clockwise corners."""
    u_axis = np.array([math.cos(yaw), 0, math.sin(yaw)])
    normal = [-math.sin(yaw) * math.cos(pitch), math.sin(pitch), math.cos(yaw) * math.cos(pitch)]
    plane_to_camera = np.column_stack([aspect_ratio * u_axis, np.cross(normal, u_axis), (0, 0, focal_length / 90)])
    homography = np.diag([focal_length, focal_length, 1]) @ plane_to_camera
    projected = homography @ np.array([[-0.5, -0.5, 1], [0.5, -0.5, 1], [0.5, 0.5, 1], [-0.5, 0.5, 1]]).T
    corners = (projected[:2] / projected[2]).T + PHOTO_SIZE / 2

    y, x = np.indices((PHOTO_SIZE, PHOTO_SIZE)).reshape(2, -1) + 0.5 - PHOTO_SIZE / 2
    plane_points = np.linalg.solve(homography, np.stack([x, y, np.ones_like(x)]))
    color = torch.from_numpy(plane_points / plane_points[2] + 0.5).float().view(3, PHOTO_SIZE, PHOTO_SIZE)
    return Photo(color), corners


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(0.5, 2), st.floats(0.2, 0.7), st.floats(-0.6, -0.2), st.floats(300, 700), st.booleans())
def test_oblique_rectangle_is_rectified_to_its_aspect_ratio(aspect_ratio, yaw, pitch, focal_length, counterclockwise):
    photo, corners = photograph_rectangle(aspect_ratio, yaw, pitch, focal_length)
    corners = corners[[0, 3, 2, 1]] if counterclockwise else corners
    u, v, _ = rectify_perspective(photo, corners.tolist()).color
    height, width = u.shape
    assert width / height == pytest.approx(aspect_ratio, rel=0.03)
    torch.testing.assert_close(u[height // 3], (torch.arange(width) + 0.5) / width, atol=0.01, rtol=0)
    torch.testing.assert_close(v[:, width // 3], (torch.arange(height) + 0.5) / height, atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("corners", "message"),
    [
        ([(0, 0), (40, 0), (0, 30), (40, 30)], "in order, got 0,0 40,0 0,30 40,30"),
        ([(5, 5)] * 4, "in order"),
        ([(0, 0), (400, 0), (40, 30), (0, 30)], "400,0 lies outside the photo, which is 40x30"),
    ],
)
def test_invalid_corners_are_rejected(corners, message):
    with pytest.raises(RenderFlowError, match=message):
        rectify_perspective(Photo(torch.zeros(3, 30, 40)), corners)
