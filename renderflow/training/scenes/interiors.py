"""Plausibly furnished rooms: furniture stands along the walls and on the floor, with props on top of it.

Each `_add_<furniture>(builder, width)` centers its objects on x = 0, with the back at y = 0 and the front toward -y.
Lengths are in meters.
"""

from collections.abc import Sequence

from bpy.types import Object

from mathutils import Matrix, Vector

from .builder import SceneBuilder
from .layouts import build_empty_room, list_walls
from .lighting import add_light
from .materials import sample_object_material, sample_surface_material
from .props import Primitive, add_bevel, add_mesh_object, add_random_prop, make_primitive, sample_heading

COUNTER_HEIGHT = 0.9


def build_furnished_room(builder: SceneBuilder) -> Vector:
    """Add a lit, furnished room. Return its upper corner, relative to the center of the floor."""
    rng = builder.rng
    upper_corner, _ = build_empty_room(builder)
    half_x, half_y, height = upper_corner
    if builder.sample_bool(0.7):  # window light alone is too noisy at low sample counts
        location = builder.sample_in_box(half_x / 2, half_y / 2, 0) + Vector((0, 0, height - 0.6))
        target = builder.sample_in_box(half_x, half_y, 0)
        add_light(builder, location, target, irradiance=builder.sample_log_uniform(0.5, 3))
    for wall in list_walls(half_x, half_y):
        offset = -wall.half_length + rng.uniform(0, 0.8)
        while offset + (width := rng.uniform(0.6, 2.4)) < wall.half_length:
            pose = Matrix.Rotation(wall.angle, 4, "Z") @ Matrix.Translation((offset + width / 2, wall.distance, 0))
            _transform_objects(_add_wall_furniture(builder, width), pose)
            gap = rng.choice((0, 0.1, 0.5, 1))
            offset += width + gap
    if builder.sample_bool(0.5):
        rug = make_primitive("box", builder.sample_in_box(0.5, 0.5, 0), (half_x, half_y, 0.03))
        add_mesh_object(builder, [rug], sample_surface_material(builder, texture_probability=0.9))
    for _ in range(rng.randint(1, 6)):
        location = builder.sample_in_box(half_x - 1, half_y - 1, 0)
        if builder.sample_bool(0.5):
            pose = Matrix.Translation(location) @ Matrix.Rotation(sample_heading(builder), 4, "Z")
            add_furniture = rng.choice((_add_table, _add_table, _add_sofa, _add_cabinets))
            _transform_objects(add_furniture(builder, width=rng.uniform(0.7, 2)), pose)
        else:
            add_random_prop(builder, location, size=rng.uniform(0.6, 1.4))
    if builder.sample_bool(0.3):
        ceiling_beams = [
            make_primitive("box", (0, half_y * (index / 2 - 1), height), (2 * half_x, 0.15, 0.3)) for index in range(5)
        ]
        add_mesh_object(builder, ceiling_beams, sample_surface_material(builder))
    return upper_corner


def _transform_objects(objects: Sequence[Object], transform: Matrix) -> None:
    for scene_object in objects:
        scene_object.matrix_basis = transform @ scene_object.matrix_basis


def _add_wall_furniture(builder: SceneBuilder, width: float) -> list[Object]:
    """Add one random piece of furniture, and possibly a framed painting above a low one."""
    add_furniture = builder.sample_weighted(
        {_add_cabinets: 5, _add_shelves: 2, _add_sofa: 3, _add_table: 2, _add_curtain: 1.5, _add_standing_prop: 4}
    )
    objects = add_furniture(builder, width)
    if add_furniture in (_add_sofa, _add_table, _add_standing_prop) and builder.sample_bool(0.6):
        size, center = builder.sample_log_uniform(0.3, min(width, 1.2)), (0, 0, 1.7)
        frame = make_primitive("box", center, (size, 0.08, size * 0.75))
        canvas = make_primitive("box", center, (size * 0.85, 0.09, size * 0.6))
        objects.append(_add_furniture_mesh(builder, [frame]))
        objects.append(add_mesh_object(builder, [canvas], sample_surface_material(builder, texture_probability=1)))
    return objects


def _add_cabinets(builder: SceneBuilder, width: float) -> list[Object]:
    """Add a sideboard, a wardrobe or a kitchen counter, which may have wall cabinets above it."""
    rng = builder.rng
    depth = rng.uniform(0.35, 0.65)
    height = rng.choice((0.5, COUNTER_HEIGHT, COUNTER_HEIGHT, 2))
    column_count = max(1, round(width / 0.5))
    units = [(0.08, height, depth)]  # bottom, top and depth
    if height == COUNTER_HEIGHT and builder.sample_bool(0.6):
        units.append((1.45, 2.15, 0.33))
    panels, handles = [], []
    for bottom, top, unit_depth in units:
        unit_height = top - bottom
        panels.append(make_primitive("box", (0, -unit_depth / 2, (bottom + top) / 2), (width, unit_depth, unit_height)))
        row_count = rng.choice((1, 1, 2, 3))
        door_size = (width / column_count - 0.025, 0.04, unit_height / row_count - 0.025)
        for column in range(column_count):
            for row in range(row_count):
                x = width * ((column + 0.5) / column_count - 0.5)
                door_center = (x, -unit_depth, bottom + unit_height * (row + 0.5) / row_count)
                panels.append(make_primitive("box", door_center, door_size))
                handles.append(make_primitive("box", door_center, (0.14, 0.1, 0.02)))
    countertop = make_primitive("box", (0, -depth / 2 - 0.02, height + 0.02), (width + 0.02, depth + 0.04, 0.04))
    return [
        _add_furniture_mesh(builder, panels),
        _add_furniture_mesh(builder, [countertop, *handles]),
        *_add_tabletop_props(builder, width, depth, height + 0.04),
    ]


