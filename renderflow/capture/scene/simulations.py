"""Step unbaked simulations, which advance only when the viewport evaluates consecutive frames."""

from functools import partial

import bpy

from ..timeline import collect_objects, find_simulation_start
from .main_thread import run_on_main_thread


class SimulationStepper:
    """Fills the caches of the unbaked simulations of one scene, from their first frame on."""

    def __init__(self, scene: bpy.types.Scene) -> None:
        self._start_frame = find_simulation_start(scene)
        self._last_frame: int | None = None

    def step_to(self, scene: bpy.types.Scene, frame_number: int) -> None:
        """Simulate every frame up to `frame_number`, and leave `scene` there. Do nothing without a simulation."""
        if self._start_frame is not None and frame_number != self._last_frame:
            run_on_main_thread(partial(self._simulate, scene, self._start_frame, frame_number))

    def _simulate(self, scene: bpy.types.Scene, start_frame: int, frame_number: int) -> None:
        if self._last_frame is None or not start_frame <= self._last_frame < frame_number:
            first_frame = scene.frame_current = min(start_frame, frame_number)
            _activate_depsgraphs(scene)
        else:
            first_frame = self._last_frame + 1
        for simulated_frame in range(first_frame, frame_number + 1):
            scene.frame_set(simulated_frame)
        self._last_frame = frame_number


def show_in_viewport(scene: bpy.types.Scene) -> None:
    """Enable every object and modifier that renders in the viewport too, so that stepping does not skip it."""
    for collection in scene.collection.children_recursive:
        if collection.hide_viewport and not collection.hide_render:
            collection.hide_viewport = False
    for scene_object in collect_objects(scene):
        if scene_object.hide_viewport and not scene_object.hide_render:
            scene_object.hide_viewport = False
        for modifier in scene_object.modifiers:
            if modifier.show_render and not modifier.show_viewport:
                modifier.show_viewport = True


def _activate_depsgraphs(scene: bpy.types.Scene) -> None:
    """Let the enabled view layers write to simulation caches. By default, only that of the window can."""
    for view_layer in scene.view_layers:
        if view_layer.use:
            with bpy.context.temp_override(scene=scene, view_layer=view_layer):
                bpy.context.evaluated_depsgraph_get()
