"""The geometry against which lights are traced. It does not depend on the light, so it is built once per photo."""

from itertools import product
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.photo.channels import LOG_DEPTH_CHANNELS, NORMAL_CHANNELS
from ..common.color import linear_to_srgb
from ..common.geometry import normalize, resize_image
from ..photo.height_map import integrate_poisson, normals_to_gradients
from ..photo.morphology import dilate_image, erode_image, ramp_values

BACKGROUND_DEPTH_OFFSET = 0.5  # in log depth: added to transparent and masked pixels, to give a cutout a silhouette

# The joint bilateral filter that aligns the depth with the photo's edges.
BILATERAL_STRIDES = (4, 2, 1)  # pixels
BILATERAL_COLOR_SIGMA = 0.08  # in sRGB

SILHOUETTE_RADIUS = 3  # pixels within which the depth jumps
SILHOUETTE_JUMP_RAMP = (0.12, 0.4)  # in log depth
SILHOUETTE_BLUR_SCALE = 5  # pixels; sets the width of a rim
SILHOUETTE_BEND = 3.0
SUBJECT_DEPTH_RAMP = (0.5, 0.2)  # in log depth, from the background, whose shape is noisy, to the subject


class RelightGeometry(NamedTuple):
    """A surface in camera space, at the size of the scene pipeline's maps."""

    normal: Tensor  # (3, h, w), unit length
    rim_normal: Tensor  # (3, h, w): `normal`, turned perpendicular to the view at silhouettes
    height_map: Tensor  # (1, h, w): toward the camera, in pixels; integrated from `normal`, so only locally valid
    log_depth: Tensor  # (1, h, w), relative to the median
    silhouette_mask: Tensor  # (1, h, w) in [0, 1]: 1 on the near side of a depth jump


def build_relight_geometry(color: Tensor, maps: Tensor, backdrop_mask: Tensor, coverage: Tensor) -> RelightGeometry:
    """Derive the surface from the (7, h, w) `maps` of a linear (3, h, w) `color`.

    The (1, h, w) `backdrop_mask` becomes a frontal plane, and pixels without `coverage` move behind the subject.
    """
    log_depth = _apply_joint_bilateral_filter(maps[LOG_DEPTH_CHANNELS], linear_to_srgb(color))
    backdrop_log_depth = (log_depth * backdrop_mask).sum() / (backdrop_mask.sum() + 1e-6)
    log_depth = log_depth.lerp(backdrop_log_depth, backdrop_mask) + BACKGROUND_DEPTH_OFFSET * (1 - coverage)
    foreground_mask = coverage * (1 - backdrop_mask)
    normal = normalize(maps[NORMAL_CHANNELS])
    gradients = normals_to_gradients(normal) * foreground_mask * ramp_values(log_depth, *SUBJECT_DEPTH_RAMP)
    height_map = integrate_poisson(gradients, tileable=False)
    outward_direction = _compute_silhouette_direction(log_depth) * foreground_mask
    silhouette_mask = outward_direction.square().sum(0, keepdim=True).sqrt().clamp(max=1)
    rim_normal = normalize(normal * (1 - silhouette_mask) + F.pad(outward_direction, (0, 0, 0, 0, 0, 1)))
    return RelightGeometry(normal, rim_normal, height_map, log_depth, silhouette_mask)


def _apply_joint_bilateral_filter(image: Tensor, srgb: Tensor) -> Tensor:
    """Average a (1, h, w) `image` over neighbors of similar color, in 3x3 passes with decreasing strides."""
    _, height, width = image.shape
    for stride in BILATERAL_STRIDES:
        padded = F.pad(torch.cat([image, srgb]), (stride,) * 4, "replicate")
        weighted_sum, weight_sum = torch.zeros_like(image), torch.zeros_like(image)
        for top, left in product(range(0, 3 * stride, stride), repeat=2):
            neighbor, neighbor_srgb = padded[:, top : top + height, left : left + width].split([1, 3])
            weight = 1 / (1 + (neighbor_srgb - srgb).square().sum(0) / BILATERAL_COLOR_SIGMA**2).square()
            weighted_sum += weight * neighbor
            weight_sum += weight
        image = weighted_sum / weight_sum
    return image


def _compute_silhouette_direction(log_depth: Tensor) -> Tensor:
    """Return (2, h, w) vectors, x right and y up, that point across the nearest silhouette from its near side.

    Their length is about 1 at the silhouette, and falls to 0 inward. Predicted normals stay biased toward the camera
    there, so without this a light from behind would reach nothing.
    """
    _, height, width = log_depth.shape
    far_depth, near_depth = dilate_image(log_depth, SILHOUETTE_RADIUS), erode_image(log_depth, SILHOUETTE_RADIUS)
    jump = ramp_values(far_depth - near_depth, *SILHOUETTE_JUMP_RAMP)
    farness = ramp_values((log_depth - near_depth) / (far_depth - near_depth + 1e-6), 0.4, 0.7)
    gradient_y, gradient_x = torch.gradient(log_depth, dim=(1, 2))
    edge_vectors = torch.cat([gradient_x, -gradient_y]) * jump / (far_depth - near_depth + 1e-6)
    coarse_size = max(height // SILHOUETTE_BLUR_SCALE, 1), max(width // SILHOUETTE_BLUR_SCALE, 1)
    blurred = resize_image(resize_image(torch.cat([edge_vectors, log_depth]), coarse_size), (height, width))
    is_near_side = ramp_values(log_depth - blurred[2:], 0.03, -0.01) * (1 - farness * jump)
    is_near_side *= ramp_values(near_depth, *SUBJECT_DEPTH_RAMP)
    return SILHOUETTE_BEND * SILHOUETTE_BLUR_SCALE * blurred[:2] * is_near_side
