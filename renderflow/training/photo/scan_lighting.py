"""Light a swatch in torch, in a few milliseconds, so that every training example can have new lighting.

This is a height-field renderer: Lambertian and GGX reflection of a few lights, with horizon-mapped shadows.
Directions are in camera space: x right, y up, z toward the camera.
"""

import math
import random
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.batching import derive_torch_generator
from .scans import Swatch
from .storage import GroundTruthMaps

DIFFUSE_PROBABILITY = 0.5  # of lighting without a key light
SKY_LIGHT_COUNT = 7
HORIZON_DISTANCES = (1.4, 2.8, 5, 8, 13)  # pixels
BOUNCE_FRACTION = 0.6  # of the blocked light, which the occluder reflects with the swatch's mean color
DIELECTRIC_REFLECTANCE = 0.04
SENSOR_HALF_WIDTH = 18  # millimeters


class DistantLight(NamedTuple):
    azimuth: float  # radians, counterclockwise from x
    elevation: float  # radians above the surface
    angular_radius: float  # radians
    irradiance: float  # on a surface that faces the light


def sample_lit_photo(swatch: Swatch, rng: random.Random) -> GroundTruthMaps:
    """Render `swatch` under a random sky and, half of the time, a key light with falloff and an occluder's shadow."""
    size, generator = swatch.normal.shape[-1], derive_torch_generator(rng)
    is_wall = rng.random() < 0.55
    azimuth = rng.gauss(math.pi / 2, 0.7) if is_wall else rng.uniform(0, math.tau)  # walls are lit from above
    lights = _sample_sky_lights(rng, azimuth, bias=rng.uniform(0.2, 1.5) if is_wall else rng.uniform(0, 0.7))
    intensity = (0.06 * torch.randn(SKY_LIGHT_COUNT + 1, 3, 1, 1, generator=generator)).exp().repeat(1, 1, size, size)
    key_irradiance = 0 if rng.random() < DIFFUSE_PROBABILITY else _sample_log_uniform(rng, 1.5, 25)
    key_elevation = rng.uniform(0.3, 1.2) if rng.random() < 0.92 else 1.5  # the second is a flash
    lights.append(DistantLight(azimuth, key_elevation, _sample_log_uniform(rng, 0.02, 0.3), key_irradiance))
    if rng.random() < 0.35:
        intensity[-1] *= (rng.uniform(0.1, 0.5) * _sample_smooth_noise(size, 2, generator)).exp()
    if rng.random() < 0.2:
        intensity[-1] *= (_sample_log_uniform(rng, 3, 30) * (_sample_smooth_noise(size, 3, generator) + 0.4)).sigmoid()
    radiance = render_swatch(swatch, lights, intensity, focal_length=_sample_log_uniform(rng, 35, 200))
    ones = torch.ones_like(swatch.height)
    return GroundTruthMaps(radiance, swatch.base_color, swatch.normal, ones, swatch.material, ones)


def render_swatch(swatch: Swatch, lights: list[DistantLight], intensity: Tensor, focal_length: float) -> Tensor:
    """Return the (3, N, N) radiance of `swatch`. `intensity` is a (len(lights), 3, N, N) factor on each light."""
    azimuth, elevation, angular_radius, irradiance = torch.tensor(lights).T[..., None, None]
    directions = torch.cat([azimuth.cos() * elevation.cos(), azimuth.sin() * elevation.cos(), elevation.sin()], 1)
    extent = torch.linspace(1, -1, swatch.normal.shape[-1]) * SENSOR_HALF_WIDTH / focal_length
    view = torch.stack([*torch.meshgrid(extent, -extent, indexing="xy"), torch.ones_like(swatch.height[0])])
    view = view * view.square().sum(0).rsqrt()
    normal_dot_light, view_dot_light = (
        torch.einsum("lc,chw->lhw", directions[..., 0], vectors) for vectors in (swatch.normal, view)
    )
    normal_dot_view = (swatch.normal * view).sum(0).clamp(min=0.05)
    cosine = (normal_dot_light + (normal_dot_light.square() + 0.25 * angular_radius**2).sqrt()) / 2  # a soft terminator

    horizon = torch.stack([_compute_horizon_slope(swatch.height[0], light.azimuth) for light in lights]).atan()
    visibility = ((elevation - horizon) / (0.5 * angular_radius + 0.03)).sigmoid()
    incident = intensity * (irradiance * cosine)[:, None]
    direct = incident * visibility[:, None]
    bounce_color = BOUNCE_FRACTION * swatch.base_color.mean((1, 2), keepdim=True)
    diffuse = direct.sum(0).lerp(incident.sum(0), bounce_color) / math.pi

    # A light's angular radius widens the GGX lobe (Karis 2013).
    roughness, metallic = swatch.material
    alpha_squared = (roughness**4 + 0.3 * angular_radius**2).clamp(max=1)
    half_cosine_squared = ((normal_dot_light + normal_dot_view).square() / (2 + 2 * view_dot_light)).clamp(max=1)
    distribution = alpha_squared / (math.pi * (half_cosine_squared * (alpha_squared - 1) + 1).square())
    masking = roughness**2 / 2
    geometry = 0.25 / ((cosine * (1 - masking) + masking) * (normal_dot_view * (1 - masking) + masking))
    specular = (direct * (distribution * geometry)[:, None]).sum(0)

    dielectric = (1 - DIELECTRIC_REFLECTANCE) * swatch.base_color * diffuse + DIELECTRIC_REFLECTANCE * specular
    multiple_scattering = 0.6 * roughness**3 * swatch.base_color * diffuse
    return dielectric.lerp(swatch.base_color * (specular + multiple_scattering), metallic)


def _sample_sky_lights(rng: random.Random, azimuth: float, bias: float) -> list[DistantLight]:
    """Draw a broad light near the zenith and a ring of others, which `bias` makes brighter toward `azimuth`."""
    contrast, ring_count = rng.uniform(0.1, 0.9), SKY_LIGHT_COUNT - 1
    zenith_irradiance = 0.6 * rng.lognormvariate(0, contrast)
    lights = [DistantLight(rng.uniform(0, math.tau), rng.uniform(1.2, 1.57), rng.uniform(0.2, 0.9), zenith_irradiance)]
    for index in range(ring_count):
        offset = math.tau * (index + rng.uniform(-0.4, 0.4)) / ring_count
        irradiance = 0.5 * rng.lognormvariate(bias * math.cos(offset), contrast)
        lights.append(DistantLight(azimuth + offset, rng.uniform(0.3, 1), rng.uniform(0.3, 0.7), irradiance))
    return lights


def _compute_horizon_slope(height: Tensor, azimuth: float) -> Tensor:
    """Return the steepest slope from each texel of an (N, N) tileable `height` map toward `azimuth`."""
    slope = torch.zeros_like(height)
    for distance in HORIZON_DISTANCES:
        right, up = round(distance * math.cos(azimuth)), round(distance * math.sin(azimuth))
        slope = slope.maximum((height.roll((up, -right), (0, 1)) - height) / math.hypot(right, up))
    return slope


def _sample_smooth_noise(size: int, cell_count: int, generator: torch.Generator) -> Tensor:
    """Return (size, size) noise of about unit variance that interpolates `cell_count` values along each axis."""
    values = torch.randn(1, 1, cell_count, cell_count, generator=generator)
    return F.interpolate(values, size, mode="bicubic", align_corners=True)[0, 0]


def _sample_log_uniform(rng: random.Random, minimum: float, maximum: float) -> float:
    return minimum * (maximum / minimum) ** rng.random()
