"""Complete random scenes (rooms, outdoor scenes and product shots), with props, lights, a camera and animation.

Lengths are in meters and angles in radians.
"""

import math
import random
from dataclasses import dataclass
from typing import NamedTuple

import bpy
from bpy.types import Object

from mathutils import Vector

from ...capture.blend_files import create_with_node_tree
from .assets import Assets
from .builder import SceneBuilder, aim_object
from .lighting import add_light, add_sun, add_world
from .materials import PRINCIPLED_NODE_NAME, add_node, sample_surface_material, set_inputs
from .motion import animate_camera, animate_scene
from .props import Primitive, add_house, add_mesh_object, add_random_prop, add_tree, make_primitive

WALL_THICKNESS = 0.15


@dataclass(frozen=True)
class SceneLayout:
    """The objects of a scene that may be animated, and a suitable viewpoint."""

    props: list[Object]
    lights: list[Object]
    camera_location: Vector
    camera_target: Vector
    removable_floor: Object | None = None  # may become a shadow catcher or a holdout, as for compositing


class Wall(NamedTuple):
    """A wall parallel to x at y = `distance`, then rotated by `angle` about the center of the room."""

    half_length: float
    distance: float
    angle: float


def build_random_scene(
    scene: bpy.types.Scene, rng: random.Random, assets: Assets, cut_frame: int | None = None
) -> None:
    """Replace the contents of `scene` with a random animated scene, which switches cameras at `cut_frame`."""
    builder = SceneBuilder(scene, rng, assets)
    builder.clear_scene()
    build_layout = builder.sample_weighted({build_room_layout: 46, build_outdoor_layout: 20, build_product_layout: 34})
    layout = build_layout(builder)
    scene.camera = _add_random_camera(builder, layout.camera_location, layout.camera_target)
    camera_distance = (layout.camera_location - layout.camera_target).length
    if cut_frame is not None:
        second_location = layout.camera_location + builder.sample_in_box(0.15, 0.15, 0) * camera_distance
        second_camera = _add_random_camera(builder, second_location, layout.camera_target)
        for frame_number, camera in ((-1, scene.camera), (cut_frame, second_camera)):
            scene.timeline_markers.new("cut", frame=frame_number).camera = camera
    animate_scene(builder, layout.props, layout.lights, camera_distance)
    _randomize_render_settings(builder, layout.removable_floor)


def list_walls(half_x: float, half_y: float) -> list[Wall]:
    """Return the four walls of a room with these half extents, counterclockwise from the one at +y."""
    extents = [(half_x, half_y), (half_y, half_x)] * 2
    return [Wall(half_length, distance, index * math.pi / 2) for index, (half_length, distance) in enumerate(extents)]


def build_empty_room(builder: SceneBuilder) -> tuple[Vector, list[Object]]:
    """Add a lit room. Return its upper corner, relative to the center of the floor, and its lights."""
    rng = builder.rng
    half_x, half_y, height = rng.uniform(1.8, 4), rng.uniform(1.8, 4), rng.uniform(2.4, 3.6)
    floor = make_primitive("box", (0, 0, -WALL_THICKNESS / 2), (2 * half_x, 2 * half_y, WALL_THICKNESS))
    add_mesh_object(builder, [floor], sample_surface_material(builder, texture_probability=0.8, gloss_probability=0.5))
    wall_material = sample_surface_material(builder, texture_probability=0.25, gloss_probability=0.05)
    if builder.sample_bool(0.6):
        gray = rng.uniform(0.6, 0.9)
        set_inputs(wall_material.node_tree.nodes[PRINCIPLED_NODE_NAME], {"Base Color": (gray, gray, gray, 1)})
    ceiling_size = (2 * half_x + 1, 2 * half_y + 1, WALL_THICKNESS)
    add_mesh_object(builder, [make_primitive("box", (0, 0, height + WALL_THICKNESS / 2), ceiling_size)], wall_material)
    has_daylight = builder.sample_bool(0.65)
    for wall_index, wall in enumerate(list_walls(half_x, half_y)):
        has_window = has_daylight and (wall_index == 0 or builder.sample_bool(0.4))
        primitives = _make_wall_primitives(builder, wall, height, has_window=has_window)
        add_mesh_object(builder, primitives, wall_material).rotation_euler.z = wall.angle

    lights = []
    if has_daylight:
        is_hdri = add_world(builder, strength=builder.sample_log_uniform(1, 6), hdri_probability=0.7)
        if not is_hdri or builder.sample_bool(0.3):
            lights.append(add_sun(builder, strength=builder.sample_log_uniform(2, 15)))
    ceiling_light_count = rng.randint(0, 2) if has_daylight else rng.randint(1, 4)
    for _ in range(ceiling_light_count):
        location = builder.sample_in_box(half_x * 0.85, half_y * 0.85, 0.4) + Vector((0, 0, height - 0.7))
        target = builder.sample_in_box(half_x / 2, half_y / 2, 0)
        lights.append(add_light(builder, location, target, irradiance=builder.sample_log_uniform(0.3, 3)))
    return Vector((half_x, half_y, height)), lights


