"""`renderflow decompose --gltf`, with Blender's importer as the judge."""

import numpy as np
import pytest

from tests.helpers.commands import run_cli
from tests.helpers.photos import save_smooth_image


def test_mesh_fills_the_frame_of_its_camera(tmp_path):
    bpy = pytest.importorskip("bpy")
    photo_path = save_smooth_image(tmp_path / "room.jpg")
    run_cli("decompose", photo_path, "-o", tmp_path / "maps", "--gltf", "--focal-length", 50, "--distance", 10)
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    bpy.ops.import_scene.gltf(filepath=str(tmp_path / "maps" / "room_scene.glb"))

    camera, surface = bpy.data.objects["Camera"], bpy.data.objects["room"]
    assert camera.data.lens == pytest.approx(50 * camera.data.sensor_height / 24)
    to_camera_space = camera.matrix_world.inverted() @ surface.matrix_world
    x, y, z = np.array([to_camera_space @ vertex.co for vertex in surface.data.vertices]).T
    assert np.median(-z) == pytest.approx(10, rel=0.1)
    assert [np.ptp(x / z), np.ptp(y / z)] == pytest.approx([36 / 50, 24 / 50], rel=1e-4)
    assert any(node.type == "TEX_IMAGE" for node in surface.active_material.node_tree.nodes)


def test_camera_options_require_gltf(tmp_path, capsys):
    run_cli("decompose", tmp_path / "room.jpg", "-o", tmp_path / "maps", "--distance", 2, expected_status=1)
    assert "--gltf" in capsys.readouterr().err
