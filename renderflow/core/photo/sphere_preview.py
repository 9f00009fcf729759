"""A preview of a texture set on a lit sphere."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.devices import CPU
from ...models.modules.image_ops import ALPHA, RGB
from ..common.frame import SceneLight
from ..common.geometry import SurfaceGeometry, build_pixel_grid, dot, normalize, sample_image
from ..shading.direct_lighting import compute_direct_lighting
from .maps import TextureSet
from .photo import make_thumbnail

SPHERE_RADIUS = 0.96  # half widths of the image
TEXTURE_OVERSAMPLING = 1.5  # texels for each pixel of the preview's width
DIELECTRIC_REFLECTANCE = 0.04
GROUND_RADIANCE, SKY_RADIANCE = 0.08, 0.55
MIN_HORIZON_SOFTNESS = 0.05
LIGHTS = (
    SceneLight("SUN", power=(3.0, 2.9, 2.8), position=(0, 0, 0), direction=(0.6, -0.6, -0.529), radius=0.15),
    SceneLight("SUN", power=(1.3, 1.4, 1.6), position=(0, 0, 0), direction=(-0.9, -0.2, 0.387), radius=0.3),
)


def render_sphere_preview(maps: TextureSet, occlusion: Tensor, size: int) -> Tensor:
    """Return a linear (4, size, size) image with straight alpha, in which the maps cover the visible hemisphere."""
    x, y = build_pixel_grid(size, size, CPU) / SPHERE_RADIUS
    radius = x.hypot(y)
    sphere_normal = normalize(torch.stack([x, -y, (1 - radius.square()).clamp(min=1e-4).sqrt()]))
    x, y, z = sphere_normal
    # A stereographic projection preserves angles, and maps the hemisphere into the largest square of the texture.
    _, height, width = maps.normal.shape
    grid = torch.stack([x / width, -y / height]) * min(height, width) / (1 + z)
    texture_size = round(TEXTURE_OVERSAMPLING * size * max(height, width) / min(height, width))
    base_color, tangent_normal, roughness, metallic, occlusion = (
        sample_image(make_thumbnail(image, texture_size), grid) for image in (*maps[:-1], occlusion)
    )
    tangent = torch.stack([1 - x * x / (1 + z), -x * y / (1 + z), -x])
    bitangent = torch.linalg.cross(sphere_normal, tangent, dim=0)
    normal = normalize((torch.stack([tangent, bitangent, sphere_normal]) * tangent_normal[:, None]).sum(0))

    view_direction = torch.tensor([0.0, 0, -1])[:, None, None].expand_as(normal)
    geometry = SurfaceGeometry(sphere_normal, normal, view_direction, radius[None] < 1)
    n_dot_v = -dot(normal, view_direction).clamp(max=0)
    diffuse = occlusion * _sample_sky(normal, torch.ones_like(roughness))
    glossy = occlusion * _sample_sky(view_direction + 2 * n_dot_v * normal, roughness)
    for light in LIGHTS:
        lighting = compute_direct_lighting(light, geometry, roughness)
        diffuse, glossy = diffuse + lighting.diffuse, glossy + lighting.glossy
    reflectance = DIELECTRIC_REFLECTANCE + metallic * (base_color[RGB] - DIELECTRIC_REFLECTANCE)
    reflectance += ((1 - roughness) - reflectance).relu() * (1 - n_dot_v) ** 5  # Schlick's Fresnel term
    color = base_color[RGB] * (1 - metallic) * diffuse + reflectance * glossy
    coverage = F.hardtanh((1 - radius) * SPHERE_RADIUS * size / 2 + 0.5, 0, 1)
    return torch.cat([color, coverage * base_color[ALPHA].prod(0, keepdim=True)])


def _sample_sky(direction: Tensor, roughness: Tensor) -> Tensor:
    """Return the (1, H, W) radiance of a bright sky over dark ground, whose horizon `roughness` blurs."""
    sine = (direction[1:2] / (roughness.square() + MIN_HORIZON_SOFTNESS)).clamp(-1, 1)
    return GROUND_RADIANCE + (SKY_RADIANCE - GROUND_RADIANCE) * (1 + (sine * math.pi / 2).sin()) / 2
