"""Unshadowed direct lighting from one scene light, in Cycles' units, before multiplication by the albedo."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..common.frame import SceneLight
from ..common.geometry import SurfaceGeometry, dot, normalize

SUN_DISTANCE = 1e9  # scene units
MIN_ALPHA_SQUARED = 1e-5  # keeps the GGX peak of a mirror finite
MIN_N_DOT_V = 0.02
MIN_HALF_SPREAD = 0.05  # radians, of an area light
MAX_HALF_SPREAD = math.pi / 2 - 1e-4  # keeps its tangent finite

# Channels of `DirectLighting.shadow_ray`.
RAY_DIRECTION, RAY_DISTANCE, RAY_ANGULAR_RADIUS = slice(0, 3), slice(3, 4), slice(4, 5)


class DirectLighting(NamedTuple):
    """The contribution of one light to each pixel."""

    diffuse: Tensor  # (3, H, W): radiance of a white Lambertian surface
    glossy: Tensor  # (3, H, W): radiance of a white GGX surface
    shadow_ray: Tensor  # (5, H, W): the direction to the light, its distance, and its angular radius in radians


def compute_direct_lighting(light: SceneLight, geometry: SurfaceGeometry, roughness: Tensor) -> DirectLighting:
    """Shade `geometry`, whose (1, H, W) `roughness` is in [0, 1], with `light` and without shadows."""
    power, light_position, light_axis = (
        roughness.new_tensor(vector)[:, None, None] for vector in (light.power, light.position, light.direction)
    )
    if light.light_type == "SUN":
        to_light, irradiance = -light_axis.expand_as(geometry.normal), power
        distance, angular_radius = torch.full_like(roughness, SUN_DISTANCE), torch.full_like(roughness, light.radius)
    else:
        offset = light_position - geometry.position
        distance = (dot(offset, offset) + 1e-12).sqrt()
        to_light, angular_radius = offset / distance, torch.atan(light.radius / distance)
        intensity = power * _compute_intensity_per_watt(light, -dot(to_light, light_axis))
        # The on-axis irradiance of a disk, which also stays finite close to a point light.
        irradiance = intensity / (distance**2 + light.radius**2 + 1e-6)
    irradiance = irradiance.clamp(min=0)
    n_dot_l = dot(geometry.normal, to_light).clamp(min=0)
    alpha_squared = (roughness**4 + angular_radius**2 / 4).clamp(MIN_ALPHA_SQUARED, 1)  # widened by the light's size
    return DirectLighting(
        diffuse=irradiance * n_dot_l / math.pi,
        glossy=irradiance * _evaluate_ggx(geometry, to_light, n_dot_l, alpha_squared),
        shadow_ray=torch.cat([to_light, distance, angular_radius]),
    )


def _compute_intensity_per_watt(light: SceneLight, cos_theta: Tensor) -> Tensor:
    """Return the radiant intensity per watt of a point, spot or area `light` at the angle theta from its axis."""
    half_angle = light.cone_angle / 2
    if light.light_type == "POINT":
        return torch.full_like(cos_theta, 1 / (4 * math.pi))
    if light.light_type == "SPOT":
        cos_cutoff = math.cos(half_angle)
        t = ((cos_theta - cos_cutoff) / max((1 - cos_cutoff) * light.spot_blend, 1e-5)).clamp(0, 1)
        smoothstep = t * t * (3 - 2 * t)
        return smoothstep / (4 * math.pi)
    half_spread = min(max(half_angle, MIN_HALF_SPREAD), MAX_HALF_SPREAD)
    tan_spread = math.tan(half_spread)
    sin_theta = (1 - cos_theta * cos_theta).clamp(min=0).sqrt()
    return (tan_spread * cos_theta - sin_theta).clamp(min=0) / (math.pi * (tan_spread - half_spread))


def _evaluate_ggx(geometry: SurfaceGeometry, to_light: Tensor, n_dot_l: Tensor, alpha_squared: Tensor) -> Tensor:
    """Return the (1, H, W) GGX BRDF times `n_dot_l`, with height-correlated Smith masking.

    The Fresnel term is omitted, because the glossy color pass includes it.
    """
    n_dot_v = (-dot(geometry.normal, geometry.view_direction)).clamp(min=MIN_N_DOT_V)
    n_dot_h = dot(geometry.normal, normalize(to_light - geometry.view_direction)).clamp(0, 1)
    distribution = alpha_squared / (math.pi * (n_dot_h**2 * (alpha_squared - 1) + 1) ** 2)
    view_masking = n_dot_l * (n_dot_v**2 * (1 - alpha_squared) + alpha_squared).sqrt()
    light_masking = n_dot_v * (n_dot_l**2 * (1 - alpha_squared) + alpha_squared).sqrt()
    return distribution * n_dot_l / (2 * (view_masking + light_masking))
