"""The lighting of paper mode, computed from G-buffers, the environment map and the scene lights.

Analytic deferred shading gives the initial estimate. A few screen-space rays per pixel give a second, noisy estimate
with shadows, one diffuse bounce and reflections, which the network filters as it would filter a guide.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.color import to_finite_tensor
from ..common.frame import ROUGHNESS, Frame, SceneLight
from ..common.geometry import SurfaceGeometry, dot, get_camera_rotation, normalize, spherical_to_direction
from .direct_lighting import RAY_ANGULAR_RADIUS, RAY_DIRECTION, RAY_DISTANCE, compute_direct_lighting
from .environment import PrefilteredEnvironment, extract_suns
from .screen_space import NOMINAL_VISIBILITY, DepthBuffer, TraceResult

SHADOW_RAY_COUNT, SHADOW_STEP_COUNT = 2, 32
AMBIENT_RAY_COUNT, AMBIENT_STEP_COUNT = 4, 12
REFLECTION_STEP_COUNT = 32

SHADOW_RAY_LENGTH_FRACTION = 0.95  # of the distance to the light's surface
GOLDEN_RATIO_CONJUGATE = 0.618  # turns between the azimuths of consecutive ambient rays
MAX_GGX_QUANTILE = 0.9  # reflection rays omit the tail of the distribution

NOISE_BLOCK_SIZE = 3  # pixels
NOISE_TILE_BLOCK_COUNT = 32  # per side of the repeating tile


class DeferredShading(NamedTuple):
    """Two estimates of the reflected radiance, scene-linear.

    Each has three components: diffuse from scene lights and suns, diffuse from the environment, and specular.
    """

    unshadowed: Tensor  # (3 components, 3, H, W)
    traced: Tensor  # (3 components, 3, H, W)
    # (8, H, W): the visibility of the lights (3) and of the environment (3) at each assumed thickness, the visibility
    # along the reflection ray, and the cosine between the normal and the up axis.
    visibility: Tensor


def shade_frame(frame: Frame, geometry: SurfaceGeometry) -> DeferredShading:
    """Compute the unshadowed and the traced lighting of `frame`, on the device of its `geometry`."""
    device, gbuffers = geometry.position.device, frame.gbuffers
    diffuse_color, glossy_color, transmission_color, emission, roughness = (
        to_finite_tensor(array, device).clamp_(min=0)
        for array in (
            gbuffers.diffuse_color,
            gbuffers.glossy_color,
            gbuffers.transmission_color,
            gbuffers.emission,
            gbuffers.material[ROUGHNESS],
        )
    )
    roughness.clamp_(max=1)
    camera_to_world = get_camera_rotation(frame.camera, device)
    world = torch.zeros(3, 2, 4, device=device) if frame.world is None else to_finite_tensor(frame.world, device)
    sky, suns = extract_suns(world.clamp(min=0), camera_to_world)
    environment = PrefilteredEnvironment(sky, camera_to_world)
    depth_buffer = DepthBuffer(geometry, frame.camera.projection, up=camera_to_world[2])
    noise = _generate_stratified_noise(*frame.size, device)

    direct, highlights, light_visibility = _shade_lights(
        [*frame.lights, *suns], geometry, roughness, depth_buffer, noise
    )
    direct_visibility = light_visibility[NOMINAL_VISIBILITY]
    ambient = environment.sample_diffuse(geometry.normal)
    ambient_visibility, sky_visibility, ambient_traces = _trace_ambient_rays(environment, geometry, depth_buffer, noise)
    outgoing_radiance = emission.add_(diffuse_color * (direct * direct_visibility + ambient * ambient_visibility))
    bounce = sum(depth_buffer.sample_hits(trace, outgoing_radiance) for trace in ambient_traces) / AMBIENT_RAY_COUNT
    del ambient_traces

    reflection = environment.sample_glossy(compute_dominant_reflection(geometry, roughness), roughness)
    reflection_trace = depth_buffer.trace_rays(
        _sample_ggx_reflection(geometry, roughness, noise), None, REFLECTION_STEP_COUNT, next(noise)
    )
    reflection_visibility = reflection_trace.compute_visibility()[NOMINAL_VISIBILITY]
    outgoing_radiance += diffuse_color * bounce + glossy_color * reflection * ambient_visibility
    traced = torch.stack(
        [
            direct * direct_visibility,
            ambient * ambient_visibility + bounce,
            highlights * direct_visibility
            + reflection * reflection_visibility
            + depth_buffer.sample_hits(reflection_trace, outgoing_radiance),
        ]
    )
    unshadowed = torch.stack([direct, ambient, highlights.add_(reflection)])
    # These take 200 MB at 1080p.
    del direct, ambient, highlights, reflection, ambient_visibility, bounce, outgoing_radiance, emission

    transmitted = transmission_color * environment.sample_blurred(geometry.view_direction)
    for diffuse_direct, diffuse_indirect, specular in (unshadowed, traced):
        diffuse_direct *= diffuse_color
        diffuse_indirect *= diffuse_color
        specular *= glossy_color
        specular += transmitted
    visibility = torch.cat([light_visibility, sky_visibility, reflection_visibility, depth_buffer.n_dot_up])
    return DeferredShading(unshadowed, traced, visibility)


def compute_dominant_reflection(geometry: SurfaceGeometry, roughness: Tensor) -> Tensor:
    """Return the (3, H, W) mean direction of the glossy lobe, which moves toward the normal as `roughness` rises."""
    mirror_direction = _reflect_vectors(geometry.view_direction, geometry.normal)
    return normalize(torch.lerp(mirror_direction, geometry.normal, roughness**3))


def _reflect_vectors(incident: Tensor, normal: Tensor) -> Tensor:
    return incident - 2 * dot(incident, normal) * normal


def _generate_stratified_noise(height: int, width: int, device: torch.device) -> Iterator[Tensor]:
    """Yield (1, H, W) uniform noise in [0, 1), from a fixed seed. Each 3x3 block of pixels is stratified."""
    generator = torch.Generator().manual_seed(0)
    stratum_count, tile_size = NOISE_BLOCK_SIZE**2, NOISE_BLOCK_SIZE * NOISE_TILE_BLOCK_COUNT
    while True:
        sort_keys, jitter = torch.rand(
            2, stratum_count, NOISE_TILE_BLOCK_COUNT, NOISE_TILE_BLOCK_COUNT, generator=generator
        )
        tile = F.pixel_shuffle((sort_keys.argsort(0) + jitter) / stratum_count, NOISE_BLOCK_SIZE).to(device)
        yield tile.repeat(1, height // tile_size + 1, width // tile_size + 1)[:, :height, :width]


def _shade_lights(
    lights: list[SceneLight],
    geometry: SurfaceGeometry,
    roughness: Tensor,
    depth_buffer: DepthBuffer,
    noise: Iterator[Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the unshadowed diffuse and glossy lighting of `lights`, and their visibility at each thickness.

    All three are (3, H, W). Each shadow ray selects a light by reservoir sampling, weighted by its diffuse lighting.
    """
    diffuse, glossy = torch.zeros_like(geometry.normal), torch.zeros_like(geometry.normal)
    if not lights:
        return diffuse, glossy, torch.ones_like(diffuse)
    shadow_rays: list[Tensor] = []
    for light in lights:
        lighting = compute_direct_lighting(light, geometry, roughness)
        diffuse, glossy = diffuse + lighting.diffuse, glossy + lighting.glossy
        if light.light_type != "SUN":
            # An object that contains a light is assumed to be its hollow fixture, so shadow rays end before it.
            distance = lighting.shadow_ray[RAY_DISTANCE]
            distance -= (distance / 2).clamp(max=2 * depth_buffer.get_enclosing_width(light.position))
        if shadow_rays:
            probability = lighting.diffuse.sum(0) / (diffuse.sum(0) + 1e-12)
            shadow_rays = [torch.where(next(noise) < probability, lighting.shadow_ray, ray) for ray in shadow_rays]
        else:
            shadow_rays = [lighting.shadow_ray] * SHADOW_RAY_COUNT
    visibilities = [_trace_shadow_ray(ray, depth_buffer, noise) for ray in shadow_rays]
    return diffuse, glossy, torch.stack(visibilities).mean(0)


