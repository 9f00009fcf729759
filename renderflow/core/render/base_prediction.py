"""The base network's output for one frame, with the features that the keyframe adapter needs."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.modules.image_ops import apply_box_blur, apply_high_pass, encode_mean_square
from ...models.modules.transfer import encode_hdr
from ...models.render.inputs import (
    DIFFUSE_ALBEDO,
    SPECULAR,
    SPECULAR_ALBEDO,
    SURFACE_DEPTH,
    SURFACE_DEPTH_HIGH_PASS,
    SURFACE_METALLIC,
    SURFACE_N_DOT_V,
    SURFACE_ROUGHNESS,
    SURFACE_TRANSMISSION,
    RenderInputs,
)
from ...models.render.network import RendererOutput
from ..common.color import remove_exposure
from ..common.frame import RGB

# In units of `SURFACE_DEPTH`, which is half the log distance: about 1% of the distance.
SILHOUETTE_DEPTH_THRESHOLD = 0.004
CONTEXT_SURFACE_CHANNELS = [
    SURFACE_ROUGHNESS,
    SURFACE_METALLIC,
    SURFACE_TRANSMISSION,
    SURFACE_N_DOT_V,
    SURFACE_DEPTH_HIGH_PASS,
]

# Channels of `BasePrediction.surface`.
ALBEDO, NORMAL = slice(0, 3), slice(3, 6)


class BasePrediction(NamedTuple):
    """One frame after the base network. Other frames read only `image`, `surface` and `motion`."""

    image: Tensor  # (4, H, W): scene-linear, premultiplied RGBA, without exposure
    surface: Tensor  # (6, H, W): the log-encoded albedo of all lobes, and the normal
    motion: Tensor  # (4, H, W): as in `GBuffers`, except that silhouette pixels move with the foreground
    # (8, H, W): the magnitudes of the noise and of the base network's correction, the specular fraction of the
    # radiance, and `CONTEXT_SURFACE_CHANNELS`.
    context: Tensor
    tokens: Tensor  # (C, H / 8, W / 8): the input of the DiT
    world: Tensor  # (3, h, w), as in `RenderInputs`
    sample_count: Tensor  # scalar: of the guide; 0 in paper mode
    exposure: Tensor  # scalar: the factor that the network's inputs were multiplied by


def build_base_prediction(
    inputs: RenderInputs, output: RendererOutput, exposure: float, motion: Tensor
) -> BasePrediction:
    """Combine the base network's `inputs` and `output`, both batches of one, with the frame's (4, H, W) `motion`."""
    image, surface, noisy_radiance = output.image[0], inputs.surface[0], inputs.noisy_radiance[0]
    log_color = encode_hdr(image[RGB])
    squared_differences = [
        (encode_hdr(estimate) - log_color).square().mean(0) for estimate in (noisy_radiance, inputs.initial_estimate[0])
    ]
    intensities = torch.stack([inputs.reflected[0, SPECULAR].sum(0), noisy_radiance.sum(0)])
    specular_intensity, total_intensity = apply_box_blur(intensities).split(1)
    context = [
        encode_mean_square(apply_box_blur(torch.stack(squared_differences))),
        2 * specular_intensity / (total_intensity + 1e-4) - 1,
        surface[CONTEXT_SURFACE_CHANNELS],
    ]
    albedo = inputs.albedo[0, DIFFUSE_ALBEDO] + inputs.albedo[0, SPECULAR_ALBEDO]
    return BasePrediction(
        image=remove_exposure(image, exposure),
        surface=torch.cat([encode_hdr(albedo), inputs.normal[0]]),
        motion=dilate_foreground_motion(motion.to(image.device), surface[SURFACE_DEPTH, None]),
        context=torch.cat(context),
        tokens=output.tokens[0],
        world=inputs.world[0],
        sample_count=inputs.sample_count[0],
        exposure=torch.tensor(exposure),
    )


def dilate_foreground_motion(motion: Tensor, depth: Tensor) -> Tensor:
    """Give each silhouette pixel the `motion` of the 3x3 neighbor with the smallest (1, H, W) `depth`.

    Cycles averages motion vectors within a pixel, so a silhouette would otherwise lag behind its object. Adding the
    blurred depth selects a neighbor that the object covers completely.
    """
    _, nearest_index = F.max_pool2d(-depth - apply_box_blur(depth), 3, 1, 1, return_indices=True)
    foreground_motion = motion.flatten(1).gather(1, nearest_index.flatten(1).expand(len(motion), -1)).view_as(motion)
    return torch.where(apply_high_pass(depth).abs() > SILHOUETTE_DEPTH_THRESHOLD, foreground_motion, motion)
