"""The operators that relight the Image Editor's image into a new image, and that turn a prompt into controls."""

from functools import partial
from pathlib import PurePath

import bpy
from bpy.types import Context, Image

from ...capture.color_management import get_working_space_name
from ...models.relight.light_setup import LightSetup
from ..background_task import BackgroundTask
from ..task_operators import TaskOperator, load_packed_image
from .image_buffer import read_image_buffer
from .light_controls import write_light_setup
from .preview import stop_preview
from .request import (
    ORIGINAL_PROPERTY,
    find_image,
    get_original_image,
    read_light_request,
    read_pipeline_settings,
    require_original_image,
)
from .task import RelightRequest, RelightResult, parse_light_setup, relight_image


class RelightImage(TaskOperator, bpy.types.Operator):
    """Create a relit copy of the image in the background. Esc cancels"""

    bl_idname = "renderflow.relight"
    bl_label = "Relight"

    def start_task(self, context: Context) -> BackgroundTask[RelightResult]:
        image, mask = require_original_image(context), context.scene.renderflow.relight.mask
        self._original_uid, self._original_name = image.session_uid, image.name
        request = RelightRequest(
            image=read_image_buffer(image),
            mask=mask and read_image_buffer(mask),
            light=read_light_request(context),
            pipeline_settings=read_pipeline_settings(context.scene),
        )
        keeps_color_space = request.image.fits_png or image.colorspace_settings.is_data
        self._color_space_name = image.colorspace_settings.name if keeps_color_space else get_working_space_name()
        return BackgroundTask(partial(relight_image, request))

    def apply_result(self, context: Context, result: RelightResult) -> None:
        stop_preview()  # it would cover the result
        stem = bpy.path.clean_name(PurePath(self._original_name).stem) + "_relit"
        relit_image = load_packed_image(result.path.rename(result.path.with_stem(stem)))
        relit_image.colorspace_settings.name = self._color_space_name
        relit_image.use_fake_user = True  # Blender does not save an image with no users
        if original := find_image(self._original_uid):
            relit_image[ORIGINAL_PROPERTY] = original
            relit_image.use_view_as_render = original.use_view_as_render
            _replace_in_image_editors(context, original, relit_image)
        if result.warning:
            self.report({"WARNING"}, result.warning)
        else:
            self.report({"INFO"}, f"Light: {result.light_summary}")


class PromptToLights(TaskOperator, bpy.types.Operator):
    """Replace the controls under Lights with those of the description. Use it to adjust a preset"""

    bl_idname = "renderflow.prompt_to_lights"
    bl_label = "Edit as Lights"

    def start_task(self, context: Context) -> BackgroundTask[LightSetup]:
        pipeline_settings, text = read_pipeline_settings(context.scene), context.scene.renderflow.relight.text
        return BackgroundTask(lambda temporary_directory, cancel_event: parse_light_setup(pipeline_settings, text))

    def apply_result(self, context: Context, result: LightSetup) -> None:
        write_light_setup(context.scene.renderflow.relight, result)


def _replace_in_image_editors(context: Context, original: Image, relit_image: Image) -> None:
    """Display `relit_image` in every Image Editor that displays `original` or an earlier result of it."""
    for window in context.window_manager.windows:
        for area in window.screen.areas:
            if area.type == "IMAGE_EDITOR" and get_original_image(area.spaces.active.image) == original:
                area.spaces.active.image = relit_image
