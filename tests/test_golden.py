"""The four pipelines reproduce recorded outputs, through the import paths that the user docs show."""

import imagecodecs
import numpy as np
import OpenEXR
import pytest
import torch

from renderflow.core.lights import turned_camera, world_light
from renderflow.core.pipeline import Pipeline
from renderflow.core.relight_pipeline import RelightPipeline
from renderflow.core.scene_pipeline import ScenePipeline
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.core.viewport.frame import CyclesViewportImage
from renderflow.core.viewport.pipeline import ViewportPipeline
from renderflow.exporters.map_files import write_maps
from renderflow.exporters.passes_file import read_frame
from renderflow.exporters.photo_files import write_photo
from renderflow.exporters.photos import read_photo
from renderflow.models import devices
from tests.helpers.data_files import FORMAT_1_DIRECTORY, GOLDEN_DIRECTORY
from tests.helpers.viewport_frames import make_wall_frame

TOLERANCE = 2e-4  # covers the order of float32 sums, which differs between CPUs
PASSES_FILES = ("still", "paper_mode", "sequence")


@pytest.fixture(autouse=True)
def _float32(monkeypatch):
    monkeypatch.setattr(devices, "CPU_HAS_BFLOAT16", False)


@pytest.fixture
def photo():
    return read_photo(GOLDEN_DIRECTORY / "photo.png")


def assert_matches_golden_render(image, name):
    np.testing.assert_allclose(image, np.load(GOLDEN_DIRECTORY / "renders.npz")[name], TOLERANCE, TOLERANCE)


def assert_matches_golden_file(path):
    paths = path, GOLDEN_DIRECTORY / path.name
    if path.suffix == ".exr":
        [actual], [expected] = (OpenEXR.File(str(exr_path)).channels().values() for exr_path in paths)
        np.testing.assert_allclose(actual.pixels, expected.pixels, TOLERANCE, TOLERANCE)
    else:
        actual, expected = map(imagecodecs.imread, paths)
        max_difference = 1 + TOLERANCE * np.iinfo(expected.dtype).max  # a value may round either way
        np.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=max_difference, err_msg=path.name)


@pytest.mark.parametrize("name", PASSES_FILES)
def test_render_of_format_1_passes_file(name):
    frame = read_frame(FORMAT_1_DIRECTORY / f"{name}.passes.exr")
    assert_matches_golden_render(Pipeline(device="cpu").render(frame), name)


@pytest.mark.parametrize("name", PASSES_FILES)
def test_render_with_format_1_checkpoint(name):
    pipeline = Pipeline(FORMAT_1_DIRECTORY / "renderer.safetensors", "cpu")
    image = pipeline.render(read_frame(FORMAT_1_DIRECTORY / f"{name}.passes.exr"))
    assert_matches_golden_render(image, f"checkpoint_{name}")


def test_viewport_frame():
    pipeline, (frame, target) = ViewportPipeline(device="cpu"), make_wall_frame()
    pipeline.render_frame(frame, CyclesViewportImage(frame, target, 64, is_denoised=True, is_final=True))
    frame, target = make_wall_frame(0.3)
    noisy = target * np.random.default_rng(0).gamma(4, 0.25, (48, 48, 1)).astype(np.float32)
    noisy[..., 3] = 1
    assert_matches_golden_render(pipeline.render_frame(frame, CyclesViewportImage(frame, noisy, 2)).pixels, "viewport")


def test_surface_and_scene_maps(photo, tmp_path):
    write_maps(TexturePipeline(device="cpu").run(photo, tileable=True), tmp_path, "surface")
    write_maps(ScenePipeline(device="cpu").run(photo), tmp_path, "scene")
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in GOLDEN_DIRECTORY.glob("s*_*")}
    for path in tmp_path.iterdir():
        assert_matches_golden_file(path)


def test_relit_photos(photo, tmp_path):
    hdri = torch.full((3, 16, 32), 0.1)
    hdri[:, 4:6, 6:9] = 20
    pipeline = RelightPipeline(device="cpu")
    for name, light, strength in (
        ("preset", "golden hour", 0.8),
        ("prompt", "a cold, hard beam from the upper left", 1.0),
        ("hdri", world_light(hdri, turned_camera(0)), 1.0),
    ):
        write_photo(pipeline.run(photo, light, strength=strength), path := tmp_path / f"relit_{name}.png")
        assert_matches_golden_file(path)