def build_room_layout(builder: SceneBuilder) -> SceneLayout:
    """Add a room with scattered props, some of them floating, seen from near a wall."""
    rng = builder.rng
    (half_x, half_y, _), lights = build_empty_room(builder)
    azimuth, camera_height = rng.uniform(0, math.tau), rng.uniform(0.8, 2)
    camera_location = Vector((0.85 * half_x * math.cos(azimuth), 0.85 * half_y * math.sin(azimuth), camera_height))
    locations = [builder.sample_in_box(half_x * 0.9, half_y * 0.9, 0) for _ in range(rng.randint(18, 50))]
    props = []
    for location in locations:
        size = builder.sample_log_uniform(0.35, 2)
        min_camera_distance = 0.5 + size * 0.7
        if (location - camera_location).xy.length > min_camera_distance:
            location.z = rng.uniform(0.5, 1.9) if size < 1 and builder.sample_bool(0.5) else 0
            props.append(add_random_prop(builder, location, size))
    camera_target = builder.sample_in_box(half_x / 3, half_y / 3, 0.4) + Vector((0, 0, 0.7))
    return SceneLayout(props, lights, camera_location, camera_target)


def build_outdoor_layout(builder: SceneBuilder) -> SceneLayout:
    """Add terrain with houses, trees and large props, under a sky."""
    rng = builder.rng
    extent, min_camera_distance = rng.uniform(8, 22), 7
    _add_terrain(builder, extent)
    orbit_point = _sample_orbit_point(
        builder, distance=extent * rng.uniform(0.7, 1.8), elevation=rng.uniform(0.05, 0.8)
    )
    camera_location = orbit_point + Vector((0, 0, 2.6))
    props = []
    for _ in range(rng.randint(15, 60)):
        location, type_selector = builder.sample_in_box(extent, extent, 0), rng.random()
        if (location - camera_location).length < min_camera_distance:
            continue
        if type_selector < 0.28:
            add_house(builder, location, size=rng.uniform(2, 5))
        elif type_selector < 0.55:
            add_tree(builder, location, size=rng.uniform(2, 5))
        else:
            props.append(add_random_prop(builder, location, size=rng.uniform(1.5, 5)))
    lights = []
    is_hdri = add_world(builder, strength=builder.sample_log_uniform(0.5, 1.5), hdri_probability=0.7)
    if not is_hdri or builder.sample_bool(0.1):
        lights.append(add_sun(builder, strength=builder.sample_log_uniform(1, 6)))
    camera_target = builder.sample_in_box(extent / 4, extent / 4, 0.5) + Vector((0, 0, 1))
    return SceneLayout(props, lights, camera_location, camera_target)


