"""The loss of the renderer's flow."""

import random

import torch
from torch import Tensor

from ...core.common.color import linear_to_srgb
from ...models.modules import flow
from ...models.modules.image_ops import RGB
from ...models.render.network import FlowRenderer
from ..common.batching import derive_torch_generator
from ..common.losses import compute_mean_absolute
from ..common.lpips import Lpips
from .config import FlowTrainingConfig
from .dataset import RenderExample

REGRESSION_WEIGHT = 2.0  # of the error in excess of a denoised guide's
LPIPS_WEIGHT = 0.005
# A crop with this sRGB RMSE has half the weight. In paper mode, the light of such a crop comes from off screen.
OUTLIER_RMSE = 0.1


def compute_flow_loss(
    renderer: FlowRenderer, batch: RenderExample, config: FlowTrainingConfig, rng: random.Random, lpips: Lpips | None
) -> Tensor:
    """Return the bridge matching loss plus the pixel losses on the predicted endpoint.

    Every term is a norm and not its square, so that the gradients of all guide modes have a similar magnitude.
    """
    inputs, target = batch
    generator = derive_torch_generator(rng)
    z_1 = renderer.codec.encode_image(target[:, RGB])
    t = flow.sample_times(len(z_1), config.start_probability, generator, uniform=config.uniform_times).to(z_1)
    noise = config.sigma * torch.randn(z_1.shape, generator=generator).to(z_1)
    z_t = flow.interpolate_bridge(renderer.compute_flow_start(inputs), z_1, t, noise)
    predicted_z_1, _ = renderer(inputs, z_t, t)
    losses = compute_mean_absolute(flow.compute_velocity(z_t, predicted_z_1, t) - flow.compute_velocity(z_t, z_1, t))

    predicted_srgb = linear_to_srgb(renderer.codec.decode_image(predicted_z_1))
    target_srgb = linear_to_srgb(target[:, RGB])
    error = predicted_srgb - target_srgb
    rmse = _compute_root_mean_square(error)
    losses = losses + config.display_weight * rmse
    gradient_error = compute_mean_absolute(error.diff(dim=2)) + compute_mean_absolute(error.diff(dim=3))
    losses = losses + config.gradient_weight * gradient_error
    if inputs.mode == "denoised":
        baseline_rmse = _compute_root_mean_square(linear_to_srgb(inputs.initial_estimate) - target_srgb)
        losses = losses + REGRESSION_WEIGHT * (rmse - baseline_rmse).relu()
    loss = (losses / (1 + (rmse.detach() / OUTLIER_RMSE) ** 2)).mean()
    if lpips is not None:  # on one crop, because VGG16 takes twenty times as long as the compact renderer
        loss = loss + LPIPS_WEIGHT * lpips(predicted_srgb[-1:], target_srgb[-1:]).mean()
    return loss


def _compute_root_mean_square(error: Tensor) -> Tensor:
    """Return the (B,) RMS of a (B, C, H, W) tensor. The offset keeps the gradient finite at zero."""
    return (error.square().mean((1, 2, 3)) + 1e-6).sqrt()
