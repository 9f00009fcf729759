"""Reading and cleaning scanned texture sets, lighting them in torch, and training on them."""

import math
import random

import bpy
import numpy as np
import pytest
import torch
from PIL import Image

from mathutils import Vector

from renderflow.capture.blend_files import load_empty_scene
from renderflow.core.photo.height_map import height_to_normals
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.errors import RenderFlowError
from renderflow.models.checkpoints import DEFAULT_CHECKPOINT, load_tensors
from renderflow.models.pretrained.dino import Dino
from renderflow.training.common.metrics import compute_normal_error
from renderflow.training.photo import task
from renderflow.training.photo.close_ups import create_swatch_material, create_swatch_mesh
from renderflow.training.photo.generate import configure_cycles
from renderflow.training.photo.scan_dataset import find_scans, load_scans, sample_scan_photo
from renderflow.training.photo.scan_lighting import DistantLight, render_swatch
from renderflow.training.photo.scans import MATERIAL_CLASSES, Swatch, get_class_index, is_scoring_scan
from renderflow.training.photo.swatches import read_scanned_swatch
from renderflow.training.scenes.assets import Assets
from renderflow.training.scenes.builder import SceneBuilder, aim_object
from tests.helpers.commands import run_cli
from tests.helpers.photo_renders import render_ground_truth

SIZE = 64
SCORING_SCAN_NAME = "Bricks084"


def make_wave_height_map(amplitude=1.5):
    """Return a tileable (1, SIZE, SIZE) height map that differs from its mirror images."""
    phase = torch.arange(SIZE) * math.tau / SIZE
    return amplitude * ((3 * phase + 2 * phase[:, None]).sin() + (2 * phase - 4 * phase[:, None]).cos())[None]


def write_scan(directory, normal=None, color=(150, 110, 90), metallic=0):
    """Write a texture set, and return the path of its base color."""
    directory.mkdir(parents=True, exist_ok=True)
    normal = height_to_normals(make_wave_height_map(), tileable=True) if normal is None else normal
    Image.fromarray((127.5 * (normal + 1)).round().byte().permute(1, 2, 0).numpy()).save(directory / "normal.png")
    Image.new("L", (SIZE, SIZE), metallic).save(directory / "metallic.png")
    Image.new("RGB", (SIZE, SIZE), color).save(directory / "basecolor.png")
    return directory / "basecolor.png"


@pytest.mark.parametrize("seed", range(6))
def test_mean_tilt_and_directx_convention_are_removed(tmp_path, seed):
    rng = random.Random(seed)
    expected_normal = height_to_normals(make_wave_height_map(rng.uniform(0.5, 2)), tileable=True)
    tilt = torch.tensor([rng.uniform(-0.4, 0.4), rng.uniform(-0.4, 0.4), 0])[:, None, None]
    normal = torch.nn.functional.normalize(expected_normal + tilt * expected_normal[2], dim=0)
    normal[1] *= (-1) ** seed
    swatch = read_scanned_swatch(write_scan(tmp_path, normal), SIZE)
    assert compute_normal_error(swatch.normal, expected_normal) < 0.6


