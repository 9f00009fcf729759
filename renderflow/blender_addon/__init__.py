"""The Blender add-on: the render engine, its settings, operators and panels. Registration does not import torch."""

from collections.abc import Iterator
from contextlib import contextmanager

import bpy

from . import panels, preferences
from .doctor import operators as doctor_operators
from .engine import RenderFlowEngine
from .photo import panel as photo_panel
from .photo.scene import panel as photo_scene_panel
from .photo.scene.settings import PhotoSceneSettings
from .photo.settings import PhotoSettings
from .relight import panel as relight_panel
from .relight.settings import RelightSettings
from .render import compositor, handlers
from .render.markers import ToggleKeyframe
from .settings import RenderFlowSettings
from .task_operators import CancelTask, cancel_active_task
from .viewport import header as viewport_header

CLASSES = (
    *preferences.CLASSES,
    *doctor_operators.CLASSES,
    PhotoSettings,
    PhotoSceneSettings,
    RelightSettings,
    RenderFlowSettings,
    RenderFlowEngine,
    ToggleKeyframe,
    *compositor.CLASSES,
    CancelTask,
    *panels.CLASSES,
    *photo_panel.CLASSES,
    *photo_scene_panel.CLASSES,
    *relight_panel.CLASSES,
)


def register() -> None:
    """Register the add-on's classes, properties and handlers, unless they are already registered."""
    if hasattr(bpy.types.Scene, "renderflow"):
        return
    for addon_class in CLASSES:
        bpy.utils.register_class(addon_class)
    bpy.types.Scene.renderflow = bpy.props.PointerProperty(type=RenderFlowSettings)
    bpy.types.Scene.renderflow_photo_scene = bpy.props.PointerProperty(type=PhotoSceneSettings)
    panels.extend_builtin_ui()
    viewport_header.register()
    handlers.register()
    preferences.register()


def unregister() -> None:
    """Cancel background tasks and undo `register`. Do nothing if the add-on is not registered."""
    if not hasattr(bpy.types.Scene, "renderflow"):
        return
    cancel_active_task()
    preferences.unregister()
    handlers.unregister()
    viewport_header.unregister()
    panels.restore_builtin_ui()
    del bpy.types.Scene.renderflow, bpy.types.Scene.renderflow_photo_scene
    for addon_class in reversed(CLASSES):
        bpy.utils.unregister_class(addon_class)


@contextmanager
def register_temporarily() -> Iterator[None]:
    """Register the add-on for a script's `with` block. bpy 4.5 hangs at exit if an engine remains registered."""
    register()
    try:
        yield
    finally:
        unregister()
