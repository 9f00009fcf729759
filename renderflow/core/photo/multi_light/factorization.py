"""Factorization of aligned photos into a color and two slope coefficients for each pixel.

A Lambertian surface with the height gradient g, divided by the illumination that a flat one would get, has the
brightness c (1 + t_k . g) in photo k. Subtracting the mean of the light vectors t_k leaves a matrix of rank two, which
determines g up to one 2x2 matrix. `calibration` finds that matrix.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...common.geometry import resize_image
from ..smooth_fields import apply_gaussian_blur, compute_block_means, fit_polynomial

FALLOFF_BLUR_SIGMA = 4.0  # blocks of `compute_block_means`
DARK_OFFSET = 0.02  # of the mean brightness, which limits the noise of dark pixels
MAX_BASIS_SAMPLE_COUNT = 2**18  # pixels
BASIS_OUTLIER_SCALE = 2.0  # times the median deviation
SHADOW_RANGE = (0.2, 0.6)  # of a pixel's mean brightness: a sample's weight rises from MIN_WEIGHT to 1 over it
CLIPPING_RANGE = (0.9, 1.0)
MIN_WEIGHT = 0.03
HIGHLIGHT_SCALE = 0.15  # the excess over the model, relative to a pixel's mean brightness, that halves a weight
SLOPE_RIDGE = 0.02
STRIP_PIXELS = 2**15  # fits a CPU's cache


class Factorization(NamedTuple):
    """What the photos determine. Photo k has the relative brightness 1 + light_basis[k] @ coefficients."""

    color: Tensor  # (3, H, W) linear: the surface under the mean of the lights, without their falloff
    coefficients: Tensor  # (2, H, W)
    light_basis: Tensor  # (K, 2): orthogonal columns with a mean of 0 and a mean square of 1/2
    log_falloff: Tensor  # (K, h, w): the log illumination of a flat surface, at a low resolution


def factorize_photos(colors: Sequence[Tensor]) -> Factorization:
    """Factorize three or more aligned, linear (3, H, W) `colors` in [0, 1]."""
    _, height, width = colors[0].shape
    illumination = _estimate_illumination(torch.stack([compute_block_means(color) for color in colors]))
    row_weights = resize_image(torch.eye(illumination.shape[2])[None], (height, illumination.shape[2]))[0]
    inverse_illumination = resize_image(1 / illumination.flatten(0, 1), (illumination.shape[2], width))

    def read_rows(rows: slice) -> tuple[Tensor, Tensor]:
        """Return the (K, 3, N) samples in `rows` under uniform illumination, and their (K, N) weights."""
        samples = torch.stack([color[:, rows] for color in colors]).flatten(2)
        weights = 1 - _apply_ramp(samples.amax(1), CLIPPING_RANGE)
        return samples.mul_((row_weights[rows] @ inverse_illumination).view_as(samples)), weights

    mean_brightness = float(compute_block_means(colors[0]).mean()) + 1e-6
    dark_offset = DARK_OFFSET * mean_brightness
    sampled_rows = slice(None, None, max(height * width // MAX_BASIS_SAMPLE_COUNT, 1))
    light_basis = _estimate_light_basis(read_rows(sampled_rows)[0].mean(1) + dark_offset)
    maps, strip_height = torch.empty(5, height, width), max(STRIP_PIXELS // width, 1)
    for top in range(0, height, strip_height):
        rows = slice(top, top + strip_height)
        maps[:, rows] = _solve_pixels(*read_rows(rows), light_basis, dark_offset).view(5, -1, width)
    return Factorization(maps[:3], maps[3:], light_basis, illumination.mean(1).log())


def _estimate_illumination(block_means: Tensor) -> Tensor:
    """Return the (K, 3, h, w) illumination of a flat surface in each photo, from the photos' `block_means`.

    It includes exposure, white balance, falloff and the beam's shape. What differs between the photos is light. Of what
    they share, only the quadratic trend is taken for light, and the rest for albedo.
    """
    log_means = (block_means + DARK_OFFSET * block_means.mean((1, 2, 3), keepdim=True) + 1e-6).log()
    shared = log_means.mean(0)
    ratios = (log_means - shared).flatten(0, 1)
    trend = fit_polynomial(ratios, 2)
    smooth_ratios = trend + apply_gaussian_blur(ratios - trend, FALLOFF_BLUR_SIGMA)
    shared_trend = fit_polynomial(shared.mean(0, keepdim=True), 2)
    return (smooth_ratios.view_as(log_means) + shared_trend - shared_trend.mean()).exp()


def _estimate_light_basis(brightness: Tensor) -> Tensor:
    """Return the two principal components of (K, N) `brightness`. Shadows and highlights get less weight."""
    deviations = brightness / brightness.mean(0) - 1
    magnitudes = deviations.square().sum(0).sqrt()
    deviations /= (magnitudes / (BASIS_OUTLIER_SCALE * magnitudes.median() + 1e-6)).clamp(min=1)
    deviations -= deviations.mean(1, keepdim=True)
    photo_count = len(brightness)
    _, eigenvectors = torch.linalg.eigh((deviations @ deviations.T).double() - 1 / photo_count)
    return eigenvectors[:, -2:].float() * (photo_count / 2) ** 0.5


def _solve_pixels(samples: Tensor, weights: Tensor, light_basis: Tensor, dark_offset: float) -> Tensor:
    """Return the (5, N) color and coefficients of (K, 3, N) `samples`, by reweighted least squares."""
    brightness = samples.mean(1).add_(dark_offset)
    brightness /= brightness.mean(0)
    weights = weights * _apply_ramp(brightness, SHADOW_RANGE)
    intercept, slopes = _fit_plane(brightness, weights.clamp(min=MIN_WEIGHT), light_basis)
    if len(samples) > 3:  # three samples always fit exactly
        excess = (brightness - intercept - light_basis @ slopes).relu_().div_(HIGHLIGHT_SCALE)
        weights /= excess.square_().add_(1)
        intercept, slopes = _fit_plane(brightness, weights.clamp(min=MIN_WEIGHT), light_basis)
    intercept.clamp_(0.5, 2)
    return torch.cat([samples.mean(0) * intercept, slopes / intercept])


def _fit_plane(brightness: Tensor, weights: Tensor, light_basis: Tensor) -> tuple[Tensor, Tensor]:
    """Fit (K, N) `brightness` with intercept + `light_basis` @ slopes. Return the (N,) intercept and (2, N) slopes."""
    u, v = light_basis.T
    weights = weights / weights.sum(0)
    mean_u, mean_v, uu, uv, vv = torch.stack([u, v, u * u, u * v, v * v]) @ weights
    mean, bu, bv = torch.stack([torch.ones_like(u), u, v]) @ weights.mul_(brightness)
    uu, uv, vv = uu - mean_u * mean_u + SLOPE_RIDGE, uv - mean_u * mean_v, vv - mean_v * mean_v + SLOPE_RIDGE
    bu, bv = bu - mean * mean_u, bv - mean * mean_v
    slopes = torch.stack([vv * bu - uv * bv, uu * bv - uv * bu]).div_(uu * vv - uv * uv)
    return mean - slopes[0] * mean_u - slopes[1] * mean_v, slopes


def _apply_ramp(values: Tensor, value_range: tuple[float, float]) -> Tensor:
    """Map `value_range` linearly to [0, 1], and clamp."""
    low, high = value_range
    return (values - low).div_(high - low).clamp_(0, 1)