def build_product_layout(builder: SceneBuilder) -> SceneLayout:
    """Add one large prop and a few small ones on a floor, under a sky or studio lights."""
    rng = builder.rng
    floor_size = rng.choice((6, 20, 200))
    floor = add_mesh_object(
        builder,
        [make_primitive("box", (0, 0, -0.05), (floor_size, floor_size, 0.1))],
        sample_surface_material(builder, texture_probability=0.3, gloss_probability=0.45),
    )
    props = [add_random_prop(builder, (0, 0, 0), size=rng.uniform(1.2, 2))]
    for _ in range(rng.choice((0, 1, 3, 7))):
        props.append(add_random_prop(builder, builder.sample_in_box(1.5, 1.5, 0), size=rng.uniform(0.4, 1.4)))
    lights = []
    has_studio_lights = builder.sample_bool(0.3)
    if has_studio_lights:
        add_world(builder, strength=builder.sample_log_uniform(0.01, 0.4), hdri_probability=0.4)
        for _ in range(rng.randint(1, 3)):
            location = _sample_orbit_point(builder, distance=rng.uniform(2.5, 6), elevation=rng.uniform(0.3, 1.4))
            lights.append(add_light(builder, location, (0, 0, 0.5), irradiance=builder.sample_log_uniform(0.7, 4)))
    else:
        is_hdri = add_world(builder, strength=1, hdri_probability=0.8)
        if not is_hdri:
            lights.append(add_sun(builder, strength=builder.sample_log_uniform(1, 6)))
    camera_target = builder.sample_in_box(0.3, 0.3, 0.2) + Vector((0, 0, 0.55))
    camera_offset = _sample_orbit_point(builder, distance=rng.uniform(2.2, 4.8), elevation=rng.uniform(0.03, 0.7))
    return SceneLayout(props, lights, camera_target + camera_offset, camera_target, floor)


def _add_terrain(builder: SceneBuilder, extent: float) -> None:
    """Add a ground plane, with hills and roads within `extent` of the origin."""
    rng = builder.rng
    ground_size = extent * rng.choice((2.5, 6, 40))
    ground = make_primitive("box", (0, 0, -0.5), (ground_size, ground_size, 1))
    add_mesh_object(
        builder, [ground], sample_surface_material(builder, texture_probability=0.6, gloss_probability=0.12)
    )
    hills = [
        make_primitive(
            "sphere",
            center=builder.sample_in_box(extent, extent, 0),
            size=(extent * rng.uniform(0.3, 1), extent / 2, rng.uniform(0.5, 5)),
        )
        for _ in range(rng.choice((0, 2, 6)))
    ]
    roads = [
        make_primitive(
            "box",
            center=builder.sample_in_box(extent / 2, extent / 2, 0),
            size=(extent * 2, 3, rng.uniform(0.02, 0.3)),
            rotation=(0, 0, rng.uniform(0, 3)),
        )
        for _ in range(rng.randint(0, 3))
    ]
    for primitives in (hills, roads):
        add_mesh_object(builder, primitives, sample_surface_material(builder, gloss_probability=0))


def _make_wall_primitives(builder: SceneBuilder, wall: Wall, height: float, *, has_window: bool) -> list[Primitive]:
    """Return the unrotated boxes of `wall`, with a baseboard and either a window or decorative panels."""
    rng = builder.rng
    half_length, y = wall.half_length + WALL_THICKNESS, wall.distance + WALL_THICKNESS / 2

    def make_slab(left: float, right: float, bottom: float, top: float, thickness: float = WALL_THICKNESS) -> Primitive:
        return make_primitive(
            "box", ((left + right) / 2, y, (bottom + top) / 2), (right - left, thickness, top - bottom)
        )

    baseboard = make_slab(-half_length, half_length, 0, 0.1, WALL_THICKNESS * 1.4)
    if not has_window:
        panel_edges = [x for x in (-1.5, -0.9, 0.4) if builder.sample_bool(0.4)]
        panels = [make_slab(x, x + 0.5, 0.3, 2, WALL_THICKNESS * 1.3) for x in panel_edges]
        return [make_slab(-half_length, half_length, 0, height), baseboard, *panels]
    window_half_width = half_length * rng.uniform(0.25, 0.8)
    window_bottom, window_top = rng.uniform(0.2, 1.1), height - 0.3
    pane_count = rng.randint(1, 6)
    mullion_centers = [window_half_width * (2 * index / pane_count - 1) for index in range(1, pane_count)]
    return [
        make_slab(-half_length, -window_half_width, 0, height),
        make_slab(window_half_width, half_length, 0, height),
        make_slab(-window_half_width, window_half_width, 0, window_bottom),
        make_slab(-window_half_width, window_half_width, window_top, height),
        baseboard,
        *(make_slab(x - 0.025, x + 0.025, window_bottom, window_top, 0.05) for x in mullion_centers),
    ]


