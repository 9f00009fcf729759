"""LPIPS (Zhang et al. 2018) on VGG16, without torchvision. `lpips_weights/` holds the authors' license."""

from pathlib import Path

import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from ...models.hub import download_hub_file
from ...models.modules.image_ops import normalize_for_imagenet

VGG_REPOSITORY = "timm/vgg16.tv_in1k"
VGG_FILE_NAME = "model.safetensors"
# The indices of the convolutions in VGG16's `features`, grouped by resolution.
VGG_BLOCKS = ((0, 2), (5, 7), (10, 12, 14), (17, 19, 21), (24, 26, 28))
LINEAR_WEIGHTS_PATH = Path(__file__).parent / "lpips_weights" / "vgg16_linear.safetensors"
MIN_IMAGE_SIZE = 16  # in pixels: VGG16 pools four times before its last block
NORM_EPSILON = 1e-10


def is_lpips_step(step: int, interval: int) -> bool:
    """Return whether the loss of `step` includes LPIPS. An `interval` of 0 disables it."""
    return interval > 0 and step % interval == 0


class Lpips(nn.Module):
    """The frozen perceptual distance. The constructor downloads VGG16 unless it is cached."""

    def __init__(self) -> None:
        super().__init__()
        linear_weights = load_file(LINEAR_WEIGHTS_PATH)
        self.linear_weights = nn.ParameterList(linear_weights[f"lin{index}"] for index in range(len(VGG_BLOCKS)))
        with safe_open(download_hub_file(VGG_REPOSITORY, VGG_FILE_NAME), "pt") as file:
            self.vgg_parameters = nn.ParameterDict(
                {
                    f"{name}{layer_index}": file.get_tensor(f"features.{layer_index}.{name}")
                    for block in VGG_BLOCKS
                    for layer_index in block
                    for name in ("weight", "bias")
                }
            )
        self.requires_grad_(False)
        self.to(memory_format=torch.channels_last)

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        """Return the (B,) distances between (B, 3, H, W) sRGB images in [0, 1], of at least MIN_IMAGE_SIZE pixels."""
        blocks = zip(self._extract_features(image), self._extract_features(target), self.linear_weights, strict=True)
        distances = [
            ((image_features - target_features).square().mean((2, 3)) * channel_weights).sum(1)
            for image_features, target_features, channel_weights in blocks
        ]
        return torch.stack(distances).sum(0)

    def _extract_features(self, image: Tensor) -> list[Tensor]:
        """Return the float32 output of every VGG16 block, normalized to unit length along the channels."""
        features, block_outputs = normalize_for_imagenet(image), []
        for block_index, block in enumerate(VGG_BLOCKS):
            if block_index:
                features = F.max_pool2d(features, 2)
            for layer_index in block:
                weight, bias = (self.vgg_parameters[f"{name}{layer_index}"] for name in ("weight", "bias"))
                features = F.relu(F.conv2d(features, weight, bias, padding=1))
            inverse_norm = (features.float().square().sum(1, keepdim=True) + NORM_EPSILON).rsqrt()
            block_outputs.append(features.float() * inverse_norm)
        return block_outputs
