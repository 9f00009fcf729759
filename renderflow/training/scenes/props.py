"""Meshes built from primitives, and random props. A prop's origin is at the center of its base."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import bpy
from bpy.types import Material, Object

import bmesh
from mathutils import Euler, Matrix, Vector

from .builder import SceneBuilder
from .materials import sample_object_material, sample_surface_material

SHARP_EDGE_ANGLE = 0.7  # radians
SOURCE_PATH_PROPERTY = "source"  # custom property that identifies a cached glTF mesh

_SUZANNE_TRANSFORM = Matrix.Rotation(1.2, 4, "X") @ Matrix.Scale(0.5, 4)
_PYRAMID_ROTATION = Matrix.Rotation(math.pi / 4, 4, "Z")
# Each factory adds a shape of about unit size to a BMesh.
_SHAPE_FACTORIES: dict[str, Callable[[bmesh.types.BMesh, Matrix], object]] = {
    "box": lambda mesh, matrix: bmesh.ops.create_cube(mesh, size=1, matrix=matrix),
    "sphere": lambda mesh, matrix: bmesh.ops.create_icosphere(mesh, subdivisions=3, radius=0.5, matrix=matrix),
    "cylinder": lambda mesh, matrix: _create_cone(mesh, matrix, segment_count=20, tip_radius=0.5),
    "cone": lambda mesh, matrix: _create_cone(mesh, matrix, segment_count=16, tip_radius=0.0),
    "pyramid": lambda mesh, matrix: _create_cone(mesh, matrix @ _PYRAMID_ROTATION, segment_count=4, tip_radius=0.1),
    "suzanne": lambda mesh, matrix: bmesh.ops.create_monkey(mesh, matrix=matrix @ _SUZANNE_TRANSFORM),
}


class Primitive(NamedTuple):
    shape: str  # a key of _SHAPE_FACTORIES
    transform: Matrix  # from the unit shape to object space


def make_primitive(
    shape: str, center: Sequence[float], size: Sequence[float], rotation: Sequence[float] = (0, 0, 0)
) -> Primitive:
    """Describe a unit `shape` scaled to `size`, rotated by XYZ Euler angles in radians, and moved to `center`."""
    return Primitive(shape, Matrix.LocRotScale(Vector(center), Euler(rotation), Vector(size)))


def add_mesh_object(
    builder: SceneBuilder, primitives: Sequence[Primitive], material: Material, location: Sequence[float] = (0, 0, 0)
) -> Object:
    """Join `primitives` into one smooth-shaded mesh, and add it to the scene."""
    edit_mesh, mesh = bmesh.new(), bpy.data.meshes.new("prop")
    for shape, transform in primitives:
        _SHAPE_FACTORIES[shape](edit_mesh, transform)
    edit_mesh.to_mesh(mesh)
    edit_mesh.free()
    mesh.shade_smooth()
    mesh.set_sharp_from_angle(angle=SHARP_EDGE_ANGLE)
    mesh.materials.append(material)
    return builder.add_object(mesh, location)


def add_bevel(mesh_object: Object, width: float) -> None:
    bevel = mesh_object.modifiers.new("bevel", "BEVEL")
    bevel.width = width
    bevel.segments = 3


def add_subdivision(mesh_object: Object) -> None:
    mesh_object.modifiers.new("subdivide", "SUBSURF").render_levels = 1


def sample_heading(builder: SceneBuilder) -> float:
    """Draw a rotation about z in radians, which is usually aligned with the walls."""
    return builder.rng.choice((0, math.pi / 2, builder.rng.uniform(0, math.tau)))


def add_random_prop(builder: SceneBuilder, location: Sequence[float], size: float) -> Object:
    """Add an imported or procedural prop, about `size` wide, that stands at `location`."""
    add_unit_prop = builder.sample_weighted(
        {
            _add_imported_model: 8 if builder.assets.models else 0,
            _add_single_primitive: 5,
            _add_table: 2,
            _add_fence: 1.5,
            _add_figure: 1.5,
            _add_thin_geometry: 1,
        }
    )
    prop = add_unit_prop(builder)
    prop.location = location
    prop.scale = prop.scale * size
    prop.rotation_euler.z = sample_heading(builder)
    return prop


def add_house(builder: SceneBuilder, location: Sequence[float], size: float) -> None:
    """Add a box house, about `size` wide, whose roof and windows share a second material."""
    rng = builder.rng
    width, depth, height = (size * rng.uniform(0.5, 1.4) for _ in range(3))
    walls = make_primitive("box", (0, 0, height / 2), (width, depth, height))
    roof = make_primitive(
        rng.choice(("pyramid", "box")), (0, 0, height * 1.15), (width * 1.5, depth * 1.5, height * 0.3)
    )
    window_size = (width / 6, depth * 1.03, height / 3)
    windows = [make_primitive("box", (x * width, 0, height / 2), window_size) for x in (-0.3, 0, 0.3)]
    heading = rng.choice((0, rng.uniform(0, math.tau)))
    for primitives in ([walls], [roof, *windows]):
        material = sample_surface_material(builder, gloss_probability=0.05)
        add_mesh_object(builder, primitives, material, location).rotation_euler.z = heading


def add_tree(builder: SceneBuilder, location: Sequence[float], size: float) -> None:
    """Add a tree, about `size` tall, with a crown of spheres or cones."""
    rng = builder.rng
    crown_shape, crown_spread = rng.choice((("sphere", 0.2), ("cone", 0.02)))
    trunk = make_primitive("cylinder", (0, 0, size / 3), (size / 14, size / 14, size / 1.5))
    crown = [
        make_primitive(
            crown_shape,
            center=(builder.sample_in_box(crown_spread, crown_spread, 0.2) + Vector((0, 0, 0.7))) * size,
            size=[size * rng.uniform(0.25, 0.55)] * 3,
        )
        for _ in range(rng.randint(1, 5))
    ]
    add_mesh_object(builder, [trunk, *crown], sample_surface_material(builder, gloss_probability=0), location)


def _create_cone(mesh: bmesh.types.BMesh, matrix: Matrix, *, segment_count: int, tip_radius: float) -> object:
    return bmesh.ops.create_cone(
        mesh, cap_ends=True, segments=segment_count, radius1=0.5, radius2=tip_radius, depth=1, matrix=matrix
    )


def _add_single_primitive(builder: SceneBuilder) -> Object:
    width, depth, height = (builder.rng.uniform(0.25, 1) for _ in range(3))
    shape = builder.rng.choice(("box", "box", "box", "sphere", "sphere", "cylinder", "cone", "suzanne"))
    primitive = make_primitive(shape, (0, 0, height / 2), (width, depth, height))
    prop = add_mesh_object(builder, [primitive], sample_object_material(builder))
    if shape == "suzanne":
        add_subdivision(prop)
    elif shape == "box" and builder.sample_bool(0.6):
        add_bevel(prop, width=builder.sample_log_uniform(0.01, 0.1))
    return prop


def _add_table(builder: SceneBuilder) -> Object:
    """Add a table or, with several boards, a shelving unit."""
    rng = builder.rng
    depth, height = rng.uniform(0.3, 0.9), rng.uniform(0.4, 1)
    leg_width = builder.sample_log_uniform(0.015, 0.08)
    board_count = rng.choice((1, 1, 3, 5))
    boards = [
        make_primitive("box", (0, 0, height * (index + 1) / board_count), (1, depth, 0.03))
        for index in range(board_count)
    ]
    legs = [
        make_primitive("cylinder", (x, y * depth, height / 2), (leg_width, leg_width, height))
        for x in (-0.45, 0.45)
        for y in (-0.4, 0.4)
    ]
    return add_mesh_object(builder, boards + legs, sample_object_material(builder))


def _add_fence(builder: SceneBuilder) -> Object:
    rng = builder.rng
    slat_count, height = rng.randint(4, 16), rng.uniform(0.4, 1)
    slat_width = rng.uniform(0.1, 0.8) / slat_count
    slats = [
        make_primitive("box", (index / slat_count - 0.5, 0, height / 2), (slat_width, 0.03, height))
        for index in range(slat_count)
    ]
    rail = make_primitive("box", (0, 0, height), (1.1, 0.05, 0.03))
    return add_mesh_object(builder, [*slats, rail], sample_object_material(builder))


def _add_figure(builder: SceneBuilder) -> Object:
    """Add a cluster of primitives on two legs, which approximates a character or a machine."""
    rng = builder.rng
    primitives = [
        make_primitive("cylinder", (x, 0, 0.17), (0.1, 0.1, 0.34), rotation=builder.sample_in_box(0.4, 0.1, 0))
        for x in (-0.1, 0.1)
    ]
    for _ in range(rng.randint(4, 10)):
        center = builder.sample_in_box(0.2, 0.12, 0.28) + Vector((0, 0, 0.6))
        size = [rng.uniform(0.08, 0.45) for _ in range(3)]
        shape = rng.choice(("sphere", "sphere", "box", "cylinder"))
        primitives.append(make_primitive(shape, center, size, rotation=builder.sample_in_box(1, 1, 1)))
    return add_mesh_object(builder, primitives, sample_object_material(builder))


def _add_thin_geometry(builder: SceneBuilder) -> Object:
    """Add wires and sheets on a base. They are often thinner than a pixel."""
    rng = builder.rng
    primitives = [make_primitive("box", (0, 0, 0.08), (0.7, 0.3, 0.16))]
    for _ in range(rng.randint(6, 30)):
        thickness = builder.sample_log_uniform(0.003, 0.02)
        is_sheet = builder.sample_bool(0.15)
        size = (rng.uniform(0.1, 0.4), thickness, 0.3) if is_sheet else (thickness, thickness, 1)
        center = builder.sample_in_box(0.3, 0.15, 0.15) + Vector((0, 0, 0.5))
        primitives.append(make_primitive("box", center, size, rotation=builder.sample_in_box(0.6, 0.6, 3)))
    return add_mesh_object(builder, primitives, sample_object_material(builder))


def _add_imported_model(builder: SceneBuilder) -> Object:
    """Add an instance of a random glTF asset, sometimes with random materials."""
    prop = builder.add_object(_load_gltf_mesh(builder.rng.choice(builder.assets.models)))
    if builder.sample_bool(0.25):
        for slot in prop.material_slots:
            slot.link = "OBJECT"  # leaves the materials of the cached mesh intact
            slot.material = sample_object_material(builder)
    return prop


def _load_gltf_mesh(path: Path) -> bpy.types.Mesh:
    """Import a glTF file as one mesh of unit size that stands on z = 0, and cache it for later scenes."""
    for mesh in bpy.data.meshes:
        if mesh.get(SOURCE_PATH_PROPERTY) == str(path):
            return mesh
    existing_objects = set(bpy.data.objects)

    def list_imported_objects() -> list[Object]:
        return [scene_object for scene_object in bpy.data.objects if scene_object not in existing_objects]

    bpy.ops.import_scene.gltf(filepath=str(path))
    mesh_objects = [imported for imported in list_imported_objects() if imported.type == "MESH"]
    joined_object = mesh_objects[0]
    if len(mesh_objects) > 1:
        with bpy.context.temp_override(active_object=joined_object, selected_editable_objects=mesh_objects):
            bpy.ops.object.join()
    mesh = joined_object.data
    mesh.transform(joined_object.matrix_world)
    bounds_min, bounds_max = (
        Vector([extremum(vertex.co[axis] for vertex in mesh.vertices) for axis in range(3)]) for extremum in (min, max)
    )
    base_center = Vector(((bounds_min.x + bounds_max.x) / 2, (bounds_min.y + bounds_max.y) / 2, bounds_min.z))
    mesh.transform(Matrix.Scale(1 / max(bounds_max - bounds_min), 4) @ Matrix.Translation(-base_center))
    mesh[SOURCE_PATH_PROPERTY] = str(path)
    mesh.use_fake_user = True
    bpy.data.batch_remove(list_imported_objects())
    return mesh
