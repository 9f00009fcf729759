"""The relighter's rendered dataset, its losses, and training on both."""

import json
import random
import shutil

import pytest
import torch

from renderflow.cli.arguments.training import TRANSPORT_LOSSES
from renderflow.core.photo.photo import Photo
from renderflow.core.relight_pipeline import RelightPipeline
from renderflow.models.checkpoints import load_tensors
from renderflow.models.config import RelighterConfig
from renderflow.models.relight.inputs import encode_log_color
from renderflow.models.relight.light_basis import BASIS_LIGHTS
from renderflow.models.relight.network import Relighter
from renderflow.models.relight.shading import compute_basis_shading
from renderflow.training.photo.storage import list_photo_files, read_ground_truth
from renderflow.training.relight.batching import sample_pair_batch
from renderflow.training.relight.dataset import load_scene_pipelines, load_subject_groups
from renderflow.training.relight.losses import LOSS_VARIANTS, compute_relight_loss
from tests.helpers.commands import run_cli, run_python


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("relight") / "dataset"
    options = ["--relight", "--clips=1", "--workers=1", "--size=64x64", "--reference-samples=4"]
    result = run_python("-m", "renderflow", "dataset", "-o", directory, *options)
    assert result.returncode == 0, result.stderr
    return directory


@pytest.fixture(scope="module")
def subject_groups(dataset):
    return load_subject_groups([dataset], load_scene_pipelines(None, "cpu"))


def test_basis_images_use_format_1_file_name_and_key(dataset):
    tensors, _ = load_tensors(dataset / "clip-00000" / "lamps.safetensors")
    assert {key: tensor.shape for key, tensor in tensors.items()} == {"radiance": (4, len(BASIS_LIGHTS), 3, 64, 64)}


def test_basis_images_correlate_with_lambertian_shading(dataset, subject_groups):
    correlations = []
    for ground_truth, subject in zip(read_ground_truth(list_photo_files([dataset])[0]), subject_groups[0], strict=True):
        valid_mask = subject.albedo.amin(0) > 0.03
        shading = (subject.basis_images.float() / subject.albedo).mean(1)
        expected_shading = compute_basis_shading(ground_truth.normal[None].float())[0]
        assert len(shading) == len(BASIS_LIGHTS)
        samples = torch.stack([shading[:, valid_mask].flatten(), expected_shading[:, valid_mask].flatten()])
        correlations.append(torch.corrcoef(samples)[0, 1])
    assert torch.stack(correlations).median() > 0.6


def test_cli_lists_every_loss_variant():
    assert tuple(LOSS_VARIANTS) == TRANSPORT_LOSSES


def test_losses_match_paper_formulas(subject_groups):
    torch.manual_seed(0)
    relighter = Relighter(RelighterConfig())
    batch = sample_pair_batch(subject_groups, batch_size=3, crop_size=32, rng=random.Random(0))
    inputs, target, _ = batch.pair
    assert not batch.partner_log_change.allclose(batch.pair.log_change, atol=0.05)
    with torch.no_grad():
        losses = {
            name: compute_relight_loss(relighter, batch, terms, start_probability=1, generator=torch.Generator())
            for name, terms in LOSS_VARIANTS.items()
        }
        # An untrained relighter's output does not depend on the noise, and is the photo under the neutral prompt.
        z_1 = encode_log_color(relighter.sample(inputs, step_count=1, seed=0).apply_to(inputs.photo))
    target_loss = (z_1 - encode_log_color(target)).square().mean()
    transport_loss = (z_1 - encode_log_color(inputs.photo) - batch.partner_log_change).square().mean()
    expected = {
        "l1": target_loss,
        "l1+l2": target_loss,
        "full": target_loss + 0.1 * transport_loss,
        "same-pair": 1.1 * target_loss,
    }
    torch.testing.assert_close({name: losses[name] for name in expected}, expected, atol=1e-4, rtol=1e-3)


@pytest.fixture(scope="module")
def run_directory(dataset, subject_groups, tmp_path_factory):
    """Train a relighter and a classifier. It requests `subject_groups`, so that the copy includes the cached maps."""
    directory = tmp_path_factory.mktemp("relight_run")
    shutil.copytree(dataset, directory / "validation")
    options = "--relight --steps 80 --validate-every 8 --batch 4 --crop 64 --reader-steps 12 --device cpu"
    run_cli("train", dataset, "--validation", directory / "validation", "-o", directory / "run", *options.split())
    return directory / "run"


def test_training_improves_validation_score(run_directory):
    first_entry, *_, last_entry = json.loads((run_directory / "relighter" / "history.json").read_text())
    assert last_entry["mean"] > first_entry["mean"] + 0.5


def test_reader_steps_writes_prompt_classifier(run_directory):
    _, metadata = load_tensors(run_directory / "light_reader.safetensors")
    assert metadata["recipe"]["steps"] == 12


def test_pipeline_loads_trained_relighter(run_directory):
    relit_photo = RelightPipeline(run_directory, "cpu").run(Photo(torch.rand(3, 20, 30)), "rim")
    assert relit_photo.color.shape == (3, 20, 30)
