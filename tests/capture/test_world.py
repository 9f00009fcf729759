"""Test the capture of a world as an HDRI."""

import numpy as np
import pytest

from renderflow.capture.blend_files import set_resolution
from renderflow.core.shading.environment import compute_texel_directions
from renderflow.models.devices import CPU
from renderflow.training.scenes.materials import add_node, set_inputs
from tests.helpers.scenes import capture_scene


@pytest.mark.parametrize("use_edge_case_settings", [False, True])
def test_procedural_world_is_captured_as_equirectangular_map(scene, use_edge_case_settings):
    """The world's color is its direction plus 1."""
    tree = scene.world.node_tree
    direction = tree.nodes.new("ShaderNodeTexCoord").outputs["Generated"]
    mapping = add_node(tree, "ShaderNodeMapping", {0: direction, "Location": (1, 1, 1)})
    set_inputs(tree.nodes["Background"], {"Color": mapping.outputs[0]})
    set_resolution(scene, 160, 120)
    if use_edge_case_settings:
        render = scene.render
        render.use_border = render.film_transparent = scene.camera.data.dof.use_dof = True
        render.border_min_x, render.border_max_y, render.pixel_aspect_y = 0.5, 0.5, 1.2
        scene.world.cycles_visibility.camera = False
    world = capture_scene(scene, 0, world=True).world
    directions, _ = compute_texel_directions(128, 256, CPU)
    assert np.abs(world - 1 - directions.numpy()).mean() < 0.03


def test_camera_only_backdrop_is_excluded_from_captured_world(scene):
    tree = scene.world.node_tree
    backdrop = add_node(tree, "ShaderNodeBackground", {"Color": (0, 1, 0, 1)})
    is_camera_ray = tree.nodes.new("ShaderNodeLightPath").outputs["Is Camera Ray"]
    mix = add_node(
        tree, "ShaderNodeMixShader", {0: is_camera_ray, 1: tree.nodes["Background"].outputs[0], 2: backdrop.outputs[0]}
    )
    set_inputs(tree.nodes["World Output"], {"Surface": mix.outputs[0]})
    frame = capture_scene(scene, 0, world=True)
    assert frame.world.mean((1, 2)) == pytest.approx([0.2, 0.3, 0.4], abs=1e-3)
    assert frame.gbuffers.background[:, 0, 0] == pytest.approx([0, 1, 0], abs=1e-3)
