"""The demo scene: a still life in a hall that the sun lights through its windows, with an orbiting camera."""

import math
import random

import bpy

from ...capture.blend_files import create_with_node_tree, load_empty_scene, set_resolution
from ...training.scenes.assets import Assets
from ...training.scenes.builder import SceneBuilder, aim_object
from ...training.scenes.materials import add_node, create_principled_material, set_inputs
from ...training.scenes.props import add_mesh_object, make_primitive

ORBIT_DEGREES_PER_FRAME = -0.3
ORBIT_KEY_FRAMES = (-40, 88)  # far outside the frame range, so the Bezier interpolation is nearly linear within it


def build_demo_scene(width: int, height: int) -> bpy.types.Scene:
    """Replace Blender's data with the demo scene, at `width` x `height` pixels."""
    scene = load_empty_scene()
    set_resolution(scene, width, height)
    scene.frame_end = 48
    scene.cycles.samples, scene.cycles.max_bounces = 128, 4
    scene.cycles.use_adaptive_sampling = False
    scene.cycles.caustics_reflective = scene.cycles.caustics_refractive = False
    scene.view_settings.view_transform = "Standard"
    builder = SceneBuilder(scene, random.Random(0), Assets())
    _add_room(builder)
    _add_still_life(builder)
    _add_lighting(builder)
    _add_orbiting_camera(builder)
    return scene


def _add_room(builder: SceneBuilder) -> None:
    """Add a tiled floor, a colonnade, two steps, a ceiling, and walls with a row of windows on the left."""
    tile_material, shader = create_principled_material((1, 1, 1), {"Roughness": 0.3})
    brick_inputs = {
        "Vector": tile_material.node_tree.nodes.new("ShaderNodeNewGeometry").outputs["Position"],
        "Scale": 0.4,
        "Mortar Size": 0.005,
        "Color1": (0.55, 0.5, 0.44, 1),
        "Color2": (0.36, 0.33, 0.3, 1),
        "Mortar": (0.12, 0.11, 0.1, 1),
    }
    brick_node = add_node(tile_material.node_tree, "ShaderNodeTexBrick", brick_inputs)
    set_inputs(shader, {"Base Color": brick_node.outputs["Color"]})
    add_mesh_object(builder, [make_primitive("box", (0, 0, -0.1), (40, 40, 0.2))], tile_material)

    columns = [make_primitive("cylinder", (x, 2.6, 1.6), (0.4, 0.4, 3.2)) for x in (-5.4, -4, -2.6, -1.2, 0.2, 1.6)]
    steps = [make_primitive("box", (-2, 3.4 + 0.4 * index, 0.08 + 0.16 * index), (12, 3, 0.16)) for index in range(2)]
    stone_material, _ = create_principled_material((0.75, 0.72, 0.66), {"Roughness": 0.7})
    walls = [
        ((0, -2, 3.3), (16, 14, 0.3)),  # the ceiling
        ((6, -2, 1.6), (0.3, 14, 3.2)),
        ((0, -8.5, 1.6), (16, 0.3, 3.2)),
        ((-4.5, -2, 0.35), (0.2, 14, 0.7)),  # below the windows
        *(((-4.5, y, 1.6), (0.3, 1.1, 3.2)) for y in (-8, -6, -4, -2, 0, 2, 4)),
    ]
    add_mesh_object(builder, [*columns, *steps, *(make_primitive("box", *wall) for wall in walls)], stone_material)
    wall_material, _ = create_principled_material((0.5, 0.17, 0.09), {"Roughness": 0.9})
    add_mesh_object(builder, [make_primitive("box", (0, 4.6, 2), (14, 0.3, 4))], wall_material)


def _add_still_life(builder: SceneBuilder) -> None:
    """Add a gold Suzanne on a pedestal, two spheres and a cone."""
    gold_material, _ = create_principled_material((0.95, 0.66, 0.25), {"Metallic": 1, "Roughness": 0.3})
    suzanne = add_mesh_object(
        builder, [make_primitive("suzanne", (0, 0, 0), (1.4, 1.4, 1.4))], gold_material, (0, 0.2, 1.2)
    )
    suzanne.rotation_euler = (-1.35, 0, math.radians(15))
    suzanne.modifiers.new("Smooth", "SUBSURF").render_levels = 2
    for shape, center, size, base_color, shader_inputs in (
        ("box", (0, 0.3, 0.3), (1, 1, 0.6), (0.04, 0.2, 0.25), {"Roughness": 0.5}),
        ("sphere", (-1.5, -0.5, 0.5), (1, 1, 1), (0.6, 0.03, 0.03), {"Coat Weight": 1}),
        ("sphere", (1.5, -0.2, 0.45), (0.9, 0.9, 0.9), (0.9, 0.9, 0.9), {"Metallic": 1, "Roughness": 0.08}),
        ("cone", (0.4, -1.3, 0.35), (0.5, 0.5, 0.7), (0.1, 0.2, 0.7), {"Roughness": 0.4}),
    ):
        material, _ = create_principled_material(base_color, shader_inputs)
        mesh_object = add_mesh_object(builder, [make_primitive(shape, center, size)], material)
        if shape == "sphere":
            mesh_object.modifiers.new("Smooth", "SUBSURF").render_levels = 1


def _add_lighting(builder: SceneBuilder) -> None:
    """Add a uniform blue sky and a low, warm sun."""
    builder.scene.world = create_with_node_tree(bpy.data.worlds, "Sky")
    set_inputs(builder.scene.world.node_tree.nodes["Background"], {"Color": (0.5, 0.68, 1, 1), "Strength": 6})
    sun = builder.add_object(bpy.data.lights.new("Sun", "SUN"), (-6, -2, 2))
    sun.data.energy, sun.data.color, sun.data.angle = 11, (1, 0.85, 0.65), 0.06
    aim_object(sun, (0, 0, 0))


def _add_orbiting_camera(builder: SceneBuilder) -> None:
    """Add the active camera, parented to an empty that rotates about the Z axis."""
    camera = builder.scene.camera = builder.add_object(bpy.data.cameras.new("Camera"), (3.4, -6.4, 2.5))
    camera.data.lens = 46
    aim_object(camera, (0, 0.2, 0.75))
    turntable = camera.parent = builder.add_object(None)
    for frame_number in ORBIT_KEY_FRAMES:
        turntable.rotation_euler.z = math.radians(ORBIT_DEGREES_PER_FRAME * frame_number)
        turntable.keyframe_insert("rotation_euler", frame=frame_number)
