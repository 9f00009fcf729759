"""The choice of a sampling level from a stretch's measurements."""

from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.common.render_request import AdaptiveSampling
from renderflow.core.render.level_selection import PredictionError, Stretch, select_level
from renderflow.core.render.noise_survey import NoiseSurvey, survey_noise
from renderflow.core.render.sampling_level import PLAIN_LEVEL, SamplingLevel
from renderflow.core.render.timeline import Timeline

deterministic = settings(max_examples=200, deadline=None, derandomize=True)


@dataclass
class FixedTester:
    mean_sample_count: float = 256
    survey_psnr: float = 15
    one_sided_gain: float = 0
    two_sided_gain: float = 6
    psnr: float = 40
    windows: list = field(default_factory=list)

    def survey_frame(self, frame_number):
        return NoiseSurvey(self.mean_sample_count, self.survey_psnr)

    def compare_with_keyframe(self, window, level):
        self.windows.append(window)
        gain = self.one_sided_gain if window.next_keyframe is None else self.two_sided_gain
        return PredictionError(self.psnr, gain, light_change=0)


def get_sample_fraction(level):
    return 1 / level.guide_divisor + (1 / level.keyframe_interval if level.keyframe_interval else 0)


def select_first_level(tester):
    return select_level(Timeline(0), Stretch(0, 16), 256, tester).level


@pytest.mark.parametrize(
    ("measurements", "expected", "test_count"),
    [
        ({"mean_sample_count": 50}, PLAIN_LEVEL, 0),
        ({"mean_sample_count": 100, "survey_psnr": 28}, PLAIN_LEVEL, 0),
        ({"survey_psnr": 35}, SamplingLevel(2, 0), 0),
        ({"one_sided_gain": 6}, SamplingLevel(16, 16), 1),
        ({}, SamplingLevel(16, 8), 2),
        ({"two_sided_gain": 4.5}, SamplingLevel(8, 8), 2),
        ({"two_sided_gain": 4.5, "psnr": 48}, SamplingLevel(16, 8), 2),
        ({"two_sided_gain": 4.5, "mean_sample_count": 128}, SamplingLevel(16, 8), 2),
        ({"two_sided_gain": 1}, PLAIN_LEVEL, 2),
        ({"two_sided_gain": float("nan")}, PLAIN_LEVEL, 2),
    ],
)
def test_level_follows_the_measurements(measurements, expected, test_count):
    tester = FixedTester(**measurements)
    assert select_first_level(tester) == expected
    assert len(tester.windows) == test_count


@pytest.mark.parametrize(
    ("measurements", "expected"),
    [
        ({}, SamplingLevel(16, 8)),
        ({"survey_psnr": 35}, PLAIN_LEVEL),
        ({"two_sided_gain": 4.5}, PLAIN_LEVEL),
        ({"mean_sample_count": 100}, PLAIN_LEVEL),
    ],
)
def test_camera_rays_are_affordable_only_in_a_noisy_scene_with_small_guides(measurements, expected):
    choice = select_level(Timeline(0), Stretch(0, 16), 256, FixedTester(**measurements), needs_camera_rays=lambda: True)
    assert choice.level == expected


@deterministic
@given(st.floats(-5, 12), st.floats(0, 5))
def test_smaller_error_never_costs_more_samples(gain, improvement):
    worse, better = (select_first_level(FixedTester(two_sided_gain=value)) for value in (gain, gain + improvement))
    assert get_sample_fraction(better) <= get_sample_fraction(worse)


@deterministic
@given(st.frozensets(st.integers(-40, 40), max_size=4), st.integers(-40, 40))
def test_stretch_and_its_tests_stay_within_the_shot(camera_cuts, frame_number):
    timeline, tester = Timeline(0, camera_cuts=camera_cuts), FixedTester()
    stretch = Stretch.find(timeline, frame_number)
    assert stretch.first_frame <= frame_number <= stretch.last_frame
    assert all(Stretch.find(timeline, number) == stretch for number in range(stretch[0] + 1, stretch[1] + 1))
    select_level(timeline, stretch, 256, tester)
    shot_start, shot_end = timeline.get_shot(frame_number)
    for window in tester.windows:
        assert shot_start <= window.frame_range[0] <= window.frame_range[-1] <= shot_end
        assert window.frame_number not in window.keyframes


def test_survey_extrapolates_the_noise():
    clean = np.full((4, 32, 32), 0.18, np.float32)
    noise = np.random.default_rng(0).standard_normal(clean.shape, np.float32)
    adaptive, fixed = (AdaptiveSampling(0.01, 64, 4096, is_enabled) for is_enabled in (True, False))
    assert survey_noise(clean, clean, adaptive).mean_sample_count == 64
    low, high = (survey_noise(clean + deviation * noise, clean, adaptive) for deviation in (0.03, 0.06))
    assert high.mean_sample_count == pytest.approx(4 * low.mean_sample_count, rel=0.2)
    low, high = (survey_noise(clean + deviation * noise, clean, fixed) for deviation in (0.01, 0.02))
    assert low.mean_sample_count == 4096
    assert low.final_psnr - high.final_psnr == pytest.approx(6, abs=0.1)
