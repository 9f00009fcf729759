"""Run a Cycles session that renders into the result of another render engine.

All settings are changed on the evaluated copies in the render depsgraph, never on the user's data.
"""

import math
import threading
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import bpy

import _cycles
from cycles import engine as cycles_engine

from ..core.common.frame import ChwArray
from ..core.common.render_request import AdaptiveSampling
from ..errors import RenderFlowError
from ..limits import MAX_DIMENSION
from .blend_files import read_pixel_buffer
from .cycles_interface import require_cycles
from .devices import should_denoise_on_gpu
from .overrides import override_properties
from .result_passes import remove_result_passes

NOISY_PASS = "Noisy Image"
CORRECTION_PASS = "Correction"
CUSTOM_PASS_PREFIXES = ("RenderFlow ", CORRECTION_PASS)  # of the passes that RenderFlow defines
HAS_DENOISER: bool = _cycles.with_openimagedenoise
MIN_AUTOMATIC_THRESHOLD = 0.001  # Cycles' lower bound for a noise threshold of 0

_session_lock = threading.Lock()  # the UI thread must not draw a session while the render thread replaces it


class RenderCancelledError(Exception):
    """The user canceled the render, usually with Esc."""


def get_adaptive_sampling(scene: bpy.types.Scene, sample_count: int) -> AdaptiveSampling:
    """Return the limits within which Cycles samples a pixel of a render with at most `sample_count` samples."""
    threshold = scene.cycles.adaptive_threshold or max(MIN_AUTOMATIC_THRESHOLD, 1 / sample_count)
    min_sample_count = scene.cycles.adaptive_min_samples or math.ceil(16 / threshold**0.3)
    return AdaptiveSampling(threshold, min_sample_count, sample_count, scene.cycles.use_adaptive_sampling)


def compute_sampling_limits(
    scene: bpy.types.Scene, sample_budget_scale: float, sample_count: int, pattern_sample_count: int
) -> dict[str, Any]:
    """Return the `scene.cycles` settings that stop a render early, for `sample_budget_scale` times the samples.

    The render takes `sample_count` samples of a pattern of `pattern_sample_count`.
    """
    full_budget = get_adaptive_sampling(scene, round(sample_count / sample_budget_scale))
    threshold = full_budget.threshold / math.sqrt(sample_budget_scale)  # noise ~ 1 / sqrt(samples)
    return {
        # For a subset, Cycles divides the threshold by this factor.
        "adaptive_threshold": threshold * math.sqrt(pattern_sample_count / sample_count),
        # Cycles' automatic minimum hardly falls with the threshold, so it would leave a guide 60% of the samples.
        "adaptive_min_samples": math.ceil(full_budget.min_sample_count * sample_budget_scale),
        "time_limit": scene.cycles.time_limit * sample_budget_scale,
    }