def _sample_orbit_point(builder: SceneBuilder, *, distance: float, elevation: float) -> Vector:
    """Return the point at `distance` and `elevation` from the origin, at a random azimuth."""
    azimuth, radius = builder.rng.uniform(0, math.tau), math.cos(elevation)
    return Vector((radius * math.cos(azimuth), radius * math.sin(azimuth), math.sin(elevation))) * distance


def _add_random_camera(builder: SceneBuilder, location: Vector, target: Vector) -> Object:
    """Add a camera that looks at `target`, with a random lens and random motion."""
    is_telephoto = builder.sample_bool(0.3)  # simulates a crop of a high-resolution frame
    focal_length = builder.sample_log_uniform(60, 200) if is_telephoto else builder.sample_log_uniform(25, 65)
    camera = builder.add_camera(focal_length, location)
    if builder.sample_bool(0.06):
        depth_of_field, distance = camera.data.dof, (location - target).length
        depth_of_field.use_dof = True
        depth_of_field.focus_distance = distance * builder.rng.uniform(0.5, 1)
        depth_of_field.aperture_fstop = camera.data.lens / (distance * builder.sample_log_uniform(8, 40))
    aim_object(camera, target)
    animate_camera(builder, camera, target)
    return camera


def _randomize_render_settings(builder: SceneBuilder, removable_floor: Object | None) -> None:
    """Vary the film, sampling and light path settings over the ranges that users set."""
    rng, render, cycles = builder.rng, builder.scene.render, builder.scene.cycles
    render.film_transparent = False
    if removable_floor and builder.sample_bool(0.2):
        render.film_transparent = builder.sample_bool(0.8)
        visibility_flag = rng.choice(("is_shadow_catcher", "is_shadow_catcher", "is_holdout", "hide_render"))
        setattr(removable_floor, visibility_flag, True)
    render.use_motion_blur = builder.sample_bool(0.08)
    cycles.sampling_pattern = rng.choice(("AUTOMATIC", "AUTOMATIC", "TABULATED_SOBOL"))
    cycles.max_bounces = rng.choice((6, 8, 12))
    cycles.diffuse_bounces = rng.choice((2, 4, 4))
    cycles.sample_clamp_indirect = rng.choice((10, 10, 10, 0))
    cycles.caustics_reflective = cycles.caustics_refractive = builder.sample_bool(0.7)
    if builder.sample_bool(0.03):
        _add_scattering_volume(builder)


def _add_scattering_volume(builder: SceneBuilder) -> None:
    material = create_with_node_tree(bpy.data.materials, "haze")
    node_tree = material.node_tree
    node_tree.nodes.remove(node_tree.nodes[PRINCIPLED_NODE_NAME])
    scatter = add_node(node_tree, "ShaderNodeVolumeScatter", {"Density": builder.sample_log_uniform(0.05, 1)})
    set_inputs(node_tree.nodes["Material Output"], {"Volume": scatter.outputs[0]})
    add_mesh_object(builder, [make_primitive("sphere", (0, 0, 1), (3, 3, 2))], material)
