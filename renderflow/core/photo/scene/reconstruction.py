"""Reconstruction of a scene from a photo and its maps. Vectors are in camera space: x right, y up, z backward."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ....models.modules.image_ops import RGB
from ...common.geometry import normalize, resize_image
from ..maps import SceneMaps
from ..photo import Photo
from ..shapeless_regions import detect_shapeless_regions
from ..surface_fusion import compute_camera_rays, compute_surface_normals, fuse_depth_and_normals
from .depth_mesh import build_depth_mesh
from .lens import convert_focal_length_to_pixels

MESH_PIXEL_COUNT = 384 * 256
MIN_GRID_SIZE = 4  # quads
MIN_SKY_LOG_DEPTH = 0.5  # behind the median of the rest; a nearer plain region is a wall, and receives light
MAX_MESH_SKY_FRACTION = 0.98  # a photo that is all sky or backdrop is meshed whole

# A floor is the largest set of pixels whose normals have one pitch, and no sideways tilt.
FLOOR_PITCH_RANGE = (-15, 65)  # degrees by which the camera looks down
FLOOR_TOLERANCE = 8  # degrees
MIN_FLOOR_FRACTION = 0.06
FLOOR_HEIGHT_QUANTILE = 0.25  # the set also contains table tops

LIGHT_DIRECTION_PRIOR = (0.0, 0.5, 0.5)  # from above the camera, which is the side on which the mesh is open
MIN_ALBEDO = 0.02


class PhotoScene(NamedTuple):
    """The mesh, the camera and the original light of a photo. Lengths are in meters."""

    positions: Tensor  # (V, 3)
    uvs: Tensor  # (V, 2), from the bottom left of the photo
    quads: Tensor  # (Q, 4)
    side_quads: Tensor  # (S, 4); see `DepthMesh`
    size: tuple[int, int]  # the photo's width and height
    focal_length: float  # millimeters; see `lens`
    distance: float  # the median depth
    camera_pitch: float  # radians below the horizon
    camera_height: float  # above the floor
    light_direction: Tensor  # (3,) unit vector toward the light
    light_color: Tensor  # (3,) the mean radiance of a white surface


def reconstruct_scene(photo: Photo, maps: SceneMaps, focal_length: float, distance: float) -> PhotoScene:
    """Build the scene of `photo`, without its sky and transparent pixels. `maps` may have a lower resolution."""
    _, height, width = photo.color.shape
    scale = min(math.sqrt(MESH_PIXEL_COUNT / (height * width)), 1)
    size = max(round(height * scale), MIN_GRID_SIZE), max(round(width * scale), MIN_GRID_SIZE)
    grid_focal_length = convert_focal_length_to_pixels(focal_length, *size)
    color, albedo = resize_image(photo.color, size), resize_image(maps.albedo[RGB], size)
    normal = normalize(resize_image(maps.normal, size))
    log_depth = F.interpolate(maps.depth[None], size, mode="nearest-exact")[0].log()  # averaging would blur jumps

    normalized_color = Photo(color).normalize_exposure()
    mask = ~_detect_sky(normalized_color, log_depth)
    if photo.alpha is not None:
        alpha = resize_image(photo.alpha, size)[0]
        mask = alpha >= alpha.max() / 2
    log_depth = fuse_depth_and_normals(log_depth, normal, normalized_color, grid_focal_length)
    log_depth += math.log(distance) - log_depth[0, mask].median()
    mesh = build_depth_mesh(log_depth[0], normal, mask, grid_focal_length)
    image_plane_size = torch.tensor([width, height]) / convert_focal_length_to_pixels(focal_length, height, width)
    positions = F.pad((mesh.uvs - 0.5) * image_plane_size, (0, 1), value=-1) * mesh.log_depth.exp()[:, None]

    points = compute_camera_rays(size, grid_focal_length) * log_depth.exp()
    surface_normal = compute_surface_normals(log_depth, grid_focal_length)
    return PhotoScene(
        positions,
        mesh.uvs,
        mesh.quads,
        mesh.side_quads,
        (width, height),
        focal_length,
        distance,
        *_estimate_camera_pose(points[:, mask], surface_normal[:, mask]),
        *_fit_light((color / albedo.clamp(min=MIN_ALBEDO))[:, mask], normal[:, mask]),
    )


def _detect_sky(color: Tensor, log_depth: Tensor) -> Tensor:
    """Return the (H, W) pixels of backdrops that are far behind the rest."""
    is_backdrop = detect_shapeless_regions(color, log_depth).backdrop[0].round().bool()
    if not 0 < is_backdrop.float().mean() < MAX_MESH_SKY_FRACTION:
        return torch.zeros_like(is_backdrop)
    return is_backdrop & (log_depth[0, is_backdrop].median() - log_depth[0, ~is_backdrop].median() > MIN_SKY_LOG_DEPTH)


def _estimate_camera_pose(points: Tensor, normals: Tensor) -> tuple[float, float]:
    """Return the pitch and the height that put the floor among the (3, N) `points` on the ground plane.

    Without a floor, the camera is level, and the lowest point is on the ground.
    """
    pitches = torch.arange(*FLOOR_PITCH_RANGE).float().deg2rad()
    up_directions = torch.stack([torch.zeros_like(pitches), pitches.cos(), pitches.sin()], 1)
    is_level = up_directions @ normals > math.cos(math.radians(FLOOR_TOLERANCE))
    is_floor = is_level[is_level.count_nonzero(1).argmax()]
    if is_floor.float().mean() < MIN_FLOOR_FRACTION:
        return 0.0, -float(points[1].min())
    _, up_y, up_z = normals[:, is_floor].median(1).values
    pitch = math.atan2(up_z, up_y)
    heights = torch.tensor([0, math.cos(pitch), math.sin(pitch)]) @ points[:, is_floor]
    return pitch, -float(heights.quantile(FLOOR_HEIGHT_QUANTILE))


def _fit_light(shading: Tensor, normals: Tensor) -> tuple[Tensor, Tensor]:
    """Return the direction in which the (3, N) `shading` rises with `normals`, and its median color."""
    color = shading.clamp(min=0).median(1).values
    brightness = (shading.mean(0) / (color.mean() + 1e-6)).clamp(0, 3)  # lamps and windows are outliers
    centered_normals = normals - normals.mean(1, keepdim=True)
    covariance = centered_normals @ centered_normals.T / len(brightness) + 0.05 * torch.eye(3)
    gradient = torch.linalg.solve(covariance, (centered_normals * brightness).mean(1))
    return F.normalize(gradient + torch.tensor(LIGHT_DIRECTION_PRIOR), dim=0), color
