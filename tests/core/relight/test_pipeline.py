"""The relight pipeline on synthetic photos. `training/relight/test_shipped_relighter` tests accuracy."""

from functools import cache

import pytest
import torch

from renderflow.core.common.color import error_to_psnr, linear_to_srgb
from renderflow.core.common.geometry import build_pixel_grid, resize_image
from renderflow.core.photo.photo import Photo
from renderflow.core.relight.lighting_change import apply_lighting_change
from renderflow.core.relight.presets import attributes_to_rig
from renderflow.core.relight_pipeline import RelightPipeline
from renderflow.errors import RenderFlowError
from renderflow.models.relight.light_attributes import LightAttributes
from renderflow.models.relight.light_setup import Light, LightSetup
from tests.helpers.photos import make_shaded_quilt


@pytest.fixture(scope="module")
def relight_pipeline():
    pipeline = RelightPipeline(device="cpu")
    pipeline.prepare = cache(pipeline.prepare)  # most tests share one photo, whose geometry takes seconds
    return pipeline


@pytest.fixture(scope="module")
def photo():
    return Photo(make_shaded_quilt())


@pytest.fixture(scope="module")
def default_result(relight_pipeline, photo):
    return relight_pipeline.run(photo, "Rembrandt").color


def test_same_seed_gives_the_same_result(relight_pipeline, photo, default_result):
    assert relight_pipeline.run(photo, "Rembrandt", seed=0).color.equal(default_result)


def test_another_seed_gives_a_similar_result(relight_pipeline, photo, default_result):
    result = relight_pipeline.run(photo, "Rembrandt", seed=1).color
    assert 25 < error_to_psnr(linear_to_srgb(default_result) - linear_to_srgb(result)) < 90


def test_half_strength_halves_the_change(relight_pipeline, photo, default_result):
    result = relight_pipeline.run(photo, "Rembrandt", strength=0.5).color
    assert 0.3 < (result - photo.color).abs().mean() / (default_result - photo.color).abs().mean() < 0.7


def test_zero_strength_returns_the_photo(relight_pipeline, photo):
    assert relight_pipeline.run(photo, "Rembrandt", strength=0).color.equal(photo.color)


def test_neutral_prompt_returns_the_photo(relight_pipeline, photo):
    assert relight_pipeline.run(photo, "leave the lighting as it is").color.equal(photo.color)


@pytest.mark.parametrize(("name", "value"), [("strength", -1), ("steps", 0)])
def test_out_of_range_option_is_rejected(relight_pipeline, photo, name, value):
    with pytest.raises(RenderFlowError, match=f"{name} must be .*, got {value}"):
        relight_pipeline.run(photo, "rim", **{name: value})


@pytest.mark.parametrize(("size", "value"), [((1, 1), 0.5), ((3, 700), 1), ((40, 30), 0), ((30, 40), 500)])
def test_uniform_photo_keeps_its_size_and_exposure(relight_pipeline, size, value):
    photo = Photo(torch.full((3, *size), float(value)), bit_depth=32 if value > 1 else 8)
    result = relight_pipeline.run(photo, attributes_to_rig(LightAttributes("light shafts"))).color
    assert result.shape == photo.color.shape
    assert 0.5 * value <= result.mean() <= 1.5 * value + 1e-4


@pytest.fixture(scope="module")
def packshot():
    """A quilt on a white backdrop, and the mask of that backdrop."""
    x, y = build_pixel_grid(192, 192, torch.device("cpu"))
    is_backdrop = x.hypot(y - 0.3) > 0.6
    return Photo(resize_image(make_shaded_quilt(), (192, 192)).masked_fill(is_backdrop, 1)), is_backdrop


def test_white_backdrop_gets_only_a_neutral_gradient(relight_pipeline, packshot):
    photo, is_backdrop = packshot
    prepared_photo = relight_pipeline.prepare(photo)
    plane_basis = torch.cat([build_pixel_grid(192, 192, torch.device("cpu")), torch.ones(1, 192, 192)])[
        :, is_backdrop
    ].T
    for name in ("Rembrandt", "rim", "unlit"):
        change = relight_pipeline.predict_change(prepared_photo, attributes_to_rig(LightAttributes(name)), 1, 0)
        levels = 255 * linear_to_srgb(apply_lighting_change(photo, change, 1).color)[:, is_backdrop].T
        residual = levels - plane_basis @ torch.linalg.lstsq(plane_basis, levels).solution
        assert residual.abs().quantile(0.99) < 2
        assert (levels.amax(1) - levels.amin(1)).quantile(0.99) < 1


def test_masked_and_transparent_pixels_are_unchanged(relight_pipeline, photo):
    alpha, mask = torch.ones(2, 1, *photo.color.shape[1:])
    alpha[:, :20], mask[..., :20] = 0, 0
    result = relight_pipeline.run(photo._replace(alpha=alpha), LightSetup((Light(70, 10),)), mask=mask)
    assert (result.color == photo.color).all(0).equal((alpha * mask == 0)[0])


def test_mask_of_another_aspect_ratio_is_rejected(relight_pipeline, photo):
    with pytest.raises(RenderFlowError, match="mask is 50x5, but must have the aspect ratio"):
        relight_pipeline.run(photo, "rim", mask=torch.ones(1, 5, 50))
