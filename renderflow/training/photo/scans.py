"""Scanned texture sets: reading them, cleaning their normal maps, and what their names say. It needs no bpy."""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ...core.common.color import srgb_to_linear
from ...core.photo.height_map import integrate_poisson, normals_to_gradients
from ...errors import RenderFlowError
from ..scenes.assets import BASE_COLOR_MAP_NAME, get_texture_map_path

MAX_ALBEDO = 0.95
SCORING_HASH_PREFIX = "0"
# The 8-bit values that replace a missing map of a texture set.
DEFAULT_NORMAL = (128, 128, 255)
DEFAULT_ROUGHNESS = 170
NORMAL_X_TEXELS, NORMAL_Y_TEXELS, NORMAL_Z_TEXELS = range(3, 6)  # channels of `Scan.texels`
CLEANING_RESOLUTION = 128
MAX_FLIPPED_CORRELATION = -0.3  # see `clean_normal_map`

# Material class -> pattern of the words in a scan's name. The first match wins, so "stone_brick_wall" is masonry.
CLASS_PATTERNS = {
    "metal": r"metal|steel|iron|rust(?!ic)|diamond_plate|shutter|container|chainmail|foil",
    "bark": r"bark",
    "wood": r"wood|plank|veneer|parquet|laminate|oak|pine|bamboo|chipboard",
    "leather": r"leather",
    "fabric": r"fabric|carpet|cotton|wool|denim|linen|jersey|fleece|satin|corduroy|crepe|hessian|teddy|velvet|wicker",
    "masonry": r"brick|block|pav(ing|er|ement)|cobble|(stone|rock)_wall|roof",
    "tile": r"tile|marble_\d|granite|terrazzo|onyx",
    "concrete": r"concrete|plaster|stucco|cement|asphalt|road",
    "ground": r"ground|gravel|soil|dirt|mud|sand_|grass|leaves|moss|forest|pebble|snow",
    "rock": r"rock|stone|cliff|boulder",
}
MATERIAL_CLASSES = tuple(CLASS_PATTERNS)


class Swatch(NamedTuple):
    """The texture maps of a Principled BSDF."""

    base_color: Tensor  # (3, N, N) linear
    normal: Tensor  # (3, N, N) unit vectors in tangent space
    material: Tensor  # (2, N, N) roughness and metallic
    height: Tensor  # (1, N, N) in texels


class Scan(NamedTuple):
    """A tileable texture set in memory."""

    name: str  # that of its directory
    texels: Tensor  # (8, N, N) uint8: sRGB base color, cleaned OpenGL normal, roughness and metallic


def read_scan(base_color_path: Path, resolution: int) -> Scan:
    """Read the texture set of `base_color_path`, resized to `resolution`, and clean its normal map."""

    def read_map(map_name: str, mode: str, default_value: int | tuple[int, ...] = 0) -> Tensor:
        path, size = get_texture_map_path(base_color_path, map_name), (resolution, resolution)
        try:
            image = Image.open(path) if path.exists() else Image.new(mode, size, default_value)
            image.draft(mode, size)
            if image.mode == "I;16":  # `convert` would clip it
                image = image.point(lambda value: value / 257)
            return torch.from_numpy(np.atleast_3d(np.array(image.convert(mode).resize(size)))).permute(2, 0, 1)
        except OSError as error:
            raise RenderFlowError(f"{path} is damaged or not an image ({error})") from error

    maps = [
        read_map(BASE_COLOR_MAP_NAME, "RGB"),
        clean_normal_map(read_map("normal", "RGB", DEFAULT_NORMAL)),
        read_map("roughness", "L", DEFAULT_ROUGHNESS),
        read_map("metallic", "L"),
    ]
    return Scan(base_color_path.parent.name, torch.cat(maps))


def clean_normal_map(texels: Tensor) -> Tensor:
    """Return a uint8 (3, N, N) normal map without its mean tilt, in the OpenGL convention.

    The slopes of a tileable surface have a mean of zero. The two mixed derivatives of a height map are equal, so a map
    in which they are anticorrelated has its y inverted, as in the DirectX convention.
    """
    normal = texels.contiguous().float().div_(127.5).sub_(1)
    coarse_normal = F.avg_pool2d(normal, max(normal.shape[1] // CLEANING_RESOLUTION, 1))
    gradient_x, gradient_y = normals_to_gradients(coarse_normal)
    x, y, z = normal[0], normal[1], normal[2]
    x.add_(z, alpha=float(gradient_x.mean()))
    y.sub_(z, alpha=float(gradient_y.mean()))
    derivative_xy = (gradient_x[2:, 1:-1] - gradient_x[:-2, 1:-1]).flatten()
    derivative_yx = (gradient_y[1:-1, 2:] - gradient_y[1:-1, :-2]).flatten()
    if F.cosine_similarity(derivative_xy, derivative_yx, dim=0) < MAX_FLIPPED_CORRELATION:
        y.neg_()
    return normal.add_(1).mul_(127.5).round_().clamp_(0, 255).byte()


def build_swatch(texels: Tensor, bump_strength: float = 1) -> Swatch:
    """Decode (8, N, N) `Scan.texels`, scale their slopes by `bump_strength`, and integrate them as if tileable."""
    srgb, normal, material = (texels / 255).split([3, 3, 2])
    normal = (2 * normal - 1) * torch.tensor([bump_strength, bump_strength, 1])[:, None, None]
    normal = normal * (normal.square().sum(0) + 1e-8).rsqrt()
    height = integrate_poisson(normals_to_gradients(normal), tileable=True)
    return Swatch(srgb_to_linear(srgb), normal, material, height)


def is_scoring_scan(name: str) -> bool:
    """Return whether the scan called `name` is reserved for the benchmarks."""
    return hashlib.sha256(name.encode()).hexdigest().startswith(SCORING_HASH_PREFIX)


def get_class_index(name: str) -> int | None:
    """Return the index in MATERIAL_CLASSES that a scan's `name`, such as WoodFloor007 or red_brick, suggests."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z\d])", "_", name).lower()
    return next((index for index, pattern in enumerate(CLASS_PATTERNS.values()) if re.search(pattern, words)), None)
