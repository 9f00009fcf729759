"""The inputs of the relighter, and the log encoding in which its flow runs."""

from typing import NamedTuple

import torch
from torch import Tensor

LOG_COLOR_OFFSET = 0.05  # makes the logarithm weigh errors about as a display does

# The layout of `RelightInputs.gobo`.
TRANSMITTANCE_CHANNELS = slice(0, 1)  # the fraction of the hard lights that reaches the surface
HAZE_CHANNELS = slice(1, 2)


class RelightInputs(NamedTuple):
    """A batch of photos, with their geometry and the target light. L is the number of basis lights."""

    photo: Tensor  # (B, 3, H, W) linear, in [0, 1]
    maps: Tensor  # (B, 7, H, W): log albedo gain, normal and log depth; see `photo.channels`
    gobo: Tensor  # (B, 2, H, W): transmittance and haze
    light_weights: Tensor  # (B, L, 3); all zero is the neutral prompt
    brightness: Tensor  # (B, 3): of the result, relative to the photo
    prompt_embedding: Tensor  # (B, C); zero except for prompts that a user trained on

    def to_neutral_prompt(self) -> "RelightInputs":
        """Return the same photos with the prompt that leaves their lighting unchanged."""
        gobo = torch.zeros_like(self.gobo)
        gobo[:, TRANSMITTANCE_CHANNELS] = 1
        return self._replace(
            gobo=gobo,
            light_weights=torch.zeros_like(self.light_weights),
            brightness=torch.ones_like(self.brightness),
            prompt_embedding=torch.zeros_like(self.prompt_embedding),
        )


def encode_log_color(image: Tensor) -> Tensor:
    """Convert a linear `image` to the log space of the relighter's flow."""
    return (image + LOG_COLOR_OFFSET).log()
