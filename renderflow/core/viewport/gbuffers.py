"""Unpack the rasterizer's G-buffers into (C, H, W) tensors."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.color import MAX_RADIANCE, to_finite_tensor
from ..common.frame import Camera, HwcArray
from ..common.geometry import build_pixel_grid, transform_vectors
from .frame import BACKGROUND_DEPTH, BoundingBox, SceneLighting, ViewportFrame


class ViewportGBuffers(NamedTuple):
    """The G-buffers of one frame. Colors are scene-linear."""

    diffuse: Tensor  # (3, H, W)
    alpha: Tensor  # (1, H, W)
    glossy: Tensor  # (3, H, W)
    roughness: Tensor  # (1, H, W)
    normal: Tensor  # (3, H, W), camera space; shorter than 1 at antialiased edges
    transparency: Tensor  # (1, H, W)
    emission: Tensor  # (3, H, W)
    depth: Tensor  # (1, H, W), along the camera's axis; `BACKGROUND_DEPTH` on the background
    position: Tensor  # (3, H, W), camera space
    unrasterized_mask: Tensor | None  # (1, H, W) bool: pixels that may show geometry that only Cycles renders
    camera: Camera
    lighting: SceneLighting
    direct: Tensor  # (3, H, W): shadowed radiance from the main lights
    object_index: Tensor  # (1, H, W), into `lighting.object_transforms`

    @property
    def albedo(self) -> Tensor:
        """The (3, H, W) sum of the diffuse and glossy colors."""
        return self.diffuse + self.glossy


def hwc_to_tensor(pixels: HwcArray, device: torch.device) -> Tensor:
    """Copy an (H, W, C) array to a finite (C, H, W) float32 tensor. uint8 values are mapped to [0, 1]."""
    if pixels.dtype == np.uint8:
        return torch.from_numpy(pixels).to(device).permute(2, 0, 1).contiguous().float().div_(255)
    return to_finite_tensor(np.ascontiguousarray(pixels.transpose(2, 0, 1)), device)


def tensor_to_hwc(image: Tensor) -> HwcArray:
    """Convert a (C, H, W) tensor on any device to a contiguous (H, W, C) array."""
    return image.permute(1, 2, 0).contiguous().cpu().numpy()


def unpack_gbuffers(frame: ViewportFrame, device: torch.device) -> ViewportGBuffers:
    """Decode the render targets of `frame` on `device`, and reconstruct positions from the depth."""
    (diffuse, alpha), (glossy, roughness), (normal, transparency), (emission, depth) = (
        hwc_to_tensor(pixels, device).split([3, 1]) for pixels in frame.gbuffers
    )
    shading = depth.new_zeros(4, *frame.size) if frame.direct is None else hwc_to_tensor(frame.direct, device)
    direct, object_index = shading.split([3, 1])
    bounds = frame.lighting.unrasterized_bounds
    return ViewportGBuffers(
        diffuse=diffuse,
        alpha=alpha,
        glossy=glossy,
        roughness=roughness,
        normal=normal.mul_(2).sub_(1),
        transparency=transparency,
        emission=emission.clamp_(0, MAX_RADIANCE),
        depth=depth,
        position=_unproject_depth(frame.camera, depth),
        unrasterized_mask=_intersect_boxes(bounds, frame.camera, depth) if bounds else None,
        camera=frame.camera,
        lighting=frame.lighting,
        direct=direct.clamp_(0, MAX_RADIANCE),
        object_index=object_index,
    )


def is_orthographic(camera: Camera) -> bool:
    assert camera.projection
    return camera.projection[3][3] != 0


def _unproject_depth(camera: Camera, depth: Tensor) -> Tensor:
    """Return the (3, H, W) camera-space positions of a (1, H, W) depth map."""
    assert camera.projection
    (scale_x, _, shift_x, offset_x), (_, scale_y, shift_y, offset_y), *_ = camera.projection
    x, y = build_pixel_grid(depth.shape[1], depth.shape[2], depth.device)
    xy = torch.stack([(x + shift_x - offset_x) / scale_x, (shift_y - offset_y - y) / scale_y])
    return torch.cat([xy if is_orthographic(camera) else xy.mul_(depth), -depth])


def _intersect_boxes(boxes: tuple[BoundingBox, ...], camera: Camera, depth: Tensor) -> Tensor:
    """Return a (1, H, W) mask of the camera rays that enter a box before they reach `depth`, dilated by one pixel.

    This is the slab test, with the depth as the ray parameter.
    """
    to_world = depth.new_tensor(camera.to_world)
    rotation, translation = to_world[:3, :3], to_world[:3, 3, None, None]
    start, end = (
        transform_vectors(rotation, _unproject_depth(camera, torch.full_like(depth, distance))) for distance in (0, 1)
    )
    ray_origin, ray_direction = start + translation, end - start + 1e-12
    hit_count = torch.zeros_like(depth)
    for box in boxes:
        slab_depths = (depth.new_tensor(box)[..., None, None] - ray_origin) / ray_direction
        entry_depth = slab_depths.amin(0).amax(0).clamp_(min=-BACKGROUND_DEPTH if is_orthographic(camera) else 0)
        exit_depth = slab_depths.amax(0).amin(0)
        hit_count += entry_depth <= torch.minimum(exit_depth, depth)
    return F.max_pool2d(hit_count, 3, 1, 1) > 0
