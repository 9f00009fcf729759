"""Image-based lighting from an environment map: equirectangular (3, H, W) radiance in world space, with z up."""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.config import WORLD_SIZE
from ..common.frame import SceneLight, Vector
from ..common.geometry import build_pixel_grid, dot, sample_image, transform_vectors

MAX_SUN_COUNT = 3
SUN_SEARCH_RADIUS = math.radians(9)  # around the brightest texel
MIN_SUN_CONTRAST = 6.0  # relative to the mean radiance
MIN_SUN_ENERGY_FRACTION = 0.03
MIN_SUN_RADIUS = 0.005  # radians
CAPTURE_BLUR_RADIUS = math.radians(1.3)  # the apparent radius of a point source in a captured world

ROUGHNESS_LEVELS = (0.0, 0.3, 0.5, 0.75, 1.0)
PREFILTERED_SIZE = (32, 64)  # height and width of each level except the first


def compute_texel_directions(height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the (3, H, W) direction and the (1, H, W) solid angle of each texel of an environment map."""
    u, v = build_pixel_grid(height, width, device)
    azimuth, elevation = -math.pi * u, -math.pi / 2 * v
    cos_elevation = elevation.cos()
    direction = torch.stack([cos_elevation * azimuth.cos(), cos_elevation * azimuth.sin(), elevation.sin()])
    return direction, cos_elevation[None] * (2 * math.pi**2 / (height * width))


def sample_environment(environment: Tensor, direction: Tensor) -> Tensor:
    """Sample `environment` bilinearly in each (3, h, w) world-space unit `direction`."""
    x, y, z = direction
    width = environment.shape[2]
    wrapped = torch.cat([environment[:, :, -1:], environment, environment[:, :, :1]], dim=2)
    u = -torch.atan2(y, x) / math.pi * width / (width + 2)
    v = -z.clamp(-1, 1).asin() * 2 / math.pi
    return sample_image(wrapped, torch.stack([u, v]))


def environment_to_camera_space(environment: Tensor, camera_to_world: Tensor) -> Tensor:
    """Resample `environment` to the network's (3, *WORLD_SIZE) map, given the camera's (3, 3) rotation.

    The camera looks at the center of the result, and its up axis is at the top. The rotation is supersampled 2x2.
    """
    height, width = WORLD_SIZE
    (forward, left, up), _ = compute_texel_directions(2 * height, 2 * width, environment.device)
    direction = transform_vectors(camera_to_world, torch.stack([-left, up, -forward]))
    rotated = sample_environment(F.adaptive_avg_pool2d(environment, (2 * height, 2 * width)), direction)
    return F.avg_pool2d(rotated, 2)


def extract_suns(environment: Tensor, camera_to_world: Tensor) -> tuple[Tensor, list[SceneLight]]:
    """Convert the small bright sources of `environment` to sun lights, which can cast sharp shadows.

    Return the remaining environment map, and the suns in camera space.
    """
    _, height, width = environment.shape
    direction, solid_angle = compute_texel_directions(height, width, environment.device)
    total_energy = float((environment.mean(0) * solid_angle).sum())
    suns = []
    for _ in range(MAX_SUN_COUNT):
        excess = (environment - MIN_SUN_CONTRAST * total_energy / (4 * math.pi)).clamp(min=0)
        peak_direction = direction.flatten(1)[:, (excess.mean(0) * solid_angle).argmax()]
        sun_radiance = excess * (dot(direction, peak_direction[:, None, None]) > math.cos(SUN_SEARCH_RADIUS))
        energy = sun_radiance.mean(0) * solid_angle
        if float(energy.sum()) <= MIN_SUN_ENERGY_FRACTION * total_energy:
            break
        mean_direction = (direction * energy).sum((1, 2)) / energy.sum()
        # Over a disk of angular radius r, the mean direction has length 1 - r^2 / 4.
        radius_squared = 4 * (1 - float(mean_direction.norm())) - CAPTURE_BLUR_RADIUS**2
        sun = SceneLight(
            light_type="SUN",
            power=_to_vector((sun_radiance * solid_angle).sum((1, 2))),
            position=(0, 0, 0),
            direction=_to_vector(-camera_to_world.T @ mean_direction / mean_direction.norm()),
            radius=math.sqrt(max(radius_squared, MIN_SUN_RADIUS**2)),
        )
        suns.append(sun)
        environment = environment - sun_radiance
    return environment, suns


class PrefilteredEnvironment:
    """An environment map convolved with a GGX lobe for each of `ROUGHNESS_LEVELS`.

    The methods take (3, H, W) unit vectors in camera space, and return (3, H, W) scene-linear values.
    """

    def __init__(self, environment: Tensor, camera_to_world: Tensor) -> None:
        self._camera_to_world = camera_to_world
        downsampled = F.adaptive_avg_pool2d(environment, PREFILTERED_SIZE)
        direction, solid_angle = compute_texel_directions(*PREFILTERED_SIZE, environment.device)
        # A lobe depends on the two rows and on the offset between the columns, so the first column's serve all.
        cosines = torch.einsum("ci,cjw->ijw", direction[:, :, 0], direction).clamp(min=0)
        shifted = torch.cat([downsampled, downsampled[:, :, :-1]], dim=2).unfold(2, PREFILTERED_SIZE[1], 1)
        self._levels = [environment]
        for roughness in ROUGHNESS_LEVELS[1:]:
            # GGX at normal incidence. At roughness 1, it equals the cosine lobe of a Lambertian surface.
            lobe = cosines * solid_angle / ((1 + cosines) / 2 * (roughness**4 - 1) + 1) ** 2
            self._levels.append(torch.einsum("ijw,cjxw->cix", lobe / lobe.sum((1, 2), keepdim=True), shifted))

    def sample_diffuse(self, normal: Tensor) -> Tensor:
        """Return the irradiance divided by pi on a surface with `normal`."""
        return sample_environment(self._levels[-1], transform_vectors(self._camera_to_world, normal))

    def sample_blurred(self, direction: Tensor) -> Tensor:
        """Return the radiance from `direction`, blurred enough that a few rays can estimate a hemisphere."""
        return sample_environment(self._levels[1], transform_vectors(self._camera_to_world, direction))

    def sample_glossy(self, reflection_direction: Tensor, roughness: Tensor) -> Tensor:
        """Return the radiance from `reflection_direction`, interpolated between levels by the (1, H, W) `roughness`."""
        direction = transform_vectors(self._camera_to_world, reflection_direction)
        radiance = sample_environment(self._levels[0], direction)
        for level, (lower, upper) in zip(self._levels[1:], pairwise(ROUGHNESS_LEVELS), strict=True):
            weight = ((roughness - lower) / (upper - lower)).clamp(0, 1)
            radiance = torch.lerp(radiance, sample_environment(level, direction), weight)
        return radiance


def _to_vector(tensor: Tensor) -> Vector:
    x, y, z = tensor.tolist()
    return x, y, z
