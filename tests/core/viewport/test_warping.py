"""Depth reprojection, on synthetic frames."""

from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.viewport.gbuffers import hwc_to_tensor, unpack_gbuffers
from renderflow.core.viewport.warping import build_history_buffer, reproject_buffer
from renderflow.models.devices import CPU
from tests.helpers.viewport_frames import UNIFORM_LIGHTING, make_wall_frame

deterministic = settings(max_examples=20, deadline=None, derandomize=True)
camera_positions = given(x=st.floats(-1, 1), distance=st.floats(3, 5))


def reproject_wall(target_frame):
    """Reproject the ground truth of the default wall frame to `target_frame`."""
    source_frame, pixels = make_wall_frame()
    buffer = build_history_buffer(hwc_to_tensor(pixels, CPU), 4, unpack_gbuffers(source_frame, CPU))
    return reproject_buffer(buffer, unpack_gbuffers(target_frame, CPU))


@deterministic
@camera_positions
def test_reprojected_pixels_match_target_view(x, distance):
    frame, expected = make_wall_frame(x, distance)
    reprojected = reproject_wall(frame)
    valid_mask = reprojected.sample_counts[0] > 0
    assert valid_mask.float().mean() > 0.4
    assert (reprojected.image - hwc_to_tensor(expected, CPU))[:, valid_mask].abs().max() < 0.05


@deterministic
@camera_positions
def test_radiance_follows_moving_object(x, distance):
    """Moving the wall is the same as moving the camera the other way."""
    transforms = np.eye(4)[None]
    transforms[0, :3, 3] = -x, 0, 4 - distance
    frame, expected = make_wall_frame(x, distance, lighting=replace(UNIFORM_LIGHTING, object_transforms=transforms))
    reprojected = reproject_wall(replace(frame, camera=make_wall_frame()[0].camera))
    valid_mask = reprojected.sample_counts[0] > 0
    assert valid_mask.float().mean() > 0.4
    assert (reprojected.image - hwc_to_tensor(expected, CPU))[:, valid_mask].abs().max() < 0.05


@deterministic
@camera_positions
def test_points_occluded_in_source_view_are_invalid(x, distance):
    frame, _ = make_wall_frame(x, distance)
    depth = frame.gbuffers.emission[..., 3]
    depth += 2
    assert not reproject_wall(frame).sample_counts.any()
