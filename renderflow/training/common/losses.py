"""The loss of the networks that refine an existing image: the keyframe adapter and the viewport network."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.common.color import linear_to_srgb
from ...models.modules.image_ops import ALPHA, RGB
from ...models.modules.transfer import decode_hdr_rgba, encode_hdr

MSE_FLOOR = 2e-6  # a PSNR of 57 dB
REGRESSION_BLOCK_SIZE = 16  # in pixels
REGRESSION_FLOOR_FRACTION = 0.2  # of the image's MSE, so that blocks with a small error add little to the penalty
REGRESSION_WEIGHT = 2.0
HDR_ERROR_FLOOR = 1e-3
HDR_WEIGHT = 0.6
RESTORED_RESIDUAL_FRACTION = 0.75
LOSS_DIVISOR = 20

SRGB_SLOPE_STEP = 0.01  # of the finite difference
MAX_DENOISER_RESIDUAL = 0.3  # clamps fireflies
RESIDUAL_HIGH_PASS_RADIUS = 4  # in pixels


def compute_refinement_loss(prediction: Tensor, baseline: Tensor, target: Tensor, denoiser_residual: Tensor) -> Tensor:
    """Return the mean logarithm of the error, plus a penalty on every block that is worse than in `baseline`.

    As in PSNR, the logarithm weights a clean scene as much as a noisy one. `prediction` and `baseline` are
    (B, 4, H, W) with log-encoded color, `target` is linear RGBA, and `denoiser_residual` is (B, 3, H, W).
    """
    error, baseline_error = (
        linear_to_srgb(decode_hdr_rgba(image)[:, RGB]) - linear_to_srgb(target[:, RGB])
        for image in (prediction, baseline)
    )
    block_mse = F.avg_pool2d(error.square().mean(1), REGRESSION_BLOCK_SIZE)
    baseline_block_mse = F.avg_pool2d(baseline_error.square().mean(1), REGRESSION_BLOCK_SIZE)
    mse = block_mse.mean((1, 2)) + MSE_FLOOR
    floor = REGRESSION_FLOOR_FRACTION * mse.detach()[:, None, None]
    regression_penalty = ((block_mse + floor) / (baseline_block_mse + floor)).log().relu().mean((1, 2))
    # The target is denoised, and as smooth as a keyframe. This term shifts it toward its raw samples, whose noise
    # averages out over training while their detail does not.
    detail_term = -2 * RESTORED_RESIDUAL_FRACTION * (error * denoiser_residual).mean((1, 2, 3)) / mse.detach()
    # The sRGB error clips highlights and ignores alpha.
    hdr_error = compute_mean_absolute(prediction - torch.cat([encode_hdr(target[:, RGB]), target[:, ALPHA]], dim=1))
    hdr_term = HDR_WEIGHT * (hdr_error + HDR_ERROR_FLOOR).log()
    return (mse.log() + detail_term + hdr_term + REGRESSION_WEIGHT * regression_penalty).mean() / LOSS_DIVISOR


def compute_denoiser_residual(raw: Tensor, denoised: Tensor) -> Tensor:
    """Return the high frequencies of `raw - denoised`, two linear (3, H, W) images, on the sRGB scale.

    The difference is multiplied by the slope of the sRGB curve, because the curve itself would darken noise.
    """
    slope = (linear_to_srgb(denoised + SRGB_SLOPE_STEP) - linear_to_srgb(denoised)) / SRGB_SLOPE_STEP
    residual = ((raw - denoised) * slope).clamp(-MAX_DENOISER_RESIDUAL, MAX_DENOISER_RESIDUAL)
    radius = RESIDUAL_HIGH_PASS_RADIUS
    return residual - F.avg_pool2d(residual, 2 * radius + 1, stride=1, padding=radius, count_include_pad=False)


def compute_mean_absolute(error: Tensor) -> Tensor:
    """Return the (B,) mean absolute values of a (B, C, H, W) tensor."""
    return error.abs().mean((1, 2, 3))
