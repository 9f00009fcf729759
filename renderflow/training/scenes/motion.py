"""Random animation of the camera, props, lights and material colors around MIDDLE_FRAME."""

from collections.abc import Sequence

import bpy
from bpy.types import Object

from mathutils import Vector

from .builder import MIDDLE_FRAME, MOTION_KEY_FRAMES, SceneBuilder, animate_property
from .materials import PRINCIPLED_NODE_NAME

REFERENCE_FOCAL_LENGTH = 30  # millimeters; longer lenses pan proportionally slower


def animate_camera(builder: SceneBuilder, camera: Object, target: Vector) -> None:
    """Leave `camera` static, orbit it around `target`, or translate and pan it."""
    motion_type = builder.sample_weighted({"static": 22, "orbit": 40, "translate": 38})
    angular_speed = builder.sample_log_uniform(0.002, 0.025)  # radians per frame
    if motion_type == "orbit":
        camera.parent = builder.add_object(None, target)
        camera.location -= target
        angular_velocity = Vector((0, 0, builder.rng.choice((-angular_speed, angular_speed))))
        animate_property(camera.parent, "rotation_euler", angular_velocity)
    elif motion_type == "translate":
        velocity = builder.sample_in_box(1, 1, 0.2) * angular_speed * (camera.location - target).length
        animate_property(camera, "location", velocity)
        angular_velocity = builder.sample_in_box(0.3, 0.1, 1) * angular_speed
        animate_property(camera, "rotation_euler", angular_velocity * REFERENCE_FOCAL_LENGTH / camera.data.lens)


def animate_scene(
    builder: SceneBuilder, props: Sequence[Object], lights: Sequence[Object], camera_distance: float
) -> None:
    """Animate random subsets of `props`, `lights` and materials. Prop speeds scale with `camera_distance`."""
    rng = builder.rng
    if builder.sample_bool(0.5):
        for prop in rng.sample(props, min(len(props), rng.randint(1, 8))):
            _animate_prop(builder, prop, speed=camera_distance * builder.sample_log_uniform(0.002, 0.03))
    if builder.sample_bool(0.45):
        for light in lights[: rng.randint(1, 3)]:
            _animate_light(builder, light)
    if builder.sample_bool(0.1):  # changes that motion vectors do not capture
        for material in bpy.data.materials:
            if builder.sample_bool(0.3) and not material.use_fake_user:
                _animate_base_color(builder, material)


def _animate_prop(builder: SceneBuilder, prop: Object, speed: float) -> None:
    """Deform `prop`, toggle its visibility, or move it at up to `speed` scene units per frame."""
    rng = builder.rng
    is_procedural_mesh = prop.data and not prop.data.use_fake_user
    if is_procedural_mesh and builder.sample_bool(0.35):
        prop.modifiers.new("subdivide", "SUBSURF").subdivision_type = "SIMPLE"
        deform = prop.modifiers.new("deform", "SIMPLE_DEFORM")
        deform.deform_method = rng.choice(("TWIST", "BEND"))
        deform.deform_axis = rng.choice("XZ")
        animate_property(deform, "angle", rng.uniform(-0.15, 0.15))
    elif builder.sample_bool(0.08):
        starts_hidden, toggle_frame = builder.sample_bool(0.5), MIDDLE_FRAME + rng.randint(-5, 5)
        for frame_number, is_hidden in ((toggle_frame - 1, starts_hidden), (toggle_frame, not starts_hidden)):
            prop.hide_render = is_hidden
            prop.keyframe_insert("hide_render", frame=frame_number)
    else:
        animate_property(prop, "location", builder.sample_in_box(speed, speed, speed / 4))
        animate_property(prop, "rotation_euler", builder.sample_in_box(0.02, 0.02, 0.1))


def _animate_light(builder: SceneBuilder, light: Object) -> None:
    """Move `light`, and so its shadows, or make its energy fade, flicker or jump."""
    rng = builder.rng
    if light.type != "LIGHT" or builder.sample_bool(0.7):
        speed = builder.sample_log_uniform(0.05, 2)
        animate_property(light, "location", builder.sample_in_box(0.15, 0.15, 0.03) * speed)
        animate_property(light, "rotation_euler", builder.sample_in_box(0.04, 0.04, 0.06) * speed)
    elif builder.sample_bool(0.4):
        animate_property(light.data, "energy", light.data.energy * rng.uniform(-0.06, 0.06))
    else:
        mean_energy, amplitude = light.data.energy, builder.sample_log_uniform(0.03, 1)
        change_probability = rng.choice((0.2, 1))
        for frame_number in range(*MOTION_KEY_FRAMES):
            if builder.sample_bool(change_probability):
                light.data.energy = mean_energy * (1 + rng.uniform(-amplitude, amplitude))
            light.data.keyframe_insert("energy", frame=frame_number)


def _animate_base_color(builder: SceneBuilder, material: bpy.types.Material) -> None:
    """Fade between two random base colors, if `material` has a Principled BSDF."""
    if material.node_tree and (shader := material.node_tree.nodes.get(PRINCIPLED_NODE_NAME)):
        socket = shader.inputs["Base Color"]
        for frame_number in (MIDDLE_FRAME - 8, MIDDLE_FRAME + 8):
            socket.default_value = (*builder.sample_color(), 1)
            socket.keyframe_insert("default_value", frame=frame_number)
