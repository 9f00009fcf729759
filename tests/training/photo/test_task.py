"""Generate a small photo dataset, train an inverse adapter on it, and reload the result."""

import json
import random
import shutil
from pathlib import Path
from typing import NamedTuple

import pytest
import torch
from PIL import Image

from renderflow.core.photo import base_pipeline
from renderflow.core.photo.photo import Photo
from renderflow.core.scene_pipeline import ScenePipeline
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.models.checkpoints import load_tensors
from renderflow.models.devices import CPU
from renderflow.models.photo.loading import load_inverse_adapter
from renderflow.models.pretrained.dino import Dino
from renderflow.models.tensor_keys import get_stored_state, load_stored_state
from renderflow.training.common.batching import to_float32
from renderflow.training.photo.camera_simulation import simulate_ideal_camera
from renderflow.training.photo.dataset import build_photo_example, load_photos
from renderflow.training.photo.storage import list_photo_files
from renderflow.training.photo.validation import validate_inverse_adapter
from tests.helpers.commands import run_cli, run_python

PIPELINE_CLASSES = {"surface": TexturePipeline, "scene": ScenePipeline}


class FinishedRun(NamedTuple):
    photo_type: str
    dataset: Path
    validation_dataset: Path
    output_directory: Path

    def read_scores(self):
        """Return the (score, baseline) of each map at the run's only validation."""
        [entry] = json.loads((self.output_directory / self.photo_type / "history.json").read_text())
        return entry["scores"]


@pytest.fixture(scope="module", params=PIPELINE_CLASSES)
def finished_run(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp(request.param)
    run = FinishedRun(request.param, directory / "dataset", directory / "validation", directory / "run")
    asset_directory = directory / "assets"
    asset_directory.mkdir()
    Image.effect_noise((16, 16), 60).save(asset_directory / "basecolor.png")
    options = f"--photos {run.photo_type} --clips 2 --workers 1 --size 64x64 --reference-samples 4"
    result = run_python("-m", "renderflow", "dataset", "-o", run.dataset, "--assets", asset_directory, *options.split())
    assert result.returncode == 0, result.stderr
    shutil.copytree(run.dataset, run.validation_dataset)
    paths = [run.dataset, "--validation", run.validation_dataset, "-o", run.output_directory]
    options = "--steps 70 --batch 2 --crop 64 --learning-rate 0.005 --lpips-every 35 --device cpu"
    run_cli("train", *paths, "--photos", run.photo_type, *options.split())
    return run


def test_dataset_uses_format_1_tensor_keys(finished_run):
    tensors, _ = load_tensors(list_photo_files([finished_run.dataset])[0])
    channel_counts = {key: tensor.shape[1] for key, tensor in tensors.items()}
    assert channel_counts == {"radiance": 3, "albedo": 3, "normal": 3, "depth": 1, "material": 2, "known": 1}


@pytest.mark.parametrize("map_name", ["albedo", "normal"])
def test_trained_adapter_beats_baseline(finished_run, map_name):
    score, baseline = finished_run.read_scores()[map_name]
    assert score > baseline + 0.1


def test_checkpoint_contains_only_trained_adapter_weights(finished_run):
    weights, _ = load_tensors(finished_run.output_directory / f"{finished_run.photo_type}.safetensors")
    assert {key.partition(".")[0] for key in weights} == {"embedder", "prompts", "blocks", "heads"}
    assert weights["blocks.0.lora_q.up"].any()


def test_reloaded_adapter_reproduces_validation_scores(finished_run, tmp_path):
    adapter, backbone = load_inverse_adapter(finished_run.photo_type, finished_run.output_directory)
    photos = load_photos([finished_run.validation_dataset], Dino())
    examples = [build_photo_example(photo, random.Random(index)) for index, photo in enumerate(photos)]
    scores = validate_inverse_adapter(adapter, backbone, examples, CPU, tmp_path / "preview.png")
    torch.testing.assert_close(scores, finished_run.read_scores(), atol=0.05, rtol=0)  # the checkpoint is float16


def test_pipeline_with_checkpoint_matches_trainer_weights(finished_run, monkeypatch):
    photo_type, output_directory = finished_run.photo_type, finished_run.output_directory
    [stored_photo, *_] = load_photos([finished_run.dataset], dino=None)
    photo = Photo(simulate_ideal_camera(to_float32(stored_photo.ground_truth, CPU))[:, :20, :30])
    maps = PIPELINE_CLASSES[photo_type](output_directory, "cpu").run(photo)
    assert maps.normal.shape == (3, 20, 30)

    adapter, backbone = load_inverse_adapter(photo_type, output_directory)
    trainer_state, _ = load_tensors(output_directory / photo_type / "state.safetensors")
    load_stored_state(adapter, {key: trainer_state[key] for key in get_stored_state(adapter)})
    monkeypatch.setattr(base_pipeline, "load_inverse_adapter", lambda *_: (adapter, backbone))
    expected_maps = PIPELINE_CLASSES[photo_type](output_directory, "cpu").run(photo)
    torch.testing.assert_close(maps.normal, expected_maps.normal, atol=0.02, rtol=0)
    torch.testing.assert_close(maps.roughness, expected_maps.roughness, atol=0.02, rtol=0)


def test_no_dino_is_rejected_when_fine_tuning_a_dino_adapter(finished_run, tmp_path, capsys):
    paths = [finished_run.dataset, "--validation", finished_run.validation_dataset, "-o", tmp_path / "run"]
    options = ["--photos", finished_run.photo_type, "--model", finished_run.output_directory, "--no-dino"]
    run_cli("train", *paths, *options, "--device", "cpu", expected_status=1)
    assert "--no-dino applies only to a new adapter" in capsys.readouterr().err
