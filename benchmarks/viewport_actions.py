"""What an artist does in Rendered shading, as functions from a step index to the state of an arbitrary scene."""

from collections import Counter
from collections.abc import Callable

import bpy
import numpy as np

from mathutils import Matrix, Vector

from renderflow.capture.materials import SHADER_INPUTS
from renderflow.capture.viewport.material_approximation import approximate_material
from renderflow.training.scenes.navigation import cast_camera_rays, compute_orbit_pivot, orbit_pose

STEP_COUNT = 12
LIGHT_DEGREES_PER_STEP = {"SUN": 3.0, "LOCAL": 1.0}
ORBIT_DEGREES_PER_STEP = 1.0
EDITED_COLOR = (0.1, 0.3, 0.7, 1)
PLAYBACK_DISTANCE = 0.15  # in all, as a fraction of the distance from the camera to the pivot
MAX_MOVED_OBJECT_SIZE = 0.8  # in the same unit; a larger object is a floor or a wall

Action = Callable[[int], None]  # step 0 restores the scene


def create_light_drag(scene: bpy.types.Scene) -> Action:
    """Turn the strongest light, or emissive object, about the vertical axis through the pivot."""
    pivot = compute_orbit_pivot(scene)
    light = max(scene.objects, key=lambda obj: estimate_irradiance(obj, pivot))
    pose, is_sun = light.matrix_world.copy(), light.type == "LIGHT" and light.data.type == "SUN"
    degrees = LIGHT_DEGREES_PER_STEP["SUN" if is_sun else "LOCAL"]
    return lambda step: setattr(light, "matrix_world", orbit_pose(pose, pivot, degrees * step))


def create_material_edit(scene: bpy.types.Scene) -> Action:
    """Fade the most visible constant BSDF color to `EDITED_COLOR`."""
    materials = Counter(obj.original.active_material for _, obj in cast_camera_rays(scene))
    socket = next(
        socket
        for material, _ in materials.most_common()
        for node in (material.node_tree.nodes if material else ())
        if node.bl_idname in SHADER_INPUTS and not (socket := node.inputs[SHADER_INPUTS[node.bl_idname][0]]).is_linked
    )
    color = Vector(socket.default_value)
    return lambda step: setattr(socket, "default_value", color.lerp(EDITED_COLOR, step / STEP_COUNT))


def create_playback(scene: bpy.types.Scene) -> Action:
    """Play the timeline. In a scene without animation, the most visible prop moves sideways."""
    first_frame = scene.frame_current
    if not any(obj.animation_data and obj.animation_data.action for obj in scene.objects if obj.type != "CAMERA"):
        distance = (compute_orbit_pivot(scene) - scene.camera.matrix_world.translation).length
        objects = Counter(obj.original for _, obj in cast_camera_rays(scene))
        prop = next(obj for obj, _ in objects.most_common() if max(obj.dimensions) < MAX_MOVED_OBJECT_SIZE * distance)
        while prop.parent:
            prop = prop.parent
        for step in range(STEP_COUNT + 1):
            prop.keyframe_insert("location", frame=first_frame + step)
            prop.location += scene.camera.matrix_world.col[0].xyz * PLAYBACK_DISTANCE * distance / STEP_COUNT
    return lambda step: scene.frame_set(first_frame + step)


def create_orbit(scene: bpy.types.Scene) -> Action:
    """Turn the camera about the vertical axis through the pivot."""
    pose: Matrix = scene.camera.matrix_world.normalized()
    pivot = compute_orbit_pivot(scene)
    return lambda step: setattr(scene.camera, "matrix_world", orbit_pose(pose, pivot, ORBIT_DEGREES_PER_STEP * step))


def estimate_irradiance(obj: bpy.types.Object, position: Vector) -> float:
    """Return the rough unshadowed irradiance that a light or an emissive mesh gives at `position`."""
    if obj.hide_render or obj.type not in ("LIGHT", "MESH"):
        return 0
    center = obj.matrix_world @ Vector(np.mean(obj.bound_box, 0))
    squared_distance = (center - position).length_squared
    if obj.type == "LIGHT":
        return obj.data.energy / (1 if obj.data.type == "SUN" else 4 * np.pi * squared_distance)
    radiance = approximate_material(obj.active_material).emission.mean.mean() if obj.active_material else 0
    return radiance * np.prod(sorted(obj.dimensions)[1:]) / squared_distance


ACTIONS = {
    "drag": create_light_drag,
    "material": create_material_edit,
    "playback": create_playback,
    "orbit": create_orbit,
}
