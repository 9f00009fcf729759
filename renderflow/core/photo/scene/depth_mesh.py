"""A mesh with one quad per pixel of a depth map, cut at depth jumps. From the camera, it has no gaps."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..surface_fusion import EDGE_DIMS, compute_edge_gradients

MIN_DEPTH_JUMP = 0.02  # in log depth, beyond the slope of the normals
MAX_SLOPE_ERROR = 0.5  # relative; the depth of a surface at a grazing angle changes quickly without a jump
MAX_THICKNESS = 0.25  # in log depth
CONTOUR_SMOOTHING_COUNT = 4
MAX_CORNER_OFFSET = 0.45  # pixels; keeps every quad from folding over

# The (row, column) offsets of a pixel's corners, counterclockwise from the bottom left, and of the neighbor across
# the side that starts at each corner.
CORNER_OFFSETS = ((1, 0), (1, 1), (0, 1), (0, 0))
NEIGHBOR_OFFSETS = ((1, 0), (0, 1), (-1, 0), (0, -1))
CORNER_COUNT = len(CORNER_OFFSETS)


class DepthMesh(NamedTuple):
    """A mesh in the photo's coordinates."""

    uvs: Tensor  # (V, 2), from the bottom left of the photo
    log_depth: Tensor  # (V,)
    quads: Tensor  # (Q, 4) vertex indices, counterclockwise from the camera
    # (S, 4): they extend each silhouette away from the camera, which sees them edge-on. They give shadows a volume.
    side_quads: Tensor


def build_depth_mesh(log_depth: Tensor, normal: Tensor, mask: Tensor, focal_length: float) -> DepthMesh:
    """Mesh the pixels in the (H, W) boolean `mask` of an (H, W) `log_depth`. `focal_length` is in pixels."""
    height, width = mask.shape
    is_joined = _find_joined_sides(log_depth, normal, mask, focal_length)
    vertex_keys, quads = _compute_vertex_keys(is_joined)[:, mask].T.unique(return_inverse=True)
    corner_indices, vertex_count = vertex_keys // CORNER_COUNT, len(vertex_keys)
    vertex_log_depth = torch.zeros(vertex_count).scatter_reduce_(
        0, quads.flatten(), log_depth[mask].repeat_interleave(CORNER_COUNT), "mean", include_self=False
    )

    # A gap is the change in log depth across a side: infinite toward a masked pixel, and NaN at the photo's border.
    padded_depth = F.pad(log_depth.masked_fill(~mask, torch.inf), (1, 1, 1, 1), value=torch.nan)
    gaps = torch.stack([_shift_padded(padded_depth, offset) for offset in NEIGHBOR_OFFSETS]) - log_depth
    is_silhouette = (~is_joined & (gaps > 0))[:, mask].T
    silhouette_edges = torch.stack([quads, quads.roll(-1, 1)], 2)[is_silhouette]
    corners = _smooth_contours(corner_indices[silhouette_edges], height, width)
    uvs = torch.stack([corners[:, 1] / width, 1 - corners[:, 0] / height], 1)[corner_indices]

    thickness = (_measure_local_width(is_joined) / focal_length).clamp(max=MAX_THICKNESS)
    extrusions = gaps.minimum(thickness)[:, mask].T[is_silhouette]
    rear_log_depth = vertex_log_depth[silhouette_edges] + extrusions[:, None]
    rear_edges = vertex_count + torch.arange(silhouette_edges.numel()).view(-1, 2)
    return DepthMesh(
        uvs=torch.cat([uvs, uvs[silhouette_edges.flatten()]]),
        log_depth=torch.cat([vertex_log_depth, rear_log_depth.flatten()]),
        quads=quads,
        side_quads=torch.cat([silhouette_edges.flip(1), rear_edges], 1),
    )


def _find_joined_sides(log_depth: Tensor, normal: Tensor, mask: Tensor, focal_length: float) -> Tensor:
    """Return (4, H, W) booleans: whether a pixel is on one surface with each neighbor in NEIGHBOR_OFFSETS."""
    masked_depth = log_depth.masked_fill(~mask, torch.nan)
    horizontal, vertical = (
        (masked_depth.diff(dim=dim) - gradient).abs() < MIN_DEPTH_JUMP + MAX_SLOPE_ERROR * gradient.abs()
        for dim, (gradient, _) in zip(EDGE_DIMS, compute_edge_gradients(normal, focal_length), strict=True)
    )
    horizontal, vertical = F.pad(horizontal, (1, 1)), F.pad(vertical, (0, 0, 1, 1))
    return torch.stack([vertical[1:], horizontal[:, 1:], vertical[:-1], horizontal[:, :-1]])


def _compute_vertex_keys(is_joined: Tensor) -> Tensor:
    """Return a (4, H, W) key for each corner of each pixel, which is equal for corners that share a vertex.

    A key divided by CORNER_COUNT is the corner's index in the (H + 1, W + 1) grid.
    """
    _, height, width = is_joined.shape
    grid_indices = torch.arange((height + 1) * (width + 1)).view(height + 1, width + 1)
    keys = torch.stack([grid_indices[row:, column:][:height, :width] for row, column in CORNER_OFFSETS])
    keys = CORNER_COUNT * keys + torch.arange(CORNER_COUNT)[:, None, None]
    for _ in range(CORNER_COUNT - 1):  # the longest path around a corner
        for side, (row_offset, column_offset) in enumerate(NEIGHBOR_OFFSETS):
            # The neighbor traverses the shared side in the opposite direction.
            for corner, neighbor_corner in ((side, side + 3), (side + 1, side + 2)):
                own_keys = keys[corner % CORNER_COUNT]
                neighbor_keys = keys[neighbor_corner % CORNER_COUNT].roll((-row_offset, -column_offset), (0, 1))
                own_keys.copy_(own_keys.minimum(neighbor_keys).where(is_joined[side], own_keys))
    return keys


def _smooth_contours(edges: Tensor, height: int, width: int) -> Tensor:
    """Return the (row, column) of each grid corner, after smoothing the staircases that the (E, 2) `edges` form."""
    grid = torch.cartesian_prod(torch.arange(height + 1.0), torch.arange(width + 1.0))
    endpoints, opposite_endpoints = edges.flatten(), edges.flip(1).flatten()
    is_movable = (endpoints.bincount(minlength=len(grid)) == edges.shape[1])[:, None]  # not an end or a junction
    corners = grid
    for _ in range(CONTOUR_SMOOTHING_COUNT):
        neighbor_sums = torch.zeros_like(grid).index_add_(0, endpoints, corners[opposite_endpoints])
        offsets = corners / 2 + neighbor_sums / 4 - grid
        corners = grid + offsets.clamp_(-MAX_CORNER_OFFSET, MAX_CORNER_OFFSET) * is_movable
    return corners


def _measure_local_width(is_joined: Tensor) -> Tensor:
    """Return, for each pixel, the length of the shorter of its horizontal and its vertical run between cuts."""
    *_, is_joined_above, is_joined_left = is_joined
    run_indices = [(~flags).flatten().cumsum(0).view(flags.shape) for flags in (is_joined_left, is_joined_above.T)]
    horizontal_lengths, vertical_lengths = (indices.flatten().bincount()[indices] for indices in run_indices)
    return horizontal_lengths.minimum(vertical_lengths.T)


def _shift_padded(padded_image: Tensor, offset: tuple[int, int]) -> Tensor:
    """Return each pixel's neighbor at `offset`, from an image with a border of one pixel."""
    return padded_image.roll((-offset[0], -offset[1]), (0, 1))[1:-1, 1:-1]
