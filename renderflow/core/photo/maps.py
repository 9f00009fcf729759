"""The PBR maps that the photo pipelines return. Each is (C, H, W), top row first."""

from typing import NamedTuple

from torch import Tensor

from ...models.modules.image_ops import RGB
from ...models.photo.channels import MATERIAL_OFFSET
from ..common.color import linear_to_srgb
from .photo import make_thumbnail

# Metallic rises from 0 to 1 over this range of predicted probabilities.
METALLIC_THRESHOLD = 0.3
METALLIC_RAMP_WIDTH = 0.3


class TextureSet(NamedTuple):
    """The maps of a surface."""

    base_color: Tensor  # linear RGB, and the photo's alpha if it has one
    normal: Tensor  # tangent space, OpenGL convention; from one photo, exactly the normal of `height`
    roughness: Tensor
    metallic: Tensor
    height: Tensor  # in pixels


class SceneMaps(NamedTuple):
    """The maps of a scene."""

    albedo: Tensor  # linear RGB, and the photo's alpha if it has one
    normal: Tensor  # camera space: x right, y up, z toward the camera
    roughness: Tensor
    metallic: Tensor
    depth: Tensor  # along the camera's axis, in multiples of the median


def make_map_previews(maps: TextureSet | SceneMaps, max_dimension: int) -> list[Tensor]:
    """Return a (3, H, W) sRGB thumbnail of each map. The highest or nearest point is white."""
    color, normal, roughness, metallic, height_or_depth = (make_thumbnail(image, max_dimension) for image in maps)
    height = height_or_depth if isinstance(maps, TextureSet) else -height_or_depth.log()
    height = (height - height.min()) / (height.max() - height.min() + 1e-9)
    grayscale_previews = (image.expand(3, -1, -1) for image in (roughness, metallic, height))
    return [linear_to_srgb(color[RGB]), normal / 2 + 0.5, *grayscale_previews]


def decode_material(material: Tensor) -> Tensor:
    """Convert an adapter's (2, H, W) `material` output to roughness and metallic in [0, 1], in place."""
    material += MATERIAL_OFFSET
    _, metallic = material.clamp_(0, 1)
    threshold_metallic(metallic)
    return material


def threshold_metallic(probability: Tensor) -> Tensor:
    """Push the predicted `probability` of metal toward 0 or 1, in place: a surface is either metal or dielectric."""
    probability -= METALLIC_THRESHOLD
    probability /= METALLIC_RAMP_WIDTH
    return probability.clamp_(0, 1)


def normalize_normals(normal: Tensor) -> Tensor:
    """Scale a (3, H, W) `normal` to unit length in place, with one temporary channel."""
    x, y, z = normal
    length = x.hypot(y).hypot_(z)
    return normal.div_(length.add_(1e-6))
