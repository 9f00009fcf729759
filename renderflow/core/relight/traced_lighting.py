"""Direct lighting of a photo's predicted surface: Lambertian shading, cast shadows and highlights."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.relight.light_basis import AMBIENT_RADIANCE, MAX_HARD_DIAMETER, DiskLight
from ...models.relight.shading import compute_disk_shading
from ..lights import LightRig
from ..photo.morphology import ramp_values
from .geometry import RelightGeometry

HIGH_RATIO_RAMP = (8, 12)
MAX_TERMINATOR_NARROWING = 0.6

SHADOW_STEP_COUNT = 10
MIN_SHADOW_DISTANCE = 2  # pixels
MAX_SHADOW_DISTANCE = 0.08  # as a fraction of the frame's size
MIN_PENUMBRA_ANGLE = 16  # degrees; covers the error of the predicted surface
SHADOW_OPACITY = 0.9  # light that bounces into a shadow is not traced
MIN_HARD_SHADOW_OPACITY = 0.5  # at an ordinary ratio, where the flow supplies the soft shadows
MIN_HIGHLIGHT_WEIGHT = 0.5
MIN_TRACED_WEIGHT = 0.03  # a weaker light casts no shadow, and has no highlight

# A light uses the rim normals as the z of its direction falls over this range.
RIM_START_Z, RIM_RANGE_Z = 0, 0.5

ROUGHNESS = 0.5
SPECULAR_REFLECTANCE = 0.03  # of skin, at normal incidence
SPECULAR_SCALE = 0.6  # the photo still has its own gloss
MIN_VIEW_COSINE = 0.2


class TracedLighting(NamedTuple):
    """(3, h, w) radiance, on the scale of the basis lights' shading."""

    diffuse: Tensor  # of a white surface
    specular: Tensor


def trace_lighting(geometry: RelightGeometry, rig: LightRig, transmittance: Tensor) -> TracedLighting:
    """Light `geometry` with `rig`. The (1, h, w) `transmittance` of the gobo attenuates the hard lights."""
    diffuse = (AMBIENT_RADIANCE * rig.ambient_weight)[:, None, None].expand_as(geometry.normal).clone()
    specular = torch.zeros_like(diffuse)
    contrast_weight = compute_contrast_weight(rig)
    terminator_scale = 1 - MAX_TERMINATOR_NARROWING * contrast_weight
    for light, weight in rig.list_disk_lights():
        is_hard = light.angular_diameter <= MAX_HARD_DIAMETER
        visibility = transmittance if is_hard else torch.ones_like(transmittance)
        _, _, light_z = light.direction
        rim_weight = min(max((RIM_START_Z - light_z) / RIM_RANGE_Z, 0), 1)
        normal = geometry.normal.lerp(geometry.rim_normal, rim_weight)
        if weight.max() > MIN_TRACED_WEIGHT:
            if opacity := max(SHADOW_OPACITY * contrast_weight, MIN_HARD_SHADOW_OPACITY * is_hard):
                shadow = compute_cast_shadow(geometry.height_map, light) * (1 - rim_weight * geometry.silhouette_mask)
                visibility = visibility * (1 - opacity * shadow)
            highlight_weight = max(contrast_weight, MIN_HIGHLIGHT_WEIGHT) * weight[:, None, None]
            specular.addcmul_(highlight_weight, visibility * _compute_highlight(normal, light))
        diffuse.addcmul_(
            weight[:, None, None], visibility * compute_disk_shading(normal[None], [light], terminator_scale)[0]
        )
    return TracedLighting(diffuse, specular)


def compute_contrast_weight(rig: LightRig) -> float:
    """Return 0 for an ordinary key-to-fill ratio, rising to 1 for a dramatic one.

    The smallest mean error comes from filling every shadow whose position is uncertain. That would defeat a high
    ratio, so this weight trades some accuracy for the contrast that was asked for.
    """
    return float(ramp_values(torch.tensor(rig.key_to_fill_ratio), *HIGH_RATIO_RAMP))


def compute_cast_shadow(height_map: Tensor, light: DiskLight) -> Tensor:
    """Return the (1, h, w) fraction of `light` that is below each pixel's horizon on `height_map`, which is in pixels.

    The horizon angle gives a penumbra in one pass, where binary rays would need many samples of the light.
    """
    _, height, width = height_map.shape
    x, y, z = light.direction
    screen_angle = math.atan2(y, x)
    padding = max(round(MAX_SHADOW_DISTANCE * math.sqrt(height * width)), MIN_SHADOW_DISTANCE)
    padded_map = F.pad(height_map, (padding,) * 4, value=-math.inf)
    horizon_slope = torch.full_like(height_map, -math.inf)
    for step in range(SHADOW_STEP_COUNT):
        distance = MIN_SHADOW_DISTANCE * (padding / MIN_SHADOW_DISTANCE) ** (step / (SHADOW_STEP_COUNT - 1))
        offset_x, offset_y = round(distance * math.cos(screen_angle)), -round(distance * math.sin(screen_angle))
        occluder_height = padded_map.narrow(1, padding + offset_y, height).narrow(2, padding + offset_x, width)
        horizon_slope = horizon_slope.maximum((occluder_height - height_map).div_(math.hypot(offset_x, offset_y)))
    half_penumbra = math.radians(math.hypot(light.angular_diameter, MIN_PENUMBRA_ANGLE)) / 2
    return ramp_values(horizon_slope.atan_() - math.asin(z), -half_penumbra, half_penumbra)


def _compute_highlight(normal: Tensor, light: DiskLight) -> Tensor:
    """Return the (1, h, w) GGX reflection of `light` toward an orthographic camera, with Schlick's Fresnel term."""
    direction = normal.new_tensor(light.direction)
    half_vector = F.normalize(direction + normal.new_tensor([0, 0, 1]), dim=0)
    n_dot_l, n_dot_h = torch.einsum("lc,chw->lhw", torch.stack([direction, half_vector]), normal).clamp_(min=0)
    _, _, n_dot_v = normal
    alpha_squared = ROUGHNESS**4 + math.radians(light.angular_diameter / 4) ** 2
    distribution = alpha_squared / (n_dot_h.square() * (alpha_squared - 1) + 1).square()
    fresnel = SPECULAR_REFLECTANCE + (1 - SPECULAR_REFLECTANCE) * (1 - float(half_vector[2])) ** 5
    masking = n_dot_l / (n_dot_l + math.sqrt(alpha_squared) / 2)
    return (SPECULAR_SCALE * fresnel / 4 * distribution * masking / n_dot_v.clamp(min=MIN_VIEW_COSINE))[None]
