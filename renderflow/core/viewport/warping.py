"""Reproject Cycles' radiance from another view or scene revision, by depth and object motion. Images are (C, H, W)."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.viewport.inputs import WARP_FEATURE_CHANNELS, WARP_VALID
from ..common.color import MAX_RADIANCE
from ..common.frame import Camera
from ..common.geometry import build_pixel_grid, dot, normalize, resize_image, sample_image
from ..common.reprojection import PositionMap, project_to_camera
from .frame import BACKGROUND_DEPTH, RELATIVE_DEPTH_TOLERANCE, RINGING_CLAMP, SceneLighting, compute_depth_tolerance
from .gbuffers import ViewportGBuffers, is_orthographic
from .motion import compute_object_motion

MAX_ACCUMULATED_SAMPLES = 8.0  # previous guides fill the current one up to this count; more would blur it
HISTORY_WEIGHT = 0.7  # of a reprojected sample, relative to a current one
MIN_BACKGROUND_DEPTH = 0.99 * BACKGROUND_DEPTH  # leaves room for rounding in interpolated depths
OCCLUDED_BACKGROUND_ERROR = 9.0  # the depth error, in tolerances, of a background pixel that lands on a surface
MAX_DEPTH_ERROR_FEATURE = 2  # depth errors saturate at this value
SAMPLE_COUNT_FEATURE_RANGE = (0.05, 256)
VIEW_ANGLE_SCALE = 2e3  # of 1 - cosine: the feature is about log(1 + 32 * angle in radians)


class HistoryBuffer(NamedTuple):
    """A keyframe or a guide, in the pixels of the view that it was rendered from."""

    image: Tensor  # (4, H, W) scene-linear RGBA; a keyframe has its albedo in three more channels
    sample_counts: Tensor  # (1, H, W); 0 marks an invalid pixel
    depth: Tensor  # (1, H, W)
    camera: Camera
    lighting: SceneLighting


class ReprojectedBuffer(NamedTuple):
    """A `HistoryBuffer` in the pixels of another view."""

    image: Tensor  # not masked: invalid pixels hold arbitrary values
    sample_counts: Tensor  # (1, H, W); 0 marks an invalid pixel
    warp_features: Tensor  # (WARP_FEATURE_CHANNELS, H, W), laid out as in `models.viewport.inputs`

    @property
    def valid_mask(self) -> Tensor:
        """(1, H, W): 1 where the reprojection succeeded, else 0."""
        return self.warp_features[WARP_VALID, None]


def build_history_buffer(image: Tensor, samples_per_pixel: float, gbuffers: ViewportGBuffers) -> HistoryBuffer:
    """Combine `image` with the depth and camera of its frame. Unrasterized pixels have no depth, so are invalid."""
    sample_counts = torch.full_like(gbuffers.depth, samples_per_pixel)
    if gbuffers.unrasterized_mask is not None:
        sample_counts = sample_counts * ~gbuffers.unrasterized_mask
    return HistoryBuffer(image, sample_counts, gbuffers.depth, gbuffers.camera, gbuffers.lighting)


def build_guide_buffer(image: Tensor, samples_per_pixel: float, gbuffers: ViewportGBuffers) -> HistoryBuffer:
    """Build the buffer of a noisy (4, H, W) Cycles `image`, which is clamped to [0, MAX_RADIANCE] in place."""
    return build_history_buffer(image.clamp_(0, MAX_RADIANCE), samples_per_pixel, gbuffers)


def downsample_buffer(buffer: HistoryBuffer, size: tuple[int, ...]) -> HistoryBuffer:
    """Resize `buffer` to a (height, width). The image is filtered; depths and sample counts are point-sampled."""
    counts_and_depth = torch.cat([buffer.sample_counts, buffer.depth])
    sample_counts, depth = F.interpolate(counts_and_depth[None], size, mode="nearest-exact")[0].split(1)
    return buffer._replace(image=resize_image(buffer.image, size), sample_counts=sample_counts, depth=depth)


def accumulate_samples(current: HistoryBuffer, previous: HistoryBuffer, gbuffers: ViewportGBuffers) -> HistoryBuffer:
    """Blend the reprojected `previous` guide into `current`, whose frame has `gbuffers`.

    A moving view thus gets more samples than Cycles can render for one frame.
    """
    reprojected = reproject_buffer(previous, gbuffers)
    missing_counts = (MAX_ACCUMULATED_SAMPLES - current.sample_counts).clamp_(min=0) * (current.sample_counts > 0)
    added_counts = HISTORY_WEIGHT * torch.minimum(reprojected.sample_counts, missing_counts)
    total_counts = current.sample_counts + added_counts
    image = current.image.lerp(reprojected.image, added_counts / total_counts.clamp(min=1e-6))
    return current._replace(image=image, sample_counts=total_counts)


def reproject_buffer(buffer: HistoryBuffer, gbuffers: ViewportGBuffers, mode: str = "bilinear") -> ReprojectedBuffer:
    """Resample `buffer` at the surface points of `gbuffers`, with `mode` "bilinear" or "bicubic".

    A pixel is invalid if its point is outside the buffer's view, or fails the depth test there.
    """
    depth, camera = gbuffers.depth, gbuffers.camera
    if (buffer.camera, buffer.lighting, buffer.depth.shape) == (camera, gbuffers.lighting, depth.shape):
        uncertainty = torch.zeros_like(depth).expand(WARP_FEATURE_CHANNELS - 2, -1, -1)
        return _build_reprojected_buffer(buffer.image, buffer.sample_counts, uncertainty)

    _, height, width = buffer.depth.shape
    position = _undo_object_motion(gbuffers, buffer.lighting)
    x, y, expected_depth, w = project_to_camera(PositionMap(position, camera), buffer.camera)[:, None]
    grid = torch.cat([x, -y]).div_(w.clamp(min=1e-9)).clamp_(-2, 2)
    is_background = depth >= BACKGROUND_DEPTH
    if is_orthographic(camera):  # its rays are parallel, so the background is uniform and needs no reprojection
        grid = torch.where(is_background, build_pixel_grid(depth.shape[1], depth.shape[2], depth.device), grid)

    # The bilinear depth is accurate on a slope, and the nearest pixel's at a silhouette: either may pass the test.
    # The 3x3 minimum detects an occluder, whose color bleeds into neighboring pixels.
    point_sampled = torch.cat([buffer.depth, _apply_min_filter(buffer.depth), buffer.sample_counts])
    nearest_depth, min_depth, sample_counts = sample_image(point_sampled, grid, "nearest").split(1)
    depths = torch.cat([nearest_depth, sample_image(buffer.depth, grid), min_depth])
    tolerance = (
        compute_depth_tolerance(buffer.camera, width) * w.abs() + RELATIVE_DEPTH_TOLERANCE * expected_depth.abs()
    )
    nearest_error, bilinear_error, occluder_error = torch.where(
        is_background,
        OCCLUDED_BACKGROUND_ERROR * (depths < MIN_BACKGROUND_DEPTH),
        (depths - expected_depth).abs_().div_(tolerance),
    ).split(1)
    is_valid = (torch.minimum(nearest_error, bilinear_error) < 1) & (grid.abs().amax(0, keepdim=True) < 1)

    image = sample_image(buffer.image, grid, mode)
    if mode == "bicubic":  # its negative lobes ring around highlights
        image = torch.maximum(image, RINGING_CLAMP * sample_image(buffer.image, grid))
    uncertainty = torch.cat(
        [
            _encode_depth_error(bilinear_error),
            _encode_depth_error(occluder_error),
            _compute_view_angle_feature(gbuffers, buffer.camera),
            _compute_blur_feature(grid, height, width),
        ]
    )
    return _build_reprojected_buffer(image, sample_counts * is_valid, uncertainty)


def _undo_object_motion(gbuffers: ViewportGBuffers, earlier: SceneLighting) -> Tensor:
    """Return the (3, H, W) camera-space positions that the surface points of `gbuffers` had in the `earlier` scene."""
    motion = compute_object_motion(gbuffers.lighting.object_transforms, earlier.object_transforms, gbuffers.camera)
    if len(motion) == 1:
        return gbuffers.position
    matrices = gbuffers.position.new_tensor(motion[:, :3])[gbuffers.object_index[0].long().clamp_(max=len(motion) - 1)]
    linear_part, translation = matrices.permute(2, 3, 0, 1).split([3, 1], 1)
    return (linear_part * gbuffers.position).sum(1) + translation[:, 0]


def _build_reprojected_buffer(image: Tensor, sample_counts: Tensor, uncertainty: Tensor) -> ReprojectedBuffer:
    """Put the validity before the (4, H, W) `uncertainty` features, and the logarithmic sample count after them."""
    valid_mask = (sample_counts > 0).float()
    log_counts = sample_counts.clamp(*SAMPLE_COUNT_FEATURE_RANGE).log_() / 2
    return ReprojectedBuffer(image, sample_counts, torch.cat([valid_mask, uncertainty, log_counts]).mul_(valid_mask))


def _apply_min_filter(depth: Tensor) -> Tensor:
    """Return the minimum of each 3x3 neighborhood of a (1, H, W) depth map."""
    padded = F.pad(depth[None], (1, 1, 1, 1), "replicate")[0]
    vertical = padded[:, :-2].minimum(padded[:, 1:-1]).minimum(padded[:, 2:])
    return vertical[..., :-2].minimum(vertical[..., 1:-1]).minimum(vertical[..., 2:])


def _encode_depth_error(error: Tensor) -> Tensor:
    """Soft-clip a depth `error`, in tolerances, to `MAX_DEPTH_ERROR_FEATURE`, in place."""
    return error.div_(MAX_DEPTH_ERROR_FEATURE).tanh_().mul_(MAX_DEPTH_ERROR_FEATURE)


def _compute_blur_feature(grid: Tensor, height: int, width: int) -> Tensor:
    """Return (1, H, W) values in [0, 2]: twice the L1 distance from each sample to the nearest pixel center."""
    pixel_coordinates = (grid + 1) * grid.new_tensor([width / 2, height / 2])[:, None, None] - 0.5
    subpixel_offsets = pixel_coordinates - pixel_coordinates.round()
    return 2 * subpixel_offsets.abs_().sum(0, keepdim=True)


def _compute_view_angle_feature(gbuffers: ViewportGBuffers, source_camera: Camera) -> Tensor:
    """Return the (1, H, W) log-scaled angle between each point's two view directions. Reflections shift with it."""
    current_to_world, source_to_world = (
        torch.tensor(camera.to_world, dtype=torch.float64) for camera in (gbuffers.camera, source_camera)
    )
    source_to_current = current_to_world.inverse() @ source_to_world
    *_, source_z_axis, source_origin = source_to_current[:3].T.to(gbuffers.depth)[..., None, None]
    if is_orthographic(source_camera):
        cosine = source_z_axis[2:].expand_as(gbuffers.depth)
    else:
        cosine = dot(normalize(gbuffers.position), normalize(gbuffers.position - source_origin))
    scaled_angle = (1 - cosine).clamp_(min=0).mul_(VIEW_ANGLE_SCALE).sqrt_()
    return scaled_angle.log1p_()
