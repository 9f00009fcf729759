"""Material priors: a linear probe on the DINOv2 features of a surface photo's regions."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PROPERTY_COUNT = 3  # the fields of MaterialPriors before `class_logits`
REGION_SIZE = 5  # DINOv2 patches along each axis


class MaterialPriors(NamedTuple):
    """What a region's appearance says about its material. The first three fields are (B, 1, h, w)."""

    metal_logit: Tensor  # of the fraction of the region that is bare metal
    roughness: Tensor
    log_slope: Tensor  # logarithm of the RMS height gradient, in an image of the size that DINOv2 was given
    class_logits: Tensor  # (B, class count, h, w), in the order of `InverseAdapterConfig.material_classes`


def average_regions(image: Tensor) -> Tensor:
    """Return the mean of the region around each patch of a (..., C, h, w) `image` that has one pixel per patch."""
    return F.avg_pool2d(image, REGION_SIZE, 1, REGION_SIZE // 2, count_include_pad=False)


class MaterialProbe(nn.Module):
    """Each property is linear in the features, plus the offset of each class weighted by its probability.

    It is fitted separately from the adapter's other layers, so it requires no gradients.
    """

    def __init__(self, feature_width: int, class_count: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(feature_width, PROPERTY_COUNT + class_count))
        self.bias = nn.Parameter(torch.zeros(PROPERTY_COUNT + class_count))
        self.class_offsets = nn.Parameter(torch.zeros(class_count, PROPERTY_COUNT))
        self.requires_grad_(False)

    def forward(self, features: Tensor) -> MaterialPriors:
        """Predict the priors of (B, C, h, w) `features`, each of which is the mean over a region."""
        outputs = features.movedim(1, -1) @ self.weight + self.bias
        properties, class_logits = outputs[..., :PROPERTY_COUNT], outputs[..., PROPERTY_COUNT:]
        properties = properties + class_logits.softmax(-1) @ self.class_offsets
        metal_logit, roughness, log_slope = properties.movedim(-1, 1).split(1, 1)
        return MaterialPriors(metal_logit, roughness, log_slope, class_logits.movedim(-1, 1))
