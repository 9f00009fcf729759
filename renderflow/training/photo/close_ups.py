"""Close-up scenes: a swatch as a wall or a floor, under random lighting, with a camera that faces it."""

import math

import bpy
import numpy as np
import torch
from bpy.types import Material, Mesh

from mathutils import Matrix, Vector

from ..scenes.builder import SceneBuilder, aim_object
from ..scenes.lighting import add_light, add_sun, add_world
from ..scenes.materials import add_attribute_node, add_node, create_principled_material, set_inputs
from ..scenes.props import add_random_prop
from .scans import Swatch

WALL_POSE = Matrix.Rotation(math.pi / 2, 4, "X")
BASE_COLOR_ATTRIBUTE = "swatch_base_color"
NORMAL_ATTRIBUTE = "swatch_normal"
MATERIAL_ATTRIBUTE = "swatch_material"  # x is roughness and y is metallic


def build_close_up_scene(
    builder: SceneBuilder, swatch: Swatch, *, visible_fraction: float, roll: float, is_displaced: bool
) -> None:
    """Replace the scene with a close-up of `swatch`, which is one unit wide and rotated by `roll` radians.

    The camera sees `visible_fraction` of that width. Unless `is_displaced`, the mesh is flat with a normal map.
    """
    builder.clear_scene()
    surface_pose = WALL_POSE if builder.sample_bool(0.55) else Matrix()
    if not is_displaced:
        swatch = swatch._replace(height=torch.zeros_like(swatch.height))
    surface = builder.add_object(create_swatch_mesh(swatch))
    surface.matrix_basis = surface_pose @ Matrix.Rotation(roll, 4, "Z")
    surface.data.materials.append(create_swatch_material(surface.matrix_basis))
    camera = builder.scene.camera = builder.add_camera(focal_length=builder.sample_log_uniform(35, 200))
    camera_distance = visible_fraction * camera.data.lens / camera.data.sensor_width
    camera.matrix_basis = surface_pose @ Matrix.Translation((0, 0, camera_distance))
    _add_lighting(builder, surface_pose, camera_distance)


def _add_lighting(builder: SceneBuilder, surface_pose: Matrix, camera_distance: float) -> None:
    """Add a world, and possibly a key light and an invisible shadow caster. Walls are mostly lit from above."""
    rng = builder.rng
    key_type = builder.sample_weighted({"world": 36, "sun": 42, "local": 17, "flash": 5})
    world_strength = 1 if key_type == "world" else builder.sample_log_uniform(0.08, 1)
    add_world(builder, world_strength, hdri_probability=0.9 if key_type == "world" else 0.5)
    azimuth = rng.gauss(math.pi / 2, 0.8) if surface_pose is WALL_POSE else rng.uniform(0, math.tau)
    elevation = rng.uniform(0.3, 1.2)
    key_direction = surface_pose @ Vector((math.cos(azimuth), math.sin(azimuth), math.tan(elevation))).normalized()
    if key_type == "sun":
        sun = add_sun(builder, strength=builder.sample_log_uniform(2, 6))
        sun.location = key_direction
        aim_object(sun, target=(0, 0, 0))
    elif key_type != "world":
        if key_type == "local":
            location = key_direction * rng.uniform(0.7, 3)
        else:
            location = surface_pose @ Vector((0.03, 0.05, camera_distance))
        light = add_light(builder, location, target=(0, 0, 0), irradiance=builder.sample_log_uniform(2, 6))
        light.visible_camera = False
    if key_type != "flash" and builder.sample_bool(0.22):
        location = key_direction * rng.uniform(0.5, 2) + builder.sample_in_box(0.4, 0.4, 0.3)
        occluder = add_random_prop(builder, location, size=rng.uniform(0.4, 1.2))
        occluder.visible_camera = occluder.visible_glossy = occluder.visible_diffuse = False


def create_swatch_mesh(swatch: Swatch) -> Mesh:
    """Create a unit grid with one vertex per texel, displaced by the height map, with the other maps as attributes."""
    resolution = swatch.height.shape[-1]
    texel_centers = (torch.arange(resolution) + 0.5) / resolution - 0.5
    displacement = (swatch.height[0] - swatch.height.mean()) / resolution
    positions = torch.stack([*torch.meshgrid(texel_centers, -texel_centers, indexing="xy"), displacement], -1)
    vertex_indices = np.arange(resolution**2, dtype=np.int32).reshape(resolution, resolution)
    quads = vertex_indices[:-1, :-1, None] + np.array([0, resolution, resolution + 1, 1], np.int32)

    mesh = bpy.data.meshes.new("swatch")
    mesh.vertices.add(vertex_indices.size)
    mesh.loops.add(quads.size)
    mesh.polygons.add(quads.size // 4)
    mesh.attributes["position"].data.foreach_set("vector", positions.numpy().ravel())
    mesh.loops.foreach_set("vertex_index", quads.ravel())
    mesh.polygons.foreach_set("loop_start", np.arange(0, quads.size, 4, dtype=np.int32))
    mesh.update(calc_edges=True)
    roughness, metallic = swatch.material
    for attribute_name, values in (
        (BASE_COLOR_ATTRIBUTE, swatch.base_color),
        (NORMAL_ATTRIBUTE, swatch.normal),
        (MATERIAL_ATTRIBUTE, torch.stack([roughness, metallic, metallic])),
    ):
        attribute = mesh.attributes.new(attribute_name, "FLOAT_VECTOR", "POINT")
        attribute.data.foreach_set("vector", values.permute(1, 2, 0).numpy().ravel())
    return mesh


def create_swatch_material(object_to_world: Matrix) -> Material:
    """Create a material that reads the mesh's attributes, and rotates its normals into world space."""
    material, shader = create_principled_material((0, 0, 0), {})
    node_tree = material.node_tree
    material_values = add_node(
        node_tree, "ShaderNodeSeparateXYZ", {0: add_attribute_node(node_tree, MATERIAL_ATTRIBUTE)}
    )
    world_normal = add_node(
        node_tree,
        "ShaderNodeMapping",
        {0: add_attribute_node(node_tree, NORMAL_ATTRIBUTE), "Rotation": object_to_world.to_euler()},
    )
    set_inputs(
        shader,
        {
            "Base Color": add_attribute_node(node_tree, BASE_COLOR_ATTRIBUTE),
            "Normal": world_normal.outputs[0],
            "Roughness": material_values.outputs["X"],
            "Metallic": material_values.outputs["Y"],
        },
    )
    return material
