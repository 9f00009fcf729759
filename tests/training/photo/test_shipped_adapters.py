"""The accuracy of the shipped inverse adapters, against Cycles' ground truth."""

import numpy as np
import torch

from renderflow.core.photo.photo import Photo
from renderflow.core.scene_pipeline import ScenePipeline
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.training.common.metrics import compute_albedo_psnr, compute_normal_error
from renderflow.training.photo.camera_simulation import simulate_ideal_camera
from tests.helpers.photo_renders import render_ground_truth, render_quilted_wall

FLAT_NORMAL = torch.tensor([0.0, 0, 1])[:, None, None]


def test_surface_maps_beat_the_trivial_baselines():
    photo, target = render_quilted_wall()
    maps, valid_mask = TexturePipeline(device="cpu").run(Photo(photo)), target.albedo_valid_mask[0] > 0
    baseline_psnr = compute_albedo_psnr(photo, target.albedo, valid_mask)
    assert compute_albedo_psnr(maps.base_color, target.albedo, valid_mask) > baseline_psnr + 6
    assert compute_normal_error(maps.normal, target.normal) < 0.7 * compute_normal_error(FLAT_NORMAL, target.normal)
    assert maps.roughness.mean() > 0.5 > maps.metallic.max()


def test_scene_maps_match_the_ground_truth(scene):
    scene.render.resolution_x, scene.render.resolution_y = 256, 192
    target = render_ground_truth(scene, sample_count=8)
    photo, valid_mask = simulate_ideal_camera(target), target.albedo_valid_mask[0] > 0
    maps = ScenePipeline(device="cpu").run(Photo(photo))
    baseline_psnr = compute_albedo_psnr(photo, target.albedo, valid_mask)
    assert compute_albedo_psnr(maps.albedo, target.albedo, valid_mask) > baseline_psnr + 2
    assert compute_normal_error(maps.normal, target.normal) < 15
    assert np.corrcoef(maps.depth[0, valid_mask].log(), target.depth[0, valid_mask].log())[0, 1] > 0.8