def _add_shelves(builder: SceneBuilder, width: float) -> list[Object]:
    """Add a bookcase, with books in four materials."""
    rng = builder.rng
    height, shelf_count = rng.uniform(1, 2.2), rng.randint(3, 6)
    shelf_heights = [height * (index + 0.2) / (shelf_count - 0.8) for index in range(shelf_count)]
    shelves = [make_primitive("box", (0, -0.16, z), (width, 0.32, 0.03)) for z in shelf_heights]
    uprights = [make_primitive("box", (sign * width / 2, -0.16, height / 2), (0.03, 0.32, height)) for sign in (-1, 1)]
    objects = [_add_furniture_mesh(builder, shelves + uprights)]
    for _ in range(4):
        books = []
        for _ in range(int(8 * width)):
            size = Vector((rng.uniform(0.03, 0.09), rng.uniform(0.12, 0.25), rng.uniform(0.12, 0.26)))
            x, shelf_height = rng.uniform(-0.45, 0.45) * width, rng.choice(shelf_heights)
            books.append(make_primitive("box", (x, -0.15, shelf_height + size.z / 2), size))
        objects.append(_add_furniture_mesh(builder, books))
    return objects


def _add_sofa(builder: SceneBuilder, width: float) -> list[Object]:
    """Add a sofa with cushions. A narrow one serves as an armchair, and a deep one as a bed."""
    rng = builder.rng
    depth, back_height = rng.choice((0.7, 0.9, 0.9, 1.9)), rng.uniform(0.7, 1)
    seat_count, inner_width = max(1, round(width / 0.7)), width - 0.3
    backrest = make_primitive("box", (0, -0.1, back_height / 2 + 0.05), (width, 0.2, back_height))
    armrests = [
        make_primitive("box", (sign * (width / 2 - 0.09), -depth / 2, 0.35), (0.18, depth, 0.55)) for sign in (-1, 1)
    ]
    seats, cushions = [], []
    for seat_index in range(seat_count):
        x = inner_width * ((seat_index + 0.5) / seat_count - 0.5)
        seats.append(make_primitive("box", (x, -depth / 2, 0.28), (inner_width / seat_count, depth, 0.38)))
        shape = rng.choice(("box", "sphere"))
        rotation = builder.sample_in_box(0.1, 0.3, 0.3) - Vector((0.3, 0, 0))
        cushions.append(make_primitive(shape, (x, -0.3, 0.65), (0.45, 0.16, 0.42), rotation))
    objects = [
        add_mesh_object(builder, primitives, sample_surface_material(builder, gloss_probability=0.1))
        for primitives in ([backrest, *armrests, *seats], cushions)
    ]
    for scene_object in objects:
        add_bevel(scene_object, width=rng.uniform(0.03, 0.09))
    return objects


def _add_table(builder: SceneBuilder, width: float) -> list[Object]:
    """Add a rectangular or round table, at coffee table or desk height."""
    rng = builder.rng
    depth, height = rng.uniform(0.5, 1), rng.choice((0.42, 0.75))
    leg_width = builder.sample_log_uniform(0.03, 0.09)
    shape = rng.choice(("box", "box", "cylinder"))
    tabletop = make_primitive(shape, (0, -depth / 2, height - 0.02), (width, depth, 0.04))
    legs = [
        make_primitive(shape, (x * width, -y * depth, height / 2 - 0.02), (leg_width, leg_width, height))
        for x in (-0.35, 0.35)
        for y in (0.17, 0.83)
    ]
    return [_add_furniture_mesh(builder, [tabletop, *legs]), *_add_tabletop_props(builder, width, depth, height)]


def _add_curtain(builder: SceneBuilder, width: float) -> list[Object]:
    """Add a curtain of overlapping cylinders, which covers half of `width`."""
    fold_width = builder.rng.uniform(0.06, 0.14)
    fold_centers = [
        (fold_width * index - width / 4, builder.rng.uniform(-0.1, -0.06), 1.2)
        for index in range(int(width / 2 / fold_width))
    ]
    folds = [make_primitive("cylinder", center, (1.4 * fold_width, fold_width, 2.3)) for center in fold_centers]
    return [add_mesh_object(builder, folds, sample_surface_material(builder))]


def _add_standing_prop(builder: SceneBuilder, width: float) -> list[Object]:
    size = min(width, 1.5)
    return [add_random_prop(builder, (0, -0.45 * size, 0), size)]


def _add_tabletop_props(builder: SceneBuilder, width: float, depth: float, height: float) -> list[Object]:
    """Add up to four small props on a surface at `height`."""
    offsets = [builder.sample_in_box(0.4 * width, 0.2 * depth, 0) for _ in range(builder.rng.randint(0, 4))]
    center = Vector((0, -depth / 2, height))
    return [add_random_prop(builder, offset + center, size=builder.sample_log_uniform(0.15, 0.5)) for offset in offsets]


def _add_furniture_mesh(builder: SceneBuilder, primitives: Sequence[Primitive]) -> Object:
    """Add `primitives` as one object, usually with an opaque dielectric material."""
    material = sample_object_material(builder) if builder.sample_bool(0.15) else sample_surface_material(builder)
    return add_mesh_object(builder, primitives, material)
