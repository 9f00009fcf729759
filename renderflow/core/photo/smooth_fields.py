"""Estimates of the lowest frequencies of an image. All images are (C, H, W)."""

import torch
import torch.nn.functional as F
from torch import Tensor

FIT_SIZE = 32  # blocks along each axis, whose means are fitted
RIDGE_WEIGHT = 1e-6  # keeps the fit of an image with too few rows or columns well-posed


def compute_block_means(image: Tensor) -> Tensor:
    """Average `image` down to at most FIT_SIZE rows and columns."""
    _, height, width = image.shape
    return F.adaptive_avg_pool2d(image, (min(height, FIT_SIZE), min(width, FIT_SIZE)))


def fit_polynomial(image: Tensor, degree: int) -> Tensor:
    """Return the least-squares polynomial in x and y of each channel of `image`, evaluated at each pixel."""
    block_means = compute_block_means(image)
    y_powers, x_powers = torch.tensor([(i, j) for i in range(degree + 1) for j in range(degree + 1 - i)]).T

    def compute_monomials(size: torch.Size) -> tuple[Tensor, Tensor]:
        y, x = ((2 * torch.arange(extent)[:, None] + 1) / extent - 1 for extent in size)
        return y**y_powers, x**x_powers

    y_terms, x_terms = compute_monomials(block_means.shape[1:])
    basis = (y_terms[:, None] * x_terms).flatten(0, 1).double()
    normal_matrix = basis.T @ basis + RIDGE_WEIGHT * torch.eye(len(y_powers))
    coefficients = torch.linalg.solve(normal_matrix, basis.T @ block_means.flatten(1).T.double()).T.float()
    y_terms, x_terms = compute_monomials(image.shape[1:])
    return (y_terms * coefficients[:, None]) @ x_terms.T


def apply_gaussian_blur(image: Tensor, sigma: float) -> Tensor:
    """Blur a small `image` by `sigma` pixels, renormalized at the borders. The cost is cubic in its width."""
    vertical_weights, horizontal_weights = (
        ((torch.arange(extent)[:, None] - torch.arange(extent)) / sigma).square().mul(-0.5).softmax(1)
        for extent in image.shape[1:]
    )
    return vertical_weights @ image @ horizontal_weights.T
