"""Test the presets, and the sampling levels that Match Cycles measures, with real Cycles renders."""

import bpy
import numpy as np
import pytest

from renderflow.blender_addon.render import level_planner
from renderflow.blender_addon.render.final import queued_jobs
from renderflow.blender_addon.render.planning import get_fixed_level
from renderflow.blender_addon.render.speed_report import get_speed_report
from renderflow.capture.blend_files import open_blend_file, render_still, save_blend_copy, set_resolution
from renderflow.core.render.level_selection import LevelChoice
from renderflow.core.render.sampling_level import PLAIN_LEVEL, SamplingLevel
from renderflow.training.evaluation.protocol import render_cycles
from tests.helpers.baselines import render_converged_frame
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import add_motion, animate_property, get_scene_state, render_animation

SAMPLE_COUNT = 64


@pytest.fixture
def scene(scene):
    """The test scene under default RenderFlow settings, lit by a sun so wide that it is noisy."""
    scene.renderflow.auto_keyframe_interval = True
    set_resolution(scene, 48, 32)
    scene.cycles.samples, scene.cycles.use_adaptive_sampling = SAMPLE_COUNT, False
    bpy.data.lights["Sun"].angle = 3.1
    return scene


@pytest.fixture
def noisy_scene(scene):
    """`scene` with a floor that only indirect light reaches: a spot lights a ceiling above the camera's view."""
    scene.world.node_tree.nodes["Background"].inputs["Strength"].default_value = 0
    ceiling = bpy.data.objects["Floor"].copy()
    scene.collection.objects.link(ceiling)
    ceiling.location.z += 4
    light = bpy.data.objects["Sun"]
    light.data.type, light.location, light.rotation_euler = "SPOT", (-1, -1, 1.5), (np.pi, 0, 0)
    light.data.energy, light.data.spot_size = 2000, 2.5
    return scene


def get_full_frames(cycles_renders):
    return [frame_number for frame_number, sample_count in cycles_renders if sample_count == SAMPLE_COUNT]


def test_few_samples_give_cycles_own_frames(scene, cycles_renders, tmp_path):
    scene.cycles.samples = 16
    add_motion(scene)
    images = render_animation(scene, 3, 4, tmp_path)
    assert cycles_renders == [(3, 16), (4, 16)]
    np.testing.assert_allclose(images[4], render_cycles(scene, 4, 16, scene.cycles.seed), atol=2e-3)


def test_locked_camera_gets_long_intervals_and_small_guides(noisy_scene, cycles_renders, tmp_path):
    expected_state = get_scene_state(noisy_scene)
    images = render_animation(noisy_scene, 8, 8, tmp_path)
    assert get_full_frames(cycles_renders) == [0, 16]
    assert sum(sample_count for _, sample_count in cycles_renders) < 3.5 * SAMPLE_COUNT
    assert get_scene_state(noisy_scene)[1:] == expected_state[1:]
    reference = render_converged_frame(noisy_scene, 8, 1024)
    baseline = render_cycles(noisy_scene, 8, SAMPLE_COUNT, noisy_scene.cycles.seed)
    assert compute_psnr(images[8], reference) > compute_psnr(baseline, reference) - 0.5


def test_moving_light_gets_more_samples(noisy_scene, cycles_renders, tmp_path):
    positions = {number: (2 * np.sin(1.7 * number), 2 * np.cos(2.3 * number), 3) for number in range(-2, 20)}
    animate_property(bpy.data.objects["Sun"], "location", positions)
    image = render_animation(noisy_scene, 5, 5, tmp_path)[5]
    assert max(sample_count for frame_number, sample_count in cycles_renders if frame_number == 5) > SAMPLE_COUNT / 16
    reference = render_converged_frame(noisy_scene, 5, 1024)
    baseline = render_cycles(noisy_scene, 5, SAMPLE_COUNT, noisy_scene.cycles.seed)
    assert compute_psnr(image, reference) > compute_psnr(baseline, reference) - 0.5


def test_flash_between_the_tested_frames_gets_all_samples(noisy_scene, cycles_renders, tmp_path):
    animate_property(bpy.data.lights["Sun"], "energy", {4: 2000, 5: 6000, 6: 2000})
    render_animation(noisy_scene, 4, 6, tmp_path)
    assert get_full_frames(cycles_renders) == [0, 16, 5]


@pytest.mark.parametrize("first_level", [PLAIN_LEVEL, SamplingLevel(4, 8)])
def test_frame_is_independent_of_range_where_the_level_changes(noisy_scene, tmp_path, monkeypatch, first_level):
    def select_level(timeline, stretch, max_sample_count, tester, needs_camera_rays):
        tester.survey_frame(stretch.first_frame + 8)
        tester.compare_with_keyframe(timeline.get_window(16), SamplingLevel(16, 16))
        return LevelChoice(first_level if stretch.first_frame == 0 else SamplingLevel(16, 8), "")

    monkeypatch.setattr(level_planner, "select_level", select_level)
    animate_property(noisy_scene.camera, "location", {0: (0.6, -5, 1.8), 32: (1.8, -5, 1.8)})
    expected = render_animation(noisy_scene, 15, 17, tmp_path / "full")
    for frame_number in (16, 17):
        image = render_animation(noisy_scene, frame_number, frame_number, tmp_path / "single")[frame_number]
        np.testing.assert_allclose(image, expected[frame_number], atol=1e-3)


def test_unbaked_simulation_gets_plain_frames(scene, cycles_renders, tmp_path, capfd):
    bpy.data.objects["Cube"].modifiers.new("Cloth", "CLOTH")
    render_animation(scene, 1, 2, tmp_path)
    assert cycles_renders == [(1, SAMPLE_COUNT), (2, SAMPLE_COUNT)]
    assert "every frame takes all samples" in "".join(capfd.readouterr())


def test_draft_and_best_set_fixed_sample_counts(scene, cycles_renders, tmp_path):
    scene.renderflow.preset = "DRAFT"
    render_still(scene, 1)
    render_animation(scene, 16, 16, tmp_path)
    assert cycles_renders == [(1, 8), (14, 4), (15, 4), (16, 4), (16, 64), (17, 4), (18, 4)]
    cycles_renders.clear()
    scene.renderflow.preset = "BEST"
    render_animation(scene, 3, 3, tmp_path)
    assert cycles_renders == [(frame_number, SAMPLE_COUNT) for frame_number in range(1, 6)]


def test_stored_interval_is_obeyed_even_if_it_is_the_default(scene, tmp_path):
    assert get_fixed_level(scene, scene.view_layers[0]) is None
    scene.renderflow.keyframe_interval = 8
    save_blend_copy(tmp_path / "stored.blend")
    scene = open_blend_file(tmp_path / "stored.blend")
    assert get_fixed_level(scene, scene.view_layers[0]) == SamplingLevel(8, 8)
    scene.renderflow.auto_keyframe_interval = True
    assert get_fixed_level(scene, scene.view_layers[0]) is None


def test_measure_reports_the_level_and_leaves_f12_a_still(noisy_scene, cycles_renders):
    noisy_scene.frame_current = 3
    assert bpy.ops.renderflow.measure_speed() == {"FINISHED"}
    report = get_speed_report(noisy_scene)
    assert report[0].endswith("Cycles")
    assert "1/16 of the samples, a full frame every 16" in report
    assert not queued_jobs
    cycles_renders.clear()
    render_still(noisy_scene, 3)
    assert cycles_renders == [(3, SAMPLE_COUNT)]
    assert not get_speed_report(noisy_scene)
