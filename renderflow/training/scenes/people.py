"""Clothed people with hair and eyes, and portrait scenes of them."""

import colorsys
import math
from pathlib import Path
from typing import NamedTuple

import bpy
import numpy as np
from bpy.types import Material, Object

from mathutils import Matrix, Vector

from .bodies import (
    BaseMesh,
    FloatArray,
    IndexArray,
    read_base_mesh,
    read_lip_mask,
    read_skin_weights,
    sample_body_pose,
    sample_body_shape,
)
from .builder import RgbColor, SceneBuilder
from .materials import add_attribute_node, create_principled_material, sample_surface_material, set_inputs
from .navigation import add_animated_camera
from .props import add_mesh_object, add_random_prop, add_subdivision, make_primitive

MAKEHUMAN_TO_BLENDER = Matrix.Rotation(math.pi / 2, 4, "X") @ Matrix.Scale(0.1, 4)
PERSON_MESH_NAME = "person"
COLOR_ATTRIBUTE = "person_color"
SCLERA_COLOR = (0.6, 0.55, 0.5)
BROWN_IRIS_HUE = 0.06
BLUE_IRIS_HUE = 0.58
CLOTH_SMOOTHING_ITERATIONS = 3
NOISE_WAVE_COUNT = 8


class _Body(NamedTuple):
    """One person's geometry, in MakeHuman's coordinates."""

    mesh_path: Path
    base_mesh: BaseMesh
    vertices: FloatArray  # (V, 3), morphed and posed
    rest_positions: FloatArray  # (V, 3) of the base mesh, relative to the midpoint of its eyes; used for texturing


def build_portrait_scene(builder: SceneBuilder) -> None:
    """Replace the scene with one or two people, without lights. On frame 0 the camera frames a head or upper body."""
    rng = builder.rng
    builder.clear_scene()
    _add_person(builder, Vector(), heading=rng.gauss(0, 0.4))
    frame_height = builder.sample_log_uniform(0.24, 1.1)  # meters, at the subject
    if frame_height > 0.6 and builder.sample_bool(0.3):
        location = Vector((rng.choice((-0.45, 0.45)), rng.uniform(0, 0.5), rng.gauss(0, 0.06)))
        _add_person(builder, location, heading=rng.gauss(0, 0.5))
    if builder.sample_bool(0.7):
        _add_backdrop(builder)

    camera = builder.scene.camera = builder.add_camera(focal_length=builder.sample_log_uniform(40, 110))
    target = builder.sample_in_box(0.18, 0, 0.08) * frame_height - Vector((0, 0, 0.32 * (frame_height - 0.2)))
    to_camera = Vector((rng.gauss(0, 0.15), -1, rng.gauss(0.05, 0.13))).normalized()
    render = builder.scene.render
    aspect_scale = max(render.resolution_x / render.resolution_y, 1)
    location = target + to_camera * frame_height * camera.data.lens / camera.data.sensor_width * aspect_scale
    rotation = to_camera.to_track_quat("Z", "Y").to_matrix().to_4x4()
    add_animated_camera(builder.scene, [Matrix.Translation(location) @ rotation])


def _add_backdrop(builder: SceneBuilder) -> None:
    """Add a wall behind the subject, with props in front of it if there is room."""
    rng = builder.rng
    distance = builder.sample_log_uniform(0.35, 3)
    wall = make_primitive("box", (0, distance, 0), (30, 0.1, 30), rotation=(0, 0, rng.gauss(0, 0.2)))
    add_mesh_object(builder, [wall], sample_surface_material(builder, texture_probability=0.4, gloss_probability=0))
    prop_count = rng.choice((0, 0, 2, 6))
    for _ in range(prop_count if distance > 1 else 0):
        location = builder.sample_in_box(1.2, 0.1, 0.5) + Vector((0, distance - 0.3, -0.7))
        add_random_prop(builder, location, size=rng.uniform(0.4, 1))


