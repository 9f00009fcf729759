"""Rasterize and shade the active scene, without a viewport."""

from contextlib import contextmanager

import bpy

from renderflow.capture.camera import build_camera
from renderflow.capture.headless import initialize_gpu
from renderflow.capture.viewport.gbuffer_renderer import GBufferRenderer

WIDTH, HEIGHT = SIZE = 64, 48


@contextmanager
def open_renderer():
    """Yield a renderer that has rasterized the scene once, and receives its later updates."""
    initialize_gpu()
    renderer = GBufferRenderer()

    def handle_update(_, depsgraph):
        if depsgraph.mode == "VIEWPORT":
            renderer.scene.handle_update(depsgraph)

    bpy.app.handlers.depsgraph_update_post.append(handle_update)
    try:
        rasterize_frame(renderer)
        yield renderer
    finally:
        bpy.app.handlers.depsgraph_update_post.remove(handle_update)


def rasterize_frame(renderer):
    """Return the frame of the active scene's camera."""
    depsgraph, camera = bpy.context.evaluated_depsgraph_get(), bpy.context.scene.camera
    renderer.sync_scene(depsgraph)
    projection = camera.calc_matrix_camera(depsgraph, x=WIDTH, y=HEIGHT)
    renderer.rasterize(build_camera(camera.matrix_world, projection), SIZE, use_supersampling=True)
    return renderer.read_frame(SIZE)
