"""Read the Relight panel's settings on the main thread, for a background task."""

import bpy
import numpy as np
from bpy.types import Context, Image, Scene

from ...capture.color_management import get_working_space
from ...capture.standalone_world import capture_standalone_world
from ...errors import RenderFlowError
from ...models.file_names import RELIGHTER_FILE_NAME
from ...models.relight.light_setup import LightSetup
from ..preferences import get_memory_limit
from ..settings import get_network_settings
from .light_controls import read_light_setup
from .task import LightRequest, PipelineSettings, WorldLight

ORIGINAL_PROPERTY = "renderflow_original"  # an ID property of a relit image, stored in .blend files


def get_original_image(image: Image | None) -> Image | None:
    """Return the source of a relit `image`, or any other image itself, so that relighting never accumulates."""
    return image and (image.get(ORIGINAL_PROPERTY) or image)


def require_original_image(context: Context) -> Image:
    """Return the original of the Image Editor's image."""
    if not (image := get_original_image(getattr(context, "edit_image", None))):
        raise RenderFlowError("Open a photo in the Image Editor first")
    return image


def find_image(session_uid: int) -> Image | None:
    """Look an image up by its `session_uid`. A reference to it would not survive an undo."""
    return next((image for image in bpy.data.images if image.session_uid == session_uid), None)


def read_pipeline_settings(scene: Scene) -> PipelineSettings:
    model, device = get_network_settings(scene, RELIGHTER_FILE_NAME)
    return PipelineSettings(
        model=model,
        device=device,
        dino_directory=bpy.path.abspath(scene.renderflow.photo.dino_folder),
        online=bpy.app.online_access,
        encoder_directory=bpy.path.abspath(scene.renderflow.relight.encoder_folder),
        memory_limit=get_memory_limit(),
    )


def read_light_request(context: Context) -> LightRequest:
    """Read the selected source of light. For the world, this renders it."""
    settings = context.scene.renderflow.relight
    light: str | LightSetup | WorldLight
    if settings.source == "WORLD":
        light = _capture_world_light(context)
    elif settings.source == "LIGHTS":
        light = read_light_setup(settings)
    else:
        light = "unlit" if settings.source == "UNLIT" else settings.text
    return LightRequest(light, settings.strength, settings.seed)


def _capture_world_light(context: Context) -> WorldLight:
    """Render the view layer's world as an HDRI, and read the rotation of the scene's camera."""
    scene = context.scene
    if not (world := context.view_layer.world_override or scene.world):
        raise RenderFlowError(f"Scene {scene.name} needs a world to take the light from")
    if not scene.camera:
        raise RenderFlowError(f"Scene {scene.name} needs a camera to orient the world's light")
    to_world = np.array(scene.camera.matrix_world.normalized().to_3x3(), np.float32)
    radiance = capture_standalone_world(world, scene.frame_current)
    return WorldLight(get_working_space().convert_to_rec709(radiance), to_world)