def _add_person(builder: SceneBuilder, location: Vector, heading: float) -> None:
    """Add a person with the midpoint of the eyes at `location`, rotated by `heading` radians from facing -y."""
    rng = builder.rng
    mesh_path = rng.choice(builder.assets.body_meshes)
    base_mesh = read_base_mesh(mesh_path)
    vertices = sample_body_pose(mesh_path, sample_body_shape(mesh_path, rng), rng)
    rest_left_eye, rest_right_eye = _get_eye_positions(base_mesh, base_mesh.vertices)
    body = _Body(mesh_path, base_mesh, vertices, base_mesh.vertices - (rest_left_eye + rest_right_eye) / 2)
    hair_color = colorsys.hsv_to_rgb(
        h=rng.uniform(0.04, 0.1), s=rng.uniform(0.1, 0.8), v=builder.sample_log_uniform(0.01, 0.5)
    )
    objects = [_add_skin(builder, body, hair_color), _add_clothes(builder, body)]
    if builder.sample_bool(0.88):
        objects += _add_hair(builder, body, hair_color)
    left_eye, right_eye = map(Vector, _get_eye_positions(base_mesh, vertices))
    objects += _add_eyes(builder, body, left_eye, right_eye)
    pose = Matrix.Translation(location) @ Matrix.Rotation(heading, 4, "Z") @ MAKEHUMAN_TO_BLENDER
    for scene_object in objects:
        scene_object.data.transform(pose @ Matrix.Translation(-(left_eye + right_eye) / 2))


def _get_eye_positions(base_mesh: BaseMesh, vertices: FloatArray) -> tuple[FloatArray, FloatArray]:
    return base_mesh.get_joint_position(vertices, "l-eye"), base_mesh.get_joint_position(vertices, "r-eye")


def _add_eyes(builder: SceneBuilder, body: _Body, left_eye: Vector, right_eye: Vector) -> list[Object]:
    """Add the eyeballs, and the irises as smaller spheres that protrude along the gaze."""
    gaze = (Vector(body.base_mesh.get_joint_position(body.vertices, "l-eye-target")) - left_eye).normalized()
    eyeball_vertices = body.vertices[body.base_mesh.quads["helper-l-eye"]]
    radius = float(np.linalg.norm(eyeball_vertices - np.array(left_eye), axis=-1).mean())
    iris_hue = builder.rng.choice((BROWN_IRIS_HUE, BROWN_IRIS_HUE, BLUE_IRIS_HUE))
    iris_color = colorsys.hsv_to_rgb(iris_hue, s=0.6, v=builder.sample_log_uniform(0.02, 0.15))
    objects = []
    for color, relative_offset, relative_diameter in ((SCLERA_COLOR, 0, 1.9), (iris_color, 0.38, 1.3)):
        spheres = [
            make_primitive("sphere", eye + gaze * radius * relative_offset, [radius * relative_diameter] * 3)
            for eye in (left_eye, right_eye)
        ]
        material, _ = create_principled_material(color, {"Roughness": 0.15})
        objects.append(add_mesh_object(builder, spheres, material))
    return objects


