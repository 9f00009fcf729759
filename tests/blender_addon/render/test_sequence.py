"""Test Render Animation with the default weights: its Cycles renders, caching and determinism."""

from itertools import pairwise

import bpy
import numpy as np
import pytest

from renderflow.blender_addon.render.final import RenderJobState, activate_job, get_current_job
from renderflow.blender_addon.render.sequence import LayerSequence
from renderflow.capture.blend_files import open_blend_file, run_render
from renderflow.capture.session import CyclesSession, RenderCancelledError
from renderflow.capture.timeline import find_unbaked_simulations
from renderflow.exporters.exr import read_combined, read_passes
from renderflow.training.evaluation.protocol import render_cycles
from renderflow.training.scenes.materials import set_inputs
from tests.helpers.baselines import render_baseline, render_converged_frame, render_sequence_baseline
from tests.helpers.commands import run_cli
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import add_camera_cut, get_cube_shader, get_scene_state, render_animation

GUIDE_SAMPLE_COUNT, KEYFRAME_SAMPLE_COUNT = 4, 32  # of the `scene` fixture


def get_frames_rendered_with(cycles_renders, sample_count):
    return [frame_number for frame_number, samples in cycles_renders if samples == sample_count]


def get_rendered_keyframes(cycles_renders):
    return get_frames_rendered_with(cycles_renders, KEYFRAME_SAMPLE_COUNT)


def test_guides_and_keyframes_are_rendered_once_then_evicted(animated_scene, cycles_renders, tmp_path, monkeypatch):
    cache_sizes, render_frame = [], LayerSequence.render_frame

    def record_cache_size(sequence, *arguments):
        render_frame(sequence, *arguments)
        renders = sequence.renders
        cache_sizes.append(
            len(renders.renderer.predictions) + len(renders.renderer.keyframes) + len(renders.pass_cache)
        )

    monkeypatch.setattr(LayerSequence, "render_frame", record_cache_size)
    animated_scene.frame_set(12)
    assert bpy.ops.renderflow.toggle_keyframe() == {"FINISHED"}
    assert list(render_animation(animated_scene, 1, 26, tmp_path)) == list(range(1, 27))
    assert get_rendered_keyframes(cycles_renders) == [0, 8, 12, 16, 24, 32]
    assert get_frames_rendered_with(cycles_renders, GUIDE_SAMPLE_COUNT) == list(range(-1, 33))
    assert len(cycles_renders) == 6 + 34
    assert max(cache_sizes[8:]) <= max(cache_sizes[:8])
    assert not get_current_job().sequences


def test_toggling_keyframe_twice_removes_marker(scene):
    bpy.ops.renderflow.toggle_keyframe()
    assert [(marker.name, marker.frame) for marker in scene.timeline_markers] == [("Keyframe", scene.frame_current)]
    bpy.ops.renderflow.toggle_keyframe()
    assert not scene.timeline_markers


def test_saving_passes_renders_no_additional_guide(animated_scene, cycles_renders):
    animated_scene.renderflow.keyframe_interval = 0
    saved_frames = []
    job = RenderJobState(frame_numbers=[3, 4], on_passes=lambda _, frame: saved_frames.append(frame))
    with activate_job(job):
        for frame_number in job.frame_numbers:
            animated_scene.frame_set(frame_number)
            run_render()
    assert get_frames_rendered_with(cycles_renders, GUIDE_SAMPLE_COUNT) == list(range(1, 7))
    assert [frame.world is not None for frame in saved_frames] == [True, True]


@pytest.mark.parametrize("use_motion_blur", [False, True])
def test_frame_is_independent_of_range_and_step(animated_scene, tmp_path, use_motion_blur):
    animated_scene.cycles.sampling_pattern, animated_scene.render.use_motion_blur = "AUTOMATIC", use_motion_blur
    expected = render_animation(animated_scene, 6, 11, tmp_path / "full")
    images = render_animation(animated_scene, 7, 7, tmp_path / "single")
    animated_scene.frame_step = 3
    images |= render_animation(animated_scene, 8, 11, tmp_path / "stepped")
    assert list(images) == [7, 8, 11]
    for frame_number, image in images.items():
        np.testing.assert_allclose(image, expected[frame_number], atol=1e-3)


