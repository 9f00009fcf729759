"""Use a `CyclesSession` or the `gpu` module from a script, without the add-on and without a window."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import bpy

from .blend_files import MIN_RESOLUTION, set_resolution
from .overrides import override_properties
from .session import CyclesEngineMixin, CyclesSession

ResultT = TypeVar("ResultT")


def run_in_session(scene: bpy.types.Scene, callback: Callable[[CyclesSession], ResultT]) -> ResultT:
    """Call `callback` inside a render of the scene's first view layer. Return its result, or reraise its exception."""
    results: list[ResultT] = []
    errors: list[BaseException] = []

    class CaptureEngine(CyclesEngineMixin, bpy.types.RenderEngine):
        bl_idname = bl_label = "RENDERFLOW_CAPTURE"

        def render(self, depsgraph: bpy.types.Depsgraph) -> None:
            try:
                if not results and not errors:
                    results.append(callback(CyclesSession(self, depsgraph)))
            except BaseException as error:  # Blender would print the exception and continue
                errors.append(error)

    bpy.utils.register_class(CaptureEngine)
    try:
        with override_properties(lambda: scene.render, engine=CaptureEngine.bl_idname, use_persistent_data=True):
            bpy.ops.render.render(scene=scene.name)
    finally:
        bpy.utils.unregister_class(CaptureEngine)
    if errors:
        raise errors[0]
    return results[0]


@cache
def initialize_gpu() -> None:
    """Create Blender's OpenGL context with a minimal Workbench render. Without a window, only a render creates it."""
    scene = bpy.data.scenes.new("OpenGL")
    camera = scene.camera = bpy.data.objects.new("OpenGL", bpy.data.cameras.new("OpenGL"))
    scene.render.engine, scene.display.render_aa = "BLENDER_WORKBENCH", "OFF"
    set_resolution(scene, MIN_RESOLUTION, MIN_RESOLUTION)
    bpy.ops.render.render(scene=scene.name)
    bpy.data.batch_remove([scene, camera, camera.data])
