"""Fit the probe for material priors, on the cached DINOv2 features of scans."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.photo.height_map import normals_to_gradients
from ...models.photo.priors import PROPERTY_COUNT, MaterialPriors, MaterialProbe
from .scan_dataset import ScanExample
from .scans import MATERIAL_CLASSES, get_class_index

REGION_GRID_SIZE = 2  # regions along each axis of a view
MIN_SLOPE = 0.01
UNKNOWN_CLASS = -1
ITERATION_COUNT = 60
# The weight decay on standardized features, for the metal logit, the roughness, the log slope and the class logits.
PROPERTY_WEIGHT_DECAYS = (0.05, 3.0, 0.7)
CLASS_WEIGHT_DECAY = 0.08
CLASS_OFFSET_DECAY = 0.001
ROUGHNESS_HUBER_WIDTH = 0.1


class Regions(NamedTuple):
    """The mean features and the true properties of N regions."""

    features: Tensor  # (N, C, 1, 1)
    metallic: Tensor  # (N, 1, 1, 1), like the next two
    roughness: Tensor
    log_slope: Tensor
    class_index: Tensor  # (N, 1, 1)


def collect_regions(examples: Sequence[ScanExample]) -> Regions:
    """Split every view of `examples`, which must have features, into regions."""
    rows, class_indices = [], []
    for example in examples:
        class_index = get_class_index(example.scan.name)
        for maps, features in example.views:
            assert features is not None
            squared_slope = normals_to_gradients(maps.normal.float()).square().sum(0, keepdim=True)
            images = (features, maps.material, squared_slope)
            rows.append(torch.cat([F.adaptive_avg_pool2d(image.float(), REGION_GRID_SIZE) for image in images]))
            class_indices += [UNKNOWN_CLASS if class_index is None else class_index] * REGION_GRID_SIZE**2
    table = torch.cat([row.flatten(1).T for row in rows])[..., None, None]
    features, roughness, metallic, squared_slope = table.split([table.shape[1] - PROPERTY_COUNT, 1, 1, 1], 1)
    log_slope = (squared_slope + MIN_SLOPE**2).log() / 2
    return Regions(features, metallic, roughness, log_slope, torch.tensor(class_indices)[:, None, None])


def fit_material_probe(regions: Regions) -> MaterialProbe:
    """Return the probe that minimizes the regularized loss on `regions`, found by L-BFGS on the CPU."""
    mean, deviation = regions.features.mean(0), regions.features.std(0) + 1e-3
    features = (regions.features - mean) / deviation
    probe = MaterialProbe(len(mean), len(MATERIAL_CLASSES)).requires_grad_(True)
    weight_decays = torch.tensor([*PROPERTY_WEIGHT_DECAYS, *[CLASS_WEIGHT_DECAY] * len(MATERIAL_CLASSES)])
    # The features are strongly correlated, so they are preconditioned with the inverse root of their covariance.
    matrix = features.flatten(1)
    variances, axes = torch.linalg.eigh(matrix.T @ matrix / len(matrix))
    preconditioner = axes * (variances.clamp(min=0) + 1).rsqrt()
    whitened_features = (matrix @ preconditioner)[..., None, None]
    penalty = weight_decays / (variances.clamp(min=0)[:, None] + 1)
    optimizer = torch.optim.LBFGS(
        probe.parameters(), max_iter=ITERATION_COUNT, history_size=10, line_search_fn="strong_wolfe"
    )

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = _compute_loss(probe(whitened_features), regions) + (penalty * probe.weight.square()).sum()
        loss = loss + CLASS_OFFSET_DECAY * probe.class_offsets.square().sum()
        torch.autograd.backward(loss)
        return loss.detach()

    optimizer.step(compute_gradients)
    probe.requires_grad_(False)
    probe.weight.copy_(preconditioner @ probe.weight / deviation[..., 0])
    probe.bias.sub_(mean.flatten() @ probe.weight)
    return probe


def _compute_loss(priors: MaterialPriors, regions: Regions) -> Tensor:
    class_losses = F.cross_entropy(
        priors.class_logits, regions.class_index, ignore_index=UNKNOWN_CLASS, reduction="none"
    )
    return (
        F.binary_cross_entropy_with_logits(priors.metal_logit, regions.metallic)
        + F.smooth_l1_loss(priors.roughness, regions.roughness, beta=ROUGHNESS_HUBER_WIDTH)
        + F.smooth_l1_loss(priors.log_slope, regions.log_slope)
        + class_losses.mean()
    )
