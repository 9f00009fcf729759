"""Estimation of the remaining render time of a sequence, and of the time that it has saved."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Literal

from ..common.render_request import RenderPurpose
from .sampling_level import STRETCH_FRAME_COUNT

# A Cycles render, the network pass that finishes a frame, a test of a sampling level, or the check of one frame.
StepType = RenderPurpose | Literal["frame", "test", "check"]

MAX_COUNTED_FRAMES = 256  # the steps of a longer range are extrapolated


class EtaEstimator:
    """Times the steps of a sequence, and estimates the rest.

    It counts steps of each type instead of frames, because one frame may need a keyframe and the next no Cycles render.
    """

    def __init__(self) -> None:
        self._remaining_counts: dict[StepType, float] = {}
        self._completed_counts: Counter[StepType] = Counter()
        self._total_seconds: dict[StepType, float] = defaultdict(float)
        self._full_render_seconds: list[float] = []
        self._keyframe_interval = 0
        self.elapsed_seconds = 0.0

    def plan_steps(
        self,
        frame_numbers: Sequence[int],
        keyframe_interval: int,
        list_renders: Callable[[int], Iterable[tuple[int, RenderPurpose]]],
    ) -> None:
        """Count the steps of the remaining `frame_numbers`. `list_renders` returns those that a frame still needs."""
        self._keyframe_interval = keyframe_interval
        counted_frames = frame_numbers[:MAX_COUNTED_FRAMES]
        renders = {render for frame_number in counted_frames for render in list_renders(frame_number)}
        counts: Counter[StepType] = Counter(purpose for _, purpose in renders)
        counts["frame"] = len(counted_frames)
        scale = len(frame_numbers) / max(len(counted_frames), 1)
        self._remaining_counts = {step_type: scale * count for step_type, count in counts.items()}

    @contextmanager
    def time_step(self, step_type: StepType) -> Iterator[None]:
        """Record the duration of the block as one completed step of `step_type`."""
        start_time = time.perf_counter()
        yield
        seconds = time.perf_counter() - start_time
        self.elapsed_seconds += seconds
        self._total_seconds[step_type] += seconds
        self._completed_counts[step_type] += 1
        if step_type in self._remaining_counts:
            self._remaining_counts[step_type] = max(self._remaining_counts[step_type] - 1, 0)

    @contextmanager
    def time_full_render(self) -> Iterator[None]:
        """Record the duration of the block, which is part of a step, as that of a frame in Cycles."""
        start_time = time.perf_counter()
        yield
        self._full_render_seconds.append(time.perf_counter() - start_time)

    def forget_steps(self, step_type: StepType) -> None:
        """Drop the recorded durations of `step_type`, whose next steps have another cost."""
        self._total_seconds[step_type] = self._completed_counts[step_type] = 0

    def get_mean_seconds(self, step_type: StepType) -> float:
        """Return the mean duration of the completed steps of `step_type`, or 0 if there are none."""
        return self._total_seconds[step_type] / max(self._completed_counts[step_type], 1)

    def estimate_remaining_seconds(self) -> float | None:
        """Return the remaining time, or None until each planned type of Cycles render has been timed."""
        counts = dict(self._remaining_counts)  # a copy, because the UI thread calls this during the render
        if not counts or any(not self._completed_counts[step_type] for step_type in counts.keys() - {"frame"}):
            return None
        return sum(count * self.get_mean_seconds(step_type) for step_type, count in counts.items())

    def estimate_frame_seconds(self) -> float:
        """Return the mean time of a frame in a long sequence, with its share of the keyframes and the tests."""
        interval = self._keyframe_interval
        keyframe_seconds = (self.cycles_frame_seconds or 0) / interval if interval else 0
        test_seconds = self._total_seconds["test"] / max(self.frame_count, STRETCH_FRAME_COUNT)
        step_types: tuple[StepType, ...] = ("guide", "check", "frame")
        return sum(map(self.get_mean_seconds, step_types)) + keyframe_seconds + test_seconds

    @property
    def cycles_frame_seconds(self) -> float | None:
        """The time that Cycles takes for one frame, or None if no frame has been rendered with all samples."""
        return sum(self._full_render_seconds) / len(self._full_render_seconds) if self._full_render_seconds else None

    @property
    def frame_count(self) -> int:
        return self._completed_counts["frame"]


def format_duration(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def format_remaining_time(estimators: Iterable[EtaEstimator]) -> str:
    """Format the sum of the available estimates, such as "0:03:20 left". Return "" if there are none."""
    estimates = [seconds for estimator in estimators if (seconds := estimator.estimate_remaining_seconds()) is not None]
    return f"{format_duration(sum(estimates))} left" if estimates else ""


def format_time_saved(estimators: Collection[EtaEstimator]) -> str:
    """Compare the time so far with that of Cycles for the same frames. Return "" if the latter is not known."""
    if not estimators or any(estimator.cycles_frame_seconds is None for estimator in estimators):
        return ""
    cycles_seconds = sum((estimator.cycles_frame_seconds or 0) * estimator.frame_count for estimator in estimators)
    saved_seconds = cycles_seconds - sum(estimator.elapsed_seconds for estimator in estimators)
    saved_time = f"about {format_duration(saved_seconds)}" if saved_seconds > 0 else "none"
    return f"Time saved: {saved_time}, of {format_duration(cycles_seconds)} in Cycles"
