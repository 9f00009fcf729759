"""Ray marching against a synthetic depth buffer: a square occluder in front of a wall, both facing the camera."""

import pytest
import torch

from renderflow.core.common.geometry import SurfaceGeometry, build_pixel_grid, normalize
from renderflow.core.shading.screen_space import DepthBuffer
from renderflow.models.devices import CPU

SIZE = 64
WALL_DEPTH, OCCLUDER_DEPTH = 4.0, 3.0
OCCLUDER_PIXELS = slice(24, 40)  # its rows and its columns
OCCLUDER_WIDTH = 1.5  # a quarter of the 90 degree field of view, at `OCCLUDER_DEPTH`
PROJECTION = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, -1, -0.2), (0, 0, -1, 0))
RAY_DIRECTION = (1.0, 0.0, 0.5)  # to the right, and toward the camera
# Wall pixels as (row, column). Only the ray from the first passes just behind the occluder.
OCCLUDED_PIXEL, UNOCCLUDED_PIXEL = (32, 16), (8, 16)


def expand_vector(vector):
    return normalize(torch.tensor(vector).view(3, 1, 1)).expand(3, SIZE, SIZE)


def make_depth_buffer(projection=PROJECTION, up=(0.0, 1.0, 0.0)):
    depth = torch.full((SIZE, SIZE), WALL_DEPTH)
    depth[OCCLUDER_PIXELS, OCCLUDER_PIXELS] = OCCLUDER_DEPTH
    x, y = build_pixel_grid(SIZE, SIZE, CPU)
    position = torch.stack([x * depth, -y * depth, -depth])
    hit_mask = torch.ones(1, SIZE, SIZE, dtype=torch.bool)
    geometry = SurfaceGeometry(position, expand_vector((0.0, 0.0, 1.0)), normalize(position), hit_mask)
    return DepthBuffer(geometry, projection, torch.tensor(up))


def trace_parallel_rays(depth_buffer, direction=RAY_DIRECTION, max_distance=None):
    distances = None if max_distance is None else torch.full((1, SIZE, SIZE), max_distance)
    return depth_buffer.trace_rays(expand_vector(direction), distances, 32, torch.full((1, SIZE, SIZE), 0.5))


def test_only_rays_behind_the_occluder_are_occluded():
    visibility = trace_parallel_rays(make_depth_buffer()).compute_visibility()
    assert visibility[:, *OCCLUDED_PIXEL].tolist() == [0, 0, 0]
    assert visibility[:, *UNOCCLUDED_PIXEL].tolist() == [1, 1, 1]


def test_occlusion_of_a_ray_far_behind_the_occluder_depends_on_its_thickness():
    visibility = trace_parallel_rays(make_depth_buffer(), direction=(1.0, 0.0, 0.05)).compute_visibility()
    assert visibility[:, *OCCLUDED_PIXEL].tolist() == [1, 0, 0]


def test_ray_ends_at_max_distance():
    assert trace_parallel_rays(make_depth_buffer(), max_distance=0.5).compute_visibility()[:, *OCCLUDED_PIXEL].all()


def test_sample_hits_returns_the_occluder_color_and_zero_for_misses():
    depth_buffer, image = make_depth_buffer(), torch.ones(3, SIZE, SIZE)
    image[:, OCCLUDER_PIXELS, OCCLUDER_PIXELS] = 10
    colors = depth_buffer.sample_hits(trace_parallel_rays(depth_buffer), image)
    assert (colors[:, *OCCLUDED_PIXEL] > 5).all()
    assert (colors[:, *UNOCCLUDED_PIXEL] == 0).all()


def test_depth_buffer_of_a_panorama_occludes_nothing():
    assert trace_parallel_rays(make_depth_buffer(projection=None)).compute_visibility().all()


@pytest.mark.parametrize(("max_distance", "expected_visibility"), [(None, 0), (1.0, 1)])
def test_only_unbounded_rays_hit_the_extrapolated_ground(max_distance, expected_visibility):
    depth_buffer = make_depth_buffer(projection=None, up=(0.0, 0.0, 1.0))  # the camera looks straight down
    trace = trace_parallel_rays(depth_buffer, (1.0, 0.0, -0.5), max_distance)
    assert (trace.compute_visibility() == expected_visibility).all()


@pytest.mark.parametrize(
    ("point", "expected_width"),
    [((0, 0, -3.2), OCCLUDER_WIDTH), ((0, 0, -2), 0), ((0, 0, 1), 0), ((9, 0, -4.1), 0)],
    ids=["inside", "in_front", "behind_camera", "off_screen"],
)
def test_enclosing_width(point, expected_width):
    assert make_depth_buffer().get_enclosing_width(point) == pytest.approx(expected_width)
