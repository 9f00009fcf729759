"""The viewport network's training examples: reference views with a simulated history, and batches of them."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.common.color import remove_exposure
from ...core.viewport.frame import MAX_NAVIGATION_SAMPLES, compute_samples_per_pixel, detect_block_size
from ...core.viewport.gbuffers import unpack_gbuffers
from ...core.viewport.preprocessing import append_albedo, build_viewport_inputs
from ...core.viewport.shading import DeferredShader
from ...core.viewport.warping import HistoryBuffer, accumulate_samples, build_guide_buffer, build_history_buffer
from ...models.devices import CPU
from ...models.modules.image_ops import RGB
from ...models.viewport.inputs import SURFACE_NORMAL, VIEWPORT_RADIANCE_FIELDS, ViewportInputs
from ..common.batching import negate_flipped_normals, sample_crop_window, sample_flip_dims, to_float16
from ..common.losses import compute_denoiser_residual
from .storage import ImageType, Orbit, read_orbits


class Scenario(NamedTuple):
    """A state of the viewport, defined by the sources that are available in it."""

    name: str  # the case in the validation scores
    example_count: int  # per reference view
    has_keyframe: bool  # an edit of the scene discards the keyframe
    has_navigation_guides: bool  # of the views that the camera has passed
    has_current_guide: bool  # of the view itself


SCENARIOS = (
    Scenario("moving", 3, has_keyframe=True, has_navigation_guides=True, has_current_guide=False),
    Scenario("moving, keyframe alone", 1, has_keyframe=True, has_navigation_guides=False, has_current_guide=False),
    Scenario("moving, edited", 1, has_keyframe=False, has_navigation_guides=True, has_current_guide=False),
    Scenario("at rest", 1, has_keyframe=True, has_navigation_guides=True, has_current_guide=True),
    Scenario("at rest, edited", 2, has_keyframe=False, has_navigation_guides=False, has_current_guide=True),
)
DROP_LATEST_GUIDE_PROBABILITY = 0.25
MAX_NAVIGATION_GUIDE_COUNT = 4
NAVIGATION_COARSE_PROBABILITY = 0.35  # that a guide has a reduced resolution
CURRENT_COARSE_PROBABILITY = 0.15
DENOISED_GUIDE_PROBABILITY = 0.5
CONVERGED_GUIDE_PROBABILITY = 0.2
COARSE_BLOCK_SIZES = (2, 2, 2, 3, 4, 4, 8)  # sampled uniformly
EXPOSURE_JITTER_STOPS = 0.4  # a standard deviation
SRGB_EXPONENT = 0.45  # approximately how a linear gain scales an sRGB difference
VIEWPORT_COLOR_FIELDS = ("demodulation_albedo", "albedo_residual", *VIEWPORT_RADIANCE_FIELDS)
GREEN_INDEX = 1


class ViewportExample(NamedTuple):
    """A batch of viewport network inputs with their target."""

    inputs: ViewportInputs
    target: Tensor  # (B, 4, H, W) linear RGBA, with the exposure of `inputs`
    denoiser_residual: Tensor  # (B, 3, H, W), sRGB scale: the noise and detail that OIDN removed from the target


def load_viewport_examples(datasets: Sequence[Path]) -> dict[str, list[ViewportExample]]:
    """Load the examples of `datasets` by scenario name, in float16 and with a batch size of 1."""
    examples = defaultdict(list)
    for orbit in read_orbits(datasets):
        for scenario, example in _ExampleBuilder(orbit).build_examples():
            examples[scenario.name].append(example)
    return dict(examples)


class _ExampleBuilder:
    """Simulates the keyframes and guides that the viewport would hold at the reference views of one orbit."""

    def __init__(self, orbit: Orbit) -> None:
        self._images = orbit.images
        self._gbuffers = [unpack_gbuffers(frame, CPU) for frame in orbit.frames]
        self._shader = DeferredShader(orbit.frames[0].lighting, CPU)
        self._rng = random.Random(orbit.name)

    def build_examples(self) -> Iterator[tuple[Scenario, ViewportExample]]:
        """Yield the examples of every scenario at every reference view."""
        reference_views = [view for view, images in enumerate(self._images) if "reference" in images]
        for view in reference_views:
            other_views = [other_view for other_view in reference_views if other_view != view]
            for scenario in SCENARIOS:
                for _ in range(scenario.example_count):
                    yield scenario, self._build_example(scenario, view, self._rng.choice(other_views))

    def _build_example(self, scenario: Scenario, view: int, start_view: int) -> ViewportExample:
        """Build the example of a camera that has moved from `start_view` to `view`."""
        rng, keyframe, guide = self._rng, None, None
        passed_views = list(range(start_view, view, 1 if view > start_view else -1))
        if scenario.has_keyframe:
            keyframe = self._build_keyframe(passed_views.pop(0))
        if scenario.has_navigation_guides:
            if rng.random() < DROP_LATEST_GUIDE_PROBABILITY:
                passed_views = passed_views[:-1]
            for passed_view in passed_views[-rng.randint(1, MAX_NAVIGATION_GUIDE_COUNT) :]:
                guide = self._accumulate_guide(guide, passed_view, is_current_view=False)
        if scenario.has_current_guide:
            guide = self._accumulate_guide(guide, view, is_current_view=True)
        inputs, exposure = build_viewport_inputs(self._gbuffers[view], self._shader, keyframe, guide)

        target = remove_exposure(self._get_image(view, "reference"), 1 / exposure)
        noisy_target = remove_exposure(self._get_image(view, "unfiltered"), 1 / exposure)
        # A converged guide contains the noise of the reference, which the loss must then not reward.
        is_converged = guide is not None and float(guide.sample_counts.max()) >= min(self._images[view]["reference"])
        denoiser_residual = compute_denoiser_residual(noisy_target[RGB], target[RGB]) * (not is_converged)
        return ViewportExample(inputs.map(to_float16), to_float16(target[None]), to_float16(denoiser_residual[None]))

    def _build_keyframe(self, view: int) -> HistoryBuffer:
        image = self._blend_reference_noise(view, self._rng.random() ** 3 / 2)
        return build_history_buffer(append_albedo(image, self._gbuffers[view]), 1, self._gbuffers[view])

    def _accumulate_guide(self, history: HistoryBuffer | None, view: int, *, is_current_view: bool) -> HistoryBuffer:
        """Add a random guide of `view` to `history`. Only that of the current view can be denoised or converged."""
        rng, images = self._rng, self._images[view]
        is_denoised = is_current_view and "denoised" in images and rng.random() < DENOISED_GUIDE_PROBABILITY
        candidates = images["denoised" if is_denoised else "raw"]
        sample_count = rng.choice(sorted(candidates))
        image = candidates[sample_count]
        if rng.random() < (CURRENT_COARSE_PROBABILITY if is_current_view else NAVIGATION_COARSE_PROBABILITY):
            min_sample_count = min(images["raw"])
            sample_count, image = 1, _simulate_coarse_image(images["raw"][min_sample_count], min_sample_count, rng)
        elif rng.random() < (CONVERGED_GUIDE_PROBABILITY if is_current_view else 0):
            # Simulate more samples than the reference has, by scaling down its noise.
            sample_factor = rng.choice((1, 2, 4, 8))
            image = self._blend_reference_noise(view, sample_factor**-0.5)
            sample_count = sample_factor * min(images["reference"])
        block_size = detect_block_size(image[GREEN_INDEX].numpy()) if sample_count == 1 else 1
        samples_per_pixel = compute_samples_per_pixel(sample_count, block_size)
        guide = build_guide_buffer(image.to(torch.float32, copy=True), samples_per_pixel, self._gbuffers[view])
        return accumulate_samples(guide, history, self._gbuffers[view]) if history else guide

    def _blend_reference_noise(self, view: int, noise_fraction: float) -> Tensor:
        """Return the reference of `view` with `noise_fraction` of the noise that it had before denoising."""
        return self._get_image(view, "reference").lerp(self._get_image(view, "unfiltered"), noise_fraction)

    def _get_image(self, view: int, image_type: ImageType) -> Tensor:
        [image] = self._images[view][image_type].values()
        return image.float()


def _simulate_coarse_image(image: Tensor, sample_count: int, rng: random.Random) -> Tensor:
    """Simulate the first images that Cycles renders of a view: square blocks that average a few samples."""
    block_size = rng.choice(COARSE_BLOCK_SIZES)
    aligned_size = [max(extent // block_size, 1) * block_size for extent in image.shape[1:]]
    aligned_image = F.interpolate(image.float()[None], aligned_size, mode="nearest-exact")[0]
    pixels_per_block = max(min(block_size, MAX_NAVIGATION_SAMPLES) // sample_count, 1)
    offsets = [divmod(index, block_size) for index in rng.sample(range(block_size**2), pixels_per_block)]
    subsampled_images = torch.stack([aligned_image[:, y::block_size, x::block_size] for y, x in offsets])
    return F.interpolate(subsampled_images.mean(0, keepdim=True), image.shape[1:], mode="nearest-exact")[0]


def sample_viewport_batch(
    examples: Sequence[ViewportExample], batch_size: int, crop_size: int, rng: random.Random, device: torch.device
) -> ViewportExample:
    """Draw a float32 batch of crops, augmented by flips, a permutation of the color channels and exposure jitter."""
    crops = []
    for example in rng.choices(examples, k=batch_size):
        rows, columns = sample_crop_window(example.inputs.size, crop_size, rng)
        images = (*example.inputs, example.target, example.denoiser_residual)
        crops.append([image[..., rows, columns] for image in images])
    flip_dims = sample_flip_dims(rng)
    *input_fields, target, denoiser_residual = (
        torch.cat(field_crops).to(device, torch.float32).flip(flip_dims) for field_crops in zip(*crops, strict=True)
    )
    inputs = ViewportInputs(*input_fields)
    negate_flipped_normals(inputs.surface_features[:, SURFACE_NORMAL], flip_dims)

    channel_order = rng.sample(range(3), 3)
    for image in (*(getattr(inputs, name) for name in VIEWPORT_COLOR_FIELDS), target, denoiser_residual):
        image[:, RGB] = image[:, channel_order]
    gains = target.new_tensor([2 ** rng.gauss(0, EXPOSURE_JITTER_STOPS) for _ in crops]).view(-1, 1, 1, 1)
    for image in (*(getattr(inputs, name) for name in VIEWPORT_RADIANCE_FIELDS), target):
        image[:, RGB] *= gains
    return ViewportExample(inputs, target, denoiser_residual * gains**SRGB_EXPONENT)
