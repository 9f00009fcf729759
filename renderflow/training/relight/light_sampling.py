"""The distributions of source and target lights for training."""

import random

import torch
from torch import Tensor

from ...core.lights import LightRig, normalize_light_rig
from ...core.relight.presets import attributes_to_rig
from ...models.relight.light_attributes import ATTRIBUTE_CHOICES, PRESET_NAMES, LightAttributes
from ...models.relight.light_basis import BASIS_LIGHTS, IS_AMBIENT, IS_HARD
from ...models.relight.light_setup import compute_blackbody_color

PRESET_PROBABILITY = 0.45
PROMPTED_RIG_PROBABILITY = 0.75
# The relative frequency of each directional basis light, by index. Most photos have soft light, rarely from below.
LIGHT_FREQUENCIES = {
    index: 0.25 if light.elevation < 0 else 0.6 if IS_HARD[index] else 1
    for index, light in enumerate(BASIS_LIGHTS.values())
    if not IS_AMBIENT[index]
}


def sample_light_attributes(rng: random.Random) -> LightAttributes:
    """Draw the attributes of a prompt: a preset other than "neutral", or a light with at least a direction."""

    def sample_attribute(field_name: str, probability: float) -> str:
        values = [value for value in ATTRIBUTE_CHOICES[field_name] if value]
        return rng.choice(values) if rng.random() < probability else ""

    if rng.random() < PRESET_PROBABILITY:
        return LightAttributes(
            preset=rng.choice([name for name in PRESET_NAMES if name != "neutral"]),
            side=sample_attribute("side", probability=0.4),
            intensity=sample_attribute("intensity", probability=0.2),
        )
    side = sample_attribute("side", probability=0.65)
    height = sample_attribute("height", probability=0.3)
    depth = sample_attribute("depth", probability=0.15)
    if not side and not depth:
        height = sample_attribute("height", probability=1)
    return LightAttributes(
        side=side,
        height=height,
        depth=depth,
        color=sample_attribute("color", probability=0.5),
        intensity=sample_attribute("intensity", probability=0.25),
        softness=sample_attribute("softness", probability=0.5),
    )


def sample_light_rig(rng: random.Random) -> LightRig:
    """Draw a target light: one that a prompt describes, or one like the fit to an HDRI."""
    if rng.random() < PROMPTED_RIG_PROBABILITY:
        return attributes_to_rig(sample_light_attributes(rng))
    return normalize_light_rig(sample_light_weights(rng))


def sample_light_weights(rng: random.Random) -> Tensor:
    """Draw (L, 3) basis weights: ambient light plus up to four directional lights, with blackbody colors."""

    def sample_color(intensity_range: tuple[float, float], kelvin_range: tuple[float, float]) -> Tensor:
        return rng.uniform(*intensity_range) * torch.tensor(compute_blackbody_color(rng.uniform(*kelvin_range)))

    weights = torch.zeros(len(BASIS_LIGHTS), 3)
    weights[IS_AMBIENT] = sample_color(intensity_range=(0.15, 1.1), kelvin_range=(5500, 9000))
    light_count = rng.randint(1, 4)
    for index in rng.choices(list(LIGHT_FREQUENCIES), list(LIGHT_FREQUENCIES.values()), k=light_count):
        weights[index] += sample_color(intensity_range=(0.1, 0.8), kelvin_range=(4500, 8000))
    return weights
