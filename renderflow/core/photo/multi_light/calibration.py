"""Resolution of the ambiguities that unknown lights leave in a `Factorization`.

| Unknown | Evidence |
|---|---|
| The axes of the gradients, and their ratio | A height map's gradients have no curl (Yuille and Snow 1997) |
| Bumps or dents | A photo is brighter toward a near light; and the network's relief |
| The mean light vector, which varies over the image | Albedo does not depend on which way a slope faces |
| The depth of the relief | Only a prior: the contrast that is typical of a light with this falloff |
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ....errors import RenderFlowError
from ....models.modules.image_ops import apply_box_blur
from ...common.geometry import resize_image, transform_vectors
from ..smooth_fields import fit_polynomial
from .factorization import DARK_OFFSET, Factorization

ROTATION_COUNT = 180
LOG_STRETCHES = torch.linspace(-0.6, 0.6, 17)  # each of the two components of a candidate's anisotropy
MIN_CURL_SHARE = 0.02
ANISOTROPY_WEIGHT = 2.0
FALLOFF_WEIGHT = 2.0
WEAK_FALLOFF = 0.1  # the change in log illumination over half the image at which its weight is halved
NETWORK_WEIGHT = 1.0
OUTLIER_SCALE = 3.0  # times the RMS
# A lower light has a steeper falloff and more shading contrast, and so does a glossy surface. Under TYPICAL_FALLOFF,
# a light vector has a length of 1. These constants were fitted on Cycles renders of training scans.
TYPICAL_FALLOFF = 0.31
MIN_FALLOFF = 0.22
FALLOFF_EXPONENT = 0.9
NOISE_CURL_SHARES = (0.1, 0.42)  # the relief fades out over this range; that of pure noise is 0.5
MIN_LIGHT_CHANGE = 0.01  # in falloff, and in the RMS of the coefficients
MEAN_LIGHT_RIDGE = 1e-3  # a squared slope
MAX_LOG_SHADING = 0.5


class Calibration(NamedTuple):
    """The lights of a `Factorization`."""

    matrix: Tensor  # (2, 2): from its coefficients to height gradients
    mean_light: Tensor  # (3,): the mean light vector's x and y at the image's center, and its growth to the borders


def calibrate_lights(factorization: Factorization, predicted_gradients: Tensor) -> Calibration:
    """Return the most probable lights, given the network's (2, h, w) `predicted_gradients`, whose size is used."""
    size, light_basis = predicted_gradients.shape[1:], factorization.light_basis
    coefficients = _limit_outliers(resize_image(factorization.coefficients, size))
    trend = fit_polynomial(factorization.log_falloff, 1)
    falloffs = torch.stack([trend[:, 0, -1] - trend[:, 0, 0], trend[:, -1, 0] - trend[:, 0, 0]], 1) / 2
    falloffs -= falloffs.mean(0)
    falloff = _compute_rms_length(falloffs)
    falloff_confidence = falloff**2 / (falloff**2 + WEAK_FALLOFF**2)
    matrix, curl_share = _select_matrix(light_basis, coefficients, falloffs, falloff_confidence, predicted_gradients)
    min_share, max_share = NOISE_CURL_SHARES
    signal_share = min(max((max_share - curl_share) / (max_share - min_share), 0), 1)
    if falloff < MIN_LIGHT_CHANGE and signal_share * coefficients.std() < MIN_LIGHT_CHANGE:
        raise RenderFlowError("the photos have the same lighting: move the light to another side for each one")

    light_length = (max(falloff, MIN_FALLOFF) / TYPICAL_FALLOFF) ** (FALLOFF_EXPONENT * falloff_confidence)
    matrix = matrix * _compute_rms_length(light_basis @ matrix.inverse()) / light_length * signal_share
    gradients = transform_vectors(matrix, coefficients)
    return Calibration(matrix, _estimate_mean_light(resize_image(factorization.color, size), gradients))


def apply_calibration(factorization: Factorization, calibration: Calibration) -> tuple[Tensor, Tensor]:
    """Return the (3, H, W) albedo, up to a scale, and the (2, H, W) height gradients."""
    gradients = transform_vectors(calibration.matrix, factorization.coefficients)
    log_shading = transform_vectors(calibration.mean_light[None], _list_shading_terms(gradients))
    inverse_normal_z = gradients.square().sum(0).add_(1).sqrt_().clamp_(max=2)
    gain = log_shading.clamp_(-MAX_LOG_SHADING, MAX_LOG_SHADING).neg_().exp_().mul_(inverse_normal_z)
    return factorization.color * gain, gradients


