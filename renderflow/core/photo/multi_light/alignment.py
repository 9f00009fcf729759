"""Alignment of images that differ by camera shake and by their lighting.

A transform is a (2, 3) affine matrix from the first photo's `grid_sample` coordinates to another's. Moving the light
reverses the contrast of the relief, so patches are matched by features that do not depend on a gradient's sign: squared
orientation correlation (Fitch et al. 2002), and the orientation of chromaticity edges.
"""

from collections.abc import Sequence
from itertools import combinations

import torch
import torch.nn.functional as F
from torch import Tensor

from ....models.modules.image_ops import downsample_2x
from ...common.geometry import sample_image

PATCH_SIZE = 64  # pixels
MAX_GRID_SIZE = 5  # patches along each axis
SEARCH_RADIUS = 13  # pixels, at each level of the pyramid
MAX_COARSEST_DIMENSION = 384  # pixels
LOG_OFFSET = 0.03  # of a patch's mean, which limits the noise in shadows
MIN_PEAK_SCORE = 5.0  # standard deviations of the correlation of unrelated patches
MAX_NOISE_LEVEL = 0.04  # a correlation varies more than this only if the pattern is periodic
NOISE_SCORE = 1.5
LOBE_RADIUS = 5.0  # pixels
OUTLIER_DISTANCE = 0.5  # pixels
INLIER_THRESHOLD = 2.0  # times OUTLIER_DISTANCE
FIT_ITERATION_COUNT = 8
DAMPING = 1.0  # the weight of leaving a transform unchanged
MIN_DISPLACEMENT = 0.25  # pixels; resampling a photo that has moved less would only blur it
STRIP_PIXELS = 2**18
IDENTITY = torch.eye(2, 3)


