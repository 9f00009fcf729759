"""The Photo to Scene panel in the sidebar of the 3D Viewport, and its operator."""

from functools import partial

import bpy
from bpy.types import Context, Scene

from mathutils import Vector

from ....models.file_names import get_adapter_file_name
from ...background_task import BackgroundTask
from ...preferences import get_memory_limit
from ...settings import get_network_settings
from ...task_operators import TaskOperator, draw_task_button
from ..make_maps import get_photo_path
from .builder import build_blender_scene
from .node_graph import ORIGINAL_LIGHT_PROPERTY
from .task import SceneRequest, SceneResult, reconstruct_photo

CURSOR_DEPTH = 0.7  # as a fraction of the depth at the center of the photo


class PhotoToScene(TaskOperator, bpy.types.Operator):
    """Build a new scene with the photo's camera, mesh and material, to which you add lights and objects. Esc cancels"""

    bl_idname = "renderflow.photo_to_scene"
    bl_label = "Photo to Scene"

    def start_task(self, context: Context) -> BackgroundTask[SceneResult]:
        settings = context.scene.renderflow_photo_scene
        self._request = SceneRequest(
            get_photo_path(context),
            settings.use_exif,
            settings.focal_length,
            settings.distance,
            *get_network_settings(context.scene, get_adapter_file_name("scene")),
            dino_directory=bpy.path.abspath(context.scene.renderflow.photo.dino_folder),
            online=bpy.app.online_access,
            memory_limit=get_memory_limit(),
        )
        return BackgroundTask(partial(reconstruct_photo, self._request))

    def apply_result(self, context: Context, result: SceneResult) -> None:
        scene = build_blender_scene(result.name, result.scene, result.files)
        scene.cycles.device = context.scene.cycles.device
        # The panel keeps its values in the new scene, so that another lens or distance is one click away.
        photo_settings, settings = scene.renderflow.photo, scene.renderflow_photo_scene
        photo_settings.path, photo_settings.dino_folder = str(self._request.photo_path), self._request.dino_directory
        settings.use_exif, settings.distance = self._request.use_exif, self._request.distance
        settings.focal_length = result.scene.focal_length
        _move_cursor_into_view(scene, result.scene.distance)
        _show_scene(context, scene)
        source = "EXIF" if result.has_exif_focal_length else "the Lens setting"
        self.report({"INFO"}, f"Created scene {scene.name}, with a {settings.focal_length:.0f} mm lens from {source}")


class PhotoScenePanel(bpy.types.Panel):
    bl_idname = "RENDERFLOW_PT_photo_scene"
    bl_label = "Photo to Scene"
    bl_space_type = "VIEW_3D"
    bl_region_type = "UI"
    bl_category = "RenderFlow"

    def draw(self, context: Context) -> None:
        layout, scene = self.layout, context.scene
        layout.prop(scene.renderflow.photo, "path", text="", placeholder="Photo")
        for property_name in ("use_exif", "focal_length", "distance"):
            layout.prop(scene.renderflow_photo_scene, property_name)
        draw_task_button(layout, PhotoToScene.bl_idname, "SCENE_DATA")
        if ORIGINAL_LIGHT_PROPERTY in scene:
            layout.prop(scene, f'["{ORIGINAL_LIGHT_PROPERTY}"]', text=ORIGINAL_LIGHT_PROPERTY, slider=True)


CLASSES = (PhotoToScene, PhotoScenePanel)


def _move_cursor_into_view(scene: Scene, distance: float) -> None:
    """Put the 3D cursor, where lights and objects are added, in view and in front of the mesh."""
    scene.view_layers[0].update()
    camera_matrix = scene.camera.matrix_world
    [surface] = scene.camera.children
    is_hit, position, *_ = surface.ray_cast((0, 0, 0), (0, 0, -1), depsgraph=scene.view_layers[0].depsgraph)
    scene.cursor.location = camera_matrix @ (CURSOR_DEPTH * (position if is_hit else Vector((0, 0, -distance))))


def _show_scene(context: Context, scene: Scene) -> None:
    """Switch the window to `scene`, and its 3D Viewports to the rendered camera view."""
    if context.window is None:
        return
    context.window.scene = scene
    for area in context.window.screen.areas:
        if area.type == "VIEW_3D":
            space = area.spaces.active
            space.region_3d.view_perspective, space.shading.type = "CAMERA", "RENDERED"
