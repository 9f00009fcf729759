"""The keyframe adapter's training examples: frames with their warped neighbors and keyframes, and batches of them."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.common.color import remove_exposure, to_finite_tensor
from ...core.common.frame import Frame
from ...core.common.reprojection import build_position_map, compute_camera_motion
from ...core.render.base_prediction import BasePrediction
from ...core.render.timeline import WINDOW_RADIUS, TemporalWindow
from ...core.render.warping import build_temporal_inputs, warp_sources
from ...errors import RenderFlowError
from ...models.config import PATCH_SIZE
from ...models.devices import CPU
from ...models.modules.image_ops import RGB
from ...models.modules.transfer import decode_hdr, encode_hdr
from ...models.render.inputs import GuideMode
from ...models.render.temporal_inputs import KEYFRAME_INDEX, TemporalInputs
from ..common.batching import sample_crop_window, sample_flip_dims, to_float16, to_float32
from ..common.losses import compute_denoiser_residual
from .storage import TARGET_SAMPLE_RATIO, RenderSample, get_denoised_rgba, get_sample_count, read_render_samples

# By guide mode: the conversion of a stored guide to that mode, and the probability that a sample is loaded in it.
GUIDE_CONVERSIONS: dict[GuideMode, tuple[Callable[[Frame], Frame], float]] = {
    "denoised": (lambda frame: frame, 1.0),
    "raw": (Frame.drop_denoised_guide, 0.3),
    "paper": (lambda frame: replace(frame, guide=None), 0.2),
}
ONE_SIDED_WINDOW_PROBABILITY = 0.15  # for a frame that has keyframes in only one direction
KEYFRAME_DROPOUT_PROBABILITY = 0.06
FLASH_PROBABILITY = 0.04
FLASH_GRID_SIZE = 4  # the resolution of a flash's spatial variation
GPU_MEMORY_FRACTION = 0.7  # of the free memory, which the examples may fill

DIRECTIONAL_FIELDS = ("sources", "warp_features", "albedo_residual", "frame_distances")  # dim 1 is past and future
TEMPORAL_COLOR_FIELDS = ("current_frame", "sources", "albedo_residual")  # dim -3 is RGB or RGBA
ALPHA_INDEX = 3


class TemporalExample(NamedTuple):
    """A batch of keyframe adapter inputs with their target."""

    inputs: TemporalInputs
    target: Tensor  # (B, 4, H, W) linear RGBA, with the exposure of `inputs`
    denoiser_residual: Tensor  # (B, 3, H, W), sRGB scale: the noise and detail that OIDN removed from the target

    def map(self, function: Callable[[Tensor], Tensor]) -> "TemporalExample":
        """Apply `function` to every tensor."""
        return TemporalExample(self.inputs.map(function), function(self.target), function(self.denoiser_residual))


TemporalExamples = dict[GuideMode, list[TemporalExample]]


def load_temporal_examples(
    datasets: Sequence[Path], predict_base: Callable[[Frame], BasePrediction], *, for_validation: bool = False
) -> TemporalExamples:
    """Load the examples of the sequences in `datasets` in float16, with a batch size of 1.

    `predict_base` runs the frozen base network. With `for_validation`, every sample is loaded in every guide mode, and
    no causal examples are added.
    """
    examples: TemporalExamples = defaultdict(list)
    for sample in read_render_samples(datasets, sequences_only=True):
        rng = random.Random(sample.name)
        windows = list(_select_windows(sample, rng))
        causal_candidates = [window for window in windows if window.previous_keyframe is not None]
        for mode, (convert_guide, probability) in GUIDE_CONVERSIONS.items():
            if for_validation or not examples[mode] or rng.random() < probability:
                predictions = {
                    frame_number: predict_base(convert_guide(guides[0]))
                    for frame_number, guides in sample.guides.items()
                }
                examples[mode] += [_build_example(sample, window, predictions) for window in windows]
                if causal_candidates and not for_validation:
                    examples[mode].append(_build_causal_example(sample, rng.choice(causal_candidates), predictions))
    if not examples["denoised"]:
        raise RenderFlowError(f"{datasets[0]} holds no clips with keyframes: generate some with a lower --still-share")
    return dict(examples)


def cache_on_device(examples: TemporalExamples, device: torch.device) -> TemporalExamples:
    """Move `examples` to a CUDA `device` if they fit. Cropping and uploading a large batch takes longer than a step."""
    byte_count = sum(
        tensor.nbytes
        for mode_examples in examples.values()
        for example in mode_examples
        for tensor in (*example.inputs, example.target, example.denoiser_residual)
    )
    if device.type != "cuda" or byte_count > GPU_MEMORY_FRACTION * torch.cuda.mem_get_info(device)[0]:
        return examples
    return {
        mode: [example.map(lambda tensor: tensor.to(device)) for example in mode_examples]
        for mode, mode_examples in examples.items()
    }


def _select_windows(sample: RenderSample, rng: random.Random) -> Iterator[TemporalWindow]:
    """Yield windows for every frame that has a target: between its nearest keyframes, and between a random pair."""
    first_frame, last_frame = min(sample.guides), max(sample.guides)
    for frame_number, target in sorted((sample.keyframes | sample.references).items()):
        if get_sample_count(target) < TARGET_SAMPLE_RATIO * get_sample_count(sample.guides[frame_number][0]):
            continue
        neighbors = range(
            max(frame_number - WINDOW_RADIUS, first_frame), min(frame_number + WINDOW_RADIUS, last_frame) + 1
        )
        past_keyframes = sorted(keyframe for keyframe in sample.keyframes if keyframe < frame_number)
        future_keyframes = sorted(keyframe for keyframe in sample.keyframes if keyframe > frame_number)
        nearest_pair = max(past_keyframes, default=None), min(future_keyframes, default=None)
        if frame_number in sample.keyframes and frame_number in sample.references:
            yield TemporalWindow(frame_number, neighbors, previous_keyframe=frame_number)
        if past_keyframes and future_keyframes:
            for keyframe_pair in sorted({nearest_pair, (rng.choice(past_keyframes), rng.choice(future_keyframes))}):
                yield TemporalWindow(frame_number, neighbors, *keyframe_pair)
        elif rng.random() < ONE_SIDED_WINDOW_PROBABILITY:
            yield TemporalWindow(frame_number, neighbors, *nearest_pair)


def _build_example(
    sample: RenderSample, window: TemporalWindow, predictions: Mapping[int, BasePrediction]
) -> TemporalExample:
    prediction = predictions[window.frame_number]
    exposure = float(prediction.exposure)
    target_frame = (sample.keyframes | sample.references)[window.frame_number]
    target = remove_exposure(get_denoised_rgba(target_frame), 1 / exposure)
    assert target_frame.guide
    denoiser_residual = compute_denoiser_residual(to_finite_tensor(target_frame.guide.raw) * exposure, target[RGB])
    keyframes = {frame_number: get_denoised_rgba(sample.keyframes[frame_number]) for frame_number in window.keyframes}
    inputs = build_temporal_inputs(prediction, warp_sources(window, predictions, keyframes, CPU))
    return TemporalExample(inputs, target[None], denoiser_residual[None]).map(to_float16)


def _build_causal_example(
    sample: RenderSample, window: TemporalWindow, predictions: Mapping[int, BasePrediction]
) -> TemporalExample:
    """Build the example as under an unbaked simulation: only past sources, and only the camera's motion vectors."""
    past_neighbors = range(window.neighbors[0], window.frame_number + 1)
    window = TemporalWindow(window.frame_number, past_neighbors, window.previous_keyframe)
    predictions = {
        frame_number: predictions[frame_number]._replace(motion=0 * predictions[frame_number].motion)
        for frame_number in window.frame_range
    }
    for earlier, later in pairwise(window.frame_range):
        earlier_map, later_map = (build_position_map(sample.guides[number][0]) for number in (earlier, later))
        compute_camera_motion(earlier_map, later_map, predictions[earlier].motion, predictions[later].motion)
    return _build_example(sample, window, predictions)