class CyclesEngineMixin:
    """Mixin for a `RenderEngine` that hosts a Cycles session. Subclassing `CyclesRender` would break Cycles itself."""

    bl_use_shading_nodes_custom = False
    bl_use_exclude_layers = True
    bl_use_custom_freestyle = True
    is_rendering_image = False  # False during the auxiliary renders of the world and of motion vectors
    session = None  # `cycles.engine` stores its native session handle in this attribute
    max_sample_count = 0  # over all renders of that native session
    has_vector_pass = False  # in the latest render of that native session
    holds_cpu_denoiser = False  # whether that render was denoised on the CPU

    def __del__(self) -> None:
        with suppress(ReferenceError, AttributeError):  # Blender may already have freed the engine
            if self.session:
                cycles_engine.free(self)

    def draw(self, context: bpy.types.Context, depsgraph: bpy.types.Depsgraph) -> None:
        """Draw Cycles' progressive result in the Image Editor."""
        if self.is_rendering_image and _session_lock.acquire(blocking=False):
            try:
                cycles_engine.draw(self, depsgraph, context.space_data)
            finally:
                _session_lock.release()

    def render_frame_finish(self) -> None:
        if self.session:
            cycles_engine.render_frame_finish(self)

    def update_render_passes(self, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> None:
        """Register the passes that Cycles would register for `view_layer`."""
        for name, channels, socket_type in cycles_engine.list_render_passes(scene, view_layer):
            # Without denoising, the noisy pass would corrupt Combined and the shadow catchers.
            if name != NOISY_PASS or self.will_denoise(scene, view_layer):
                self.register_pass(scene, view_layer, name, len(channels), channels, socket_type)  # type: ignore[attr-defined]

    def will_denoise(self, scene: bpy.types.Scene, view_layer: bpy.types.ViewLayer) -> bool:
        """Return whether Cycles will denoise `view_layer`. An engine that denoises overrides this."""
        return False


def run_cycles(engine: bpy.types.RenderEngine, depsgraph: bpy.types.Depsgraph) -> None:
    """Render `depsgraph` into the result of `engine`, and create the native Cycles session if there is none."""
    with _session_lock:
        if not engine.session:
            cycles_engine.create(engine, bpy.data)
        cycles_engine.reset(engine, bpy.data, depsgraph)
    cycles_engine.render(engine, depsgraph)


class CyclesSession:
    """Renders one view layer with Cycles, any number of times, during one call of `RenderEngine.render`."""

    def __init__(self, engine: bpy.types.RenderEngine, depsgraph: bpy.types.Depsgraph) -> None:
        self.engine, self.depsgraph = engine, depsgraph
        # A render with fewer samples is a subset of a pattern of this many, so that Cycles does not restart.
        self.pattern_sample_count = 0
        self.layer_name: str = depsgraph.view_layer.name
        self.width: int = engine.get_result().resolution_x  # of the render border, if there is one
        self.height: int = engine.get_result().resolution_y
        # Not `scene.render`: a scene that is rendered for another scene's compositor takes that scene's resolution.
        self.render_settings = engine.path_resolve("render")
        require_cycles(self.scene)
        if max(self.width, self.height) > MAX_DIMENSION:
            raise RenderFlowError(
                f"resolution {self.width}x{self.height} is over the limit of {MAX_DIMENSION} pixels per dimension"
            )
        if self.render_settings.use_multiview:
            raise RenderFlowError("stereoscopy is not supported: disable it in the Output properties")
        if not self.render_settings.use_persistent_data:  # Cycles would free the depsgraph, and the next render crash
            raise RenderFlowError(
                f"scene {self.scene.name!r} is rendered as part of another scene: enable Persistent Data in both"
            )

    @property
    def scene(self) -> bpy.types.Scene:
        """The evaluated scene."""
        return self.depsgraph.scene_eval

    @property
    def camera(self) -> bpy.types.Object:
        """The evaluated camera of the render."""
        return self.engine.camera_override

    @property
    def border(self) -> tuple[float, float, float, float]:
        """The left, right, bottom and top edges of the rendered region, as fractions of the full frame."""
        settings = self.render_settings
        if not settings.use_border:
            return 0.0, 1.0, 0.0, 1.0
        return settings.border_min_x, settings.border_max_x, settings.border_min_y, settings.border_max_y

    @property
    def _passes(self) -> Any:
        return self.engine.get_result().layers[self.layer_name].passes

    @property
    def _noisy_pass_name(self) -> str:
        """Once the result has the noisy pass, Cycles fills Combined only when it denoises."""
        return NOISY_PASS if self.has_pass(NOISY_PASS) else "Combined"

    def set_frame(self, frame_number: int) -> None:
        """Evaluate the scene at `frame_number`. The user's scene follows, so the caller must restore its frame."""
        if frame_number != self.scene.frame_current:
            self.engine.frame_set(frame_number, 0)

    def add_metadata(self, key: str, value: str) -> None:
        """Add a field to the metadata that Blender saves with the frame."""
        self.engine.get_result().stamp_data_add_field(key, value)

    def has_pass(self, name: str) -> bool:
        return name in self._passes

    def request_pass(self, name: str, channels: str) -> None:
        """Add a pass to the result. Cycles fills every pass whose name it knows, even if the view layer disables it."""
        if not self.has_pass(name):
            self.engine.add_pass(name, len(channels), channels, layer=self.layer_name)

    def remove_passes(self, names: Collection[str]) -> None:
        """Remove those of the passes `names` that the result has, and free their memory."""
        with _session_lock:
            remove_result_passes(self.engine, self.layer_name, names)

    def render_samples(
        self,
        sample_count: int,
        seed: int,
        *,
        denoise: bool,
        sample_budget_scale: float = 1.0,
        first_sample_only: bool = False,
        allow_stale_sample_pattern: bool = False,
    ) -> None:
        """Render the current frame with `sample_count` samples into the result's passes.

        `sample_budget_scale` scales the scene's adaptive sampling and time limits. `first_sample_only` stops after
        the first of the samples. `allow_stale_sample_pattern` avoids a restart, but lets the noise depend on earlier
        renders. Raise `RenderCancelledError` if the user cancels, and `RenderFlowError` if Cycles fails.
        """
        pattern_sample_count = max(sample_count, self.pattern_sample_count)
        subset_length = 1 if first_sample_only else sample_count
        # A native session keeps the sample pattern of its largest render so far.
        if pattern_sample_count < self.engine.max_sample_count and not allow_stale_sample_pattern:
            self.restart()
        self.engine.max_sample_count = max(pattern_sample_count, self.engine.max_sample_count)
        self.scene.update_tag()  # if the depsgraph has no updates, Cycles does not reread the seed
        cycles_settings = {
            "samples": pattern_sample_count,
            "seed": seed,
            "use_animated_seed": False,
            "use_layer_samples": "IGNORE",
            "use_sample_subset": subset_length < pattern_sample_count,
            "sample_offset": 0,
            "sample_subset_length": subset_length,
            "use_denoising": denoise,
            "tile_size": MAX_DIMENSION,  # with several tiles, the pixels are written only when the frame finishes
            **compute_sampling_limits(self.scene, sample_budget_scale, sample_count, pattern_sample_count),
        }
        if denoise:
            cycles_settings |= {"denoiser": "OPENIMAGEDENOISE", "denoising_use_gpu": should_denoise_on_gpu(self.scene)}
        self.engine.holds_cpu_denoiser = denoise and not cycles_settings["denoising_use_gpu"]
        self._declare_custom_passes()
        image_pass = "Combined" if denoise else self._noisy_pass_name
        self._invalidate_first_pixel(image_pass)
        with (
            override_properties(lambda: self.scene.cycles, **cycles_settings),
            self._refresh_camera_motion(),
            override_properties(lambda: self.depsgraph.view_layer_eval.cycles, use_denoising=True),
        ):
            run_cycles(self.engine, self.depsgraph)
        if self.engine.test_break():
            raise RenderCancelledError
        if math.isnan(self._passes[image_pass].rect[0][0]):
            raise RenderFlowError(
                f"Cycles failed on frame {self.scene.frame_current}: its device reported an error, "
                "such as running out of memory"
            )

    def _refresh_camera_motion(self) -> AbstractContextManager[None]:
        """Return a context that changes the camera, without effect on the image, if this render adds the Vector pass.

        Cycles computes a camera's motion only when the camera changes, so a static one would get wrong vectors.
        """
        had_vector_pass, self.engine.has_vector_pass = self.engine.has_vector_pass, self.has_pass("Vector")
        if had_vector_pass or not self.engine.has_vector_pass or self.camera.type != "CAMERA":
            return nullcontext()
        distance = self.camera.data.stereo.interocular_distance + 1  # used only by stereoscopy
        return override_properties(lambda: self.camera.data.stereo, interocular_distance=distance)

    def _invalidate_first_pixel(self, pass_name: str) -> None:
        """Write NaN into one pixel. After a device error, Cycles returns normally and leaves the pass unchanged."""
        result = self.engine.begin_result(0, 0, 1, 1, layer=self.layer_name)
        render_pass = result.layers[0].passes[pass_name]
        render_pass.rect.foreach_set([math.nan] * render_pass.channels)
        self.engine.end_result(result)

    def _declare_custom_passes(self) -> None:
        """Declare RenderFlow's passes as AOVs.

        Cycles fills the AOVs that a material writes, and logs an error for each pass that it does not know.
        """
        aovs = self.depsgraph.view_layer_eval.aovs
        for name, channel_count in [(render_pass.name, render_pass.channels) for render_pass in self._passes]:
            if name.startswith(CUSTOM_PASS_PREFIXES) and name not in aovs:
                aov = aovs.add()
                aov.type = "VALUE" if channel_count == 1 else "COLOR"
                aov.name = name

    def read_pass(self, name: str) -> ChwArray:
        """Return the pass `name` of the latest render as a (C, H, W) array, top row first."""
        render_pass = self._passes[name]
        return read_pixel_buffer(render_pass.rect, (render_pass.channels, self.height, self.width))

    def read_noisy_image(self) -> ChwArray:
        """Return the latest render before denoising, as (4, H, W) scene-linear RGBA."""
        return self.read_pass(self._noisy_pass_name)

    def restart(self) -> None:
        """Free the native session, so that Cycles reloads the scene. It does not detect edits to an evaluated world."""
        with _session_lock:
            if self.engine.session:
                cycles_engine.free(self.engine)
        self.engine.max_sample_count = 0
        self.engine.has_vector_pass = self.engine.holds_cpu_denoiser = False

    def write_result(self, passes: Mapping[str, ChwArray]) -> None:
        """Write the (C, H, W) `passes`, by name, as the layer's render result. All other passes are left at zero."""
        result = self.engine.begin_result(0, 0, self.width, self.height, layer=self.layer_name)
        for render_pass in result.layers[0].passes:
            if render_pass.name in passes:
                bottom_up_pixels = passes[render_pass.name].transpose(1, 2, 0)[::-1]
                render_pass.rect.foreach_set(bottom_up_pixels.ravel())
        self.engine.end_result(result)