def test_16_bit_roughness_is_not_clipped(tmp_path):
    path = write_scan(tmp_path)
    Image.fromarray(np.full((SIZE, SIZE), 65535 // 4, np.uint16)).save(tmp_path / "roughness.png")
    assert float(read_scanned_swatch(path, SIZE).material[0].mean()) == pytest.approx(0.25, abs=0.01)


def test_damaged_map_is_named(tmp_path):
    path = write_scan(tmp_path)
    (tmp_path / "normal.png").write_text("not an image")
    with pytest.raises(RenderFlowError, match=r"normal\.png is damaged"):
        read_scanned_swatch(path, SIZE)


@pytest.mark.parametrize(
    ("name", "expected_class"),
    [("DiamondPlate005C", "metal"), ("WoodFloor007", "wood"), ("rustic_stone_wall", "masonry"), ("Pizza003", None)],
)
def test_class_follows_the_name(name, expected_class):
    index = get_class_index(name)
    assert (None if index is None else MATERIAL_CLASSES[index]) == expected_class


@pytest.mark.parametrize("metallic", [0, 1])
def test_lighting_matches_cycles(metallic):
    height_map = make_wave_height_map()
    base_color, material = (torch.tensor(values)[:, None, None] for values in ([0.5, 0.3, 0.2], [0.6, metallic]))
    normal = height_to_normals(height_map, tileable=True)
    swatch = Swatch(base_color.expand(3, SIZE, SIZE), normal, material.expand(2, SIZE, SIZE), height_map)
    light, focal_length = DistantLight(azimuth=2, elevation=0.6, angular_radius=0.02, irradiance=3), 200
    radiance = render_swatch(swatch, [light], torch.ones(1, 3, SIZE, SIZE), focal_length)

    scene = load_empty_scene()
    configure_cycles(scene, SIZE, SIZE)
    builder = SceneBuilder(scene, random.Random(0), Assets())
    surface = builder.add_object(create_swatch_mesh(swatch))
    surface.data.materials.append(create_swatch_material(surface.matrix_basis))
    scene.camera = builder.add_camera(focal_length=focal_length)
    scene.camera.location = (0, 0, focal_length / scene.camera.data.sensor_width)
    direction = Vector((math.cos(light.azimuth), math.sin(light.azimuth), math.tan(light.elevation)))
    sun = builder.add_object(bpy.data.lights.new("sun", "SUN"), direction)
    sun.data.energy = light.irradiance
    aim_object(sun, (0, 0, 0))
    expected_radiance = render_ground_truth(scene, sample_count=4).radiance

    actual, expected = (image[:, 8:-8, 8:-8].flatten() for image in (radiance, expected_radiance))
    assert np.corrcoef(actual, expected)[0, 1] > 0.95
    assert float(actual.mean()) == pytest.approx(float(expected.mean()), rel=0.2)


def test_newly_lit_photos_differ_and_have_integrable_normals(tmp_path):
    [example] = load_scans([write_scan(tmp_path / "Rock003")], dino=None)
    photos = [sample_scan_photo(example, 32, random.Random(seed)).ground_truth for seed in range(12)]
    assert len({float(photo.radiance.mean()) for photo in photos}) == len(photos)
    for photo in photos:
        assert photo.radiance.isfinite().all()
        assert photo.radiance.min() >= 0
        slope_x, slope_y = photo.normal[:2] / photo.normal[2]
        mixed_derivatives = -slope_x.diff(dim=0)[:, 1:].flatten(), slope_y.diff(dim=1)[1:].flatten()
        assert torch.cosine_similarity(*mixed_derivatives, 0) > 0.7  # a flip that kept the signs would give -1


def test_cached_views_follow_an_edited_scan(tmp_path):
    dino = Dino()
    [original] = load_scans([write_scan(tmp_path / "Rock003")], dino)
    [edited] = load_scans([write_scan(tmp_path / "Rock003", color=(20, 20, 220))], dino)
    assert edited.views[0].ground_truth.albedo[2].min() > 0.5 > original.views[0].ground_truth.albedo[2].max()


def test_training_on_scans_fits_the_probe_and_skips_scoring_scans(tmp_path, monkeypatch, capsys):
    assert is_scoring_scan(SCORING_SCAN_NAME)
    write_scan(tmp_path / "train" / SCORING_SCAN_NAME)
    write_scan(tmp_path / "train" / "Rock003")
    write_scan(tmp_path / "train" / "Metal001", color=(220, 220, 230), metallic=255)
    write_scan(tmp_path / "valid" / "Rock004")
    monkeypatch.setattr(task, "MIN_PROBE_SCAN_COUNT", 2)
    paths = [tmp_path / "train", "--validation", tmp_path / "valid", "-o", tmp_path / "run"]
    options = "--photos surface --steps 3 --learning-rate 0 --batch 1 --crop 32 --lpips-every 0 --device cpu"
    run_cli("train", *paths, "--model", DEFAULT_CHECKPOINT.parent, *options.split())
    assert f"{SCORING_SCAN_NAME}: a scan whose name" in capsys.readouterr().out
    _, metadata = load_tensors(tmp_path / "run" / "surface.safetensors")
    assert metadata["recipe"]["scans"] == 2

    pipeline = TexturePipeline(tmp_path / "run", "cpu")
    for example in load_scans(find_scans(tmp_path / "train"), dino=None):
        radiance = example.views[0].ground_truth.radiance
        priors = pipeline.predict_priors((0.2 * radiance / radiance.mean()).clamp(max=1))
        assert (priors.metal_logit.mean() > 0) == (example.scan.name == "Metal001")


def test_few_scans_fine_tune_the_adapter_and_keep_its_probe(tmp_path):
    write_scan(tmp_path / "train" / "Rock003")
    write_scan(tmp_path / "valid" / "Rock004")
    paths = [tmp_path / "train", "--validation", tmp_path / "valid", "-o", tmp_path / "run"]
    options = "--photos surface --steps 3 --batch 1 --crop 32 --lpips-every 0 --device cpu"
    run_cli("train", *paths, "--model", DEFAULT_CHECKPOINT.parent, *options.split())
    weights, _ = load_tensors(tmp_path / "run" / "surface.safetensors")
    shipped_weights, _ = load_tensors(DEFAULT_CHECKPOINT.with_name("surface.safetensors"))
    assert weights["probe.weight"].equal(shipped_weights["probe.weight"])
    assert not weights["embedder.stem.weight"].equal(shipped_weights["embedder.stem.weight"])
