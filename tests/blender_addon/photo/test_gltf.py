"""The glTF writer, judged by Blender's importer."""

import bpy
import numpy as np
import pytest
import torch

from renderflow.capture.blend_files import load_empty_scene
from renderflow.core.common.color import linear_to_srgb
from renderflow.exporters.gltf import GltfCamera, GltfMaterial, GltfMesh, write_glb
from tests.helpers.photos import make_value_noise

TRIANGLE = GltfMesh(np.array([(0, 0, -2), (1, 0, -2), (0, 1, -2)]), np.array([(0, 1, 2)]), np.eye(3)[:, 1:])


def read_linked_image(socket):
    """Return the (C, H, W) pixels of the image upstream of `socket`, top row first."""
    node = socket.links[0].from_node
    if node.type != "TEX_IMAGE":
        return read_linked_image(next(input_socket for input_socket in node.inputs if input_socket.is_linked))
    width, height = node.image.size
    return torch.tensor(node.image.pixels[:]).view(height, width, -1).flip(0).permute(2, 0, 1)


@pytest.mark.parametrize("channel_count", [3, 4])
def test_blender_imports_the_mesh_material_and_camera(tmp_path, channel_count):
    base_color, orm = make_value_noise(channel_count, 16, 24, 0), make_value_noise(3, 16, 24, 1)
    normal = make_value_noise(3, 16, 24, 2) - 0.5
    occlusion, roughness, metallic = orm.split(1)
    material = GltfMaterial(base_color, normal, roughness, metallic, occlusion)
    write_glb(tmp_path / "a.glb", "mur é", TRIANGLE, material, GltfCamera(0.5, 1.5))
    scene = load_empty_scene()
    bpy.ops.import_scene.gltf(filepath=str(tmp_path / "a.glb"))

    mesh = scene.objects["mur é"].data
    assert [tuple(vertex.co) for vertex in mesh.vertices] == [(0, 2, 0), (1, 2, 0), (0, 2, 1)]
    np.testing.assert_allclose([corner.uv for corner in mesh.uv_layers[0].data], TRIANGLE.uvs)
    assert scene.objects["Camera"].data.angle_y == pytest.approx(0.5)
    inputs = bpy.data.materials["mur é"].node_tree.nodes["Principled BSDF"].inputs
    assert inputs["Alpha"].is_linked == (channel_count == 4)
    expected_images = {"Base Color": linear_to_srgb(base_color[:3]), "Normal": normal / 2 + 0.5, "Roughness": orm}
    for input_name, expected_image in expected_images.items():
        assert (read_linked_image(inputs[input_name])[:3] - expected_image).abs().mean() < 0.01