def _trace_shadow_ray(shadow_ray: Tensor, depth_buffer: DepthBuffer, noise: Iterator[Tensor]) -> Tensor:
    """Return the (3, H, W) visibility, at each thickness, of a random point on the light of `shadow_ray`."""
    angular_radius = shadow_ray[RAY_ANGULAR_RADIUS]
    cos_theta = (angular_radius * next(noise).sqrt()).cos()
    direction = spherical_to_direction(shadow_ray[RAY_DIRECTION], cos_theta, next(noise))
    max_distance = shadow_ray[RAY_DISTANCE] * (1 - angular_radius.sin()) * SHADOW_RAY_LENGTH_FRACTION
    return depth_buffer.trace_rays(direction, max_distance, SHADOW_STEP_COUNT, next(noise)).compute_visibility()


def _trace_ambient_rays(
    environment: PrefilteredEnvironment, geometry: SurfaceGeometry, depth_buffer: DepthBuffer, noise: Iterator[Tensor]
) -> tuple[Tensor, Tensor, list[TraceResult]]:
    """Estimate ambient occlusion with cosine-distributed rays, weighted by the radiance of `environment`.

    Return the (3, H, W) unoccluded fraction for each color channel at the nominal thickness, the (3, H, W) unoccluded
    fraction of the luminance at each thickness, and the traces.
    """
    polar_jitter, azimuth = next(noise), next(noise)
    total_radiance, visible_radiance, visible_luminance = (torch.zeros_like(geometry.normal) for _ in range(3))
    traces = []
    for index in range(AMBIENT_RAY_COUNT):
        cos_theta = ((index + polar_jitter) / AMBIENT_RAY_COUNT).sqrt()
        direction = spherical_to_direction(geometry.normal, cos_theta, azimuth + GOLDEN_RATIO_CONJUGATE * index)
        trace = depth_buffer.trace_rays(direction, None, AMBIENT_STEP_COUNT, next(noise))
        traces.append(trace)
        radiance, visibility = environment.sample_blurred(direction) + 1e-9, trace.compute_visibility()
        total_radiance = total_radiance + radiance
        visible_radiance = visible_radiance + radiance * visibility[NOMINAL_VISIBILITY]
        visible_luminance = visible_luminance + radiance.mean(0) * visibility
    return visible_radiance / total_radiance, visible_luminance / total_radiance.mean(0), traces


def _sample_ggx_reflection(geometry: SurfaceGeometry, roughness: Tensor, noise: Iterator[Tensor]) -> Tensor:
    """Reflect the view direction about a random GGX microfacet normal, and mirror the result above the surface."""
    quantile = MAX_GGX_QUANTILE * next(noise)
    cos_theta = ((1 - quantile) / (1 + (roughness**4 - 1) * quantile)).sqrt()
    microfacet_normal = spherical_to_direction(geometry.normal, cos_theta, next(noise))
    direction = _reflect_vectors(geometry.view_direction, microfacet_normal)
    return direction - 2 * dot(direction, geometry.normal).clamp(max=0) * geometry.normal
