"""Estimation of the remaining render time."""

from renderflow.core.render.progress import EtaEstimator, format_remaining_time, format_time_saved
from renderflow.core.render.timeline import Timeline


def test_remaining_time_counts_each_step_type(monkeypatch):
    timestamps = iter([0, 2, 0, 30, 0, 1])  # a guide takes 2 s, a keyframe 30 s and the network 1 s
    monkeypatch.setattr("renderflow.core.render.progress.time.perf_counter", lambda: next(timestamps))
    estimator = EtaEstimator()
    # Guides -1 to 18; keyframes 0, 8 and 16.
    estimator.plan_steps(range(1, 17), 8, lambda number: Timeline(8).get_window(number).get_required_renders())
    for step_type in ("guide", "keyframe", "frame"):
        # There is no estimate until both types of Cycles render have been timed.
        assert (format_remaining_time([estimator]) == "") == (step_type != "frame")
        with estimator.time_step(step_type):
            pass
    assert estimator.estimate_remaining_seconds() == 19 * 2 + 2 * 30 + 15
    assert format_remaining_time([estimator, estimator]) == "0:03:46 left"


def test_time_saved_compares_all_steps_with_full_renders(monkeypatch):
    timestamps = iter([0, 0, 60, 60] + [0, 5] * 8)  # a keyframe of 60 s, and eight frames of 5 s
    monkeypatch.setattr("renderflow.core.render.progress.time.perf_counter", lambda: next(timestamps))
    estimator = EtaEstimator()
    assert format_time_saved([estimator]) == ""
    with estimator.time_step("keyframe"), estimator.time_full_render():
        pass
    for index in range(8):
        with estimator.time_step("frame"):
            pass
        if index == 0:
            assert format_time_saved([estimator]) == "Time saved: none, of 0:01:00 in Cycles"
    assert format_time_saved([estimator]) == "Time saved: about 0:06:20, of 0:08:00 in Cycles"
