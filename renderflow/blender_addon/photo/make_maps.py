"""The operator that predicts a photo's maps, and loads them as images."""

from functools import partial
from itertools import zip_longest
from pathlib import Path

import bpy
import numpy as np
from bpy.types import Context, Scene

from ...capture.color_management import assign_srgb_color_space
from ...core.common.frame import ChwArray
from ...errors import RenderFlowError
from ...models.file_names import get_adapter_file_name
from ..background_task import BackgroundTask
from ..preferences import get_memory_limit
from ..settings import get_network_settings
from ..task_operators import TaskOperator, load_packed_image
from .settings import (
    DIRECTX_PROPERTY,
    HEIGHT_RANGE_PROPERTY,
    MAP_PROPERTIES,
    ROUGHNESS_RANGE_PROPERTY,
    SRGB_PROPERTIES,
    SURFACE_PROPERTIES,
)
from .task import TextureRequest, TextureResult, make_maps


class MakeMaps(TaskOperator, bpy.types.Operator):
    """Predict the maps of the photo in the background. Esc cancels"""

    bl_idname = "renderflow.make_maps"
    bl_label = "Make Maps"

    def start_task(self, context: Context) -> BackgroundTask[TextureResult]:
        self._request = _build_request(context)
        self._scene_uid = context.scene.session_uid  # a reference to the scene would not survive an undo
        return BackgroundTask(partial(make_maps, self._request))

    def apply_result(self, context: Context, result: TextureResult) -> None:
        scene = next((scene for scene in bpy.data.scenes if scene.session_uid == self._scene_uid), context.scene)
        _load_maps(scene, self._request, result)


def get_photo_path(context: Context) -> Path:
    """Return the absolute path of the panel's photo. Raise RenderFlowError if none is set."""
    if not (path := context.scene.renderflow.photo.path):
        raise RenderFlowError("Choose a photo first")
    return Path(bpy.path.abspath(path))


def chw_to_blender_pixels(color: ChwArray) -> ChwArray:
    """Convert (3, H, W) `color` to Blender's flat RGBA layout: opaque, bottom row first."""
    rgba = np.concatenate([color, np.ones_like(color[:1])])
    return rgba[:, ::-1].transpose(1, 2, 0).ravel()


def _build_request(context: Context) -> TextureRequest:
    settings = context.scene.renderflow.photo
    if settings.folder.startswith("//") and not bpy.data.is_saved:
        raise RenderFlowError(f"Save the .blend file first: the output directory {settings.folder} is relative to it")
    photo_type = settings.subject.lower()
    photo_path = get_photo_path(context)
    other_photo_paths = [Path(bpy.path.abspath(item.name)) for item in settings.other_photos]
    model, device = get_network_settings(context.scene, get_adapter_file_name(photo_type))
    return TextureRequest(
        photo_path=photo_path,
        photo_type=photo_type,
        tileable=settings.tileable,
        corners=list(settings.corners) if settings.use_corners else None,
        directx=settings.directx,
        output_directory=Path(bpy.path.abspath(settings.folder)) if settings.folder else None,
        model=model,
        device=device,
        dino_directory=bpy.path.abspath(settings.dino_folder),
        online=bpy.app.online_access,
        memory_limit=get_memory_limit(),
        other_photo_paths=other_photo_paths if settings.use_multi_light and photo_type == "surface" else None,
    )


def _load_maps(scene: Scene, request: TextureRequest, result: TextureResult) -> None:
    """Load each map as an image, packed if there is no output directory, and assign it to the scene's settings."""
    settings = scene.renderflow.photo
    for property_name, path in zip_longest((*MAP_PROPERTIES, *SURFACE_PROPERTIES), result.paths):
        if path is None:
            setattr(settings, property_name, None)
            continue
        image = bpy.data.images.load(str(path)) if request.output_directory else load_packed_image(path)
        if property_name in SRGB_PROPERTIES:
            assign_srgb_color_space(image)
        else:
            image.colorspace_settings.is_data = True
        if request.output_directory and settings.folder.startswith("//"):
            image.filepath_raw = bpy.path.relpath(str(path))
        setattr(settings, property_name, image)
    for property_name, preview_pixels in zip(MAP_PROPERTIES, result.previews, strict=True):
        # Blender's preview would decode the whole file, and show depth as white.
        preview = getattr(settings, property_name).preview_ensure()
        _, preview_height, preview_width = preview_pixels.shape
        preview.image_size = preview_width, preview_height
        preview.image_pixels_float.foreach_set(chw_to_blender_pixels(preview_pixels))
    settings.normal[DIRECTX_PROPERTY] = request.directx
    if result.height_range is not None:
        settings.relief[HEIGHT_RANGE_PROPERTY] = result.height_range
        settings.roughness[ROUGHNESS_RANGE_PROPERTY] = result.roughness_range
