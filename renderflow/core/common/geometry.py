"""Vector math on (3, H, W) images, image resampling, and per-pixel surface geometry in camera space."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import apply_box_blur
from .color import to_finite_tensor
from .frame import Camera, Frame


class SurfaceGeometry(NamedTuple):
    """The visible surface in each pixel. Vectors are (3, H, W) in camera space."""

    position: Tensor  # also defined at edges where the pixel center misses the surface
    normal: Tensor  # unit length; points at the camera where the normal pass is zero
    view_direction: Tensor  # unit length, pointing away from the camera
    hit_mask: Tensor  # (1, H, W) bool: the pixel center is on a surface


def dot(a: Tensor, b: Tensor) -> Tensor:
    """Return the (..., 1, H, W) per-pixel dot product of two (..., C, H, W) vector images."""
    return (a * b).sum(-3, keepdim=True)


def normalize(vectors: Tensor) -> Tensor:
    """Scale (..., C, H, W) `vectors` to unit length. Zero vectors stay zero."""
    return vectors * (dot(vectors, vectors) + 1e-20).rsqrt()


def transform_vectors(matrix: Tensor, vectors: Tensor) -> Tensor:
    """Multiply each of the (N, H, W) `vectors` by the (M, N) `matrix`, giving (M, H, W)."""
    return torch.einsum("ij,jhw->ihw", matrix, vectors)


def get_camera_rotation(camera: Camera, device: torch.device) -> Tensor:
    """Return the (3, 3) rotation from camera space to world space."""
    return torch.tensor(camera.to_world, device=device)[:3, :3]


def build_pixel_grid(height: int, width: int, device: torch.device) -> Tensor:
    """Return the (2, H, W) pixel centers in `grid_sample` coordinates: x right and y down, in [-1, 1]."""
    x, y = ((2 * torch.arange(extent, device=device) + 1) / extent - 1 for extent in (width, height))
    return torch.stack(torch.meshgrid(x, y, indexing="xy"))


def offsets_to_grid(offset: Tensor) -> Tensor:
    """Return the `sample_image` coordinates of each pixel center plus its (2, H, W) `offset` in pixels."""
    _, height, width = offset.shape
    pixel_size = offset.new_tensor([2 / width, 2 / height])[:, None, None]
    return build_pixel_grid(height, width, offset.device) + offset * pixel_size


def sample_image(image: Tensor, grid: Tensor, mode: str = "bilinear") -> Tensor:
    """Sample a (C, H, W) `image` at the (2, h, w) `grid_sample` coordinates in `grid`, clamping at the border."""
    # Each row is a batch item, because `grid_sample` on a CPU is parallel only over the batch.
    rows = grid.permute(1, 2, 0)[:, None]
    samples = F.grid_sample(image.expand(len(rows), -1, -1, -1), rows, mode, "border", align_corners=False)
    return samples[:, :, 0].transpose(0, 1)


def resize_image(image: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize a (C, H, W) `image` bilinearly to `size`, a height and a width. Downscaling is antialiased."""
    if image.shape[1:] == size:
        return image
    return F.interpolate(image[None], size, mode="bilinear", antialias=size[1] < image.shape[2])[0]


def compute_view_directions(camera: Camera, position: Tensor) -> Tensor:
    """Return the (3, H, W) unit direction of each pixel's camera ray.

    A panoramic camera has no projection matrix, so its directions come from `position` and are zero on the background.
    """
    if camera.projection is None:
        return normalize(position)
    (scale_x, _, shift_x, _), (_, scale_y, shift_y, _), _, (*_, is_orthographic) = camera.projection
    _, height, width = position.shape
    x, y = build_pixel_grid(height, width, position.device)
    divergence = 0.0 if is_orthographic else 1.0
    ray_x, ray_y = (x + shift_x) * (divergence / scale_x), (shift_y - y) * (divergence / scale_y)
    return normalize(torch.stack([ray_x, ray_y, -torch.ones_like(x)]))


def compute_surface_geometry(frame: Frame, device: torch.device, normal: Tensor | None = None) -> SurfaceGeometry:
    """Derive positions, unit normals and view directions from the G-buffers of `frame`.

    `normal` is the frame's normal pass, if the caller has already copied it to `device`.
    """
    position = to_finite_tensor(frame.gbuffers.position, device)
    normal = to_finite_tensor(frame.gbuffers.normal, device) if normal is None else normal
    hit_mask = dot(position, position) > 0
    local_position, local_coverage = apply_box_blur(torch.cat([position, hit_mask])).split([3, 1])
    position = torch.where(hit_mask, position, local_position / local_coverage.clamp(min=1e-6))
    view_direction = compute_view_directions(frame.camera, position)
    return SurfaceGeometry(position, normalize(normal - 1e-4 * view_direction), view_direction, hit_mask)


def spherical_to_direction(axis: Tensor, cos_theta: Tensor, azimuth: Tensor) -> Tensor:
    """Return (3, H, W) unit vectors at the polar angle theta from the unit `axis`.

    `cos_theta` and `azimuth` are (1, H, W). `azimuth` is in turns: 1 is a full circle.
    """
    x, y, z = axis.expand(3, *azimuth.shape[-2:])
    # A basis without a singularity: Duff et al. 2017, "Building an Orthonormal Basis, Revisited".
    sign = torch.where(z < 0, -1.0, 1.0)
    a = -1 / (sign + z)
    tangent = torch.stack([1 + sign * x * x * a, sign * x * y * a, -sign * x])
    bitangent = torch.stack([x * y * a, sign + y * y * a, -y])
    sin_theta = (1 - cos_theta * cos_theta).clamp(min=0).sqrt()
    phi = math.tau * azimuth
    return axis * cos_theta + (tangent * phi.cos() + bitangent * phi.sin()) * sin_theta