def test_static_scene_uses_new_seed_for_every_render(scene, tmp_path):
    scene.renderflow.use_compositor_passes = True
    images = render_animation(scene, 2, 4, tmp_path)
    for frame_number in images:
        passes, _ = read_passes(tmp_path / f"{frame_number:04}.exr")
        assert compute_psnr(passes["RenderFlow Guide"], render_sequence_baseline(scene, frame_number)) > 70
    keyframe, reference = render_cycles(scene, 3, KEYFRAME_SAMPLE_COUNT, 1), render_converged_frame(scene, 3, 1024)
    assert compute_psnr(images[3], reference) > compute_psnr(keyframe, reference)


def test_frames_do_not_depend_on_frames_across_camera_cut(animated_scene, cycles_renders, tmp_path):
    second_camera = add_camera_cut(animated_scene, 5)
    expected = render_animation(animated_scene, 4, 4, tmp_path / "before")[4]
    assert cycles_renders == [(2, 4), (3, 4), (4, 4), (4, 32)]
    second_camera.location.z += 1
    np.testing.assert_allclose(render_animation(animated_scene, 3, 6, tmp_path / "across")[4], expected, atol=1e-3)
    assert get_rendered_keyframes(cycles_renders)[1:] == [0, 4, 5, 8]


def test_zero_interval_disables_keyframes(animated_scene, cycles_renders, tmp_path):
    animated_scene.renderflow.keyframe_interval = 0
    render_animation(animated_scene, 3, 3, tmp_path)
    assert cycles_renders == [(frame_number, GUIDE_SAMPLE_COUNT) for frame_number in range(1, 6)]


def test_keyframe_samples_setting_overrides_scene_samples(animated_scene, cycles_renders, tmp_path):
    animated_scene.renderflow.keyframe_interval, animated_scene.renderflow.keyframe_samples = 4, 48
    render_animation(animated_scene, 4, 4, tmp_path)
    assert cycles_renders == [(2, 6), (3, 6), (4, 6), (4, 48), (5, 6), (6, 6)]


@pytest.mark.parametrize("error_type", [None, RenderCancelledError, ZeroDivisionError])
def test_animation_leaves_scene_unchanged(animated_scene, tmp_path, monkeypatch, error_type):
    render_samples = CyclesSession.render_samples

    def fail_at_frame_6(session, *arguments, **options):
        if error_type and session.scene.frame_current == 6:
            raise error_type
        render_samples(session, *arguments, **options)

    monkeypatch.setattr(CyclesSession, "render_samples", fail_at_frame_6)
    add_camera_cut(animated_scene, 8)
    animated_scene.frame_start, animated_scene.frame_end, animated_scene.render.filepath = 3, 3, f"{tmp_path}/"
    animated_scene.frame_set(20)
    expected = get_scene_state(animated_scene)
    if error_type is ZeroDivisionError:
        with pytest.raises(RuntimeError, match="ZeroDivisionError"):
            bpy.ops.render.render(animation=True)
    else:
        bpy.ops.render.render(animation=True)
    assert get_scene_state(animated_scene) == expected
    assert not get_current_job().sequences


def test_edit_between_renders_is_applied_with_persistent_data(animated_scene, tmp_path):
    animated_scene.render.use_persistent_data, animated_scene.renderflow.keyframe_interval = True, 0
    red, _, blue, _ = render_animation(animated_scene, 3, 3, tmp_path)[3][:, 24, 28]
    assert red > 5 * blue
    set_inputs(get_cube_shader(), {"Base Color": (0, 0, 1, 1)})
    red, _, blue, _ = render_animation(animated_scene, 4, 4, tmp_path)[4][:, 24, 28]
    assert blue > 5 * red


def test_cached_keyframes_are_reused_until_invalidated(animated_scene, cycles_renders, tmp_path):
    def render_frame_3():
        cycles_renders.clear()
        return render_animation(animated_scene, 3, 3, tmp_path / "output")[3]

    cache_directory = tmp_path / "cache"
    animated_scene.renderflow.keyframe_folder = str(cache_directory)
    expected = render_frame_3()
    assert get_rendered_keyframes(cycles_renders) == [0, 8]
    np.testing.assert_array_equal(render_frame_3(), expected)
    assert get_rendered_keyframes(cycles_renders) == []

    min(cache_directory.iterdir()).write_bytes(b"truncated")
    render_frame_3()
    assert get_rendered_keyframes(cycles_renders) == [0]
    bpy.data.lights["Sun"].energy *= 1.01
    render_frame_3()
    assert get_rendered_keyframes(cycles_renders) == [0, 8]
    animated_scene.cycles.adaptive_threshold = 0.2
    render_frame_3()
    assert get_rendered_keyframes(cycles_renders) == [0, 8]


