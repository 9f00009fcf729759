"""Conversions between the height map, gradients and normal map of a surface in frontal view.

A height map is (1, H, W), in pixels. A normal map is (3, H, W), in the OpenGL convention: x right, y up. Gradients are
(2, H, W): the change in height from one column to the next, then from one row to the row below.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_NORMAL_Z = 0.2  # limits the gradients
MIN_REFLECTION_PADDING = 96  # pixels, around an image that is not tileable
REFLECTION_PADDING_DIVISOR = 16  # a larger image is padded by its extent divided by this
CHECKERBOARD_DAMPING = 0.002  # a checkerboard is in the null space of central differences
FAST_FFT_ODD_FACTORS = (1, 3, 5, 9, 15, 25, 27, 45)


def normals_to_gradients(normal: Tensor) -> Tensor:
    """Return the height gradients of a `normal` map."""
    x, y, z = normal
    return torch.stack([-x, y]).div_(z.clamp(min=MIN_NORMAL_Z))


def gradients_to_normals(gradients: Tensor) -> Tensor:
    """Return the unit normals of a surface with the height `gradients`."""
    gradient_x, gradient_y = gradients
    normal = torch.stack([-gradient_x, gradient_y, torch.ones_like(gradient_x)])
    return normal.mul_(gradient_x.square().addcmul_(gradient_y, gradient_y).add_(1).rsqrt_())


def height_to_normals(height_map: Tensor, *, tileable: bool) -> Tensor:
    """Return the unit normals of `height_map` by central differences, which wrap around if it is `tileable`."""
    padded_map = F.pad(height_map, (1, 1, 1, 1), "circular" if tileable else "replicate")[0]
    normal = torch.full_like(height_map, 2).repeat(3, 1, 1)  # z is the span of a central difference, 2 pixels
    x, y, z = normal[0], normal[1], normal[2]
    torch.sub(padded_map[1:-1, :-2], padded_map[1:-1, 2:], out=x)
    torch.sub(padded_map[2:, 1:-1], padded_map[:-2, 1:-1], out=y)
    return normal.div_(x.hypot(y).hypot_(z))


def integrate_poisson(gradients: Tensor, *, tileable: bool) -> Tensor:
    """Return the least-squares height map of `gradients`, with a mean of about zero.

    The Poisson equation is solved in the Fourier domain (Frankot and Chellappa 1988). That assumes a periodic surface,
    so one that is not `tileable` is padded with its reflection.
    """
    gradient_x, gradient_y = gradients
    height, width = gradient_x.shape
    top, left = (0 if tileable else _get_reflection_padding(extent) for extent in (height, width))
    fft_height = height if tileable else _find_fast_fft_length(height + 2 * top + 1)
    fft_width = width if tileable else _find_fast_fft_length(width + 2 * left + 1)
    fft_size = fft_height, fft_width
    omega_y = math.tau * torch.fft.fftfreq(fft_height, device=gradients.device)[:, None]
    omega_x = math.tau * torch.fft.rfftfreq(fft_width, device=gradients.device)

    # The frequency response of a central difference is i sin(omega).
    spectrum = torch.fft.rfft2(_pad_gradient(gradient_x, (top, left), axis=1), fft_size).mul_(omega_x.sin())
    spectrum += torch.fft.rfft2(_pad_gradient(gradient_y, (top, left), axis=0), fft_size).mul_(omega_y.sin())

    denominator = (4 - 2 * omega_y.cos() - 2 * omega_x.cos()).square_()  # the squared response of the Laplacian
    denominator *= CHECKERBOARD_DAMPING
    denominator += (2 / max(fft_size)) ** 2  # damps wavelengths beyond the image, which are mostly accumulated error
    denominator += omega_y.sin().square()
    denominator += omega_x.sin().square()
    spectrum /= denominator
    spectrum *= -1j
    return torch.fft.irfft2(spectrum, fft_size)[None, top : top + height, left : left + width].contiguous()


def _get_reflection_padding(extent: int) -> int:
    return min(max(extent // REFLECTION_PADDING_DIVISOR, MIN_REFLECTION_PADDING), extent - 1)


def _pad_gradient(gradient: Tensor, padding: tuple[int, int], axis: int) -> Tensor:
    """Pad the (H, W) `gradient` along `axis` as if the surface were reflected. `padding` is (vertical, horizontal)."""
    top, left = padding
    padded_gradient = F.pad(gradient[None], (left, left, top, top), "reflect")[0]
    for start in (0, padded_gradient.shape[axis] - padding[axis]):
        padded_gradient.narrow(axis, start, padding[axis]).neg_()
    return padded_gradient


def _find_fast_fft_length(min_length: int) -> int:
    """Return the smallest length of at least `min_length` that is a power of two times one of FAST_FFT_ODD_FACTORS."""
    return min(factor << max(math.ceil(math.log2(min_length / factor)), 0) for factor in FAST_FFT_ODD_FACTORS)
