"""Build a `Frame` from the passes of a plain Cycles render, whose file has neither a camera nor material inputs."""

from collections.abc import Collection, Mapping

import numpy as np

from ...common.color_space import ColorSpace
from ...common.frame import (
    ALPHA,
    DEFAULT_MATERIAL,
    RGB,
    VECTOR_PASS_SIGNS,
    Camera,
    ChwArray,
    Frame,
    GBuffers,
    Guide,
    Matrix,
)
from . import names
from .terms import is_environment_visible

REQUIRED_PASSES = (names.VECTOR, names.NORMAL, names.DEPTH, names.DIFFUSE_COLOR, names.GLOSSY_COLOR)
RECOMMENDED_PASSES = (
    names.POSITION,
    names.DIFFUSE_DIRECT,
    names.DIFFUSE_INDIRECT,
    names.TRANSMISSION_COLOR,
    *names.EMITTED_PASSES,
)
ASSUMED_PROJECTION_SCALE = 2.5  # a 45 mm lens on a 36 mm sensor
MAX_DEPTH = 6e4  # Cycles writes 1e10 on the background, which a half-precision file cannot hold
ALBEDO_OFFSET = 1e-3


def list_missing_passes(pass_names: Collection[str]) -> list[str]:
    """Return the passes without which a layer that has the standard `pass_names` cannot be denoised."""
    color_names = filter(None, map(names.LIGHT_PASS_COLORS.get, pass_names))
    return [name for name in dict.fromkeys((*REQUIRED_PASSES, *color_names)) if name not in pass_names]


def build_cycles_frame(passes: Mapping[str, ChwArray], sample_count: int, color_space: ColorSpace) -> Frame:
    """Return the frame of `passes`, by standard name. Combined counts as denoised if there is a Noisy Image."""
    image = passes[names.COMBINED]
    noisy_image = passes.get(names.NOISY_IMAGE, image)
    black = np.zeros_like(image[RGB])
    diffuse_color, glossy_color, transmission_color, emission, environment = (
        passes.get(name, black)[RGB] for name in (*names.COLOR_PASSES, *names.EMITTED_PASSES)
    )
    background = environment if is_environment_visible(environment, noisy_image) else black
    albedo = diffuse_color + glossy_color + transmission_color
    camera, position = _unproject_depth(passes[names.DEPTH][:1])
    normal = passes[names.NORMAL][RGB]
    if names.POSITION in passes:
        normal = np.einsum("ij,jhw->ihw", _fit_rotation(passes[names.POSITION][RGB], position), normal)
    if names.DIFFUSE_DIRECT in passes and names.DIFFUSE_INDIRECT in passes:
        direct, indirect = passes[names.DIFFUSE_DIRECT][RGB], passes[names.DIFFUSE_INDIRECT][RGB]
    else:
        direct, indirect = black, (noisy_image[RGB] - emission - background) / (np.abs(albedo) + ALBEDO_OFFSET)
    gbuffers = GBuffers(
        base_color=np.minimum(albedo, 1),
        material=black + np.array(DEFAULT_MATERIAL, np.float32)[:, None, None],
        diffuse_color=diffuse_color,
        glossy_color=glossy_color,
        transmission_color=transmission_color,
        normal=normal,
        position=position,
        emission=emission,
        background=background,
        alpha=image[ALPHA] if len(image) > len(black) else black[:1] + 1,
        motion=passes[names.VECTOR] * VECTOR_PASS_SIGNS,
    )
    denoised = image[RGB] if names.NOISY_IMAGE in passes else None
    guide = Guide(sample_count, noisy_image[RGB], direct, indirect, denoised)
    return Frame(gbuffers, camera, guide=guide, color_space=color_space)


def _unproject_depth(depth: ChwArray) -> tuple[Camera, ChwArray]:
    """Return a camera with the assumed lens, and the (3, H, W) positions in its space of the (1, H, W) `depth`."""
    _, height, width = depth.shape
    scale_x, scale_y = (ASSUMED_PROJECTION_SCALE * max(width, height) / extent for extent in (width, height))
    x, y = np.meshgrid(*((2 * np.arange(extent, dtype=np.float32) + 1) / extent - 1 for extent in (width, height)))
    rays = np.stack([x / scale_x, -y / scale_y, -np.ones_like(x)])
    projection: Matrix = ((scale_x, 0, 0, 0), (0, scale_y, 0, 0), (0, 0, -1, 0), (0, 0, -1, 0))
    return Camera(tuple(map(tuple, np.eye(4).tolist())), projection), rays * np.where(depth < MAX_DEPTH, depth, 0)


def _fit_rotation(world_position: ChwArray, camera_position: ChwArray) -> ChwArray:
    """Return the (3, 3) rotation from world space to camera space that fits the positions best (Kabsch 1976)."""
    hit_mask = camera_position.any(0) & np.isfinite(world_position).all(0)
    if not hit_mask.any():
        return np.eye(3, dtype=np.float32)
    source, target = (points[:, hit_mask].astype(np.float64) for points in (world_position, camera_position))
    left, _, right = np.linalg.svd(target @ (source - source.mean(1, keepdims=True)).T)
    left[:, 2] *= np.linalg.det(left @ right)  # excludes a reflection
    rotation: ChwArray = (left @ right).astype(np.float32)
    return rotation
