"""The sample generators of the renderer's datasets. They run in a worker process."""

import random
from collections.abc import Iterator, Sequence
from itertools import accumulate
from pathlib import Path

import bpy

from ...capture.blend_files import set_resolution
from ...capture.frame import capture_frame
from ...capture.headless import run_in_session
from ...capture.overrides import override_properties
from ...capture.session import CyclesSession
from ...core.common.render_request import GBUFFER_SAMPLE_COUNT, RenderPurpose, RenderRequest
from ...core.render.timeline import WINDOW_FRAME_COUNT
from ...exporters.passes_file import write_frame
from ..common.storage import ADAPTIVE_SAMPLING_THRESHOLD, DatasetConfig
from ..scenes.assets import Assets
from ..scenes.builder import MIDDLE_FRAME
from ..scenes.layouts import build_random_scene
from .storage import TARGET_SAMPLE_RATIO, format_render_file_name

CAMERA_CUT_PROBABILITY = 0.08
KEYFRAME_COUNT = 5
EXTRA_REFERENCE_PROBABILITY = 0.4
# The following tuples are sampled uniformly, so a repeated value is more probable.
KEYFRAME_INTERVALS = (1, 2, 2, 3, 3, 4, 4, 5, 6, 7)
SHORT_KEYFRAME_INTERVALS = (2, 2, 3, 4)
LONG_KEYFRAME_INTERVALS = (4, 6, 7, 8, 8, 8, 8, 14)
GUIDE_SAMPLE_DIVISORS = (8, 8, 8, 8, 16)

PlannedRender = tuple[int, RenderRequest]  # with its frame number


def generate_render_sample(
    directory: Path, scene: bpy.types.Scene, rng: random.Random, assets: Assets, config: DatasetConfig
) -> None:
    """Render a still, or a sequence with keyframes, of a random scene into `directory`."""
    if rng.random() < config.still_probability:
        renders = list(_plan_still(rng, config.reference_sample_count))
    elif config.reference_frame_count:
        renders = list(_plan_sequence_with_references(rng, config.reference_sample_count, config.reference_frame_count))
    else:
        renders = list(_plan_sequence(rng, config.reference_sample_count))
    frame_range = _get_frame_range(renders)
    has_cut = len(frame_range) > 1 and rng.random() < CAMERA_CUT_PROBABILITY
    build_random_scene(scene, rng, assets, cut_frame=rng.choice(frame_range[1:]) if has_cut else None)
    _write_renders(directory, scene, renders, config)


def generate_dense_sample(
    directory: Path, scene: bpy.types.Scene, rng: random.Random, assets: Assets, config: DatasetConfig
) -> None:
    """Render consecutive frames of a random scene into `directory`, all with G-buffers and a reference."""
    rng.random()  # this unused draw is part of the mapping from seeds to samples in format 1
    renders = []
    for frame_number in range(MIDDLE_FRAME, MIDDLE_FRAME + WINDOW_FRAME_COUNT):
        renders.append((frame_number, _build_request(rng, "guide", GBUFFER_SAMPLE_COUNT)))
        renders.append((frame_number, _build_request(rng, "reference", config.reference_sample_count)))
    build_random_scene(scene, rng, assets)
    _write_renders(directory, scene, renders, config)


def _write_renders(
    directory: Path, scene: bpy.types.Scene, renders: Sequence[PlannedRender], config: DatasetConfig
) -> None:
    """Run `renders` in order in one Cycles session, and write a passes file for every one."""
    frame_range = _get_frame_range(renders)
    set_resolution(scene, config.width, config.height)
    scene.cycles.adaptive_threshold = ADAPTIVE_SAMPLING_THRESHOLD
    scene.frame_set(frame_range[0])

    def render_all(session: CyclesSession) -> None:
        for index, (frame_number, request) in enumerate(renders):
            if frame_number != session.scene.frame_current:
                session.engine.frame_set(frame_number, 0)
            is_guide = request.purpose == "guide"
            with override_properties(
                lambda: session.scene.cycles,
                use_adaptive_sampling=not is_guide and not config.reference_frame_count,
                adaptive_min_samples=request.sample_count // 2,
            ):
                frame = capture_frame(
                    session, request, with_world=index == 0, with_motion=is_guide and len(frame_range) > 1
                )
            write_frame(directory / format_render_file_name(frame_number, request), frame, half=True)

    run_in_session(scene, render_all)


