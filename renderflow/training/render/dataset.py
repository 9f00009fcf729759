"""The base network's training examples: single frames in every guide mode, and augmented batches of them."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.common.color import compute_auto_exposure, error_to_psnr, linear_to_srgb, remove_exposure
from ...core.common.frame import Frame
from ...core.render.preprocessing import build_render_inputs
from ...models.devices import CPU
from ...models.modules.image_ops import RGB
from ...models.render.inputs import COLOR_FIELDS, RADIANCE_FIELDS, GuideMode, RenderInputs, concatenate_batches
from ..common.batching import negate_flipped_normals, sample_crop_window, sample_flip_dims, to_float16, to_float32
from .storage import RenderSample, get_denoised_rgba, read_render_samples

MIN_SCREEN_SPACE_PSNR = 17.0
SCREEN_SPACE_BLOCK_SIZE = 8  # in pixels; averaging over blocks removes the noise of the screen-space rays
WORLD_PROBABILITY = 0.5  # if every example included its HDRI, the network would learn to identify scenes by it
EXPOSURE_JITTER_STOPS = 0.5  # a standard deviation


class RenderExample(NamedTuple):
    """A batch of network inputs with their target."""

    inputs: RenderInputs
    target: Tensor  # (B, 4, H, W) linear RGBA, with the exposure of `inputs`


RenderExamples = dict[GuideMode, list[RenderExample]]


def load_render_examples(datasets: Sequence[Path]) -> RenderExamples:
    """Load the examples of `datasets` in float16, with a batch size of 1."""
    examples: RenderExamples = defaultdict(list)
    for sample in read_render_samples(datasets):
        for example in _build_examples(sample):
            examples[example.inputs.mode].append(example)
    return dict(examples)


def is_lit_from_screen_space(example: RenderExample) -> bool:
    """Return whether the screen-space lighting of a paper mode example approximates its target.

    If the light comes from off screen, a network can only memorize the target.
    """
    inputs, target = to_float32(example, CPU)
    exposure = compute_auto_exposure(target[0, RGB])
    traced_srgb, target_srgb = (
        linear_to_srgb(F.avg_pool2d(image, SCREEN_SPACE_BLOCK_SIZE) * exposure)
        for image in (inputs.noisy_radiance, target[:, RGB])
    )
    return error_to_psnr(traced_srgb - target_srgb) > MIN_SCREEN_SPACE_PSNR


def _build_examples(sample: RenderSample) -> Iterator[RenderExample]:
    """Yield the examples of the first frame that has a reference, or else of the first keyframe."""
    frame_number, reference = min((sample.references or sample.keyframes).items())
    guides = sample.guides[frame_number]
    for guide in guides:
        example = _build_example(guide, reference)
        yield example
        yield example._replace(inputs=example.inputs._replace(denoised=None))
    yield _build_example(replace(guides[-1], guide=None), reference)
    # In some samples the reference is also a guide, so that the network learns to change a converged guide little.
    if int(sample.name[-1]) % 3 == 0:
        yield _build_example(reference.drop_denoised_guide(), reference)


def _build_example(frame: Frame, reference: Frame) -> RenderExample:
    inputs, exposure = build_render_inputs(frame, CPU)
    target = remove_exposure(get_denoised_rgba(reference), 1 / exposure)
    return RenderExample(inputs.map(to_float16), to_float16(target[None]))


def sample_render_batch(
    examples: Sequence[RenderExample], batch_size: int, crop_size: int, rng: random.Random, device: torch.device
) -> RenderExample:
    """Draw a float32 batch of crops from `examples` of one guide mode.

    The augmentations are flips, a permutation of the color channels, exposure jitter and dropping the world.
    """
    crops = [sample_example_crop(example, crop_size, rng) for example in rng.choices(examples, k=batch_size)]
    inputs, target = concatenate_batches([crop.inputs for crop in crops]), torch.cat([crop.target for crop in crops])
    inputs, target = to_float32(RenderExample(inputs, target), device)

    # Paper mode is never flipped vertically, because it has to learn that the ground is usually below.
    if flip_dims := sample_flip_dims(rng, (-1,) if inputs.mode == "paper" else (-1, -2)):
        inputs = inputs.map(lambda image: image.flip(flip_dims), (*inputs.image_fields, "world"))
        target = target.flip(flip_dims)
        negate_flipped_normals(inputs.normal, flip_dims)

    channel_order = torch.tensor(rng.sample(range(3), 3), device=device)
    inputs = inputs.map(lambda color: color.index_select(-3, channel_order), COLOR_FIELDS)
    gains = target.new_tensor([2 ** rng.gauss(0, EXPOSURE_JITTER_STOPS) for _ in crops])
    inputs = inputs.map(lambda radiance: _scale_examples_in_place(radiance, gains), RADIANCE_FIELDS)
    target[:, RGB] = _scale_examples_in_place(target[:, channel_order], gains)

    world_mask = target.new_tensor([rng.random() < WORLD_PROBABILITY for _ in crops])
    _scale_examples_in_place(inputs.world, world_mask)
    return RenderExample(inputs, target)


def sample_example_crop(example: RenderExample, crop_size: int, rng: random.Random) -> RenderExample:
    """Return a random square crop, as a view."""
    rows, columns = sample_crop_window(example.inputs.size, crop_size, rng)
    return RenderExample(example.inputs.crop(rows, columns), example.target[..., rows, columns])


def _scale_examples_in_place(batch: Tensor, factors: Tensor) -> Tensor:
    """Multiply a (B, ...) `batch` by (B,) `factors`, and return it."""
    return batch.mul_(factors.view(-1, *[1] * (batch.ndim - 1)))
