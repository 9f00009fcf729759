"""The renderer's inputs for a batch of frames, and their channel layouts."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ..modules.inputs import NetworkInputs

# The guide is a low-sample Cycles render of the frame. Paper mode has none, like the RenderFlow paper.
GuideMode = Literal["raw", "denoised", "paper"]

# Dimension 1 of `albedo`: the base color, and the albedo of the diffuse lobe and of the glossy and transmission lobes.
ALBEDO_COUNT = 3
BASE_ALBEDO, DIFFUSE_ALBEDO, SPECULAR_ALBEDO = range(ALBEDO_COUNT)

# Dimension 1 of `reflected` and `unshadowed`. SPECULAR is all reflected light that is not diffuse.
REFLECTION_COMPONENT_COUNT = 3
DIFFUSE_DIRECT, DIFFUSE_INDIRECT, SPECULAR = range(REFLECTION_COMPONENT_COUNT)

# Channels of `surface`.
SURFACE_CHANNELS = 7
(
    SURFACE_ROUGHNESS,
    SURFACE_METALLIC,
    SURFACE_SPECULAR,
    SURFACE_TRANSMISSION,
    SURFACE_N_DOT_V,
    SURFACE_DEPTH,
    SURFACE_DEPTH_HIGH_PASS,
) = range(SURFACE_CHANNELS)

VISIBILITY_CHANNELS = 8

IMAGE_FIELDS = (
    "albedo",
    "normal",
    "surface",
    "alpha",
    "emitted",
    "reflected",
    "denoised",
    "unshadowed",
    "visibility",
)
RADIANCE_FIELDS = ("emitted", "reflected", "world", "denoised", "unshadowed")  # these scale with exposure
COLOR_FIELDS = ("albedo", *RADIANCE_FIELDS)  # these have RGB in dimension -3


class _RenderFields(NamedTuple):
    albedo: Tensor  # (B, ALBEDO_COUNT, 3, H, W)
    normal: Tensor  # (B, 3, H, W), camera space
    surface: Tensor  # (B, SURFACE_CHANNELS, H, W)
    alpha: Tensor  # (B, 1, H, W)
    emitted: Tensor  # (B, 3, H, W): emission and the visible background
    reflected: Tensor  # (B, REFLECTION_COMPONENT_COUNT, 3, H, W): noisy; from the guide, or traced in screen space
    world: Tensor  # (B, 3, 16, 32): equirectangular in camera space, y up; zero if it was not captured
    sample_count: Tensor  # (B,): of the guide; 0 in paper mode
    denoised: Tensor | None = None  # (B, 3, H, W): the denoised guide
    unshadowed: Tensor | None = None  # paper mode: as `reflected`, by analytic deferred shading
    visibility: Tensor | None = None  # paper mode: (B, VISIBILITY_CHANNELS, H, W), see `core.shading.deferred`


class RenderInputs(_RenderFields, NetworkInputs):
    """Float32 G-buffers and lighting. Radiance is linear, non-negative, and exposed for a middle gray of 0.18."""

    image_fields = IMAGE_FIELDS

    @property
    def mode(self) -> GuideMode:
        """The type of guide that these inputs have."""
        if self.unshadowed is not None:
            return "paper"
        return "raw" if self.denoised is None else "denoised"

    @property
    def noisy_radiance(self) -> Tensor:
        """(B, 3, H, W): the raw guide, or in paper mode the image traced in screen space."""
        return self.emitted + self.reflected.sum(1)

    @property
    def initial_estimate(self) -> Tensor:
        """(B, 3, H, W): the image that the network corrects: the denoised guide, the raw guide or deferred shading."""
        if self.denoised is not None:
            return self.denoised
        return self.noisy_radiance if self.unshadowed is None else self.emitted + self.unshadowed.sum(1)


def concatenate_batches(batches: Sequence[RenderInputs]) -> RenderInputs:
    """Concatenate `batches`, which must have the same mode and size, along the batch dimension."""
    fields: list[Any] = [None if tensors[0] is None else torch.cat(tensors) for tensors in zip(*batches, strict=True)]
    return RenderInputs(*fields)