def _add_skin(builder: SceneBuilder, body: _Body, hair_color: RgbColor) -> Object:
    """Add the body, with vertex colors for the skin tone, lips, eyebrows, eyelashes and an optional beard."""
    rng, lip_mask = builder.rng, read_lip_mask(body.mesh_path)
    x, y, z = body.rest_positions.T
    lightness = rng.random() ** 0.7
    skin_tone = colorsys.hsv_to_rgb(
        h=rng.uniform(0.035, 0.065), s=rng.gauss(0.75 - 0.3 * lightness, 0.05), v=0.1 * 7.5**lightness
    )
    tone_noise = _sample_smooth_noise(builder, body.rest_positions, frequency=4)
    colors = np.array(skin_tone) * np.exp(tone_noise[:, None] * np.array([0.02, 0.06, 0.06]))
    colors *= 1 - lip_mask[:, None] * np.array([0.2, 0.7, 0.6]) * rng.uniform(0.3, 1)

    eyebrow_mask = np.exp(-(((y - 0.19 + 0.6 * (abs(x) - 0.36) ** 2) / 0.045) ** 2) - ((abs(x) - 0.34) / 0.24) ** 4)
    eyelash_mask = np.exp(-(((y - 0.035) / 0.025) ** 2) - ((abs(x) - 0.31) / 0.15) ** 4)
    beard_mask = np.clip(5 * (0.4 * abs(x) - 0.55 - y), 0, 1) * (y > -1.25) * (1 - lip_mask)
    eyebrow_density = rng.uniform(0.5, 1)
    beard_density = builder.sample_bool(0.15) * rng.random()
    is_front = z > -0.6
    hair_coverage = (eyebrow_mask * eyebrow_density + 0.8 * eyelash_mask + beard_mask * beard_density) * is_front
    colors += hair_coverage.clip(0, 1)[:, None] * (0.6 * np.array(hair_color) - colors)
    material = _create_vertex_color_material(roughness=rng.uniform(0.38, 0.65))
    return _add_quad_mesh(builder, body.vertices, body.base_mesh.quads["body"], material, colors)


def _add_hair(builder: SceneBuilder, body: _Body, hair_color: RgbColor) -> list[Object]:
    """Add hair as a shell that is displaced from the scalp, and optionally a second shell for long hair."""
    rng, quads, rest_positions = builder.rng, body.base_mesh.quads, body.rest_positions
    x, y, z = rest_positions.T
    hairline_noise = _sample_smooth_noise(builder, rest_positions, frequency=3)
    forehead_height = rng.uniform(0.4, 0.7)
    hairline = np.interp(z + 0.1 * hairline_noise, (-1.3, -0.75, -0.3, 0), (-0.7, 0.2, 0.3, forehead_height))
    coverage = np.clip((y - hairline) * 4, -0.2, 1)
    vertical_scale = rng.choice((0.1, 0.1, 1))  # straight or curly
    strand_noise = _sample_smooth_noise(builder, rest_positions * (1, vertical_scale, 0.5), frequency=20)
    mean_thickness = builder.sample_log_uniform(0.04, 0.3)
    clump_noise = _sample_smooth_noise(builder, rest_positions, frequency=4)
    thickness = coverage * mean_thickness * (1 + 0.15 * strand_noise + 0.25 * clump_noise)
    colors = np.array(hair_color) * np.exp(0.3 * strand_noise)[:, None]
    material = _create_vertex_color_material(roughness=rng.uniform(0.45, 0.8))

    def add_shell(shell_quads: IndexArray, displacement: FloatArray) -> Object:
        vertices = body.vertices + _compute_vertex_normals(body.vertices, shell_quads) * displacement[:, None]
        return _add_quad_mesh(builder, vertices, shell_quads, material, colors)

    scalp_quads = quads["body"][(coverage[quads["body"]] > 0).any(1)]
    objects = [add_shell(scalp_quads, thickness)]
    if builder.sample_bool(0.45):
        hair_length, helper_quads = rng.uniform(0.7, 3), quads["helper-hair"]
        is_clear_of_face = (z < -0.3) | (abs(x) > 0.6) | (y > 0.5)
        is_included = (y > -hair_length) & is_clear_of_face
        long_hair = add_shell(helper_quads[is_included[helper_quads].all(1)], 0.08 + 0.03 * strand_noise)
        add_subdivision(long_hair)
        objects.append(long_hair)
    return objects


