"""A scene's frames under the evaluation protocol. Cycles renders are cached, so another model scores in seconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import bpy
import torch
from torch import Tensor

from renderflow.capture.console import suppress_blender_output
from renderflow.capture.frame import capture_frame, capture_image
from renderflow.capture.headless import run_in_session
from renderflow.capture.session import CyclesSession
from renderflow.core.common.color import compute_auto_exposure, error_to_psnr, linear_to_srgb, to_finite_tensor
from renderflow.core.common.frame import Frame
from renderflow.core.common.render_request import RenderPurpose, build_guide_request, build_keyframe_request
from renderflow.core.pipeline import Pipeline
from renderflow.core.render.compact_pipeline import CompactPipeline, CompactSequenceRenderer
from renderflow.core.render.timeline import Timeline
from renderflow.exporters.exr import read_combined, write_combined
from renderflow.exporters.passes_file import read_frame, write_frame
from renderflow.models.modules.image_ops import RGB
from renderflow.training.evaluation.protocol import EvaluationProtocol, render_cycles

GUIDE_SAMPLE_COUNT = 16
KEYFRAME_SAMPLE_COUNT = 128
SCENE_SEED = 0


@dataclass
class ScoredSequence:
    """The references and each method's renders of `frame_numbers`, as (T, 4, H, W) scene-linear RGBA.

    Only one instance can be in use at a time, because Blender has one file open.
    """

    blend_path: Path
    protocol: EvaluationProtocol
    frame_numbers: Sequence[int]

    @cached_property
    def scene(self) -> bpy.types.Scene:
        with suppress_blender_output():
            return self.protocol.open_scene(self.blend_path)

    @cached_property
    def references(self) -> Tensor:
        with suppress_blender_output():
            images = [self.protocol.get_reference(self.scene, self.blend_path, number) for number in self.frame_numbers]
        return torch.stack([to_finite_tensor(image) for image in images])

    def to_display_srgb(self, images: Tensor) -> Tensor:
        """Convert `images` to (T, 3, H, W) sRGB, at the exposure of the last reference."""
        return linear_to_srgb(images[:, RGB] * compute_auto_exposure(self.references[-1, RGB]))

    def compute_errors(self, images: Tensor) -> Tensor:
        """Return `images` - references as (T, 3, H, W) sRGB."""
        return self.to_display_srgb(images) - self.to_display_srgb(self.references)

    def compute_psnr(self, images: Tensor) -> float:
        return error_to_psnr(self.compute_errors(images))

    def render_with_cycles(self, sample_count: int) -> Tensor:
        """Render with Cycles + OIDN. The seed is the frame number or, for a locked camera, Cycles' fixed default."""
        images = []
        for frame_number in self.frame_numbers:
            path = self.protocol.get_cache_path(self.blend_path, f"cycles{sample_count}-{frame_number:04}")
            if not path.exists():
                seed = 0 if self.protocol.is_camera_locked else frame_number
                with suppress_blender_output():
                    write_combined(path, render_cycles(self.scene, frame_number, sample_count, seed))
            images.append(to_finite_tensor(read_combined(path)))
        return torch.stack(images)

    def render_with_renderflow(
        self,
        pipeline: Pipeline,
        keyframe_interval: int,
        guide_sample_count: int = GUIDE_SAMPLE_COUNT,
        *,
        use_raw_guides: bool = False,
    ) -> Tensor:
        """Render with RenderFlow, and cache the guides and keyframes that it needs."""
        renderer = self.build_renderer(pipeline, keyframe_interval, guide_sample_count, use_raw_guides=use_raw_guides)
        windows = map(Timeline(keyframe_interval).get_window, self.frame_numbers)
        return torch.stack([to_finite_tensor(renderer.render(window)) for window in windows])

    def build_renderer(
        self, pipeline: Pipeline, keyframe_interval: int, guide_sample_count: int, *, use_raw_guides: bool = False
    ) -> CompactSequenceRenderer:
        """Return a sequence renderer that holds every guide and keyframe that `frame_numbers` need."""
        if not isinstance(pipeline.backend, CompactPipeline):
            raise SystemExit(f"--model must be a `compact` checkpoint, got {pipeline.checkpoint}")
        windows = map(Timeline(keyframe_interval).get_window, self.frame_numbers)
        renders = sorted({render for window in windows for render in window.get_required_renders()})
        if uncached := [render for render in renders if not self._get_cache_path(*render, guide_sample_count).exists()]:
            with suppress_blender_output():
                run_in_session(self.scene, lambda session: self._fill_cache(session, uncached, guide_sample_count))
        renderer = CompactSequenceRenderer(pipeline.backend)
        for frame_number, purpose in renders:
            path = self._get_cache_path(frame_number, purpose, guide_sample_count)
            if purpose == "keyframe":
                renderer.add_keyframe_image(frame_number, read_combined(path))
            else:
                frame = read_frame(path)
                renderer.add_guide(frame_number, frame.drop_denoised_guide() if use_raw_guides else frame)
        return renderer

    def load_denoised_guides(self) -> Tensor:
        """Read the guides that `render_with_renderflow` cached."""
        images = []
        for frame in map(self._load_frame, self.frame_numbers):
            assert frame.guide is not None
            color, alpha = to_finite_tensor(frame.guide.denoised_or_raw), to_finite_tensor(frame.gbuffers.alpha)
            images.append(torch.cat([color, alpha]))
        return torch.stack(images)

    def load_motion(self, frame_number: int) -> Tensor:
        """Read the (4, H, W) motion vectors of a frame that `render_with_renderflow` cached."""
        motion = self._load_frame(frame_number).gbuffers.motion
        assert motion is not None
        return to_finite_tensor(motion)

    def _load_frame(self, frame_number: int) -> Frame:
        return read_frame(self._get_cache_path(frame_number, "guide", GUIDE_SAMPLE_COUNT))

    def _get_cache_path(self, frame_number: int, purpose: RenderPurpose, guide_sample_count: int) -> Path:
        sample_count = KEYFRAME_SAMPLE_COUNT if purpose == "keyframe" else guide_sample_count
        return self.protocol.get_cache_path(self.blend_path, f"{purpose}{sample_count}-{frame_number:04}")

    def _fill_cache(
        self, session: CyclesSession, renders: list[tuple[int, RenderPurpose]], guide_sample_count: int
    ) -> None:
        """Render each (frame number, purpose) of `renders` with Cycles, and write it to the cache."""
        for frame_number, purpose in renders:
            session.set_frame(frame_number)
            path = self._get_cache_path(frame_number, purpose, guide_sample_count)
            if purpose == "keyframe":
                request = build_keyframe_request(KEYFRAME_SAMPLE_COUNT, SCENE_SEED, frame_number)
                write_combined(path, capture_image(session, request))
            else:
                request = build_guide_request(guide_sample_count, SCENE_SEED, frame_number, denoise=True)
                write_frame(path, capture_frame(session, request, with_world=guide_sample_count == 0, with_motion=True))
