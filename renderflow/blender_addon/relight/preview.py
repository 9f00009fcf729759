"""The live preview, which is drawn over the photo in the Image Editor. It adds nothing to the .blend file."""

from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event

import bpy
import numpy as np
from bpy.types import Context, Image

import gpu
from gpu_extras.presets import draw_texture_2d

from ...core.common.frame import ChwArray
from ...errors import RenderFlowError
from ..task_operators import tag_redraw
from .image_buffer import read_image_buffer
from .request import find_image, get_original_image, read_light_request, read_pipeline_settings, require_original_image
from .task import LightRequest, PreviewRenderer

POLL_INTERVAL = 0.02  # seconds

_previews: list["LivePreview"] = []  # at most one


class LivePreview:
    """Polls the panel's settings, and renders the latest ones on a background thread, one image at a time."""

    def __init__(self, image: Image) -> None:
        self.image_uid = image.session_uid
        self.status = "Estimating shape..."  # or an error message, or empty
        self.pixels: ChwArray | None = None  # (4, h, w) sRGB, with straight alpha
        self._texture: gpu.types.GPUTexture | None = None
        self._renderer_key: object = None
        self._request: LightRequest | None = None
        self._future: Future[ChwArray] | None = None
        self._cancel_event = Event()
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="RenderFlow preview")
        self._draw_handler = bpy.types.SpaceImageEditor.draw_handler_add(self._draw_pixels, (), "WINDOW", "POST_PIXEL")

    @property
    def is_idle(self) -> bool:
        return self._future is None

    def update(self, context: Context, image: Image) -> None:
        """Take the finished render, if there is one, and start the next if the settings have changed."""
        try:
            if self._future and self._future.done():
                future, self._future = self._future, None
                self.pixels, self._texture, self.status = future.result(), None, ""
                tag_redraw(context, "IMAGE_EDITOR")
            if self.is_idle:
                self._submit_request(context, image)
        except (RenderFlowError, OSError) as error:
            if self.status != str(error):
                self.pixels, self.status = None, str(error)
                tag_redraw(context, "IMAGE_EDITOR")

    def close(self) -> None:
        self._cancel_event.set()
        self._executor.shutdown(wait=False)
        bpy.types.SpaceImageEditor.draw_handler_remove(self._draw_handler, "WINDOW")
        self._texture = None

    def _submit_request(self, context: Context, image: Image) -> None:
        mask, pipeline_settings = context.scene.renderflow.relight.mask, read_pipeline_settings(context.scene)
        renderer_key = pipeline_settings, mask and mask.session_uid
        if renderer_key != self._renderer_key:
            buffers = read_image_buffer(image), mask and read_image_buffer(mask)
            self._renderer = PreviewRenderer(pipeline_settings, *buffers)
            self._renderer_key, self._request = renderer_key, None
        if (request := read_light_request(context)) != self._request:
            self._request = request
            self._future = self._executor.submit(self._renderer.render_pixels, request, self._cancel_event)

    def _draw_pixels(self) -> None:
        """Cover the photo, or a result of it. Blender calls this for every Image Editor."""
        image = get_original_image(bpy.context.space_data.image)
        if self.pixels is None or not image or image.session_uid != self.image_uid:
            return
        if self._texture is None:
            _, height, width = self.pixels.shape
            values = np.ascontiguousarray(self.pixels[:, ::-1].transpose(1, 2, 0)).ravel()
            buffer = gpu.types.Buffer("FLOAT", len(values), values)
            self._texture = gpu.types.GPUTexture((width, height), format="RGBA16F", data=buffer)
        view = bpy.context.region.view2d
        (left, bottom), (right, top) = (view.view_to_region(corner, corner, clip=False) for corner in (0, 1))
        gpu.state.blend_set("ALPHA")
        draw_texture_2d(self._texture, (left, bottom), right - left, top - bottom)
        gpu.state.blend_set("NONE")


class TogglePreview(bpy.types.Operator):
    """Show a small version of the result that follows the controls. Use it to position lights before Relight"""

    bl_idname = "renderflow.relight_preview"
    bl_label = "Live Preview"

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("The world's light has no preview")
        return bool(context.scene.renderflow.relight.source != "WORLD")

    @classmethod
    def unregister(cls) -> None:
        stop_preview()

    def execute(self, context: Context) -> set[str]:
        if _previews:
            stop_preview()
            return {"FINISHED"}
        try:
            _previews.append(LivePreview(require_original_image(context)))
        except RenderFlowError as error:
            self.report({"ERROR"}, str(error))
            return {"CANCELLED"}
        bpy.app.timers.register(update_preview, persistent=True)  # it must outlive a file load, to stop the preview
        return {"FINISHED"}


def get_preview() -> LivePreview | None:
    return _previews[0] if _previews else None


def update_preview() -> float | None:
    """Advance the preview, and return the timer's next delay. Stop it if its image is gone."""
    preview, context = get_preview(), bpy.context
    if preview and (image := find_image(preview.image_uid)) and context.scene.renderflow.relight.source != "WORLD":
        preview.update(context, image)
        return POLL_INTERVAL
    _close_previews()
    return None


def stop_preview() -> None:
    """Remove the preview and its timer, if there is one."""
    if bpy.app.timers.is_registered(update_preview):
        bpy.app.timers.unregister(update_preview)
    _close_previews()


def _close_previews() -> None:
    while _previews:
        _previews.pop().close()
        tag_redraw(bpy.context, "IMAGE_EDITOR")
