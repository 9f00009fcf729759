"""Convolutional layers of the U-Nets.

Features are (B, C, H, W) in channels-last memory format. Planar images have the same shape, in contiguous format.
"""

from typing import ClassVar, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAKY_SLOPE = 0.2  # of the leaky ReLU after a stem

ModuleT = TypeVar("ModuleT", bound=nn.Module)


def build_convolution(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Conv2d:
    """Return a convolution with LeCun normal weights, padded so that it divides the resolution by `stride`."""
    layer = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding=(kernel_size - stride) // 2)
    nn.init.normal_(layer.weight, std=(in_channels * kernel_size * kernel_size) ** -0.5)
    return layer


def apply_residual_layer(layer: nn.Conv2d, features: Tensor, negative_slope: float | None = None) -> Tensor:
    """Return `features + relu(layer(features))`.

    For features that are not yet activated, `negative_slope` applies a leaky ReLU to the input of `layer`.
    """
    residual = F.relu_(layer(features if negative_slope is None else F.leaky_relu(features, negative_slope)))
    return features + residual if residual.requires_grad else residual.add_(features)


class PlanarProjection(nn.Linear):
    """A 1x1 convolution from a planar image to features. The matrix product changes the memory format at no cost."""

    def forward(self, image: Tensor) -> Tensor:
        batch_size, _, height, width = image.shape
        features = torch.baddbmm(self.bias, image.flatten(2).mT, self.weight.mT.expand(batch_size, -1, -1))
        return features.view(batch_size, height, width, -1).permute(0, 3, 1, 2)


class OutputHead(nn.Linear):
    """A zero-initialized 1x1 convolution from features to a planar image."""

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def forward(self, features: Tensor) -> Tensor:
        batch_size, _, height, width = features.shape
        if features.requires_grad:  # a planar gradient would slow down the backward pass of every earlier layer
            features = features.view_as(features)
            features.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        image = torch.bmm(self.weight.expand(batch_size, -1, -1), features.flatten(2)).add_(self.bias[:, None])
        return image.view(batch_size, -1, height, width)


class DownsampleBlock(nn.Module):
    """An encoder level: a stride-2 convolution and a residual layer."""

    STORED_NAMES: ClassVar[dict[str, str]] = {"strided_conv": "reduce", "residual_conv": "mix"}

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.strided_conv = build_convolution(in_channels, out_channels, 2, 2)
        self.residual_conv = build_convolution(out_channels, out_channels)

    def forward(self, features: Tensor, conditioning: Tensor | None = None) -> Tensor:
        """Halve the resolution. `conditioning` has the output's shape, and is added before the residual layer."""
        features = self.strided_conv(features)
        if conditioning is not None:
            features.add_(conditioning)
        return apply_residual_layer(self.residual_conv, features, negative_slope=0)


class UpsampleBlock(nn.Module):
    """A decoder level: a 1x1 convolution, nearest-neighbor upsampling, a skip connection and a residual layer."""

    STORED_NAMES: ClassVar[dict[str, str]] = {"projection": "project", "residual_conv": "mix"}

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.projection = build_convolution(in_channels, out_channels, 1)
        self.residual_conv = build_convolution(out_channels, out_channels)

    def forward(self, coarse_features: Tensor, skip_features: Tensor) -> Tensor:
        """Double the resolution. `skip_features` has the output's shape."""
        features = F.interpolate(self.projection(coarse_features), scale_factor=2).add_(skip_features)
        return apply_residual_layer(self.residual_conv, features, negative_slope=0)


def to_channels_last(network: ModuleT) -> ModuleT:
    """Convert the 2D convolutions of `network`, in place, to the memory format in which they are fastest."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)
    return network
