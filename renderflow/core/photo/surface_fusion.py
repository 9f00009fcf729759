"""Fusion of predicted depth and normals into one surface: normals supply its local shape, and depth its layout.

Values on the edges between pixels come in pairs: (H, W - 1) to the next column, and (H - 1, W) to the next row.
`focal_length` is always in pixels of the maps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...models.photo.inputs import LOG_OFFSET
from ..common.geometry import build_pixel_grid, dot, normalize

EDGE_DIMS = (-1, -2)
MIN_FACING = 0.05  # limits the depth gradient of a surface that is seen edge-on
DEPTH_LENGTH_SCALE = 0.1  # as a fraction of the image size: finer shapes follow the normals
RESIDUAL_SCALE = 2.0  # the error of a slope at which an edge gets half its weight
JUMP_CONTRAST = 0.05  # in log color; an edge with less resists a jump
REWEIGHTING_COUNT = 4
SOLVER_ITERATION_COUNT = 25


def compute_camera_rays(size: Sequence[int], focal_length: float) -> Tensor:
    """Return the (3, H, W) camera-space positions of the pixel centers at a depth of 1. `size` is (H, W)."""
    height, width = size
    x, y = build_pixel_grid(height, width, torch.device("cpu")) / (2 * focal_length)
    return torch.stack([x * width, -y * height, -torch.ones_like(x)])


def compute_edge_gradients(normal: Tensor, focal_length: float) -> list[tuple[Tensor, Tensor]]:
    """Return, for each edge direction, the change in log depth that `normal` implies, and how much it faces the ray."""
    facing = -dot(normal, compute_camera_rays(normal.shape[1:], focal_length))[0]
    x, y, _ = normal
    edge_facings = [_average_adjacent(facing, dim).clamp(min=MIN_FACING) for dim in EDGE_DIMS]
    return [
        (_average_adjacent(component, dim) / (focal_length * edge_facing), edge_facing)
        for component, dim, edge_facing in zip((x, -y), EDGE_DIMS, edge_facings, strict=True)
    ]


def fuse_depth_and_normals(log_depth: Tensor, normal: Tensor, color: Tensor, focal_length: float) -> Tensor:
    """Return the (1, H, W) log depth that stays near `log_depth`, and has the slopes of the (3, H, W) unit `normal`.

    This is iteratively reweighted least squares with a Cauchy loss, which concentrates a blurred jump on one edge.
    Where the linear (3, H, W) `color` has no contrast, the loss is quadratic, so that no jump forms there.
    """
    edges, surface = compute_edge_gradients(normal, focal_length), log_depth[0]
    depth_weight = 1 / (DEPTH_LENGTH_SCALE**2 * surface.numel())
    log_color = (color.clamp(min=0) + LOG_OFFSET).log()
    contrasts = [(log_color.diff(dim=dim).abs().amax(0) / JUMP_CONTRAST).clamp(max=1).square() for dim in EDGE_DIMS]
    for _ in range(REWEIGHTING_COUNT):
        weights, right_side = [], depth_weight * log_depth[0]
        for dim, (gradient, facing), contrast in zip(EDGE_DIMS, edges, contrasts, strict=True):
            residual = (surface.diff(dim=dim) - gradient) * facing * (focal_length / RESIDUAL_SCALE)
            weights.append(facing / (1 + (contrast * residual).square()))
            _add_to_endpoints(right_side, weights[-1] * gradient, dim, first_sign=-1)
        surface = _solve_screened_poisson(weights, depth_weight, right_side, surface)
    return surface[None]


def compute_surface_normals(log_depth: Tensor, focal_length: float) -> Tensor:
    """Return the (3, H, W) unit normals of a (1, H, W) `log_depth` of at least 2x2 pixels."""
    row_gradient, column_gradient = torch.gradient(log_depth[0], dim=(0, 1))
    x, y = focal_length * column_gradient, -focal_length * row_gradient
    ray_x, ray_y, _ = compute_camera_rays(log_depth.shape[1:], focal_length)
    return normalize(torch.stack([x, y, 1 + x * ray_x + y * ray_y]))


def _solve_screened_poisson(weights: list[Tensor], screening: float, right_side: Tensor, solution: Tensor) -> Tensor:
    """Refine a `solution` of (screening + the Laplacian of the edge `weights`) x = right_side, by Jacobi PCG."""

    def apply_matrix(image: Tensor) -> Tensor:
        product = screening * image
        for dim, weight in zip(EDGE_DIMS, weights, strict=True):
            _add_to_endpoints(product, image.diff(dim=dim).mul_(weight), dim, first_sign=-1)
        return product

    diagonal = torch.full_like(solution, screening)
    for dim, weight in zip(EDGE_DIMS, weights, strict=True):
        _add_to_endpoints(diagonal, weight, dim, first_sign=1)
    residual, direction, previous_norm = right_side - apply_matrix(solution), torch.zeros_like(solution), 1.0
    for _ in range(SOLVER_ITERATION_COUNT):
        preconditioned = residual / diagonal
        if (norm := float((residual * preconditioned).sum())) < 1e-16:
            break
        direction = preconditioned.add_(direction, alpha=norm / previous_norm)
        product = apply_matrix(direction)
        step, previous_norm = norm / float((direction * product).sum()), norm
        solution = solution.add(direction, alpha=step)
        residual.sub_(product, alpha=step)
    return solution


def _add_to_endpoints(image: Tensor, edge_values: Tensor, dim: int, *, first_sign: int) -> None:
    """Add each of `edge_values` to the second pixel of its edge, and with `first_sign` to the first, in place."""
    image.narrow(dim, 0, edge_values.shape[dim]).add_(edge_values, alpha=first_sign)
    image.narrow(dim, 1, edge_values.shape[dim]).add_(edge_values)


def _average_adjacent(image: Tensor, dim: int) -> Tensor:
    return image.narrow(dim, 0, image.shape[dim] - 1) + image.diff(dim=dim) / 2
