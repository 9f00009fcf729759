"""Turn a render into a photo with a random camera: white balance, exposure, lens, noise, tone curve and JPEG."""

import random
from io import BytesIO

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from ...core.common.color import MIDDLE_GRAY, compute_auto_exposure, linear_to_srgb, srgb_to_linear
from ..common.batching import derive_torch_generator
from ..common.metrics import to_display_srgb
from .storage import GroundTruthMaps

TYPICAL_ALBEDO = 0.2
READ_NOISE_LEVEL = 0.01  # the radiance whose shot noise equals the sensor's noise in the dark


def simulate_camera(ground_truth: GroundTruthMaps, rng: random.Random) -> Tensor:
    """Return the 8-bit photo that a random camera takes of `ground_truth`, decoded to (3, H, W) linear in [0, 1]."""
    generator = derive_torch_generator(rng)
    radiance = _apply_lens_effects(simulate_metering(ground_truth, rng), rng)
    if rng.random() < 0.4:
        noise = (radiance + READ_NOISE_LEVEL).sqrt() * torch.randn(radiance.shape, generator=generator)
        radiance = radiance + noise * rng.uniform(0, 0.02)
    srgb = _apply_tone_curve(radiance.clamp(min=0), rng)
    if rng.random() < 0.35:
        sharpening = rng.uniform(0, 1.5)
        srgb = srgb.lerp(_apply_binomial_blur(srgb), -sharpening)  # an unsharp mask
    pixels = (255 * srgb).round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
    if rng.random() < 0.4:
        jpeg_buffer = BytesIO()
        Image.fromarray(pixels).save(jpeg_buffer, "JPEG", quality=rng.randint(70, 97))
        pixels = np.array(Image.open(jpeg_buffer))
    return srgb_to_linear(torch.from_numpy(pixels).permute(2, 0, 1) / 255)


def simulate_ideal_camera(ground_truth: GroundTruthMaps) -> Tensor:
    """Return a deterministic (3, H, W) linear photo for scoring: only auto-exposed, clipped and quantized to 8 bits."""
    srgb = to_display_srgb(ground_truth.radiance, ground_truth.radiance)
    return srgb_to_linear((255 * srgb).round() / 255)


def simulate_metering(ground_truth: GroundTruthMaps, rng: random.Random) -> Tensor:
    """Return the (3, H, W) unclipped linear radiance after a random white balance and exposure.

    Like a photographer, it corrects only part of the light's color, and exposes a dark subject darker.
    """
    radiance, valid_mask = ground_truth.radiance.clamp(min=0), ground_truth.albedo_valid_mask
    mean_radiance, mean_albedo = (
        (image * valid_mask).mean((1, 2), keepdim=True) + 1e-4 for image in (radiance, ground_truth.albedo)
    )
    white_balance_strength = rng.uniform(0.5, 1) if rng.random() < 0.7 else 0
    white_balance = (mean_albedo / mean_radiance) ** white_balance_strength
    temperature_error, tint_error = rng.gauss(0, 0.04), rng.gauss(0, 0.015)
    color_cast = torch.tensor([temperature_error, tint_error, -temperature_error]).exp()[:, None, None]
    balanced_radiance = radiance * white_balance * color_cast
    relative_albedo = float(mean_albedo.mean() / (valid_mask.mean() + 1e-3)) / TYPICAL_ALBEDO
    albedo_compensation = relative_albedo ** rng.uniform(0, 0.8)
    exposure_error = 2 ** rng.gauss(-0.1, 0.45)
    return balanced_radiance * compute_auto_exposure(balanced_radiance) * albedo_compensation * exposure_error


def _apply_lens_effects(radiance: Tensor, rng: random.Random) -> Tensor:
    """Randomly apply an off-center vignette and a slight blur to a (3, H, W) image."""
    if rng.random() < 0.25:
        y, x = (torch.linspace(-1, 1, size) + rng.gauss(0, 0.4) for size in radiance.shape[1:])
        vignette_strength = rng.uniform(0, 0.25)
        radiance = radiance / (1 + vignette_strength * (y[:, None] ** 2 + x**2))
    if rng.random() < 0.2:
        radiance = radiance.lerp(_apply_binomial_blur(radiance), rng.random())
    return radiance


def _apply_tone_curve(radiance: Tensor, rng: random.Random) -> Tensor:
    """Encode (3, H, W) `radiance` as sRGB, by clipping or with random contrast, highlight roll-off and saturation."""
    if rng.random() < 0.45:
        return linear_to_srgb(radiance)
    contrast, knee_sharpness = rng.uniform(0.9, 1.3), rng.uniform(1, 3)
    radiance = MIDDLE_GRAY * (radiance / MIDDLE_GRAY) ** contrast
    srgb = linear_to_srgb(radiance / (1 + radiance**knee_sharpness) ** (1 / knee_sharpness))
    desaturation = rng.gauss(0, 0.08)
    return srgb.lerp(srgb.mean(0, keepdim=True), desaturation)


def _apply_binomial_blur(image: Tensor) -> Tensor:
    """Filter a (C, H, W) image with the 3x3 binomial kernel."""
    padded_image = F.pad(image, (1, 1, 1, 1), "replicate")
    return F.avg_pool2d(F.avg_pool2d(padded_image, 2, stride=1), 2, stride=1)
