"""How a part of a sequence divides its samples between guides and keyframes."""

from dataclasses import dataclass, replace

from ..common.render_request import GUIDE_SAMPLE_DIVISOR
from .timeline import Timeline

STRETCH_FRAME_COUNT = 16  # a level is measured for frames 1 to 16, for 17 to 32, and so on


@dataclass(frozen=True)
class SamplingLevel:
    """The guides' share of the samples, and the spacing of the keyframes."""

    guide_divisor: int  # a keyframe's samples / an automatic guide's
    keyframe_interval: int  # in frames; 0 disables keyframes
    is_plain: bool = False  # each frame is Cycles' own denoised image, and depends on no other frame
    scales_limits: bool = True  # `guide_divisor` also applies to the scene's noise threshold and time limit

    def apply(self, timeline: Timeline) -> Timeline:
        """Return `timeline` with this level's keyframes and neighbors."""
        return replace(timeline, keyframe_interval=self.keyframe_interval, has_neighbors=not self.is_plain)

    def format_summary(self) -> str:
        """Describe the level for the user, assuming automatic guides."""
        if self.is_plain:
            return "Plain Cycles frames"
        samples = "All samples" if self.guide_divisor == 1 else f"1/{self.guide_divisor} of the samples"
        return f"{samples}, a full frame every {self.keyframe_interval}" if self.keyframe_interval else samples


PLAIN_LEVEL = SamplingLevel(1, 0, is_plain=True)
DEFAULT_LEVEL = SamplingLevel(GUIDE_SAMPLE_DIVISOR, 8)  # supplies what the user's own settings leave open
# By the value of `scene.renderflow.preset`. The remaining preset measures its level.
PRESET_LEVELS = {"DRAFT": SamplingLevel(16, 16), "BEST": SamplingLevel(1, 0)}
