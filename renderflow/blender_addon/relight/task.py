"""The background tasks of the Relight panel. They must not use bpy."""

from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

from ...core.common.color_space import ColorSpace
from ...core.common.frame import ALPHA, RGB, ChwArray
from ...errors import translate_import_errors
from ...models.relight.light_setup import LightSetup

if TYPE_CHECKING:
    from torch import Tensor

    from ...core.lights import LightRig
    from ...core.photo.photo import Photo
    from ...core.relight.prepared_photo import PreparedPhoto
    from ...core.relight_pipeline import RelightPipeline

PREVIEW_MAX_DIMENSION = 512  # pixels
PREVIEW_STEP_COUNT = 1  # of the flow


class ImageBuffer(NamedTuple):
    """A copy of a Blender image's pixels."""

    pixels: ChwArray
    color_space: ColorSpace | None  # of linear, premultiplied `pixels`; None for sRGB with straight alpha
    bit_depth: int
    fits_png: bool  # whether the image's own color space can read the result from an sRGB PNG


class WorldLight(NamedTuple):
    """The arguments of `core.lights.world_light`."""

    radiance: ChwArray  # (3, H, W) linear Rec. 709, equirectangular
    to_world: ChwArray  # (3, 3): the camera's rotation


class PipelineSettings(NamedTuple):
    """The arguments of `RelightPipeline`."""

    model: str
    device: str
    dino_directory: str
    online: bool
    encoder_directory: str
    memory_limit: float

    def load_pipeline(self) -> "RelightPipeline":
        from ...core.relight_pipeline import RelightPipeline

        return RelightPipeline(
            self.model,
            self.device,
            self.dino_directory,
            self.online,
            self.encoder_directory,
            memory_limit=self.memory_limit,
        )


class LightRequest(NamedTuple):
    """The settings that a preview follows."""

    light: str | LightSetup | WorldLight
    strength: float
    seed: int


class RelightRequest(NamedTuple):
    """The panel's settings, read on the main thread."""

    image: ImageBuffer
    mask: ImageBuffer | None
    light: LightRequest
    pipeline_settings: PipelineSettings


class RelightResult(NamedTuple):
    """The relit image's file, and the messages for the user."""

    path: Path
    light_summary: str
    warning: str


class PreviewRenderer:
    """Relights a thumbnail of one image. The first call estimates its geometry, which later calls reuse."""

    def __init__(self, pipeline_settings: PipelineSettings, image: ImageBuffer, mask: ImageBuffer | None) -> None:
        self._pipeline_settings, self._buffers = pipeline_settings, [image, mask]
        self._prepared_photo: PreparedPhoto | None = None

    def render_pixels(self, request: LightRequest, cancel_event: Event) -> ChwArray:
        """Return the (4, h, w) sRGB result, with straight alpha."""
        with translate_import_errors():
            import torch

            from ...core.common.color import linear_to_srgb
            from ...core.relight.lighting_change import apply_lighting_change

            if self._prepared_photo is None:
                self._prepared_photo = self._prepare_photo(cancel_event)
            rig, _ = _build_rig(self._pipeline, request.light)
        change = self._pipeline.predict_change(self._prepared_photo, rig, PREVIEW_STEP_COUNT, request.seed)
        color, alpha, *_ = apply_lighting_change(self._thumbnail, change, request.strength, self._mask)
        return torch.cat([linear_to_srgb(color), torch.ones_like(color[:1]) if alpha is None else alpha]).numpy()

    def _prepare_photo(self, cancel_event: Event) -> "PreparedPhoto":
        """Load the pipeline and estimate the geometry. Then release the full-size pixels."""
        from ...core.common.threads import InterruptibleMode
        from ...core.photo.photo import make_thumbnail
        from ...core.relight.prepared_photo import make_photo_thumbnail

        self._pipeline = self._pipeline_settings.load_pipeline()
        image, mask_buffer = self._buffers
        assert image
        with InterruptibleMode(cancel_event):
            photo, mask = _buffer_to_photo(image), _buffer_to_mask(mask_buffer)
            prepared_photo = self._pipeline.prepare(photo, mask)
        self._thumbnail = make_photo_thumbnail(photo, PREVIEW_MAX_DIMENSION)
        self._mask = None if mask is None else make_thumbnail(mask, PREVIEW_MAX_DIMENSION)
        self._buffers.clear()
        return prepared_photo


def relight_image(request: RelightRequest, temporary_directory: Path, cancel_event: Event) -> RelightResult:
    """Relight the image until `cancel_event` is set, and write the result to `temporary_directory`."""
    with translate_import_errors():
        from ...core.common.threads import InterruptibleMode
        from ...exporters.photo_files import write_photo

        pipeline, (light, strength, seed) = request.pipeline_settings.load_pipeline(), request.light
        rig, light_summary = _build_rig(pipeline, light)
        with InterruptibleMode(cancel_event):
            photo, mask = _buffer_to_photo(request.image), _buffer_to_mask(request.mask)
            relit_photo = pipeline.run(photo, rig, mask=mask, strength=strength, seed=seed)
    path = temporary_directory / ("relit.png" if request.image.fits_png else "relit.exr")
    write_photo(relit_photo, path)
    return RelightResult(path, light_summary, pipeline.warning)


def parse_light_setup(pipeline_settings: PipelineSettings, text: str) -> LightSetup:
    """Return the controls that `text` describes."""
    with translate_import_errors():
        return pipeline_settings.load_pipeline().prompt_parser.parse(text).setup


def _build_rig(pipeline: "RelightPipeline", light: str | LightSetup | WorldLight) -> tuple["LightRig", str]:
    """Return the rig of `light`, and its summary for the user."""
    from ...core.common.color import to_finite_tensor
    from ...core.lights import build_light_rig, world_light

    if isinstance(light, WorldLight):
        return world_light(*map(to_finite_tensor, light)), "the scene's world"
    if isinstance(light, LightSetup):
        return build_light_rig(light), "the panel's lights"
    parsed_prompt = pipeline.prompt_parser.parse(light)
    return parsed_prompt.rig, parsed_prompt.summary


def _buffer_to_mask(image: ImageBuffer | None) -> "Tensor | None":
    from ...core.relight.masks import photo_to_mask

    return None if image is None else photo_to_mask(_buffer_to_photo(image))


def _buffer_to_photo(image: ImageBuffer) -> "Photo":
    import torch

    from ...core.common.color import srgb_to_linear, to_finite_tensor
    from ...core.photo.photo import Photo

    channels = to_finite_tensor(image.pixels)
    color, alpha = channels[RGB].expand(3, -1, -1), channels[ALPHA]  # a grayscale image has one channel
    if image.color_space is None:
        return Photo.from_straight_alpha(srgb_to_linear(color), alpha, image.bit_depth)
    color = torch.from_numpy(image.color_space.convert_to_rec709(color.numpy()))
    return Photo.from_premultiplied_alpha(color, alpha, image.bit_depth)._replace(exr_color_space=image.color_space)
