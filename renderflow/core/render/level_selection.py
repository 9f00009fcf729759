"""Choose the cheapest sampling level that matches Cycles' quality, for each stretch of a sequence.

Every decision rests on sample counts and errors at fixed frame numbers, so it does not depend on the rendered range.
The cheap tests come first, because a stretch that saves nothing cannot recover their cost. The thresholds are from
generated scenes: see docs/ablations.md.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Protocol

from ..common.color import compute_auto_exposure, error_to_psnr, linear_to_srgb, to_finite_tensor
from ..common.frame import RGB, ChwArray
from ..common.render_request import MIN_GUIDE_SAMPLES
from .noise_survey import SAMPLE_STEP, NoiseSurvey
from .sampling_level import PLAIN_LEVEL, STRETCH_FRAME_COUNT, SamplingLevel
from .timeline import TemporalWindow, Timeline

MIN_STRETCH_FRAME_COUNT = 6  # between camera cuts, a shorter stretch would consist mostly of its tests

# Each guide also costs a scene update, the denoiser and the network: about 24 samples of a simple scene. A noisy scene
# has long light paths, so its samples cost more. Below these mean sample counts, Cycles alone is faster.
MIN_NOISY_SAMPLE_COUNT, MIN_SAMPLE_COUNT = 64, 160
NOISY_SURVEY_PSNR = 25.0  # dB
CLEAN_FINAL_PSNR = 43.0  # dB; above it, the error of resampling a keyframe exceeds Cycles' own

CLEAN_LEVEL = SamplingLevel(2, 0)
TEST_LEVEL = SamplingLevel(16, STRETCH_FRAME_COUNT)
# Thresholds for `PredictionError.gain`, in dB.
MIN_ONE_SIDED_GAIN = 4.6  # at the last keyframe, from the first
LEVELS_BY_MIN_GAIN = {  # at the middle keyframe, from both ends
    5.0: SamplingLevel(16, 8),
    4.2: SamplingLevel(8, 8),
    3.2: SamplingLevel(4, 8),
    1.5: SamplingLevel(2, 8),
}
GAIN_PER_DOUBLING = 1.1  # dB that a test's gain falls by if its guides have twice the samples
# Above this PSNR, a frame may fall further behind Cycles, until it would flicker more.
INVISIBLE_ERROR_PSNR, INVISIBLE_ERROR_ALLOWANCE = 46.5, 1.2
LIGHT_CHANGE_TOLERANCE = 0.6  # relative to the squared error of a guide


class Stretch(NamedTuple):
    """Frames that share a level. Unless it follows a cut, `first_frame` belongs to the previous stretch."""

    first_frame: int
    last_frame: int

    @classmethod
    def find(cls, timeline: Timeline, frame_number: int) -> "Stretch":
        """Return the stretch of `frame_number`. It does not cross a camera cut."""
        shot_start, shot_end = timeline.get_shot(frame_number)
        start = (frame_number - 1) // STRETCH_FRAME_COUNT * STRETCH_FRAME_COUNT  # Blender's ranges begin at frame 1
        return cls(max(start, shot_start), min(start + STRETCH_FRAME_COUNT, shot_end))


class PredictionError(NamedTuple):
    """A prediction of a frame, against its keyframe."""

    psnr: float  # dB
    gain: float  # dB over the frame's guide alone
    light_change: float  # of the frame, from `SequenceRenderer.measure_light_change`

    @property
    def max_light_change(self) -> float:
        """The light change up to which the test's result also holds for another frame."""
        guide_squared_error = 10 ** (-(self.psnr - self.gain) / 10)
        return self.light_change + LIGHT_CHANGE_TOLERANCE * guide_squared_error


class LevelChoice(NamedTuple):
    level: SamplingLevel
    reason: str  # for the user
    max_light_change: float = math.inf  # above it, a frame is rendered with all samples


MATTES_CHOICE = LevelChoice(PLAIN_LEVEL, "mattes, alpha or sparks need all samples")
MIN_MATTES_GUIDE_DIVISOR = 16  # larger guides and the camera rays together cost more than Cycles