def _compute_rms_length(vectors: Tensor) -> float:
    return float(vectors.square().sum(1).mean().sqrt())


def _select_matrix(
    light_basis: Tensor, coefficients: Tensor, falloffs: Tensor, falloff_confidence: float, predicted_gradients: Tensor
) -> tuple[Tensor, float]:
    """Search the 2x2 matrices with a determinant of 1 or -1 for the one that best fits the evidence.

    Return it, and the share of curl in the derivatives of its gradients. `falloffs` are the (K, 2) changes in log
    illumination over half the image.
    """
    candidates, anisotropies = _list_candidates()
    along_y, along_x = torch.gradient(apply_box_blur(coefficients), dim=(1, 2))
    derivatives = _limit_outliers(torch.cat([along_x, along_y]).flatten(1))
    covariance = derivatives @ derivatives.T / derivatives.shape[1]
    divergence_terms, curl_terms = candidates.flatten(1), torch.cat([-candidates[:, 1], candidates[:, 0]], 1)
    curl, divergence = (((terms @ covariance) * terms).sum(1) + 1e-12 for terms in (curl_terms, divergence_terms))
    curl_shares = curl / (curl + divergence)

    # A slope that rises toward a light faces away from it, so a light vector points down the falloff.
    light_vectors = light_basis @ candidates.inverse()
    falloff_agreement = F.cosine_similarity(light_vectors.flatten(1), -falloffs.flatten(), 1)

    measured, predicted = coefficients.flatten(1), predicted_gradients.flatten(1)
    measured_energy = ((candidates @ (measured @ measured.T)) * candidates).sum((1, 2))
    products = (candidates * (predicted @ measured.T)).sum((1, 2))
    network_agreement = products / ((measured_energy * predicted.square().sum()).sqrt() + 1e-12)

    costs = (curl_shares + MIN_CURL_SHARE).log() + ANISOTROPY_WEIGHT * anisotropies - NETWORK_WEIGHT * network_agreement
    index = (costs - FALLOFF_WEIGHT * falloff_confidence * falloff_agreement).argmin()
    return candidates[index], float(curl_shares[index])


def _list_candidates() -> tuple[Tensor, Tensor]:
    """Return (N, 2, 2) products of a rotation, a reflection and a stretch, and the (N,) squared log stretches."""
    angles = torch.arange(ROTATION_COUNT) * math.tau / ROTATION_COUNT
    rotations = torch.stack([angles.cos(), -angles.sin(), angles.sin(), angles.cos()], 1).view(-1, 2, 2)
    orthogonal_matrices = torch.cat([rotations, rotations * torch.tensor([1, -1])])
    a, b = torch.cartesian_prod(LOG_STRETCHES, LOG_STRETCHES).T
    stretches = torch.stack([a, b, b, -a], 1).view(-1, 2, 2).matrix_exp()
    return (orthogonal_matrices[:, None] @ stretches).flatten(0, 1), (a * a + b * b).repeat(len(orthogonal_matrices))


def _limit_outliers(vectors: Tensor) -> Tensor:
    """Shorten those (C, ...) `vectors` that are longer than OUTLIER_SCALE times the RMS."""
    squared_lengths = vectors.square().sum(0)
    return vectors * (squared_lengths / (OUTLIER_SCALE**2 * squared_lengths.mean() + 1e-12)).clamp(min=1).rsqrt()


def _list_shading_terms(gradients: Tensor) -> Tensor:
    """Return the (3, H, W) terms that `Calibration.mean_light` weights."""
    _, height, width = gradients.shape
    x, y = ((2 * torch.arange(extent) + 1 - extent) / max(height, width) for extent in (width, height))
    return torch.stack([*gradients, (x * gradients[0]).addcmul_(y[:, None], gradients[1])])


def _estimate_mean_light(color: Tensor, gradients: Tensor) -> Tensor:
    """Regress the log brightness of (3, h, w) `color` on its `gradients`."""
    brightness = color.mean(0).flatten()
    log_brightness = (brightness + DARK_OFFSET * brightness.mean() + 1e-6).log()
    terms = _list_shading_terms(gradients).flatten(1)
    target = _limit_outliers((log_brightness - log_brightness.mean())[None])[0]
    return torch.linalg.solve(terms @ terms.T + MEAN_LIGHT_RIDGE * len(target) * torch.eye(3), terms @ target)
