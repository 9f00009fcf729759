import math

import pytest
import torch
import torch.nn.functional as F

from renderflow.core.common.geometry import dot
from renderflow.core.photo.maps import SceneMaps
from renderflow.core.photo.photo import Photo
from renderflow.core.photo.scene.lens import convert_focal_length_to_pixels
from renderflow.core.photo.scene.reconstruction import reconstruct_scene
from renderflow.core.photo.surface_fusion import compute_camera_rays
from tests.helpers.photo_scenes import CARD_DEPTH, SHADING, make_card_scene


def compute_uv_areas(scene, quads):
    """Return the signed area of each of `quads`, as a fraction of the photo."""
    u, v = scene.uvs[quads].double().unbind(2)
    return (u * v.roll(-1, 1) - v * u.roll(-1, 1)).sum(1) / 2


def test_mesh_is_cut_at_the_depth_jump_and_is_whole_elsewhere():
    scene = reconstruct_scene(*make_card_scene(), focal_length=35, distance=4)
    depths = -scene.positions[scene.quads, 2]
    assert (depths.amax(1) - depths.amin(1)).max() < 0.1  # the jump is 1 m
    assert [depths.min(), depths.max()] == pytest.approx([4 * CARD_DEPTH, 4], rel=0.05)
    assert len(scene.side_quads) == 4 * 12
    assert len(scene.quads.unique()) == 49 * 33 + 4 * 12
    assert scene.light_color.tolist() == pytest.approx([SHADING] * 3, abs=1e-4)


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (40, 23)])
def test_mesh_of_random_maps_covers_the_photo_exactly(size):
    color, normal, depth = torch.rand(7, *size, generator=torch.Generator().manual_seed(0)).split(3)
    maps = SceneMaps(color, F.normalize(normal, dim=0), depth, depth, depth + 0.5)
    scene = reconstruct_scene(Photo(color), maps, 50, 3)
    assert scene.positions.isfinite().all()
    assert compute_uv_areas(scene, scene.quads).min() > 0
    assert compute_uv_areas(scene, scene.quads).sum() == pytest.approx(1)
    assert (compute_uv_areas(scene, scene.side_quads).abs() < 1e-9).all()


@pytest.mark.parametrize("has_alpha", [False, True])
def test_sky_and_transparent_pixels_are_left_out(has_alpha):
    photo, maps = make_card_scene()
    if has_alpha:
        photo = photo._replace(alpha=F.pad(torch.ones(1, 22, 48), (0, 0, 10, 0)))
    else:
        photo.color[:, :10], maps.depth[:, :10] = torch.tensor([0.3, 0.5, 0.9])[:, None, None], 5
    scene = reconstruct_scene(photo, maps, 35, 3)
    assert scene.uvs[:, 1].max() == pytest.approx(22 / 32)


def test_camera_is_posed_above_the_floor():
    photo, maps = make_card_scene()
    pitch = math.radians(40)
    normal = torch.tensor([0, math.cos(pitch), math.sin(pitch)])[:, None, None].expand(3, 32, 48)
    depth = -1.5 / dot(normal, compute_camera_rays((32, 48), convert_focal_length_to_pixels(35, 32, 48)))
    scene = reconstruct_scene(photo, maps._replace(normal=normal, depth=depth), 35, float(depth.median()))
    assert (scene.camera_pitch, scene.camera_height) == pytest.approx((pitch, 1.5), rel=0.01)
