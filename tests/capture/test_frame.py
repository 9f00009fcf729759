"""Test the guide, geometry and motion vectors of a captured frame."""

import math

import bpy
import numpy as np
import pytest
import torch

from renderflow.core.common.color import remove_exposure
from renderflow.core.common.frame import MOTION_TO_PREVIOUS, RGB
from renderflow.core.common.geometry import compute_surface_geometry, normalize
from renderflow.core.common.render_request import compute_render_seed
from renderflow.core.common.reprojection import build_position_map, compute_motion_to_camera
from renderflow.core.render.timeline import TemporalWindow
from renderflow.core.render.warping import warp_sources
from renderflow.models.devices import CPU
from renderflow.models.modules.transfer import decode_hdr_rgba
from renderflow.training.evaluation.protocol import render_cycles
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import CUBE_PIXEL, capture_scene


@pytest.mark.parametrize("film_transparent", [False, True])
def test_guide_matches_cycles_render(scene, film_transparent):
    scene.render.film_transparent = film_transparent
    guide, seed = capture_scene(scene).guide, compute_render_seed(0, 1, "guide")
    np.testing.assert_allclose(guide.raw, render_cycles(scene, 1, 4, seed, denoise=False)[RGB], atol=1e-3)
    np.testing.assert_allclose(guide.denoised, render_cycles(scene, 1, 4, seed)[RGB], atol=5e-3)


@pytest.mark.parametrize("use_border", [False, True])
def test_positions_and_normals_are_in_camera_space(scene, use_border):
    scene.camera.data.shift_x = 0.1
    scene.render.use_border, scene.render.border_min_x, scene.render.border_max_y = use_border, 0.25, 0.75
    frame = capture_scene(scene)
    geometry = compute_surface_geometry(frame, CPU)
    normal_lengths = np.linalg.norm(frame.gbuffers.normal, axis=0)
    assert normal_lengths[normal_lengths < 0.9].any()  # antialiased
    assert (geometry.normal.norm(dim=0) - 1).abs().max() < 1e-4
    assert ((normalize(geometry.position) - geometry.view_direction) * geometry.hit_mask).abs().max() < 2e-3
    floor_normal = np.array(frame.camera.to_world)[:3, :3] @ frame.gbuffers.normal[:, -1, 5]
    assert floor_normal == pytest.approx([0, 0, 1], abs=1e-3)


@pytest.mark.parametrize("use_motion_blur", [False, True])
def test_motion_vectors_align_neighboring_frames(scene, pipeline, use_motion_blur):
    scene.render.use_motion_blur = use_motion_blur
    for frame_number, offset in ((0, 0), (4, 0.5)):
        scene.camera.delta_location = (offset, 0, offset)
        scene.camera.keyframe_insert("delta_location", frame=frame_number)
    predictions = {}
    for frame_number in (1, 2, 3):
        scene.frame_set(frame_number)
        predictions[frame_number] = pipeline.backend.predict_base(capture_scene(scene, 16, motion=True))
    warped = warp_sources(TemporalWindow(2, range(1, 4)), predictions, {}, CPU)
    current = predictions[2]
    for direction_index, frame_number in enumerate((1, 3)):
        valid_mask = warped.warp_features[direction_index, 0, 0] > 0.25
        warped_image = remove_exposure(decode_hdr_rgba(warped.sources[direction_index, 0]), float(current.exposure))
        aligned_image = torch.where(valid_mask, warped_image, current.image)
        assert valid_mask.float().mean() > 0.8
        assert (
            compute_psnr(aligned_image, current.image)
            > compute_psnr(predictions[frame_number].image, current.image) + 6
        )
    assert not warped.warp_features[:, 1:].any()  # the window has no second neighbors and no keyframes


def test_camera_reprojection_matches_motion_vectors_of_static_scene(animated_scene):
    bpy.data.objects["Cube"].animation_data_clear()
    frames = []
    for frame_number in (3, 4):
        animated_scene.frame_set(frame_number)
        frames.append(capture_scene(animated_scene, 1, motion=True))
    previous_frame, frame = frames
    expected = frame.gbuffers.motion[MOTION_TO_PREVIOUS]
    motion = compute_motion_to_camera(build_position_map(frame), previous_frame.camera).numpy()
    hit_mask = frame.gbuffers.position.any(0)
    assert np.abs(expected[0, hit_mask]).mean() > 0.3
    np.testing.assert_allclose(motion[:, hit_mask], expected[:, hit_mask], atol=0.01)


def test_silhouette_pixels_take_foreground_motion(animated_scene, pipeline):
    animated_scene.camera.animation_data_clear()
    animated_scene.frame_set(3)
    frame = capture_scene(animated_scene, 16, motion=True)
    averaged_x = -frame.gbuffers.motion[0]
    corrected_x = -pipeline.backend.predict_base(frame).motion[0].numpy()
    speed = np.median(averaged_x[averaged_x > 0.01])
    silhouette_mask = (averaged_x > 0.2 * speed) & (averaged_x < 0.7 * speed)
    bottom_row = np.nonzero(silhouette_mask)[0].max()
    silhouette_mask[bottom_row - 6 :] = False  # depth is continuous where the cube touches the floor
    assert silhouette_mask.sum() > 5
    assert corrected_x[silhouette_mask].mean() > 0.85 * speed
    assert np.abs(corrected_x[:, 32:]).max() < 0.01


def test_capture_succeeds_next_to_camera_cut(scene):
    second_camera = bpy.data.objects.new("Second", scene.camera.data)
    second_camera.rotation_euler.x = math.pi
    scene.collection.objects.link(second_camera)
    scene.timeline_markers.new("First", frame=0).camera = scene.camera
    scene.timeline_markers.new("Second", frame=2).camera = second_camera
    frame = capture_scene(scene, world=True, motion=True)
    assert frame.gbuffers.base_color[CUBE_PIXEL] == pytest.approx([0.8, 0.1, 0.1], abs=1e-4)
