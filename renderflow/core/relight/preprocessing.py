"""Building the relighter's inputs."""

import torch
from torch import Tensor

from ...models.config import TEXT_EMBEDDING_WIDTH
from ...models.relight.inputs import RelightInputs
from ..lights import LightRig


def build_relight_inputs(photo: Tensor, maps: Tensor, rig: LightRig, gobo: Tensor) -> RelightInputs:
    """Return a batch of one from a linear (3, H, W) `photo`, its (7, H, W) `maps`, a `rig` and its (2, H, W) `gobo`."""
    prompt_embedding = torch.zeros(TEXT_EMBEDDING_WIDTH) if rig.prompt_embedding is None else rig.prompt_embedding
    tensors = photo, maps, gobo, rig.weights, rig.brightness, prompt_embedding
    return RelightInputs(*(tensor[None] for tensor in tensors))
