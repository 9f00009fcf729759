"""Which objects can move, and the motion vectors of a scene in which only the camera does."""

import bpy
import numpy as np
import pytest

from renderflow.blender_addon.render.camera_motion import add_camera_motion
from renderflow.capture.frame import capture_frame
from renderflow.capture.headless import run_in_session
from renderflow.capture.scene.motion import SceneMotion
from renderflow.capture.session import CyclesSession
from renderflow.core.common.render_request import build_guide_request
from tests.helpers.scenes import animate_property, capture_scene, render_animation


def add_animated_empty(scene):
    empty = bpy.data.objects.new("Rig", None)
    scene.collection.objects.link(empty)
    animate_property(empty, "location", {-8: (-1, 0, 0), 32: (4, 1, 1)})
    return empty


def add_scene_time_modifier(scene, cube):
    tree = cube.modifiers.new("Nodes", "NODES").node_group = bpy.data.node_groups.new("Nodes", "GeometryNodeTree")
    tree.interface.new_socket("Geometry", in_out="OUTPUT", socket_type="NodeSocketGeometry")
    node_types = ("GeometryNodeInputSceneTime", "GeometryNodeMeshCube", "NodeGroupOutput")
    time_node, cube_node, output_node = map(tree.nodes.new, node_types)
    tree.links.new(time_node.outputs[0], cube_node.inputs[0])
    tree.links.new(cube_node.outputs[0], output_node.inputs[0])


def animate_shape_key(scene, cube):
    cube.shape_key_add()
    animate_property(cube.shape_key_add(), "value", {0: 0, 9: 1})


MOTION_SOURCES = {
    "driver": lambda scene, cube: cube.driver_add("location", 0),
    "parent": lambda scene, cube: setattr(cube, "parent", add_animated_empty(scene)),
    "constraint": lambda scene, cube: setattr(cube.constraints.new("TRACK_TO"), "target", add_animated_empty(scene)),
    "hook": lambda scene, cube: setattr(cube.modifiers.new("Hook", "HOOK"), "object", add_animated_empty(scene)),
    "wave": lambda scene, cube: cube.modifiers.new("Wave", "WAVE"),
    "particles": lambda scene, cube: cube.modifiers.new("Particles", "PARTICLE_SYSTEM"),
    "shape_key": animate_shape_key,
    "scene_time": add_scene_time_modifier,
}


@pytest.mark.parametrize("source", MOTION_SOURCES)
def test_object_moves_with_what_it_depends_on(scene, source):
    cube = bpy.data.objects["Cube"]
    MOTION_SOURCES[source](scene, cube)
    motion = SceneMotion(scene)
    assert motion.has_moving_geometry
    assert motion.can_move(cube)
    assert not motion.can_move(bpy.data.objects["Floor"])


def test_camera_rig_and_lights_are_not_moving_geometry(scene):
    scene.camera.parent = bpy.data.objects["Sun"].parent = add_animated_empty(scene)
    bpy.data.objects["Cube"].modifiers.new("Bevel", "BEVEL")
    assert not SceneMotion(scene).has_moving_geometry


@pytest.mark.parametrize("camera_type", ["PERSP", "ORTHO"])
def test_camera_motion_matches_the_vector_pass(scene, camera_type):
    scene.camera.parent, scene.camera.data.type = add_animated_empty(scene), camera_type
    animate_property(scene.camera.parent, "rotation_euler", {-8: (0, 0, -0.2), 32: (0, 0, 0.6)})
    animate_property(scene.camera.data, "lens", {-8: 45, 32: 65})
    expected = capture_scene(scene, 1, motion=True).gbuffers.motion

    def capture_motion(session):
        request = build_guide_request(1, 0, scene.frame_current, denoise=False)
        frame = capture_frame(session, request, with_world=False, with_motion=False)
        return add_camera_motion(session, frame).gbuffers.motion

    assert np.abs(expected).max() > 0.5
    np.testing.assert_allclose(run_in_session(scene, capture_motion), expected, atol=0.05)


def test_moving_camera_needs_no_vector_pass_and_gives_the_same_frame_in_any_range(scene, tmp_path, monkeypatch):
    scene.camera.parent = add_animated_empty(scene)
    scene.renderflow.keyframe_interval, scene.renderflow.use_denoiser = 2, False
    requested_passes, request_pass = set(), CyclesSession.request_pass

    def record_request(session, name, channels):
        requested_passes.add(name)
        request_pass(session, name, channels)

    monkeypatch.setattr(CyclesSession, "request_pass", record_request)
    expected = render_animation(scene, 2, 3, tmp_path / "range")[3]
    np.testing.assert_allclose(render_animation(scene, 3, 3, tmp_path / "frame")[3], expected, atol=1e-3)
    assert "Position" in requested_passes
    assert "Vector" not in requested_passes


def test_static_camera_gets_correct_vectors_after_a_render_without_them(scene):
    animate_property(bpy.data.objects["Cube"], "location", {-8: (-0.6, 0, 0), 32: (1, 0, 0)})
    request = build_guide_request(1, 0, scene.frame_current, denoise=False)

    def capture_motion(session):
        capture_frame(session, request, with_world=False, with_motion=False)
        return capture_frame(session, request, with_world=False, with_motion=True).gbuffers.motion

    expected = capture_scene(scene, 1, motion=True).gbuffers.motion
    np.testing.assert_allclose(run_in_session(scene, capture_motion), expected, atol=1e-4)