def _plan_still(rng: random.Random, reference_sample_count: int) -> Iterator[PlannedRender]:
    """Plan one frame: guides with several sample counts, and a reference."""
    for sample_count in (rng.choice((1, 2, 3)), 4, rng.choice((5, 6, 8)), 16):
        yield MIDDLE_FRAME, _build_request(rng, "guide", sample_count)
    yield MIDDLE_FRAME, _build_request(rng, "reference", reference_sample_count)


def _plan_sequence(rng: random.Random, reference_sample_count: int) -> Iterator[PlannedRender]:
    """Plan a guide on every frame, and unevenly spaced keyframes.

    A keyframe is the target for its frame, and a source for the other frames. One keyframe may be rendered a second
    time as a reference, which is then the target for a frame that has itself as a source.
    """
    offsets = list(accumulate(rng.choices(KEYFRAME_INTERVALS, k=KEYFRAME_COUNT - 1), initial=0))
    keyframe_numbers = [MIDDLE_FRAME - offsets[-1] // 2 + offset for offset in offsets]
    keyframe_samples, guide_samples = _choose_sample_counts(rng, reference_sample_count, (0.5, 0.75, 1, 1, 2))
    reference_number = rng.choice(keyframe_numbers[1:-1]) if rng.random() < EXTRA_REFERENCE_PROBABILITY else None
    for frame_number in range(keyframe_numbers[0], keyframe_numbers[-1] + 1):
        yield frame_number, _build_request(rng, "guide", guide_samples)
        if frame_number in keyframe_numbers:
            yield frame_number, _build_request(rng, "keyframe", keyframe_samples)
        if frame_number == reference_number:
            yield frame_number, _build_request(rng, "reference", keyframe_samples)


def _plan_sequence_with_references(
    rng: random.Random, reference_sample_count: int, reference_frame_count: int
) -> Iterator[PlannedRender]:
    """Plan a guide on every frame, three keyframes, and up to `reference_frame_count` references between them.

    The renders are in order of increasing sample count, so that Cycles can keep its session.
    """
    intervals = rng.sample([rng.choice(SHORT_KEYFRAME_INTERVALS), rng.choice(LONG_KEYFRAME_INTERVALS)], 2)
    keyframe_numbers = list(accumulate(intervals, initial=MIDDLE_FRAME - sum(intervals) // 2))
    frame_range = range(keyframe_numbers[0], keyframe_numbers[-1] + 1)
    keyframe_samples, guide_samples = _choose_sample_counts(rng, reference_sample_count, (0.25, 0.5, 1, 1, 1, 2))
    for frame_number in frame_range:
        yield frame_number, _build_request(rng, "guide", guide_samples)
    for frame_number in keyframe_numbers:
        yield frame_number, _build_request(rng, "keyframe", keyframe_samples)
    inner_frames = frame_range[1:-1]
    for frame_number in sorted(rng.sample(inner_frames, min(reference_frame_count, len(inner_frames)))):
        yield frame_number, _build_request(rng, "reference", TARGET_SAMPLE_RATIO * keyframe_samples)


def _choose_sample_counts(rng: random.Random, reference_sample_count: int, scales: Sequence[float]) -> tuple[int, int]:
    """Return the sample count of the keyframes, which is one of `scales` times the reference's, and of the guides."""
    keyframe_samples = max(1, int(reference_sample_count * rng.choice(scales)))
    return keyframe_samples, max(1, keyframe_samples // rng.choice(GUIDE_SAMPLE_DIVISORS))


def _build_request(rng: random.Random, purpose: RenderPurpose, sample_count: int) -> RenderRequest:
    return RenderRequest(purpose, sample_count, seed=rng.getrandbits(31), denoise=True)


def _get_frame_range(renders: Sequence[PlannedRender]) -> range:
    frame_numbers = [frame_number for frame_number, _ in renders]
    return range(min(frame_numbers), max(frame_numbers) + 1)
