"""The accuracy of the shipped relighter on Cycles renders, through the library and the command line."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from renderflow.core.common.color import error_to_psnr, linear_to_srgb
from renderflow.core.common.geometry import resize_image
from renderflow.core.photo.photo import Photo
from renderflow.core.relight_pipeline import RelightPipeline
from renderflow.exporters.photo_files import write_photo
from renderflow.exporters.photos import read_photo
from renderflow.training.common.metrics import apply_best_color_gain
from tests.helpers.commands import run_cli, run_python
from tests.helpers.photo_renders import assert_spheres_lit_from, render_lit_spheres

ROTATE_CLOCKWISE = 6  # an EXIF orientation


@pytest.fixture(scope="module")
def relight_pipeline():
    return RelightPipeline(device="cpu")


def compute_gain_matched_psnr(image, target):
    return error_to_psnr(linear_to_srgb(apply_best_color_gain(image, target)) - linear_to_srgb(target))


@pytest.mark.parametrize(("target_side", "source_direction"), [("left", "front"), ("right", "left")])
def test_shading_approaches_that_of_cycles(relight_pipeline, target_side, source_direction):
    photo, target = render_lit_spheres()[source_direction], render_lit_spheres()[target_side]
    result = relight_pipeline.run(Photo(photo), f"from the {target_side}").color
    assert_spheres_lit_from(target_side, target)
    assert_spheres_lit_from(target_side, result)
    assert compute_gain_matched_psnr(result, target) > compute_gain_matched_psnr(photo, target) + 2


def test_fine_detail_is_preserved(relight_pipeline):
    size = 768, 1152
    log_grain = 0.1 * torch.randn(1, *size, generator=torch.Generator().manual_seed(0))
    photo = Photo(0.5 * resize_image(render_lit_spheres()["front"], size) * log_grain.exp())
    log_result = relight_pipeline.run(photo, "golden hour").color.mean(0, keepdim=True).log()
    actual, expected = (image.diff(dim=2).flatten() for image in (log_result, log_grain))
    assert torch.corrcoef(torch.stack([actual, expected]))[0, 1] > 0.93
    assert 0.75 < actual.std() / expected.std() < 1.25


def test_named_light_works_offline_with_an_empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    photo_path, output_path = tmp_path / "photo.png", tmp_path / "relit.png"
    write_photo(Photo(render_lit_spheres()["front"]), photo_path)
    process = run_python("-m", "renderflow", "relight", photo_path, "--light", "from the right", "-o", output_path)
    assert process.returncode == 0, process.stderr
    assert "without DINOv2" in process.stderr
    assert_spheres_lit_from("right", read_photo(output_path).color, min_ratio=1.05)


def test_hdri_direction_respects_exif_orientation(tmp_path):
    world = torch.full((3, 32, 64), 0.1)
    world[:, 10:14, 10:14] = 30
    write_photo(Photo(world, bit_depth=32), tmp_path / "sky.hdr")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_CLOCKWISE
    pixels = (255 * linear_to_srgb(render_lit_spheres()["front"])).byte().permute(1, 2, 0).numpy()
    photo_path, output_path = tmp_path / "tourné.jpg", tmp_path / "new" / "relit é.JPG"
    Image.fromarray(np.rot90(pixels)).save(photo_path, exif=exif, quality=95)
    run_cli("relight", photo_path, "--hdri", tmp_path / "sky.hdr", "-o", output_path)
    assert_spheres_lit_from("left", read_photo(output_path).color)
