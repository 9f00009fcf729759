"""Shader node helpers, and random materials with constant, procedural or scanned textures."""

from typing import Any

import bpy
from bpy.types import Material, Node, NodeSocket, NodeTree

from ...capture.blend_files import create_with_node_tree
from .assets import BASE_COLOR_MAP_NAME, get_texture_map_path
from .builder import RgbColor, SceneBuilder

PRINCIPLED_NODE_NAME = "Principled BSDF"
PROCEDURAL_TEXTURE_TYPES = (
    "ShaderNodeTexNoise",
    "ShaderNodeTexVoronoi",
    "ShaderNodeTexWave",
    "ShaderNodeTexChecker",
    "ShaderNodeTexBrick",
)
SHADER_INPUTS_BY_MAP = {BASE_COLOR_MAP_NAME: "Base Color", "roughness": "Roughness", "normal": "Normal"}


def add_node(node_tree: NodeTree, node_type: str, inputs: dict[Any, Any]) -> Node:
    """Add a node, and apply `inputs` to it with `set_inputs`."""
    node = node_tree.nodes.new(node_type)
    set_inputs(node, inputs)
    return node


def set_inputs(node: Node, inputs: dict[Any, Any]) -> None:
    """Set the inputs of `node`, keyed by name or index. A socket is linked; any other value becomes the default."""
    for key, value in inputs.items():
        if isinstance(value, NodeSocket):
            node.id_data.links.new(value, node.inputs[key])
        else:
            node.inputs[key].default_value = value


def add_attribute_node(node_tree: NodeTree, attribute_name: str) -> NodeSocket:
    """Add a node that reads a vector attribute of the mesh, and return its output."""
    node = node_tree.nodes.new("ShaderNodeAttribute")
    node.attribute_name = attribute_name
    return node.outputs["Vector"]


def create_principled_material(base_color: RgbColor, inputs: dict[str, Any]) -> tuple[Material, Node]:
    """Return a new material and its Principled BSDF node, with a linear `base_color` and further `inputs`."""
    material = create_with_node_tree(bpy.data.materials, "material")
    shader = material.node_tree.nodes[PRINCIPLED_NODE_NAME]
    set_inputs(shader, {"Base Color": (*base_color, 1), **inputs})
    return material, shader


def create_emissive_material(color: RgbColor, strength: float) -> Material:
    material, _ = create_principled_material((0, 0, 0), {"Emission Color": (*color, 1), "Emission Strength": strength})
    return material


def sample_surface_material(
    builder: SceneBuilder, *, texture_probability: float = 0.5, gloss_probability: float = 0.25
) -> Material:
    """Create a random opaque dielectric, for floors, walls and the ground."""
    rng = builder.rng
    roughness = rng.uniform(0.02, 0.35) if builder.sample_bool(gloss_probability) else rng.uniform(0.35, 1)
    specular_level = rng.choice((0.5, 0.5, 0.5, 0.0, rng.random()))
    material, shader = create_principled_material(
        builder.sample_color(), {"Roughness": roughness, "Specular IOR Level": specular_level}
    )
    if builder.sample_bool(texture_probability):
        if builder.assets.base_color_textures and builder.sample_bool(0.55):
            _add_scanned_texture(builder, shader)
        else:
            _add_procedural_texture(builder, shader)
    return material


