"""The placement of keyframes, and the frames that each output frame depends on.

Both are functions of absolute frame numbers, so a frame's image does not depend on the rendered range.
"""

from dataclasses import dataclass

from ...limits import MAX_FRAME_NUMBER
from ..common.render_request import RenderPurpose

WINDOW_FRAME_COUNT = 5  # a frame and its neighbors
WINDOW_RADIUS = WINDOW_FRAME_COUNT // 2


@dataclass(frozen=True)
class TemporalWindow:
    """A frame, its neighbors, and the nearest keyframe in each direction."""

    frame_number: int
    neighbors: range  # includes `frame_number`
    previous_keyframe: int | None = None  # equals `frame_number` on a keyframe
    next_keyframe: int | None = None
    blend_keyframe: bool = False  # the frame is a keyframe that must be temporally consistent with its neighbors

    @property
    def keyframes(self) -> list[int]:
        return [keyframe for keyframe in (self.previous_keyframe, self.next_keyframe) if keyframe is not None]

    @property
    def frame_range(self) -> range:
        """The frames whose guides are needed. Those between a neighbor and a keyframe supply only motion vectors."""
        bounds = [self.neighbors[0], self.neighbors[-1], *self.keyframes]
        return range(min(bounds), max(bounds) + 1)

    def get_required_renders(self) -> list[tuple[int, RenderPurpose]]:
        """Return the frame number and purpose of each render, in frame order. A keyframe follows its frame's guide."""
        guides: list[tuple[int, RenderPurpose]] = [(frame_number, "guide") for frame_number in self.frame_range]
        return sorted([*guides, *((frame_number, "keyframe") for frame_number in self.keyframes)])

    def get_source_frames(self) -> list[tuple[int, list[int | None]]]:
        """Return the past (-1) and the future (1), each with its nearer neighbor, farther neighbor and keyframe.

        A source that the window lacks is None.
        """

        def get_neighbor(offset: int) -> int | None:
            return self.frame_number + offset if self.frame_number + offset in self.neighbors else None

        return [
            (direction, [get_neighbor(direction), get_neighbor(2 * direction), keyframe])
            for direction, keyframe in ((-1, self.previous_keyframe), (1, self.next_keyframe))
        ]


@dataclass(frozen=True)
class Timeline:
    """The keyframe settings and camera cuts of a scene."""

    keyframe_interval: int  # in frames; 0 disables keyframes
    marked_keyframes: frozenset[int] = frozenset()  # from the user's timeline markers
    camera_cuts: frozenset[int] = frozenset()  # the first frame of each new camera
    simulation_start: int | None = None  # the first frame of an unbaked simulation, which forbids look-ahead
    has_neighbors: bool = True

    def get_shot(self, frame_number: int) -> tuple[int, int]:
        """Return the first and the last frame between the camera cuts around `frame_number`."""
        first = max((cut for cut in self.camera_cuts if cut <= frame_number), default=-MAX_FRAME_NUMBER)
        last = min((cut - 1 for cut in self.camera_cuts if cut > frame_number), default=MAX_FRAME_NUMBER)
        return first, last

    def get_window(self, frame_number: int) -> TemporalWindow:
        """Return the window of `frame_number`. It never crosses a camera cut, or starts before `simulation_start`."""
        if not self.has_neighbors:
            return TemporalWindow(frame_number, range(frame_number, frame_number + 1))
        first, last = self.get_shot(frame_number)
        can_look_ahead = self.simulation_start is None
        if self.simulation_start is not None:
            first = max(first, self.simulation_start)
        future_radius = WINDOW_RADIUS if can_look_ahead else 0
        neighbors = range(max(frame_number - WINDOW_RADIUS, first), min(frame_number + future_radius, last) + 1)
        if not self.keyframe_interval:
            return TemporalWindow(frame_number, neighbors)

        # No window crosses a cut, so the frames on both sides of a cut are keyframes.
        interval_start = frame_number - frame_number % self.keyframe_interval
        interval_end = interval_start + self.keyframe_interval
        previous_keyframe = max(interval_start, first, *(key for key in self.marked_keyframes if key <= frame_number))
        next_keyframe = min(interval_end, last, *(key for key in self.marked_keyframes if key > frame_number))
        if frame_number in (previous_keyframe, next_keyframe):
            blend_keyframe = self.keyframe_interval > 1 and frame_number not in self.marked_keyframes
            return TemporalWindow(frame_number, neighbors, frame_number, blend_keyframe=blend_keyframe)
        return TemporalWindow(frame_number, neighbors, previous_keyframe, next_keyframe if can_look_ahead else None)
