"""Synthetic photos, and a reader for the maps that the photo commands write. This module does not import bpy."""

import math

import imagecodecs
import numpy as np
import torch
from PIL import Image

from renderflow.core.common.geometry import build_pixel_grid, resize_image
from renderflow.core.photo.height_map import height_to_normals
from renderflow.core.photo.photo import Photo
from renderflow.core.photo.smooth_fields import apply_gaussian_blur
from renderflow.exporters.photo_files import write_photo

SURFACE_MAP_FILES = ("basecolor.png", "height.png", "metallic.png", "normal.png", "roughness.png")
SURFACE_FILES = (*SURFACE_MAP_FILES, "ao.png", "orm.png", "preview.png", "material.glb")
CLAY_COLOR = (0.4, 0.25, 0.15)


def make_smooth_image(width=48, height=32, seed=0):
    """Return smoothly varying random colors, as (H, W, 3) uint8."""
    coarse_image = np.random.default_rng(seed).integers(30, 220, (5, 6, 3), np.uint8)
    return np.array(Image.fromarray(coarse_image).resize((width, height)))


def save_smooth_image(path, *size):
    """Save `make_smooth_image(*size)`, creating its directory, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(make_smooth_image(*size)).save(path)
    return path


def make_value_noise(channel_count, height, width, seed):
    """Return (C, H, W) random values in [0, 1], interpolated from a grid of 8 pixels."""
    generator = torch.Generator().manual_seed(seed)
    return resize_image(
        torch.rand(channel_count, height // 8 + 1, width // 8 + 1, generator=generator), (height, width)
    )


def make_quilt_height_map(size):
    """Return a (1, size, size) height map of rounded diamonds, a pattern that is not in the training data."""
    y, x = torch.meshgrid(*[torch.arange(size) * torch.pi / 26] * 2, indexing="ij")
    diamonds = ((x + y / 2).sin() * (x - y / 2).sin()).abs()
    return 5 * (diamonds + 0.02).sqrt()[None]


def make_shaded_quilt(size=128):
    """Return a linear (3, size, size) photo of that pattern in clay, with Lambertian shading from the upper left."""
    normal = height_to_normals(make_quilt_height_map(size), tileable=False)
    shading = torch.einsum("c,chw->hw", torch.tensor([-0.45, 0.63, 0.63]), normal).clamp(min=0)
    return torch.tensor(CLAY_COLOR)[:, None, None] * (shading + 0.1)


def read_png_map(path):
    """Read an 8-bit or 16-bit PNG as (C, H, W) in [0, 1], with no color conversion."""
    samples = np.atleast_3d(imagecodecs.png_decode(path.read_bytes()))
    return torch.from_numpy(samples / np.iinfo(samples.dtype).max).float().permute(2, 0, 1)


def read_directory(directory):
    """Return the contents of every file under `directory`, by path."""
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def make_bumpy_surface(height, width, seed):
    """Return the (3, H, W) albedo and normals of a random surface. They are independent of each other."""
    generator = torch.Generator().manual_seed(seed)
    height_map = 1.5 * apply_gaussian_blur(torch.randn(1, height, width, generator=generator), 1.5)
    albedo = 0.4 + 0.3 * apply_gaussian_blur(torch.randn(3, height, width, generator=generator), 1)
    return albedo.clamp(0.05, 0.9), height_to_normals(2 * height_map, tileable=False)


def shade_surface(albedo, normal, azimuth):
    """Return a linear photo of a Lambertian surface in weak ambient light, under a point light toward `azimuth`."""
    x, y = build_pixel_grid(*albedo.shape[1:], torch.device("cpu")) / 2
    to_light = torch.stack([1.6 * math.cos(azimuth) - x, 1.6 * math.sin(azimuth) + y, torch.full_like(x, 1.4)])
    irradiance = 5 * (to_light * normal).sum(0).relu() / to_light.norm(dim=0) ** 3
    return albedo * (irradiance + 0.05)


def save_multi_light_photos(directory, height=48, width=64):
    """Save `left.png`, `top.png` and `right.png`, and return their paths and the true normals."""
    albedo, normal = make_bumpy_surface(height, width, seed=0)
    paths = [directory / f"{side}.png" for side in ("left", "top", "right")]
    for path, azimuth in zip(paths, (3.6, 1.6, -0.5), strict=True):
        write_photo(Photo(shade_surface(albedo, normal, azimuth)), path)
    return paths, normal
