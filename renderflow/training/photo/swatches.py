"""Random square material swatches, procedural or scanned, as the texture maps of a Principled BSDF."""

import math
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.photo.height_map import height_to_normals
from ..scenes.builder import SceneBuilder
from .patterns import Pattern, PatternGenerator, blur_plane, sample_per_cell, scale_to_slope
from .scans import MAX_ALBEDO, Swatch, build_swatch, read_scan

MAX_SCAN_PROBABILITY = 0.85
FULL_SCAN_COUNT = 200  # with fewer scans than this, they are drawn less often, or a network would memorize them
GAP_ROUGHNESS = 0.9


def sample_swatch(builder: SceneBuilder, resolution: int) -> Swatch:
    """Draw a scanned or procedural swatch. This reseeds torch's global generator."""
    torch.manual_seed(builder.rng.getrandbits(63))
    scan_count = len(builder.assets.base_color_textures)
    if builder.sample_bool(MAX_SCAN_PROBABILITY * min(scan_count / FULL_SCAN_COUNT, 1) ** 0.5):
        swatch = _sample_scanned_swatch(builder, resolution)
        return swatch if builder.sample_bool(0.5) else _recolor_swatch(builder, swatch)
    return _sample_procedural_swatch(builder, PatternGenerator(builder, resolution))


def read_scanned_swatch(base_color_path: Path, resolution: int) -> Swatch:
    """Read a tileable texture set, resized to `resolution`, and integrate its cleaned normal map into a height map."""
    return build_swatch(read_scan(base_color_path, resolution).texels)


def _sample_scanned_swatch(builder: SceneBuilder, resolution: int) -> Swatch:
    """Draw a texture set, with a random scale, offset and bump strength."""
    rng = builder.rng
    tile_size = round(resolution * builder.sample_log_uniform(0.7, 3.5) / 8) * 8
    scan = read_scanned_swatch(rng.choice(builder.assets.base_color_textures), tile_size)
    rows, columns = ((torch.arange(resolution) + rng.randrange(tile_size)) % tile_size for _ in range(2))
    crop = Swatch(*(texture_map[:, rows][:, :, columns] for texture_map in scan))
    bump_strength = builder.sample_log_uniform(0.8, 2) if builder.sample_bool(0.6) else 1
    normal_xy, normal_z = crop.normal.split([2, 1])
    normal = F.normalize(torch.cat([normal_xy * bump_strength, normal_z]), dim=0)
    return crop._replace(normal=normal, height=crop.height * bump_strength)


def _recolor_swatch(builder: SceneBuilder, swatch: Swatch) -> Swatch:
    """Shift the mean base color toward a random color, and change the contrast around it."""
    mean_color = swatch.base_color.mean((1, 2), keepdim=True) + 1e-3
    detail = (swatch.base_color + 1e-3) / mean_color
    tint = mean_color.lerp(_sample_color_tensor(builder), builder.rng.random())
    contrast = builder.sample_log_uniform(0.4, 1.5)
    return swatch._replace(base_color=(tint * detail**contrast).clamp(max=MAX_ALBEDO))


