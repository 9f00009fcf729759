"""Screen-space ray marching against the depth buffer.

A depth buffer does not record the thickness of objects. The *clearance* of a ray is the smallest distance by which it
passes behind a visible surface, divided by that surface's width on screen: a value below 1 is a likely hit. The
network receives the visibility for each of `THICKNESSES`, and learns how to weight them.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.frame import XY, Matrix, Vector, Z
from ..common.geometry import SurfaceGeometry, build_pixel_grid, dot, sample_image, transform_vectors

THICKNESSES = (0.25, 0.8, 2.5)  # assumed ratios of an object's thickness to its width
NOMINAL_THICKNESS = THICKNESSES[1]  # decides hits for shading
NOMINAL_VISIBILITY = slice(1, 2)  # the channel of `TraceResult.compute_visibility` for `NOMINAL_THICKNESS`
MISS_CLEARANCE = 1e6

MIN_GROUND_COSINE = 0.9  # between a ground pixel's normal and the up axis
MIN_GROUND_FRACTION = 0.05  # of the frame's pixels
MAX_GROUND_RAY_COSINE = -0.02  # between the up axis and a ray that hits the ground plane

# In pixel widths at the surface's depth.
SILHOUETTE_DEPTH_STEP = 5.0
NORMAL_OFFSET = 0.7
DEPTH_BIAS = 0.3

MAX_WIDTH_DIVISOR = 3  # an object counts as at most a third of the frame wide
BACKGROUND_DEPTH_SCALE = 10  # times the maximum ray length
MAX_CAMERA_PLANE_FRACTION = 0.95  # of the distance that a ray can travel before it crosses the camera plane


class TraceResult(NamedTuple):
    """The result of one ray per pixel."""

    clearance: Tensor  # (1, H, W)
    hit_grid: Tensor  # (2, H, W): the first hit, in `sample_image` coordinates
    extrapolated_ground_mask: Tensor  # (1, H, W) bool: the ray hits the ground where the depth buffer does not show it

    def compute_visibility(self) -> Tensor:
        """Return (3, H, W): for each of `THICKNESSES`, 1 where the ray is unoccluded and 0 elsewhere."""
        return (self.clearance > self.clearance.new_tensor(THICKNESSES)[:, None, None]).float()


class DepthBuffer:
    """The visible surfaces of a frame, as occluders for rays in camera space."""

    def __init__(self, geometry: SurfaceGeometry, projection: Matrix | None, up: Tensor) -> None:
        """`up` is the world's (3,) up axis in camera space. If `projection` is None, only the ground occludes rays."""
        self._geometry, self._up = geometry, up[:, None, None]
        self.n_dot_up = dot(geometry.normal, self._up)
        self._ground_mask = geometry.hit_mask & (self.n_dot_up > MIN_GROUND_COSINE)
        self._has_ground = bool(self._ground_mask.float().mean() > MIN_GROUND_FRACTION)
        self._projection: Tensor | None = None
        if projection is None or not geometry.hit_mask.any():
            return
        self._projection = geometry.position.new_tensor(projection)
        self._is_perspective = projection[3][3] == 0
        self._max_ray_length = 2 * float(geometry.position.abs().max())
        depth = (-geometry.position[Z]).clamp(min=1e-6)
        clip_w = depth if self._is_perspective else torch.ones_like(depth)
        self._pixel_width = clip_w * 2 / (projection[0][0] * depth.shape[2])  # in scene units
        depth = torch.where(geometry.hit_mask, depth, BACKGROUND_DEPTH_SCALE * self._max_ray_length)
        self._screen_depth = self._convert_depth(depth)
        self._depth_and_width = torch.cat([depth, self._estimate_object_widths(depth)])

    def trace_rays(
        self, direction: Tensor, max_distance: Tensor | None, step_count: int, jitter: Tensor
    ) -> TraceResult:
        """March one ray from the surface in each pixel along the (3, H, W) unit `direction`.

        `max_distance` is (1, H, W), or None for unbounded rays, for which a visible ground plane continues off screen.
        The (1, H, W) `jitter` in [0, 1) offsets the steps.
        """
        clearance, hit_grid = self._march_rays(direction, max_distance, step_count, jitter)
        can_hit_ground = self._has_ground and max_distance is None
        hits_ground = (dot(direction, self._up) < MAX_GROUND_RAY_COSINE) & can_hit_ground
        return TraceResult(clearance * ~hits_ground, hit_grid, hits_ground & (clearance > NOMINAL_THICKNESS))

    def sample_hits(self, trace: TraceResult, image: Tensor) -> Tensor:
        """Sample a (3, H, W) `image` at the hit of each ray. Misses are zero; off-screen ground has its mean color."""
        ground_color = (image * self._ground_mask).sum((1, 2), keepdim=True) / self._ground_mask.sum().clamp(min=1)
        hit_color = torch.where(trace.extrapolated_ground_mask, ground_color, sample_image(image, trace.hit_grid))
        return hit_color * (trace.clearance <= NOMINAL_THICKNESS)

    def get_enclosing_width(self, point: Vector) -> float:
        """Return the width in scene units of the visible object that appears to contain `point`, or 0 if none does."""
        point_depth = -point[2]
        if self._projection is None or point_depth <= 0:
            return 0.0
        grid = self._project_points(self._projection.new_tensor(point)[:, None, None])[XY]
        surface_depth, width = sample_image(self._depth_and_width, grid, "nearest").flatten().tolist()
        is_on_screen = grid.abs().max() < 1
        return width if is_on_screen and 0 < point_depth - surface_depth < max(THICKNESSES) * width else 0.0

    def _convert_depth(self, depth: Tensor) -> Tensor:
        """Convert linear depth to screen depth, which is affine in x and y across a plane, or convert it back."""
        return 1 / depth if self._is_perspective else depth

    def _estimate_object_widths(self, depth: Tensor) -> Tensor:
        """Return (1, H, W) in scene units: the shorter of each pixel's vertical and horizontal runs."""
        run_length = torch.minimum(self._measure_runs(depth, dim=1), self._measure_runs(depth, dim=2))
        return run_length.clamp(max=depth.shape[2] // MAX_WIDTH_DIVISOR + 1) * self._pixel_width

    def _measure_runs(self, depth: Tensor, dim: int) -> Tensor:
        """Return the (1, H, W) pixel count between the two silhouettes that enclose each pixel along `dim`."""
        extent = depth.shape[dim]
        padded = F.pad(self._screen_depth, (0, 0, 1, 1) if dim == 1 else (1, 1, 0, 0), "replicate")
        preceding, following = padded.narrow(dim, 0, extent), padded.narrow(dim, 2, extent)
        index = torch.arange(extent, device=depth.device).view([extent if axis == dim else 1 for axis in range(3)])

        def find_silhouettes(outer: Tensor, inner: Tensor) -> Tensor:
            """Mark pixels whose `outer` neighbor is behind the plane extrapolated from their `inner` neighbor."""
            extrapolated = torch.maximum(self._convert_depth((2 * self._screen_depth - inner).clamp(min=1e-12)), depth)
            threshold = extrapolated.minimum(2 * depth) + SILHOUETTE_DEPTH_STEP * self._pixel_width
            return self._convert_depth(outer) > threshold

        run_starts = torch.where(find_silhouettes(preceding, following), index, -extent)
        run_ends = torch.where(find_silhouettes(following, preceding), index, 2 * extent)
        return run_ends.flip(dim).cummin(dim).values.flip(dim) - run_starts.cummax(dim).values + 1

    def _march_rays(
        self, direction: Tensor, max_distance: Tensor | None, step_count: int, jitter: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the clearance and the hit coordinates of each ray. Steps are spaced quadratically on screen."""
        position = self._geometry.position
        clearance = torch.full_like(position[Z], MISS_CLEARANCE)
        if self._projection is None:
            return clearance, build_pixel_grid(position.shape[1], position.shape[2], position.device)
        origin = position + self._geometry.normal * (NORMAL_OFFSET * self._pixel_width)
        start, delta = self._project_rays(origin, direction, max_distance)

        previous_depth, hit_t, bias = -origin[Z], torch.ones_like(clearance), DEPTH_BIAS * self._pixel_width
        for step in range(step_count):
            t = ((step + jitter) / step_count) ** 2
            point = torch.addcmul(start, delta, t)
            ray_depth = self._convert_depth(point[Z])
            nearest_depth, width = sample_image(self._depth_and_width, point[XY], "nearest").split(1)
            interpolated_depth = self._convert_depth(sample_image(self._screen_depth, point[XY]))
            # Interpolated depth is exact on planes, and nearest depth at edges. A hit must be behind both.
            penetration = ray_depth - torch.maximum(nearest_depth, interpolated_depth)
            step_depth = (ray_depth - previous_depth).abs()
            step_clearance = torch.where(penetration > bias, (penetration - step_depth) / width, MISS_CLEARANCE)
            clearance = torch.minimum(clearance, step_clearance)
            hit_t = torch.where(step_clearance <= NOMINAL_THICKNESS, torch.minimum(hit_t, t), hit_t)
            previous_depth = ray_depth
        return clearance, torch.addcmul(start[XY], delta[XY], hit_t)

    def _project_rays(self, origin: Tensor, direction: Tensor, max_distance: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the (3, H, W) start of each ray in screen space, and the vector to its end, clipped to the screen."""
        if max_distance is None:
            length = torch.full_like(origin[Z], self._max_ray_length)
        else:
            length = max_distance.clamp(max=self._max_ray_length)
        if self._is_perspective:
            length = length.minimum(MAX_CAMERA_PLANE_FRACTION * -origin[Z] / direction[Z].clamp(min=1e-6))
        start = self._project_points(origin)
        delta = self._project_points(origin + direction * length) - start
        border_t = (1 - start[XY] * delta[XY].sign()) / delta[XY].abs().clamp(min=1e-9)
        return start, delta * border_t.amin(0, keepdim=True).clamp(0, 1)

    def _project_points(self, points: Tensor) -> Tensor:
        """Project (3, H, W) camera-space `points` to `sample_image` coordinates and screen depth."""
        assert self._projection is not None
        x, y, _, w = transform_vectors(self._projection, F.pad(points, (0, 0, 0, 0, 0, 1), value=1))
        w = w.clamp(min=1e-6)
        return torch.cat([torch.stack([x / w, -y / w]), self._convert_depth((-points[Z]).clamp(min=1e-6))])
