"""Batches for the relighter: pairs, each with the change that the same lights make to a partner subject."""

import random
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.lights import LightRig
from ...core.relight.gobos import compute_gobo
from ...core.relight.preprocessing import build_relight_inputs
from ...core.relight.presets import attributes_to_rig
from ...errors import RenderFlowError
from ...models.photo.channels import LOG_DEPTH_CHANNELS, NORMAL_X_CHANNEL
from ...models.relight.inputs import RelightInputs, encode_log_color
from ...models.relight.light_basis import BASIS_LIGHTS, MIRRORED_LIGHT_INDICES
from ...models.relight.shading import compute_rec709_luminance
from ..common.batching import sample_crop_window
from .dataset import RelightSubject, compose_relit_target, is_too_dark, is_unchanged
from .light_sampling import sample_light_attributes, sample_light_rig
from .user_pairs import UserPair

NO_DINO_PROBABILITY = 0.1
TEXTURE_PROBABILITY = 0.3
MAX_PAIR_ATTEMPTS = 50

# The members of a group share a source light if they are rendered, or a lighting change if they are a user's.
RelightGroups = Sequence[Sequence[RelightSubject] | Sequence[UserPair]]


class RelightPair(NamedTuple):
    """A batch of photos with their target lights, and the expected results."""

    inputs: RelightInputs
    target: Tensor  # (B, 3, H, W) linear
    basis_luminance: Tensor  # (B, L, H, W) under each basis light; zero for a user's pair

    @property
    def log_change(self) -> Tensor:
        """The (B, 3, H, W) difference from the photo to the target, in the flow's log space."""
        return encode_log_color(self.target) - encode_log_color(self.inputs.photo)


class PairBatch(NamedTuple):
    pair: RelightPair
    partner_log_change: Tensor  # (B, 3, H, W): of another subject, between the same source and target lights


def sample_pair_batch(groups: RelightGroups, batch_size: int, crop_size: int, rng: random.Random) -> PairBatch:
    """Draw augmented square crops, on the CPU."""
    pairs, partners = zip(*(_sample_pair_and_partner(groups, crop_size, rng) for _ in range(batch_size)), strict=True)
    batched_pair = RelightPair(
        inputs=RelightInputs(*map(torch.cat, zip(*(pair.inputs for pair in pairs), strict=True))),
        target=torch.cat([pair.target for pair in pairs]),
        basis_luminance=torch.cat([pair.basis_luminance for pair in pairs]),
    )
    return PairBatch(batched_pair, torch.cat([partner.log_change for partner in partners]))


def build_validation_pairs(groups: RelightGroups) -> list[RelightPair]:
    """Return one uncropped batch of one per group member. Rendered subjects get reproducible random prompts."""
    rng = random.Random(0)
    return [
        _build_user_pair(member)
        if isinstance(member, UserPair)
        else _build_rendered_pair(member, attributes_to_rig(sample_light_attributes(rng)))
        for group in groups
        for member in group
    ]


def _build_rendered_pair(subject: RelightSubject, rig: LightRig) -> RelightPair:
    """Relight `subject` with `rig`, using the first of its sets of maps."""
    photo, maps, basis_images, log_depth, _ = (tensor.float() for tensor in subject)
    target, gobo = compose_relit_target(rig, basis_images, log_depth, photo)
    basis_luminance = compute_rec709_luminance(basis_images).squeeze(1)
    return RelightPair(build_relight_inputs(photo, maps[0], rig, gobo), target[None], basis_luminance[None])


def _build_user_pair(pair: UserPair) -> RelightPair:
    gobo = compute_gobo(pair.rig, pair.maps[LOG_DEPTH_CHANNELS])
    inputs = build_relight_inputs(pair.photo, pair.maps, pair.rig, gobo)
    return RelightPair(inputs, pair.target[None], torch.zeros(1, len(BASIS_LIGHTS), *pair.photo.shape[1:]))


def _sample_pair_and_partner(groups: RelightGroups, crop_size: int, rng: random.Random) -> list[RelightPair]:
    """Draw two members of one group under the same target light, until neither is too dark or unchanged."""
    for _ in range(MAX_PAIR_ATTEMPTS):
        rig, is_mirrored = sample_light_rig(rng), rng.random() < 0.5
        group: Sequence[RelightSubject | UserPair] = rng.choice(groups)
        pairs = [
            _build_user_pair(_crop_user_pair(member, crop_size, rng))
            if isinstance(member, UserPair)
            else _build_rendered_pair(_augment_subject(member, crop_size, rng, is_mirrored=is_mirrored), rig)
            for member in rng.sample(group, 2)
        ]
        if not any(is_too_dark(pair.target) or is_unchanged(pair.inputs.photo, pair.target) for pair in pairs):
            return pairs
    raise RenderFlowError(f"{MAX_PAIR_ATTEMPTS} random pairs in a row were too dark or unchanged by their target light")


def _crop_user_pair(pair: UserPair, crop_size: int, rng: random.Random) -> UserPair:
    _, height, width = pair.photo.shape
    window = (..., *sample_crop_window((height, width), crop_size, rng))
    return UserPair(pair.photo[window], pair.maps[window], pair.target[window], pair.rig)


def _augment_subject(
    subject: RelightSubject, crop_size: int, rng: random.Random, *, is_mirrored: bool
) -> RelightSubject:
    """Return a float32 crop with one set of maps and a modified albedo, which scales its image under every light."""
    _, height, width = subject.photo.shape
    window, texture_window = ((..., *sample_crop_window((height, width), crop_size, rng)) for _ in range(2))
    maps_with_dino, maps_without_dino = subject.maps.split(1)
    maps = maps_without_dino if rng.random() < NO_DINO_PROBABILITY else maps_with_dino
    crop = RelightSubject(*(tensor[window].float() for tensor in subject._replace(maps=maps)))

    log_tint, log_brightness = torch.tensor([rng.gauss(0, 0.06) for _ in range(3)]), rng.gauss(0, 0.15)
    albedo_gain = (log_tint + log_brightness).exp()[:, None, None]
    if rng.random() < TEXTURE_PROBABILITY:  # a transposed crop of the albedo is a texture unrelated to the geometry
        texture = subject.albedo[texture_window].float().mT + 0.1
        albedo_gain = albedo_gain * (texture / texture.mean((1, 2), keepdim=True)) ** rng.uniform(-0.4, 0.4)
    crop = crop._replace(photo=(crop.photo * albedo_gain).clamp(max=1), basis_images=crop.basis_images * albedo_gain)
    if is_mirrored:
        crop = crop._replace(basis_images=crop.basis_images[MIRRORED_LIGHT_INDICES])
        crop = RelightSubject(*(tensor.flip(-1) for tensor in crop))
        crop.maps[:, NORMAL_X_CHANNEL] *= -1
    return crop
