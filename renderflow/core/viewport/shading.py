"""Unshadowed deferred shading of the viewport's G-buffers."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.color import to_finite_tensor
from ..common.frame import ChwArray, SceneLight
from ..common.geometry import SurfaceGeometry, normalize, transform_vectors
from ..shading.deferred import compute_dominant_reflection
from ..shading.direct_lighting import compute_direct_lighting
from ..shading.environment import PrefilteredEnvironment, extract_suns
from .frame import BACKGROUND_DEPTH, SceneLighting
from .gbuffers import ViewportGBuffers

MAX_LIGHTS = 3  # only the strongest are shaded; Cycles' samples supply the others
NORMAL_BIAS = 1e-4  # turns a zero normal towards the camera
LOCAL_LIGHT_FALLOFF = 10  # roughly 4 pi: watts over this times the squared distance compare with a sun's irradiance


def find_world_suns(world: ChwArray) -> list[SceneLight]:
    """Return the small bright sources of a (3, H, W) equirectangular `world`, as sun lights in world space."""
    return extract_suns(to_finite_tensor(world).clamp_(min=0), torch.eye(3))[1]


class DeferredShader:
    """The prefiltered world and the lights of one scene revision, in world space."""

    def __init__(self, lighting: SceneLighting, device: torch.device) -> None:
        self._device = device
        self._world: ChwArray | None = None
        self.set_lighting(lighting)

    def set_lighting(self, lighting: SceneLighting) -> None:
        """Adopt another revision. The world is prefiltered again only if it has changed."""
        if lighting.world is not self._world:
            identity = torch.eye(3, device=self._device)
            sky, self._suns = extract_suns(to_finite_tensor(lighting.world, self._device).clamp_(min=0), identity)
            self._environment, self._world = PrefilteredEnvironment(sky, identity), lighting.world
        self._lights = [*lighting.lights, *self._suns]

    def compute_radiance(self, gbuffers: ViewportGBuffers, view_direction: Tensor, stride: int) -> Tensor:
        """Return the (3, H, W) scene-linear reflected radiance, for a (3, H, W) camera-space `view_direction`.

        The lighting is evaluated at every `stride`-th pixel and upsampled. The surface colors are at full resolution.
        """
        geometry = _build_world_geometry(gbuffers, view_direction, stride)
        roughness = gbuffers.roughness[:, ::stride, ::stride]
        reflection = compute_dominant_reflection(geometry, roughness)
        lobes = torch.cat(
            [self._environment.sample_diffuse(geometry.normal), self._environment.sample_glossy(reflection, roughness)]
        )
        for light in self._select_strongest_lights(geometry):
            direct = compute_direct_lighting(light, geometry, roughness)
            lobes += torch.cat([direct.diffuse, direct.glossy])
        if stride > 1:
            lobes = F.interpolate(lobes[None], gbuffers.depth.shape[1:], mode="bilinear")[0]
        diffuse_lighting, glossy_lighting = lobes.chunk(2)
        return (diffuse_lighting * gbuffers.diffuse).addcmul_(glossy_lighting, gbuffers.glossy)

    def _select_strongest_lights(self, geometry: SurfaceGeometry) -> list[SceneLight]:
        """Return the `MAX_LIGHTS` lights with the highest irradiance at the median visible position."""
        if len(self._lights) <= MAX_LIGHTS or not geometry.hit_mask.any():
            return self._lights[:MAX_LIGHTS]
        center = geometry.position[:, geometry.hit_mask[0]].median(1).values.tolist()

        def estimate_irradiance(light: SceneLight) -> float:
            squared_distance = sum((a - b) ** 2 for a, b in zip(light.position, center, strict=True))
            falloff = 1 if light.light_type == "SUN" else LOCAL_LIGHT_FALLOFF * squared_distance + 1e-6
            return sum(light.power) / falloff

        return sorted(self._lights, key=estimate_irradiance)[-MAX_LIGHTS:]


def _build_world_geometry(gbuffers: ViewportGBuffers, view_direction: Tensor, stride: int) -> SurfaceGeometry:
    """Return the world-space geometry of every `stride`-th pixel."""
    to_world = gbuffers.depth.new_tensor(gbuffers.camera.to_world)
    rotation, translation = to_world[:3, :3], to_world[:3, 3, None, None]
    position, normal, view_direction, depth = (
        image[:, ::stride, ::stride] for image in (gbuffers.position, gbuffers.normal, view_direction, gbuffers.depth)
    )
    return SurfaceGeometry(
        position=transform_vectors(rotation, position) + translation,
        normal=normalize(transform_vectors(rotation, normal - NORMAL_BIAS * view_direction)),
        view_direction=transform_vectors(rotation, view_direction),
        hit_mask=depth < BACKGROUND_DEPTH,
    )
