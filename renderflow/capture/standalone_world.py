"""Capture a world as an HDRI outside of a render."""

import bpy

from ..core.common.frame import ChwArray
from ..errors import RenderFlowError
from .blend_files import set_resolution
from .headless import run_in_session
from .world import capture_world

FISHEYE_RESOLUTION = 256


def capture_standalone_world(world: bpy.types.World, frame_number: int) -> ChwArray:
    """Return `world` at `frame_number` as a (3, 128, 256) equirectangular map of scene-linear radiance.

    It is rendered in a temporary scene, which leaves the user's Render Result unchanged.
    """
    if bpy.app.is_job_running("RENDER"):
        raise RenderFlowError(f"cannot capture world {world.name!r} while a render is running")
    scene = bpy.data.scenes.new("World")
    camera = scene.camera = bpy.data.objects.new("World", bpy.data.cameras.new("World"))
    try:
        scene.collection.objects.link(camera)
        scene.world, scene.frame_current = world, frame_number
        set_resolution(scene, FISHEYE_RESOLUTION, FISHEYE_RESOLUTION)
        return run_in_session(scene, capture_world)
    finally:
        bpy.data.batch_remove([scene, camera, camera.data])
