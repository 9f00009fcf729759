"""Supply the Cycles renders from which `core.render.level_selection` chooses each stretch's sampling level."""

from dataclasses import dataclass
from functools import partial

from ...capture.frame import capture_image
from ...capture.session import NOISY_PASS, get_adaptive_sampling
from ...core.common.render_request import RenderRequest, compute_render_seed
from ...core.render.level_selection import LevelChoice, PredictionError, Stretch, compare_prediction, select_level
from ...core.render.noise_survey import SURVEY_SAMPLE_COUNT, NoiseSurvey, survey_noise
from ...core.render.progress import EtaEstimator
from ...core.render.sampling_level import PLAIN_LEVEL, SamplingLevel
from ...core.render.timeline import TemporalWindow, Timeline
from .mattes import needs_camera_rays
from .planning import get_keyframe_request
from .window_renders import CaptureContext, WindowRenders


class LevelPlanner:
    """Measures each stretch of one view layer, at the first of its frames that is rendered."""

    def __init__(self, timeline: Timeline, renders: WindowRenders, eta_estimator: EtaEstimator) -> None:
        self._timeline, self._renders, self._eta_estimator = timeline, renders, eta_estimator
        self._stretch: Stretch | None = None
        self.choice = LevelChoice(PLAIN_LEVEL, "")  # for the latest stretch

    def get_level(self, context: CaptureContext) -> SamplingLevel:
        """Return the level of the current frame. The caller must return the session to that frame."""
        stretch = Stretch.find(self._timeline, context.current_frame)
        if stretch != self._stretch:
            tester = _CyclesTester(context, self._renders, self._eta_estimator)
            max_sample_count = get_keyframe_request(context.session).sample_count
            has_mattes = partial(needs_camera_rays, context.session, self._renders.motion)
            self.choice = select_level(self._timeline, stretch, max_sample_count, tester, has_mattes)
            self._stretch = stretch
        is_marked = context.current_frame in self._timeline.marked_keyframes
        return PLAIN_LEVEL if is_marked and not self.choice.level.keyframe_interval else self.choice.level

    def has_untested_light(self, window: TemporalWindow) -> bool:
        """Return whether the light of the current frame, whose `window` is captured, changes more than in the test."""
        is_unblended_keyframe = window.frame_number in window.keyframes and not window.blend_keyframe
        if not window.keyframes or is_unblended_keyframe:
            return False
        with self._eta_estimator.time_step("check"):
            return self._renders.renderer.measure_light_change(window) > self.choice.max_light_change


@dataclass(frozen=True)
class _CyclesTester:
    """The `StretchTester` of a render. Its guides and keyframes stay in `renders`, for the frames to use."""

    context: CaptureContext
    renders: WindowRenders
    eta_estimator: EtaEstimator

    def survey_frame(self, frame_number: int) -> NoiseSurvey:
        session = self.context.session
        self.context.report_status(f"Measuring frame {frame_number}")
        with self.eta_estimator.time_step("test"):
            session.set_frame(frame_number)
            session.request_pass(NOISY_PASS, "RGBA")
            seed = compute_render_seed(session.scene.cycles.seed, frame_number, "survey")
            denoised = capture_image(session, RenderRequest("survey", SURVEY_SAMPLE_COUNT, seed, denoise=True))
            sampling = get_adaptive_sampling(session.scene, get_keyframe_request(session).sample_count)
            return survey_noise(session.read_noisy_image(), denoised, sampling)

    def compare_with_keyframe(self, window: TemporalWindow, level: SamplingLevel) -> PredictionError:
        frame_number, renderer = window.frame_number, self.renders.renderer
        keyframe_window = TemporalWindow(frame_number, range(frame_number, frame_number + 1), frame_number)
        self.renders.capture_windows(self.context, [window, keyframe_window], level)
        with self.eta_estimator.time_step("test"):
            guide_image, keyframe = (
                renderer.get_image(frame_number, "guide"),
                renderer.get_image(frame_number, "keyframe"),
            )
            return compare_prediction(
                renderer.render(window), guide_image, keyframe, renderer.measure_light_change(window)
            )