def sample_object_material(builder: SceneBuilder) -> Material:
    """Create a random material of any type, for props."""
    rng = builder.rng
    material_type = builder.sample_weighted(
        {"dielectric": 58, "metal": 14, "glass": 8, "coated": 7, "mix_shader": 8, "transparent": 2, "emissive": 3}
    )
    if material_type == "emissive":
        return create_emissive_material(builder.sample_color(), strength=builder.sample_log_uniform(1, 20))
    if material_type == "glass":
        tint = builder.sample_color() if builder.sample_bool(0.3) else (1, 1, 1)
        roughness = rng.choice((0, 0, rng.uniform(0, 0.3)))
        material, _ = create_principled_material(tint, {"Transmission Weight": 1, "Roughness": roughness})
        return material
    material = sample_surface_material(builder, texture_probability=0.3)
    node_tree = material.node_tree
    shader = node_tree.nodes[PRINCIPLED_NODE_NAME]
    if material_type == "metal":
        set_inputs(shader, {"Metallic": 1, "Roughness": rng.uniform(0, 0.75) ** 2})
    elif material_type == "coated":
        set_inputs(shader, {"Coat Weight": 1, "Metallic": rng.choice((0, rng.random()))})
    elif material_type == "transparent":
        set_inputs(shader, {"Alpha": rng.uniform(0.2, 0.8)})
    elif material_type == "mix_shader":
        diffuse = add_node(node_tree, "ShaderNodeBsdfDiffuse", {"Color": (*builder.sample_color(), 1)})
        glossy = add_node(node_tree, "ShaderNodeBsdfAnisotropic", {"Roughness": rng.uniform(0, 0.4)})
        glossy_weight = rng.uniform(0.03, 0.4)
        mix = add_node(
            node_tree, "ShaderNodeMixShader", {0: glossy_weight, 1: diffuse.outputs[0], 2: glossy.outputs[0]}
        )
        set_inputs(node_tree.nodes["Material Output"], {"Surface": mix.outputs[0]})
    return material


def _add_texture_coordinates(builder: SceneBuilder, node_tree: NodeTree) -> NodeSocket:
    """Return a socket with object coordinates at a random scale."""
    coordinates = node_tree.nodes.new("ShaderNodeTexCoord").outputs["Object"]
    scale = builder.sample_log_uniform(0.15, 2)
    return add_node(node_tree, "ShaderNodeMapping", {0: coordinates, "Scale": [scale] * 3}).outputs[0]


def _add_procedural_texture(builder: SceneBuilder, shader: Node) -> None:
    """Drive the base color of `shader`, and sometimes a bump map, with a random texture node."""
    rng, node_tree = builder.rng, shader.id_data
    texture_type = rng.choice(PROCEDURAL_TEXTURE_TYPES)
    coordinates = _add_texture_coordinates(builder, node_tree)
    texture = add_node(node_tree, texture_type, {"Vector": coordinates, "Scale": builder.sample_log_uniform(1, 8)})
    factor = texture.outputs["Distance" if texture_type == "ShaderNodeTexVoronoi" else "Fac"]
    first_color = builder.sample_color()
    second_color = (
        builder.sample_color()
        if builder.sample_bool(0.4)
        else [channel * rng.uniform(0.5, 0.7) for channel in first_color]
    )
    mix = add_node(node_tree, "ShaderNodeMixRGB", {0: factor, 1: (*first_color, 1), 2: (*second_color, 1)})
    set_inputs(shader, {"Base Color": mix.outputs[0]})
    if builder.sample_bool(0.25):
        bump_distance = builder.sample_log_uniform(0.003, 0.04)
        bump = add_node(node_tree, "ShaderNodeBump", {"Height": factor, "Distance": bump_distance})
        set_inputs(shader, {"Normal": bump.outputs[0]})


def _add_scanned_texture(builder: SceneBuilder, shader: Node) -> None:
    """Box-project a random texture set onto `shader`, dropping its roughness and normal maps at random."""
    node_tree = shader.id_data
    base_color_path = builder.rng.choice(builder.assets.base_color_textures)
    coordinates = _add_texture_coordinates(builder, node_tree)
    for map_name, input_name in SHADER_INPUTS_BY_MAP.items():
        path, is_data = get_texture_map_path(base_color_path, map_name), map_name != BASE_COLOR_MAP_NAME
        if not path.exists() or (is_data and builder.sample_bool(0.4)):
            continue
        texture = add_node(node_tree, "ShaderNodeTexImage", {"Vector": coordinates})
        texture.image = builder.load_image(path, is_data=is_data)
        texture.projection = "BOX"
        output = texture.outputs["Color"]
        if map_name == "normal":  # box projection has no tangents, so the normal map is used as a bump map
            output = add_node(node_tree, "ShaderNodeBump", {"Height": output, "Distance": 0.01}).outputs[0]
        set_inputs(shader, {input_name: output})
