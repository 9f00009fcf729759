"""The texture and scene pipelines on synthetic photos. `training/photo/test_shipped_adapters` tests accuracy."""

import shutil

import pytest
import torch

from renderflow.core.common.geometry import resize_image
from renderflow.core.common.tiling import DEFAULT_TILE_PIXELS
from renderflow.core.photo.height_map import height_to_normals, normals_to_gradients
from renderflow.core.photo.photo import Photo
from renderflow.core.scene_pipeline import ScenePipeline
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.errors import RenderFlowError
from renderflow.models import devices
from renderflow.models.checkpoints import DEFAULT_CHECKPOINT, save_network
from renderflow.models.render.loading import load_renderer
from tests.helpers.photos import make_quilt_height_map, make_shaded_quilt


@pytest.fixture(scope="module")
def texture_pipeline():
    return TexturePipeline(device="cpu")


@pytest.fixture(scope="module")
def scene_pipeline():
    return ScenePipeline(device="cpu")


@pytest.mark.parametrize(("size", "brightness"), [((1, 1), 1), ((9, 17), 0), ((2, 300), 1), ((260, 3), 0)])
def test_any_photo_size_gives_finite_maps_of_that_size(texture_pipeline, scene_pipeline, size, brightness):
    photo = Photo(brightness * resize_image(make_shaded_quilt(), size))
    for maps in (texture_pipeline.run(photo), texture_pipeline.run(photo, tileable=True), scene_pipeline.run(photo)):
        assert all(image.shape[1:] == size and image.isfinite().all() for image in maps)


def test_grayscale_photo_gives_grayscale_albedo(texture_pipeline, scene_pipeline):
    photo = Photo(make_shaded_quilt()[:1].expand(3, -1, -1))
    assert texture_pipeline.run(photo).base_color.std(0).max() < 1e-4
    assert scene_pipeline.run(photo).albedo.std(0).max() < 1e-4


def test_tilt_in_the_prediction_leaves_no_ramp(texture_pipeline, monkeypatch):
    height_map = make_quilt_height_map(128)
    stack = torch.full((7, 128, 128), 0.5)
    stack[3:5] = normals_to_gradients(height_to_normals(height_map, tileable=False)) + torch.linspace(0.1, 0.3, 128)
    monkeypatch.setattr(texture_pipeline, "_predict_texture_stack", lambda color: stack)
    assert (texture_pipeline.run(Photo(make_shaded_quilt())).height - height_map).std() < 0.3 * height_map.std()


def test_tiled_inference_has_no_seams(texture_pipeline, monkeypatch):
    monkeypatch.setattr(devices, "CPU_HAS_BFLOAT16", False)  # its rounding error would hide a seam
    photo = Photo(resize_image(make_shaded_quilt(), (300, 900)))
    untiled_maps = texture_pipeline.run(photo)
    monkeypatch.setitem(DEFAULT_TILE_PIXELS, "cpu", 1)
    tiled_maps = texture_pipeline.run(photo)
    assert not torch.equal(tiled_maps.normal, untiled_maps.normal)
    for name in ("base_color", "normal", "roughness"):
        assert (getattr(tiled_maps, name) - getattr(untiled_maps, name)).abs().max() < 0.02, name


def test_pipeline_without_dino_does_not_load_it(tmp_path):
    pipeline = TexturePipeline(device="cpu", dino=tmp_path, use_dino=False)
    assert pipeline.run(Photo(make_shaded_quilt(32))).normal.isfinite().all()


def test_adapter_rejects_a_different_backbone(tmp_path):
    shutil.copy(DEFAULT_CHECKPOINT.with_name("surface.safetensors"), tmp_path)
    renderer = load_renderer().requires_grad_(False)
    renderer.dit.scale_shift_table += 0.01
    save_network(tmp_path / DEFAULT_CHECKPOINT.name, renderer, {})
    with pytest.raises(RenderFlowError, match="another base"):
        TexturePipeline(tmp_path)