def _sample_procedural_swatch(builder: SceneBuilder, generator: PatternGenerator) -> Swatch:
    """Draw a pattern, and add fine grain, color, roughness and metallic maps to it."""
    rng = builder.rng
    sample_pattern = builder.sample_weighted(
        {
            generator.sample_masonry: 26,
            generator.sample_stones: 18,
            generator.sample_debris: 22,
            generator.sample_cloth: 11,
            generator.sample_rock: 17,
            generator.sample_embossed_metal: 6,
        }
    )
    pattern = sample_pattern()
    anisotropy = rng.choice((1, 1, 12) if sample_pattern == generator.sample_masonry else (1,))  # 12 is wood grain
    grain = generator.sample_noise(
        wavelength=builder.sample_log_uniform(2, 40), falloff=rng.uniform(1.3, 2.6), anisotropy=anisotropy
    )
    grain_height = scale_to_slope(grain, rms_slope=builder.sample_log_uniform(0.02, 0.25))
    height = pattern.height.lerp(blur_plane(pattern.height, radius=1), 0.6) + grain_height
    color = _sample_base_color(builder, generator, pattern, anisotropy) * (grain * rng.gauss(0.03, 0.06)).exp()
    if builder.sample_bool(0.5):  # dirt in the cavities
        cavity = blur_plane(height, radius=rng.randint(2, 6)) - height
        color = color * (-(cavity / cavity.std()).tanh() * rng.uniform(-0.1, 0.4)).exp()
    if builder.sample_bool(0.1):  # a nearly flat print of the pattern
        height = height * 0.04

    is_metal = builder.sample_bool(0.6 if sample_pattern == generator.sample_embossed_metal else 0.04)
    is_glossy = is_metal or builder.sample_bool(0.25)
    mean_roughness = rng.uniform(0.15, 0.55) if is_glossy else rng.uniform(0.55, 0.95)
    roughness = mean_roughness + generator.sample_noise(wavelength=40, falloff=1.5) * rng.uniform(0, 0.1)
    roughness = roughness.lerp(torch.tensor(GAP_ROUGHNESS), pattern.gap_mask)
    metallic = (1 - pattern.gap_mask) * is_metal
    color = color.lerp(color.mean(0) ** 0.4, 0.8 * metallic)  # metals are bright and nearly gray
    return Swatch(
        base_color=color.clamp(0.005, MAX_ALBEDO),
        normal=height_to_normals(height[None], tileable=False),
        material=torch.stack([roughness.clamp(0.05, 1), metallic]),
        height=height[None],
    )


def _sample_base_color(
    builder: SceneBuilder, generator: PatternGenerator, pattern: Pattern, anisotropy: float
) -> Tensor:
    """Draw a (3, N, N) linear color map that varies by cell, with a gap color, stains and fine detail."""
    rng = builder.rng
    first_color, second_color = _sample_color_tensor(builder), _sample_color_tensor(builder)
    color = first_color.lerp(second_color, sample_per_cell(pattern.cell_id) ** 2 * rng.choice((0, 0.15, 0.5, 1)))
    log_brightness = (sample_per_cell(pattern.cell_id) - 0.5) * builder.sample_log_uniform(0.1, 1.5)
    color = color * log_brightness.exp()
    if builder.sample_bool(0.5):
        gap_color = _sample_color_tensor(builder)
    else:
        gap_color = color.mean((1, 2), keepdim=True) * builder.sample_log_uniform(0.2, 1.5)
    desaturation = rng.random()
    color = color.lerp(gap_color.lerp(gap_color.mean(), desaturation), pattern.gap_mask)

    if builder.sample_bool(0.35):  # moss, rust or paint
        stain_noise = generator.sample_noise(builder.sample_log_uniform(10, 120), falloff=rng.uniform(1.2, 2.2))
        threshold, stain_color = rng.uniform(0, 1.8), _sample_color_tensor(builder)
        sharpness, opacity = builder.sample_log_uniform(1, 10), rng.uniform(0.3, 1)
        color = color.lerp(stain_color, ((stain_noise - threshold) * sharpness).clamp(0, 1) * opacity)
    if builder.assets.base_color_textures and builder.sample_bool(0.4):
        scan_color = _sample_scanned_swatch(builder, generator.resolution).base_color + 0.01
        return color * (scan_color / scan_color.mean((1, 2), keepdim=True)) ** rng.uniform(0.3, 1)
    detail = generator.sample_noise(
        wavelength=builder.sample_log_uniform(3, 80), falloff=rng.uniform(0.8, 1.8), anisotropy=anisotropy
    )
    if builder.sample_bool(0.15):  # marble veins or wood rings
        detail = (detail * math.pi).sin()
    contrast, channel_gains = builder.sample_log_uniform(0.02, 0.3), 1 + 0.15 * torch.randn(3, 1, 1)
    return color * (detail * contrast * channel_gains).exp()


def _sample_color_tensor(builder: SceneBuilder) -> Tensor:
    """Draw a (3, 1, 1) linear albedo."""
    return torch.tensor(builder.sample_color())[:, None, None]
