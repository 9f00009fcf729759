"""The temporal history of one viewport: a keyframe and a guide, both rendered by Cycles. Edits keep it."""

from dataclasses import dataclass, field
from functools import lru_cache, partial

import torch

from .frame import CyclesViewportImage, ViewportFrame, ViewportResult
from .gbuffers import hwc_to_tensor, unpack_gbuffers
from .relighting import Prediction, predict_image
from .shading import DeferredShader
from .warping import HistoryBuffer, accumulate_samples, build_guide_buffer, downsample_buffer

CACHED_GBUFFERS_COUNT = 2  # Cycles' image is usually of the current frame or the last one
CACHED_PREDICTION_COUNT = 3  # of those two, and of the guide's frame


@dataclass
class ViewportKeyframe:
    """A converged result, which later views reproject and later revisions relight."""

    result: ViewportResult
    radiance: HistoryBuffer
    correction: HistoryBuffer
    _downsampled: dict[int, HistoryBuffer] = field(default_factory=dict)  # by the `id` of one of the two

    def resize_buffer(self, buffer: HistoryBuffer, size: tuple[int, int]) -> HistoryBuffer:
        """Return `radiance` or `correction` at a (height, width) of at most `size`. The last copy is cached."""
        if size[0] >= self.result.frame.size[0]:
            return buffer
        if id(buffer) not in self._downsampled or self._downsampled[id(buffer)].depth.shape[1:] != size:
            self._downsampled[id(buffer)] = downsample_buffer(buffer, size)
        return self._downsampled[id(buffer)]


class ViewportHistory:
    """The radiance that is known, from this view and scene revision or from earlier ones. It stays on `device`."""

    def __init__(self, frame: ViewportFrame, device: torch.device) -> None:
        self.shader = DeferredShader(frame.lighting, device)
        self.keyframe: ViewportKeyframe | None = None
        self.pending_keyframe: ViewportKeyframe | None = None  # becomes `keyframe` when the view or the scene changes
        self.guide: HistoryBuffer | None = None
        self.get_gbuffers = lru_cache(CACHED_GBUFFERS_COUNT)(partial(unpack_gbuffers, device=device))
        self._predictions: dict[ViewportFrame, Prediction] = {}
        self.guide_image: CyclesViewportImage | None = None  # the latest, whose frame `guide` shows
        self._previous_guide: HistoryBuffer | None = None  # of the view before that of `guide`

    def advance_to(self, frame: ViewportFrame) -> None:
        """Promote the pending keyframe, and drop the guides, if `frame` shows another view or revision than it."""
        self.shader.set_lighting(frame.lighting)
        if self.pending_keyframe and not _is_same_state(self.pending_keyframe.result.frame, frame):
            self.keyframe, self.pending_keyframe = self.pending_keyframe, None
            self.guide_image = self.guide = self._previous_guide = None
            self._predictions.clear()

    def is_edited(self, frame: ViewportFrame) -> bool:
        """Return whether the keyframe or the guide is of another revision than `frame`."""
        buffers = self.keyframe and self.keyframe.radiance, self.guide
        return any(buffer and buffer.lighting is not frame.lighting for buffer in buffers)

    def get_matching_image(self, frame: ViewportFrame) -> CyclesViewportImage | None:
        """Return the latest Cycles image if it has the camera and the revision of `frame`."""
        image = self.guide_image
        return image if image and _is_same_state(image.frame, frame) else None

    def predict(self, frame: ViewportFrame) -> Prediction:
        """Return the keyframe, relit for `frame`."""
        if not (prediction := self._predictions.pop(frame, None)):
            source = None
            if keyframe := self.keyframe:
                source = keyframe.result.frame, keyframe.resize_buffer(keyframe.correction, frame.size)
            prediction = predict_image(frame, self.get_gbuffers(frame), source)
        self._predictions = dict([*self._predictions.items(), (frame, prediction)][-CACHED_PREDICTION_COUNT:])
        return prediction

    def add_cycles_image(self, image: CyclesViewportImage) -> None:
        """Update the guide with `image`.

        A later image of the same view contains the samples of the earlier ones, and replaces them. The guide of the
        previous view is accumulated until the image converges. That of the previous revision is not, since Cycles
        repeats its noise after an edit.
        """
        if self.keyframe and image.frame is self.keyframe.result.frame:
            return
        gbuffers = self.get_gbuffers(image.frame)
        radiance = hwc_to_tensor(image.pixels, gbuffers.depth.device)
        guide = build_guide_buffer(radiance, image.samples_per_pixel, gbuffers)
        is_new_view = self.guide is not None and self.guide.camera != guide.camera
        previous_guide = self.guide if is_new_view else self._previous_guide
        if previous_guide and previous_guide.lighting is not guide.lighting:
            previous_guide = None
        if previous_guide and not image.is_converged:
            guide = accumulate_samples(guide, previous_guide, gbuffers)
        self.guide, self._previous_guide, self.guide_image = guide, previous_guide, image


def _is_same_state(frame: ViewportFrame, other: ViewportFrame) -> bool:
    return frame.camera == other.camera and frame.lighting is other.lighting