def test_sequence_renders_without_oidn(animated_scene, tmp_path, monkeypatch):
    denoised = render_animation(animated_scene, 3, 3, tmp_path)[3]
    for module_name in ("blender_addon.render.planning", "blender_addon.render.shared_keyframes", "capture.frame"):
        monkeypatch.setattr(f"renderflow.{module_name}.HAS_DENOISER", False)
    assert 36 < compute_psnr(render_animation(animated_scene, 3, 3, tmp_path)[3], denoised) < 70


def add_rigid_body(scene):
    """Make the cube a rigid body, and return the point cache."""
    cube = bpy.data.objects["Cube"]
    with bpy.context.temp_override(object=cube, active_object=cube, selected_objects=[cube]):
        bpy.ops.rigidbody.object_add()
    return scene.rigidbody_world.point_cache


def add_cloth(scene):
    """Add a Cloth modifier to the cube, and return its point cache."""
    return bpy.data.objects["Cube"].modifiers.new("Cloth", "CLOTH").point_cache


def add_simulation_zone(scene):
    """Add a Geometry Nodes simulation that raises the cube on every frame. It has no point cache."""
    tree = bpy.data.node_groups.new("Rise", "GeometryNodeTree")
    for in_out in ("INPUT", "OUTPUT"):
        tree.interface.new_socket("Geometry", in_out=in_out, socket_type="NodeSocketGeometry")
    node_types = ("SimulationInput", "SetPosition", "SimulationOutput")
    zone_input, set_position, zone_output = (tree.nodes.new(f"GeometryNode{node_type}") for node_type in node_types)
    zone_input.pair_with_output(zone_output)
    set_position.inputs["Offset"].default_value = (0, 0, 0.1)
    nodes = [tree.nodes.new("NodeGroupInput"), zone_input, set_position, zone_output, tree.nodes.new("NodeGroupOutput")]
    for source, target in pairwise(nodes):
        tree.links.new(source.outputs["Geometry"], target.inputs["Geometry"])
    bpy.data.objects["Cube"].modifiers.new("Rise", "NODES").node_group = tree


def count_red_pixels(image):
    red, green, *_ = image
    return np.count_nonzero(red > 2.5 * green)


@pytest.mark.parametrize("add_simulation", [add_rigid_body, add_cloth, add_simulation_zone])
def test_unbaked_simulation_matches_cycles(animated_scene, cycles_renders, tmp_path, capfd, add_simulation):
    bpy.data.objects["Cube"].animation_data_clear()
    if point_cache := add_simulation(animated_scene):
        point_cache.frame_end = 12
    blend_path = tmp_path / "simulation.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(blend_path))
    run_cli("render", blend_path, "-o", tmp_path, "--frames", "3-10")
    assert "only past frames are used" in capfd.readouterr().err
    assert [frame_number for frame_number, _ in cycles_renders] == [3, 3, 4, 5, 6, 7, 8, 8, 9, 10]

    scene = open_blend_file(blend_path)
    bpy.ops.ptcache.bake_all()
    for frame_number in range(1, 11):  # playback fills a simulation zone's cache
        scene.frame_set(frame_number)
    references = {frame_number: render_converged_frame(scene, frame_number, 128) for frame_number in (3, 6, 10)}
    # The cube falls through the floor, or rises out of the frame.
    assert count_red_pixels(references[10]) != pytest.approx(count_red_pixels(references[3]), rel=0.15)
    for frame_number, reference in references.items():
        image = read_combined(tmp_path / f"{frame_number:04}.exr")
        assert compute_psnr(image, reference) > compute_psnr(render_baseline(scene, frame_number), reference)


def test_simulation_is_reported_until_all_caches_are_baked(scene, tmp_path):
    point_cache = add_cloth(scene)
    add_simulation_zone(scene)
    cube = bpy.data.objects["Cube"]
    point_cache.frame_end = scene.frame_end = 3
    cube.modifiers["Rise"].bake_target = "DISK"
    bpy.ops.wm.save_as_mainfile(filepath=str(tmp_path / "simulation.blend"))
    bpy.ops.ptcache.bake_all()
    assert find_unbaked_simulations(scene) == ["Cube"]
    modifier = cube.modifiers["Rise"]
    scene.view_layers[0].objects.active = cube
    bpy.ops.object.geometry_node_bake_single(
        session_uid=cube.session_uid, modifier_name=modifier.name, bake_id=modifier.bakes[0].bake_id
    )
    assert find_unbaked_simulations(scene) == []
