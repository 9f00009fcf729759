"""Test that the material AOVs report the shader's inputs, through links, mixes and node groups."""

import bpy
import pytest

from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.scenes import CUBE_PIXEL, capture_scene, get_cube_shader

RED, GREEN = (1, 0, 0, 1), (0, 1, 0, 1)


def capture_center_material(scene):
    """Return red, green, blue, roughness, metallic and specular level of a pixel on the cube."""
    gbuffers = capture_scene(scene).gbuffers
    return [*gbuffers.base_color[CUBE_PIXEL], *gbuffers.material[CUBE_PIXEL]]


def link_to_surface_output(shader_output):
    set_inputs(shader_output.id_data.nodes["Material Output"], {"Surface": shader_output})


def create_mix_group():
    """Create a node group that mixes its Shader input with a green Glossy BSDF, by its Factor input."""
    group = bpy.data.node_groups.new("Mixer", "ShaderNodeTree")
    group.interface.new_socket("Factor", socket_type="NodeSocketFloat")
    group.interface.new_socket("Shader", socket_type="NodeSocketShader")
    group.interface.new_socket("Shader", in_out="OUTPUT", socket_type="NodeSocketShader")
    inputs = group.nodes.new("NodeGroupInput").outputs
    glossy = add_node(group, "ShaderNodeBsdfAnisotropic", {"Color": GREEN, "Roughness": 0.2})
    mix = add_node(group, "ShaderNodeMixShader", {0: inputs[0], 1: inputs[1], 2: glossy.outputs[0]})
    add_node(group, "NodeGroupOutput", {0: mix.outputs[0]})
    return group


def add_group_node(tree, group, factor, shader_output):
    """Add an instance of the mix `group` to `tree`, and return its shader output."""
    node = tree.nodes.new("ShaderNodeGroup")
    node.node_tree = group
    set_inputs(node, {0: factor, 1: shader_output})
    return node.outputs[0]


def test_principled_inputs_are_reported_exactly(scene):
    set_inputs(get_cube_shader(), {"Base Color": (0.2, 0.4, 0.6, 1), "Roughness": 0.3, "Metallic": 0.7})
    assert capture_center_material(scene) == pytest.approx([0.2, 0.4, 0.6, 0.3, 0.7, 0.5], abs=1e-4)


def test_linked_and_animated_inputs_are_evaluated(scene):
    shader = get_cube_shader()
    checker = add_node(shader.id_data, "ShaderNodeTexChecker", {"Color1": GREEN, "Color2": GREEN})
    set_inputs(shader, {"Base Color": checker.outputs[0]})
    for frame_number, roughness in ((1, 0.1), (5, 0.9)):
        shader.inputs["Roughness"].default_value = roughness
        shader.inputs["Roughness"].keyframe_insert("default_value", frame=frame_number)
    scene.frame_set(5)
    assert capture_center_material(scene)[:4] == pytest.approx([0, 1, 0, 0.9], abs=1e-4)


def test_mix_shader_interpolates_its_inputs(scene):
    tree = get_cube_shader().id_data
    diffuse = add_node(tree, "ShaderNodeBsdfDiffuse", {"Color": RED})
    glossy = add_node(tree, "ShaderNodeBsdfAnisotropic", {"Color": GREEN, "Roughness": 0.2})
    reroute = add_node(tree, "NodeReroute", {0: glossy.outputs[0]})
    mix = add_node(tree, "ShaderNodeMixShader", {0: 0.25, 1: diffuse.outputs[0], 2: reroute.outputs[0]})
    link_to_surface_output(mix.outputs[0])
    assert capture_center_material(scene)[:5] == pytest.approx([0.75, 0.25, 0, 0.8, 0.25], abs=1e-4)


def test_shaders_are_traced_through_nested_and_repeated_groups(scene):
    inner_group, outer_group = create_mix_group(), create_mix_group()
    inputs = outer_group.nodes["Group Input"].outputs
    set_inputs(outer_group.nodes["Group Output"], {0: add_group_node(outer_group, inner_group, inputs[0], inputs[1])})
    tree = get_cube_shader().id_data
    diffuse = add_node(tree, "ShaderNodeBsdfDiffuse", {"Color": RED})
    outer_output = add_group_node(tree, outer_group, 0.2, diffuse.outputs[0])
    link_to_surface_output(add_group_node(tree, inner_group, 0.5, outer_output))
    assert capture_center_material(scene)[:3] == pytest.approx([0.4, 0.6, 0], abs=1e-4)
    assert len(inner_group.interface.items_tree) == 3  # the user's group has no added sockets


def test_muted_mix_shader_passes_its_first_input(scene):
    shader = get_cube_shader()
    glossy = add_node(shader.id_data, "ShaderNodeBsdfAnisotropic", {"Color": GREEN})
    mix = add_node(shader.id_data, "ShaderNodeMixShader", {1: shader.outputs[0], 2: glossy.outputs[0]})
    link_to_surface_output(mix.outputs[0])
    mix.mute = True
    assert capture_center_material(scene)[:3] == pytest.approx([0.8, 0.1, 0.1], abs=1e-4)


def test_emission_shader_fills_emission_buffer(scene):
    emission = add_node(get_cube_shader().id_data, "ShaderNodeEmission", {"Color": GREEN, "Strength": 30})
    link_to_surface_output(emission.outputs[0])
    assert capture_scene(scene).gbuffers.emission[CUBE_PIXEL] == pytest.approx([0, 30, 0])


def test_object_without_material_has_default_base_color(scene):
    bpy.data.objects["Cube"].data.materials.clear()
    assert capture_center_material(scene)[:3] == pytest.approx([0.8] * 3, abs=0.02)