def _add_clothes(builder: SceneBuilder, body: _Body) -> Object:
    """Add a loose one-piece garment with folds, and with long or short sleeves."""
    quads = body.base_mesh.quads["helper-tights"]
    has_short_sleeves = builder.sample_bool(0.3)
    if has_short_sleeves:
        forearm_weights = read_skin_weights(body.mesh_path, "lowerarm", "hand")
        quads = quads[(forearm_weights[quads] < 0.05).all(1)]
    smoothed_vertices = _smooth_vertices(body.vertices, quads)
    normals = _compute_vertex_normals(smoothed_vertices, quads)
    shrinkage = ((body.vertices - smoothed_vertices) * normals).sum(1).clip(0)  # restored, to keep the body covered
    looseness = builder.sample_log_uniform(0.08, 0.3)
    fold_noise = _sample_smooth_noise(builder, body.rest_positions, frequency=builder.rng.uniform(3, 8))
    displacement = shrinkage + looseness * (1 + 0.3 * fold_noise).clip(0.4)
    material = sample_surface_material(builder, texture_probability=0.45, gloss_probability=0.05)
    return _add_quad_mesh(builder, smoothed_vertices + normals * displacement[:, None], quads, material)


def _add_quad_mesh(
    builder: SceneBuilder, vertices: FloatArray, quads: IndexArray, material: Material, colors: FloatArray | None = None
) -> Object:
    """Add a mesh of (Q, 4) `quads`, with only those of the (V, 3) `vertices` and linear `colors` that they use."""
    used_indices, remapped_quads = np.unique(quads, return_inverse=True)
    mesh = bpy.data.meshes.new(PERSON_MESH_NAME)
    mesh.from_pydata(vertices[used_indices].tolist(), [], remapped_quads.reshape(-1, 4).tolist(), shade_flat=False)
    if colors is not None:
        attribute = mesh.attributes.new(COLOR_ATTRIBUTE, "FLOAT_VECTOR", "POINT")
        attribute.data.foreach_set("vector", colors[used_indices].ravel())
    mesh.materials.append(material)
    return builder.add_object(mesh)


def _create_vertex_color_material(roughness: float) -> Material:
    material, shader = create_principled_material((0, 0, 0), {"Roughness": roughness, "Specular IOR Level": 0.35})
    set_inputs(shader, {"Base Color": add_attribute_node(material.node_tree, COLOR_ATTRIBUTE)})
    return material


def _smooth_vertices(vertices: FloatArray, quads: IndexArray) -> FloatArray:
    """Apply Laplacian smoothing, by repeatedly moving each vertex to the mean center of its quads."""
    quad_counts = np.zeros(len(vertices))
    np.add.at(quad_counts, quads, 1)
    for _ in range(CLOTH_SMOOTHING_ITERATIONS):
        center_sums = np.zeros_like(vertices)
        np.add.at(center_sums, quads, vertices[quads].mean(1, keepdims=True))
        vertices = center_sums / np.maximum(quad_counts, 1)[:, None]
    return vertices


def _compute_vertex_normals(vertices: FloatArray, quads: IndexArray) -> FloatArray:
    """Return (V, 3) area-weighted unit normals, which are zero for vertices that `quads` do not use."""
    a, b, c, d = vertices[quads.T]
    normal_sums = np.zeros_like(vertices)
    np.add.at(normal_sums, quads, np.cross(c - a, d - b)[:, None])
    return normal_sums / (np.linalg.norm(normal_sums, axis=1, keepdims=True) + 1e-9)


def _sample_smooth_noise(builder: SceneBuilder, positions: FloatArray, frequency: float) -> FloatArray:
    """Evaluate a sum of random plane waves, with unit variance, at (V, 3) `positions`."""
    generator = np.random.default_rng(builder.rng.getrandbits(63))
    wave_vectors = generator.normal(0, frequency, (3, NOISE_WAVE_COUNT))
    phases = generator.uniform(0, math.tau, NOISE_WAVE_COUNT)
    return np.sin(positions @ wave_vectors + phases).sum(1) / math.sqrt(NOISE_WAVE_COUNT / 2)
