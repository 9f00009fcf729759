"""Keyframe placement and temporal windows."""

from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.render.timeline import WINDOW_FRAME_COUNT, TemporalWindow, Timeline

frame_numbers = st.integers(-40, 40)
frame_sets = st.frozensets(frame_numbers, max_size=4)
keyframe_intervals = st.integers(0, 16)
timelines = st.builds(Timeline, keyframe_intervals, frame_sets, frame_sets)
deterministic = settings(max_examples=200, deadline=None, derandomize=True)

MARKED_TIMELINE = Timeline(8, marked_keyframes=frozenset({13}))


def test_keyframes_are_at_interval_multiples_and_markers():
    assert MARKED_TIMELINE.get_window(1) == TemporalWindow(1, range(-1, 4), 0, 8)
    keyframes = [MARKED_TIMELINE.get_window(frame_number).keyframes for frame_number in (-3, 12, 13, 14)]
    assert keyframes == [[-8, 0], [8, 13], [13], [13, 16]]


def test_only_sparse_unmarked_keyframes_are_blended():
    assert MARKED_TIMELINE.get_window(8) == TemporalWindow(8, range(6, 11), 8, blend_keyframe=True)
    assert not MARKED_TIMELINE.get_window(13).blend_keyframe
    assert not Timeline(1).get_window(8).blend_keyframe


def test_zero_interval_disables_marked_keyframes():
    assert Timeline(0, marked_keyframes=frozenset({13})).get_window(13).keyframes == []


@deterministic
@given(timelines, frame_numbers)
def test_window_is_bounded_by_cuts_and_keyframes(timeline, frame_number):
    window = timeline.get_window(frame_number)
    assert frame_number in window.neighbors
    assert not timeline.camera_cuts & set(window.frame_range[1:])
    assert len(window.frame_range) <= max(timeline.keyframe_interval + 2, WINDOW_FRAME_COUNT)
    assert all(timeline.get_window(keyframe).keyframes == [keyframe] for keyframe in window.keyframes)


@deterministic
@given(timelines, frame_numbers)
def test_later_window_never_needs_an_evicted_frame(timeline, frame_number):
    assert timeline.get_window(frame_number + 1).frame_range[0] >= timeline.get_window(frame_number).frame_range[0]


@deterministic
@given(keyframe_intervals, frame_numbers, st.integers(0, 30))
def test_simulation_window_has_only_frames_already_simulated(keyframe_interval, start, offset):
    frame_range = Timeline(keyframe_interval, simulation_start=start).get_window(start + offset).frame_range
    assert start <= frame_range[0] <= frame_range[-1] == start + offset