def estimate_transforms(colors: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Return the (K, 2, 3) transforms of K linear (3, H, W) `colors`.

    Also return, for each pair of images, the share of their patches that match, as a symmetric (K, K) matrix.
    """
    pyramid = [colors]
    while max(pyramid[-1][0].shape[1:]) > MAX_COARSEST_DIMENSION and min(pyramid[-1][0].shape[1:]) > 2 * PATCH_SIZE:
        pyramid.append([_halve_image(color) for color in pyramid[-1]])
    transforms, matched_shares = IDENTITY.repeat(len(colors), 1, 1), torch.zeros(len(colors), len(colors))
    for level in (*reversed(pyramid), colors):  # the repetition removes the bias of the peak's interpolation
        correction, level_matched_shares = _estimate_correction(level, transforms)
        transforms += correction
        matched_shares = matched_shares.maximum(level_matched_shares)
    return transforms, matched_shares


def warp_image(image: Tensor, transform: Tensor) -> Tensor:
    """Resample a (C, H, W) `image` to the first photo's view. What it does not show is filled from its border."""
    _, height, width = image.shape
    max_displacement = (transform - IDENTITY).abs().sum(1) * torch.tensor([width, height]) / 2
    if max_displacement.max() < MIN_DISPLACEMENT:
        return image
    x, y = ((2 * torch.arange(extent) + 1) / extent - 1 for extent in (width, height))
    strips = [
        sample_image(image, _transform_points(transform, x, strip_y[:, None]), "bicubic")
        for strip_y in y.split(max(STRIP_PIXELS // width, 1))
    ]
    return torch.cat(strips, 1).clamp_(min=0)


def _halve_image(image: Tensor) -> Tensor:
    """Halve a (C, H, W) `image`. Dropping an odd row or column is an error that the next finer level corrects."""
    _, height, width = image.shape
    return downsample_2x(image[:, : height // 2 * 2, : width // 2 * 2])


def _transform_points(transform: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return torch.stack([a * x + (b * y + c) for a, b, c in transform.tolist()])


def _estimate_correction(colors: Sequence[Tensor], transforms: Tensor) -> tuple[Tensor, Tensor]:
    """Match a grid of patches in every pair of `colors`. Return the change to `transforms`, and the matched shares."""
    _, height, width = colors[0].shape
    patch_size = min(PATCH_SIZE, height, width)
    x, y = (_place_patches(extent, patch_size) for extent in (width, height))
    spectra = []
    for color, transform in zip(colors, transforms, strict=True):
        mosaic = sample_image(color, _transform_points(transform, x.flatten(), y.reshape(-1, 1)), "bicubic")
        patches = mosaic.unfold(1, patch_size, patch_size).unfold(2, patch_size, patch_size).flatten(1, 2)
        spectra.append(torch.fft.fft2(_compute_features(patches)))
    pairs = torch.tensor(list(combinations(range(len(colors)), 2)))
    correlations = [torch.fft.ifft2((spectra[j] * spectra[i].conj()).sum(0)).real for i, j in pairs.tolist()]
    shifts, weights = _find_shifts(torch.stack(correlations))

    pair_signs = (F.one_hot(pairs[:, 1], len(colors)) - F.one_hot(pairs[:, 0], len(colors))).float()
    centers = torch.stack([*torch.meshgrid(x.mean(1), y.mean(1), indexing="xy"), torch.ones(len(y), len(x))], 2)
    design = torch.kron(pair_signs[:, 1:].contiguous(), centers.flatten(0, 1))
    solution, is_inlier = _fit_robustly(design, shifts.flatten(1), weights.flatten(1))
    correction = solution.view(2, -1, 3).transpose(0, 1) * torch.tensor([[2 / width], [2 / height]])
    matched_shares = torch.eye(len(colors)) / 2
    matched_shares[*pairs.T] = is_inlier.view(len(pairs), -1).float().mean(1)
    return F.pad(correction, (0, 0, 0, 0, 1, 0)), matched_shares + matched_shares.T


def _place_patches(extent: int, patch_size: int) -> Tensor:
    """Return the (N, `patch_size`) coordinates of the pixel centers of N patches, spread evenly along one axis."""
    starts = torch.linspace(0, extent - patch_size, min(2 * extent // patch_size, MAX_GRID_SIZE)).round()
    return (2 * (starts[:, None] + torch.arange(patch_size)) + 1) / extent - 1


def _compute_features(patches: Tensor) -> Tensor:
    """Return (3, N, P, P) complex, windowed features of linear (3, N, P, P) `patches`, each with a norm of 1."""
    red, green, blue = (patches.clamp(min=0) + LOG_OFFSET * patches.mean((2, 3), keepdim=True) + 1e-6).log()
    gradient_y, gradient_x = torch.gradient(torch.stack([green, red - green, blue - green]), dim=(2, 3))
    gradients = torch.complex(gradient_x, gradient_y)
    magnitudes = gradients.abs()
    features = gradients / (magnitudes + magnitudes.mean((2, 3), keepdim=True) / 2 + 1e-3)
    features[0] = features[0].square()
    window = torch.hann_window(patches.shape[-1] + 2, periodic=False)[1:-1].sqrt()
    features = (features - features.mean((2, 3), keepdim=True)) * (window[:, None] * window)
    return features / (torch.view_as_real(features).square().sum((0, 2, 3, 4)).sqrt()[:, None, None] + 1e-6)


def _find_shifts(correlations: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (2, ...) x and y shifts that (..., P, P) circular `correlations` indicate, and their weights.

    Under perpendicular lights, a relief without albedo correlates in lobes around the true shift. So the shift is the
    center of symmetry near the peak, where the autoconvolution is highest. A weight is the peak's curvature along that
    axis, so parallel lines do not constrain a shift along them.
    """
    radius = min(SEARCH_RADIUS, correlations.shape[-1] // 2 - 1)
    lags = torch.arange(-radius, radius + 1)
    scores = correlations[..., lags[:, None], lags] / correlations.std((-2, -1), keepdim=True).clamp(
        1e-6, MAX_NOISE_LEVEL
    )
    peak, (x, y), curvatures = _locate_peak(scores)
    x_window, y_window = (
        ((lags + radius - center[..., None]) / LOBE_RADIUS).square().mul(-0.5).exp() for center in (x, y)
    )
    lobes = (scores - NOISE_SCORE).relu_() * y_window[..., None] * x_window[..., None, :]
    fft_size = (4 * radius + 2,) * 2
    _, doubled_center, _ = _locate_peak(torch.fft.irfft2(torch.fft.rfft2(lobes, fft_size).square(), fft_size))
    return doubled_center / 2 - radius, curvatures * (peak - MIN_PEAK_SCORE).clamp(0, 1)


def _locate_peak(images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the interior maximum of (..., N, N) `images`, its subpixel (2, ...) x and y, and its two curvatures."""
    size = images.shape[-1]
    peak, index = images[..., 1:-1, 1:-1].flatten(-2).max(-1, keepdim=True)
    row, column = index // (size - 2) + 1, index % (size - 2) + 1
    positions, curvatures = [], []
    for position, stride in ((column, 1), (row, size)):
        before, after = (images.flatten(-2).gather(-1, row * size + column + step) for step in (-stride, stride))
        curvatures.append((2 * peak - before - after).clamp(min=1e-6))
        positions.append(position + ((after - before) / (2 * curvatures[-1])).clamp(-0.5, 0.5))
    return peak[..., 0], torch.stack(positions)[..., 0], torch.stack(curvatures)[..., 0]


def _fit_robustly(design: Tensor, shifts: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Fit the (M, N) `design` matrix to (2, M) `shifts` under a Cauchy loss. Return (2, N), and the (M,) inliers."""
    robust_weights, damping = weights, DAMPING * torch.eye(design.shape[1])
    for iteration in reversed(range(FIT_ITERATION_COUNT)):
        weighted_design = design.T * robust_weights[:, None]
        solution = torch.linalg.solve(weighted_design @ design + damping, weighted_design @ shifts[..., None])[..., 0]
        distances = (solution @ design.T - shifts).abs() / OUTLIER_DISTANCE
        robust_weights = weights / (1 + (distances / max(iteration, 1)).square())
    return solution, ((weights > 0) & (distances < INLIER_THRESHOLD)).any(0)
