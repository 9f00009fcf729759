"""Photometric stereo on analytic photos. `benchmarks/multi_light.py` scores it on Cycles renders."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from renderflow.core.photo.multi_light.alignment import IDENTITY, estimate_transforms, warp_image
from renderflow.core.photo.multi_light.registration import register_photos, validate_photo_sizes
from renderflow.core.photo.photo import Photo
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.errors import RenderFlowError
from renderflow.training.common.metrics import compute_albedo_psnr, compute_normal_error
from tests.helpers.photos import make_bumpy_surface, shade_surface

FLAT_NORMAL = torch.tensor([0.0, 0, 1])[:, None, None]


@pytest.fixture(scope="module")
def pipeline():
    return TexturePipeline(device="cpu", use_dino=False)


@settings(max_examples=3, derandomize=True, deadline=None)
@given(st.integers(3, 8), st.integers(0, 99), st.randoms(use_true_random=False))
def test_normals_and_albedo_are_recovered_in_any_order(pipeline, photo_count, seed, rng):
    albedo, normal = make_bumpy_surface(96, 112, seed)
    azimuths = [seed + index * math.tau / photo_count for index in rng.sample(range(photo_count), photo_count)]
    colors = [rng.uniform(0.5, 1) * shade_surface(albedo, normal, azimuth) for azimuth in azimuths]
    maps = pipeline.run(map(Photo, colors))
    assert compute_normal_error(maps.normal, normal) < 0.35 * compute_normal_error(FLAT_NORMAL, normal)
    mask = torch.ones(96, 112, dtype=torch.bool)
    assert compute_albedo_psnr(maps.base_color, albedo, mask) > compute_albedo_psnr(colors[0], albedo, mask) + 6


def test_shadows_and_highlights_in_single_photos_are_rejected(pipeline):
    albedo, normal = make_bumpy_surface(96, 96, seed=0)
    colors = [shade_surface(albedo, normal, index * math.tau / 6) for index in range(6)]
    colors[1][:, 20:26, 20:26] *= 0.05
    colors[4][:, 60:66, 60:66] = 1
    measured_normal = pipeline.run(map(Photo, colors)).normal
    for region in (slice(20, 26), slice(60, 66)):
        assert compute_normal_error(measured_normal[:, region, region], normal[:, region, region]) < 7


@pytest.mark.parametrize("albedo_contrast", [0, 1])
def test_shake_is_measured_although_the_light_moves(albedo_contrast):
    albedo, normal = make_bumpy_surface(140, 400, seed=0)
    albedo = 0.4 + albedo_contrast * (albedo - 0.4)
    pixel_size = torch.tensor([[2 / 400], [2 / 140]])
    shake = torch.tensor([[0, 0.5, 9.3], [-0.7, 0, -4.6]]) * pixel_size
    colors = [shade_surface(albedo, normal, index * math.pi / 2) for index in range(4)]
    colors[2] = warp_image(colors[2], IDENTITY + shake)
    transforms, _ = estimate_transforms(colors)
    expected_transforms = IDENTITY.repeat(4, 1, 1)
    expected_transforms[2] = torch.cat([IDENTITY + shake, torch.eye(3)[2:]]).inverse()[:2]
    assert ((transforms - expected_transforms) / pixel_size).abs().max() < 0.4


@pytest.mark.parametrize("turn_count", [1, 2, 3])
def test_photo_with_another_orientation_is_rotated(turn_count):
    albedo, normal = make_bumpy_surface(72, 96, seed=0)
    colors = [shade_surface(albedo, normal, azimuth) for azimuth in (0, 2, 4)]
    registered_colors, _ = register_photos(map(Photo, [*colors[:2], colors[2].rot90(turn_count, (1, 2))]), None)
    assert (registered_colors[2] - colors[2]).abs().mean() < 0.01


def test_unrelated_or_identically_lit_photos_are_refused(pipeline):
    photos = [Photo(shade_surface(*make_bumpy_surface(96, 96, seed), seed)) for seed in (0, 1)]
    with pytest.raises(RenderFlowError, match="photo 3 does not line up"):
        pipeline.run([photos[0], *photos])
    with pytest.raises(RenderFlowError, match="same lighting"):
        pipeline.run([Photo(exposure * photos[0].color) for exposure in (1, 0.8, 0.6)])


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ([(64, 48)] * 2, "3 to 8 different photos, got 2"),
        ([(64, 48)] * 9, "got 9"),
        ([(64, 48), (48, 64), (64, 40)], "c is 64x40, but a is 64x48"),
        ([(64, 8)] * 3, "at least 32x32"),
        ([(12000, 9000)] * 4, "410 megapixels"),
    ],
)
def test_invalid_groups_are_refused(sizes, message):
    with pytest.raises(RenderFlowError, match=message):
        validate_photo_sizes("abcdefghi"[: len(sizes)], sizes)