def sample_temporal_batch(
    examples: Sequence[TemporalExample], batch_size: int, crop_size: int, rng: random.Random, device: torch.device
) -> TemporalExample:
    """Draw a float32 batch of crops from `examples`.

    The augmentations are flips in space and time, a permutation of the color channels, keyframe dropout and flashes.
    """
    crops = []
    for example in rng.choices(examples, k=batch_size):
        rows, columns = sample_crop_window(example.inputs.size, crop_size, rng, alignment=PATCH_SIZE)
        target_crops = (image[..., rows, columns] for image in (example.target, example.denoiser_residual))
        crops.append((*example.inputs.crop(rows, columns), *target_crops))
    *input_fields, target, denoiser_residual = map(torch.cat, zip(*crops, strict=True))
    inputs = TemporalInputs(*input_fields)

    if flip_dims := sample_flip_dims(rng):
        inputs = inputs.map(lambda image: image.flip(flip_dims), (*inputs.image_fields, "tokens"))
        target, denoiser_residual = target.flip(flip_dims), denoiser_residual.flip(flip_dims)
    if rng.random() < 0.5:
        inputs = inputs.map(lambda tensor: tensor.flip(1), DIRECTIONAL_FIELDS)

    channel_order = torch.tensor([*rng.sample(range(3), 3), ALPHA_INDEX], device=target.device)

    def permute_channels(image: Tensor) -> Tensor:
        return image.index_select(-3, channel_order[: image.shape[-3]])

    inputs = inputs.map(permute_channels, TEMPORAL_COLOR_FIELDS)
    for index in range(batch_size):
        if rng.random() < KEYFRAME_DROPOUT_PROBABILITY:
            for tensor in (inputs.sources, inputs.warp_features, inputs.frame_distances):
                tensor[index, :, KEYFRAME_INDEX:] = 0
            inputs.albedo_residual[index] = 0
    batch = to_float32(TemporalExample(inputs, permute_channels(target), permute_channels(denoiser_residual)), device)
    for sources in batch.inputs.sources:
        if rng.random() < FLASH_PROBABILITY:
            _simulate_flash(sources[:, :, RGB], rng)
    return batch


def _simulate_flash(sources: Tensor, rng: random.Random) -> None:
    """Multiply log-encoded (..., 3, H, W) `sources` in place by a tinted gain that varies over the image.

    The current frame is then lit differently from all of its sources.
    """
    stops = rng.choice((-1, 1)) * 2 ** rng.uniform(-4, 1)
    tint = sources.new_tensor([rng.gauss(1, 0.3) for _ in range(3)])
    grid = sources.new_tensor([rng.gauss(1, 0.6) for _ in range(FLASH_GRID_SIZE**2)])
    variation = F.interpolate(grid.view(1, 1, FLASH_GRID_SIZE, FLASH_GRID_SIZE), sources.shape[-2:], mode="bilinear")
    gain = 2 ** (stops * tint[:, None, None] * variation)
    sources.copy_(encode_hdr(decode_hdr(sources) * gain))