class StretchTester(Protocol):
    """Runs the Cycles renders and the network that `select_level` needs."""

    def survey_frame(self, frame_number: int) -> NoiseSurvey:
        """Estimate what Cycles' own render of `frame_number` takes."""

    def compare_with_keyframe(self, window: TemporalWindow, level: SamplingLevel) -> PredictionError:
        """Predict the frame of `window`, and compare it with that frame's own keyframe."""


def compare_prediction(
    prediction: ChwArray, guide_image: ChwArray, keyframe: ChwArray, light_change: float
) -> PredictionError:
    """Score scene-linear (4, H, W) images in sRGB, with the auto-exposure of `keyframe`."""
    images = [to_finite_tensor(image)[RGB] for image in (prediction, guide_image, keyframe)]
    exposure = compute_auto_exposure(images[-1])
    *estimates, target = (linear_to_srgb(image * exposure) for image in images)
    psnr, guide_psnr = (error_to_psnr(estimate - target) for estimate in estimates)
    return PredictionError(psnr, psnr - guide_psnr, light_change)


def select_level(
    timeline: Timeline,
    stretch: Stretch,
    max_sample_count: int,
    tester: StretchTester,
    needs_camera_rays: Callable[[], bool] = lambda: False,
) -> LevelChoice:
    """Return the level of `stretch`, whose keyframes have at most `max_sample_count` samples.

    `needs_camera_rays` returns whether the frame that was just surveyed needs a render of camera rays for its mattes.
    """
    first_frame, last_frame = stretch
    if last_frame - first_frame < MIN_STRETCH_FRAME_COUNT:
        return LevelChoice(PLAIN_LEVEL, "a camera cut is near")
    if max_sample_count < MIN_NOISY_SAMPLE_COUNT:
        return LevelChoice(PLAIN_LEVEL, "Cycles takes few samples")
    middle_frame = (first_frame + last_frame) // 2
    survey = tester.survey_frame(middle_frame)
    is_noisy = survey.psnr < NOISY_SURVEY_PSNR
    if survey.mean_sample_count < (MIN_NOISY_SAMPLE_COUNT if is_noisy else MIN_SAMPLE_COUNT):
        return LevelChoice(PLAIN_LEVEL, "Cycles takes few samples")
    has_mattes = needs_camera_rays()
    # Camera rays cost 40% to 90% of a render, and the most with short light paths. That leaves no room for overhead.
    if has_mattes and (not is_noisy or survey.mean_sample_count < MIN_SAMPLE_COUNT):
        return MATTES_CHOICE
    if not is_noisy and survey.final_psnr >= CLEAN_FINAL_PSNR:
        return LevelChoice(CLEAN_LEVEL, "the scene has little noise")

    without_keyframes = replace(timeline, keyframe_interval=0)
    middle_window, last_window = map(without_keyframes.get_window, (middle_frame, last_frame))
    # Adaptive sampling cannot stop before its first check, so a guide may have more than its share of the samples.
    min_guide_samples = min(max(max_sample_count // TEST_LEVEL.guide_divisor, MIN_GUIDE_SAMPLES), SAMPLE_STEP)
    guide_excess = max(min_guide_samples * TEST_LEVEL.guide_divisor / survey.mean_sample_count, 1)

    def get_gain(error: PredictionError) -> float:
        allowance = INVISIBLE_ERROR_ALLOWANCE if error.psnr >= INVISIBLE_ERROR_PSNR else 0
        return error.gain + GAIN_PER_DOUBLING * math.log2(guide_excess) + allowance

    error = tester.compare_with_keyframe(replace(last_window, previous_keyframe=first_frame), TEST_LEVEL)
    if get_gain(error) >= MIN_ONE_SIDED_GAIN:
        return LevelChoice(TEST_LEVEL, "the image changes slowly", error.max_light_change)
    middle_window = replace(middle_window, previous_keyframe=first_frame, next_keyframe=last_frame)
    error = tester.compare_with_keyframe(middle_window, TEST_LEVEL)
    for min_gain, level in LEVELS_BY_MIN_GAIN.items():
        if get_gain(error) >= min_gain:
            if has_mattes and level.guide_divisor < MIN_MATTES_GUIDE_DIVISOR:
                return MATTES_CHOICE
            return LevelChoice(level, "fewer samples would not match Cycles", error.max_light_change)
    return LevelChoice(PLAIN_LEVEL, "the image changes too fast")
