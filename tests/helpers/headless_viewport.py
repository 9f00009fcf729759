"""Run the add-on's viewport and a real Cycles viewport session without a window, for tests and benchmarks.

Blender's screens also exist in background mode. One of their 3D views is reused, and its render border sets the size.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import bpy

import _cycles
import cycles
from cycles import engine as cycles_engine
from mathutils import Matrix

from renderflow.blender_addon.viewport.controller import ViewportController
from renderflow.capture.headless import initialize_gpu
from renderflow.capture.overrides import override_properties
from renderflow.capture.viewport.cycles_session import DrawContext
from renderflow.capture.viewport.drawing import RenderTargets, bind_framebuffer, read_texture, use_pixel_space
from renderflow.core.common.frame import ChwArray
from renderflow.errors import RenderFlowError

VIEW_SENSOR_WIDTH = 72  # mm, of every 3D view
POLL_INTERVAL = 0.02  # seconds
BORDER_MARGIN = 0.1  # pixels; the render border is rounded inwards


class HeadlessViewport:
    """A 3D view with the pose, lens and resolution of the scene's camera. Create it with `open_headless_viewport`."""

    def __init__(self, scene: bpy.types.Scene) -> None:
        area = next(area for area in bpy.data.screens["Layout"].areas if area.type == "VIEW_3D")
        self.region = next(region for region in area.regions if region.type == "WINDOW")
        self.space = area.spaces[0]
        self.size = scene.render.resolution_x, scene.render.resolution_y
        self.context = SimpleNamespace(region=self.region, space_data=self.space, region_data=self.space.region_3d)
        self.draw_context: DrawContext
        self.controller: ViewportController
        self._target = RenderTargets(("RGBA32F",))
        self._match_camera(scene.camera)

    def set_pose(self, camera_to_world: Matrix) -> None:
        self.space.region_3d.view_matrix = camera_to_world.normalized().inverted()
        self.space.region_3d.update()

    def draw(self, draw_callback: Callable[[DrawContext], None] | None = None) -> ChwArray:
        """Apply pending edits and redraw, by default with the controller. Return (4, H, W) scene-linear RGBA."""
        bpy.context.view_layer.update()
        region_size = self.region.width, self.region.height
        [texture] = self._target.allocate(region_size)
        with bind_framebuffer(texture) as framebuffer, use_pixel_space(region_size):
            framebuffer.clear(color=(0, 0, 0, 0))
            (draw_callback or self.controller.draw)(self.draw_context)
        if self.controller.error_message:
            raise RenderFlowError(self.controller.error_message)
        return read_texture(texture, (*self._border_offset, *self.size))[::-1].transpose(2, 0, 1).copy()

    def draw_until(self, condition: Callable[[], object], timeout: float = 600) -> ChwArray:
        """Redraw until `condition` holds, for at most `timeout` seconds, and return the last image."""
        deadline, image = time.monotonic() + timeout, self.draw()
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"timed out after {timeout} s with status {self.controller.status!r}")
            time.sleep(POLL_INTERVAL)
            image = self.draw()
        return image

    def draw_until_converged(self) -> ChwArray:
        return self.draw_until(lambda: self.is_converged)

    @property
    def is_converged(self) -> bool:
        """Whether both Cycles and the network have finished."""
        return self.controller.is_idle and self.controller.cycles_session.status.is_done

    @property
    def _border_offset(self) -> tuple[int, int]:
        """The bottom left pixel of the render border, which is centered in the region."""
        return (self.region.width - self.size[0]) // 2, (self.region.height - self.size[1]) // 2

    def _match_camera(self, camera: bpy.types.Object) -> None:
        """Set every property that matters: after a file is opened without its UI, the screens outlive later files."""
        space, (width, height), (left, bottom) = self.space, self.size, self._border_offset
        space.shading.type, space.shading.renderflow_pass, space.use_render_border = "RENDERED", "COMBINED", True
        space.render_border_min_x = (left - BORDER_MARGIN) / self.region.width
        space.render_border_max_x = (left + width + BORDER_MARGIN) / self.region.width
        space.render_border_min_y = (bottom - BORDER_MARGIN) / self.region.height
        space.render_border_max_y = (bottom + height + BORDER_MARGIN) / self.region.height
        projection = camera.calc_matrix_camera(bpy.context.evaluated_depsgraph_get(), x=width, y=height)
        space.lens = projection[0][0] * width / 2 * VIEW_SENSOR_WIDTH / self.region.width
        space.clip_start, space.clip_end = camera.data.clip_start, camera.data.clip_end
        space.region_3d.view_perspective = "PERSP"
        self.set_pose(camera.matrix_world)


@contextmanager
def open_headless_viewport(scene: bpy.types.Scene) -> Iterator[HeadlessViewport]:
    """Open a viewport on `scene`, which must be the active scene, and must not be rendered inside the block."""
    initialize_gpu()
    viewport, depsgraph = HeadlessViewport(scene), bpy.context.evaluated_depsgraph_get()

    class HostEngine(bpy.types.RenderEngine):
        """In background mode only a render creates an engine. Persistent data keeps it alive afterwards."""

        bl_idname = bl_label = "RENDERFLOW_HEADLESS"
        bl_use_shading_nodes_custom = False

        def render(self, _: bpy.types.Depsgraph) -> None:
            viewport.draw_context = DrawContext(self, viewport.context, depsgraph)
            viewport.controller = ViewportController(viewport.draw_context)

    def handle_update(_: bpy.types.Scene, updated_depsgraph: bpy.types.Depsgraph) -> None:
        if updated_depsgraph == depsgraph:
            viewport.controller.update(viewport.draw_context)

    with ExitStack() as cleanup:
        bpy.utils.register_class(HostEngine)
        cleanup.callback(bpy.utils.unregister_class, HostEngine)
        _cycles.init(str(Path(cycles.__file__).parent), "", False)  # headless=False, or Cycles would not draw
        cleanup.callback(cycles_engine.init)
        cleanup.enter_context(
            override_properties(lambda: scene.render, engine=HostEngine.bl_idname, use_persistent_data=True)
        )
        bpy.ops.render.render()
        cleanup.callback(vars(viewport).clear)
        cleanup.callback(cycles_engine.free, viewport.draw_context.engine)
        bpy.context.view_layer.update()
        viewport.controller.update(viewport.draw_context)
        for handlers in (bpy.app.handlers.depsgraph_update_post, bpy.app.handlers.frame_change_post):
            handlers.append(handle_update)
            cleanup.callback(handlers.remove, handle_update)
        yield viewport
