"""The losses of Consistent Feature Transport (arXiv 2607.17833), its ablations, and two additional terms.

The paper's L1, L2 and L3 number its three terms, and are not norms: flow matching toward the target, flow matching
toward the source under the neutral prompt, and the transport term on the difference of those two velocities.
"""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.common.color import linear_to_srgb
from ...models.modules.flow import compute_velocity, sample_times
from ...models.relight.inputs import RelightInputs, encode_log_color
from ...models.relight.light_basis import AMBIENT_INDEX
from ...models.relight.network import NOISE_STD, Relighter
from ...models.relight.shading import compute_rec709_luminance
from .batching import PairBatch
from .dataset import MAX_TARGET_VALUE

TRANSPORT_WEIGHT = 0.1
BASIS_WEIGHT = 2
STRUCTURE_WEIGHT = 1
AMBIENT_FILL = 0.4  # the weight of the ambient image that is added to each basis image
SSIM_WINDOW_SIZE = 7
SSIM_C2 = 0.03**2


class LossTerms(NamedTuple):
    """The terms that are added to L1."""

    source: bool = False  # L2
    transport: Literal["partner", "same", "random"] | None = None  # the pair whose lighting change supervises L3
    basis: bool = False  # not in the paper
    structure: bool = False  # not in the paper


# By the value of `--loss`.
LOSS_VARIANTS = {
    "l1": LossTerms(),
    "l1+l2": LossTerms(source=True),
    "l1+l3": LossTerms(transport="partner"),
    "same-pair": LossTerms(source=True, transport="same"),
    "random-pair": LossTerms(source=True, transport="random"),
    "full": LossTerms(source=True, transport="partner"),
    "l1+lamps": LossTerms(basis=True),
    "l1+lamps+ssim": LossTerms(basis=True, structure=True),
}


def compute_relight_loss(
    relighter: Relighter, batch: PairBatch, terms: LossTerms, start_probability: float, generator: torch.Generator
) -> Tensor:
    """Return the sum of L1 and `terms`, with t = 0 drawn with `start_probability`.

    The target branch and the source branch share their noise and their time, and run as one concatenated batch.
    """
    inputs, target, basis_luminance = batch.pair
    batch_size = len(target)
    target_branch, source_branch = slice(0, batch_size), slice(batch_size, None)
    z_0 = NOISE_STD * torch.randn(target.shape, generator=generator).to(target)
    t = sample_times(batch_size, start_probability, generator).to(target)
    z_1 = encode_log_color(target)
    if terms.source or terms.transport:
        z_0, t = torch.cat([z_0, z_0]), t.repeat(2)
        z_1 = torch.cat([z_1, encode_log_color(inputs.photo)])
        inputs = RelightInputs(*map(torch.cat, zip(inputs, inputs.to_neutral_prompt(), strict=True)))
    z_t = z_0.lerp(z_1, t.view(-1, 1, 1, 1))
    output = relighter(inputs, z_t, t)
    velocity = compute_velocity(z_t, encode_log_color(output.apply_to(inputs.photo)), t)
    squared_error = (velocity - (z_1 - z_0)).square()

    loss = squared_error[target_branch].mean()
    if terms.source:
        loss = loss + squared_error[source_branch].mean()
    if terms.basis:
        basis_loss = _compute_basis_loss(
            output.basis_images[target_branch], basis_luminance, inputs.photo[target_branch]
        )
        loss = loss + BASIS_WEIGHT * basis_loss
    if terms.structure:
        loss = loss + STRUCTURE_WEIGHT * _compute_structure_loss(output.apply_to(inputs.photo)[target_branch], target)
    if terms.transport:
        log_changes = {
            "partner": batch.partner_log_change,
            "same": batch.pair.log_change,
            "random": batch.partner_log_change.roll(1, dims=0),
        }
        transport_error = velocity[target_branch] - velocity[source_branch] - log_changes[terms.transport]
        loss = loss + TRANSPORT_WEIGHT * transport_error.square().mean()
    return loss


def _compute_structure_loss(prediction: Tensor, target: Tensor) -> Tensor:
    """Return 1 minus SSIM's contrast-structure term, on the sRGB luminance of two linear (B, 3, H, W) images.

    A squared error alone would blur any detail that the network is uncertain about.
    """

    def compute_local_mean(image: Tensor) -> Tensor:
        return F.avg_pool2d(F.avg_pool2d(image, (SSIM_WINDOW_SIZE, 1), stride=1), (1, SSIM_WINDOW_SIZE), stride=1)

    x, y = (linear_to_srgb(compute_rec709_luminance(image)) for image in (prediction, target))
    mean_x, mean_y = compute_local_mean(x), compute_local_mean(y)
    variance_sum = compute_local_mean(x**2 + y**2) - mean_x**2 - mean_y**2
    covariance = compute_local_mean(x * y) - mean_x * mean_y
    return 1 - ((2 * covariance + SSIM_C2) / (variance_sum + SSIM_C2)).mean()


def _compute_basis_loss(prediction: Tensor, target: Tensor, photo: Tensor) -> Tensor:
    """Return the squared log error of (B, L, H, W) luminance under each basis light, with some ambient fill.

    It gives L more targets per forward pass. Each image is exposed to match the (B, 3, H, W) `photo`. A user's pairs,
    whose `target` is zero, are masked out.
    """
    photo_brightness = (compute_rec709_luminance(photo) + 1e-5).sqrt().mean((2, 3), keepdim=True)
    has_basis_images = target.flatten(1).any(1)[:, None, None, None]
    prediction, target = (
        images + AMBIENT_FILL * images[:, AMBIENT_INDEX, None] + 1e-5 for images in (prediction, target)
    )
    prediction, target = (
        images * (photo_brightness / images.sqrt().mean((2, 3), keepdim=True)).square()
        for images in (prediction, target)
    )
    error = encode_log_color(prediction) - encode_log_color(target.clamp(max=MAX_TARGET_VALUE))
    return (error.square() * has_basis_images).mean()
