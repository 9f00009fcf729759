"""The relight pipeline: a photo and a light to the same photo under that light."""

from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from ..errors import DownloadError, RenderFlowError
from ..limits import MAX_STRENGTH
from ..models.checkpoints import find_adjacent_checkpoint, resolve_checkpoint
from ..models.file_names import RELIGHTER_FILE_NAME, get_adapter_file_name
from ..models.relight.light_setup import LightSetup
from ..models.relight.loading import load_relighter
from .common.geometry import resize_image
from .lights import LightRig, build_light_rig
from .photo.photo import Photo
from .relight.composition import compose_learned_change, compose_lighting_change, compose_unlit_change
from .relight.gobos import compute_gobo
from .relight.lighting_change import LightingChange, apply_lighting_change, build_uniform_change
from .relight.masks import validate_mask
from .relight.prepared_photo import PreparedPhoto, make_photo_thumbnail, prepare_photo
from .relight.preprocessing import build_relight_inputs
from .relight.prompt_parser import PromptParser
from .relight.temporal_filter import TemporalFilter
from .scene_pipeline import RELIGHT_MAP_PROMPTS, ScenePipeline

MAX_INPUT_DIMENSION = 1024  # no network runs at a higher resolution
DEFAULT_STEP_COUNT = 2


class RelightPipeline:
    """Relighting of photos by a light name, a free-text prompt, a `LightSetup` or a `LightRig`.

    `model` is a checkpoint, its directory or a Hugging Face repository; the default is the shipped weights.
    `dino` and `encoder` are directories with copies of DINOv2 and MiniLM; by default each is downloaded on first use,
    if `online`. If DINOv2 cannot be downloaded, geometry is estimated without it, and `warning` says so.
    `memory_limit` is in gigabytes, and sets the scene pipeline's tile size; 0 is automatic.
    """

    def __init__(
        self,
        model: str | Path | None = None,
        device: str = "auto",
        dino: str | Path | None = None,
        online: bool = True,
        encoder: str | Path | None = None,
        *,
        memory_limit: float = 0.0,
    ) -> None:
        self._relighter = load_relighter(model)
        self._load_scene_pipeline = partial(load_scene_pipeline, model, device, dino, online, memory_limit=memory_limit)
        self.prompt_parser = PromptParser(model, encoder, online, self._relighter.config.prompts)
        self.warning = ""

    @torch.inference_mode()
    def run(
        self,
        photo: Photo,
        light: LightRig | LightSetup | str,
        *,
        mask: Tensor | None = None,
        strength: float = 1,
        steps: int = DEFAULT_STEP_COUNT,
        seed: int = 0,
        temporal_filter: TemporalFilter | None = None,
    ) -> Photo:
        """Return `photo` under `light`, with the same size, alpha and bit depth.

        A `strength` of 0 leaves the photo unchanged, and 2 doubles the change. The (1, h, w) `mask` in [0, 1], at any
        scale of the photo, multiplies it. `steps` and `seed` are the flow's. The frames of a sequence must be passed in
        order, with one `temporal_filter`.
        """
        if not 0 <= strength <= MAX_STRENGTH:
            raise RenderFlowError(f"strength must be in [0, {MAX_STRENGTH}], got {strength}")
        if steps < 1:
            raise RenderFlowError(f"steps must be at least 1, got {steps}")
        if mask is not None:
            validate_mask(mask, photo)
        if isinstance(light, str):
            light = self.prompt_parser.parse(light).rig
        rig = build_light_rig(light) if isinstance(light, LightSetup) else light
        if rig.is_uniform:
            return apply_lighting_change(photo, build_uniform_change(rig.brightness), strength, mask)
        prepared_photo = self.prepare(photo, mask)
        change = self.predict_change(prepared_photo, rig, steps, seed)
        if temporal_filter:
            change = temporal_filter.filter_change(prepared_photo.color, change)
        return apply_lighting_change(photo, change, strength, mask)

    @torch.inference_mode()
    def prepare(self, photo: Photo, mask: Tensor | None = None) -> PreparedPhoto:
        """Estimate the geometry of `photo`. That takes most of the time, and serves any number of lights."""
        if mask is not None:
            validate_mask(mask, photo)
        thumbnail = make_photo_thumbnail(photo, MAX_INPUT_DIMENSION)
        normalized_color = thumbnail.normalize_exposure()
        maps = self._scene_pipeline.predict_low_resolution_maps(normalized_color, RELIGHT_MAP_PROMPTS)
        return prepare_photo(thumbnail, normalized_color, maps, mask)

    @torch.inference_mode()
    def predict_change(self, photo: PreparedPhoto, rig: LightRig, step_count: int, seed: int) -> LightingChange:
        """Run the flow and trace the lights of `rig`. Both use the CPU; only the scene pipeline uses the device."""
        if rig.is_uniform:
            return build_uniform_change(rig.brightness)
        if rig.is_unlit:
            return compose_unlit_change(photo, rig)
        gobo = compute_gobo(rig, photo.geometry.log_depth)
        flow_gobo = resize_image(gobo, photo.flow_color.shape[1:])
        inputs = build_relight_inputs(photo.flow_color, photo.flow_maps, rig, flow_gobo)
        prediction = self._relighter.sample(inputs, step_count, seed)
        if rig.prompt_embedding is not None:
            return compose_learned_change(photo, prediction)
        return compose_lighting_change(photo, rig, gobo, inputs, prediction)

    @cached_property
    def _scene_pipeline(self) -> ScenePipeline:
        try:
            return self._load_scene_pipeline()
        except DownloadError as error:
            pipeline = self._load_scene_pipeline(use_dino=False)
            self.warning = f"Geometry was estimated without DINOv2, and is less accurate: {error}"
            return pipeline


def load_scene_pipeline(
    model: str | Path | None,
    device: str,
    dino: str | Path | None = None,
    online: bool = True,
    *,
    use_dino: bool = True,
    memory_limit: float = 0.0,
) -> ScenePipeline:
    """Load the scene adapter in the directory of the relighter `model`, or else the shipped one."""
    relighter_path = resolve_checkpoint(model, RELIGHTER_FILE_NAME)
    adapter_path = find_adjacent_checkpoint(relighter_path, get_adapter_file_name("scene"))
    return ScenePipeline(adapter_path, device, dino, online, use_dino=use_dino, memory_limit=memory_limit)
