"""Training of the viewport network."""

import json
import shutil
from statistics import mean

import pytest

from renderflow.core.common.color import error_to_psnr
from renderflow.core.viewport.frame import CyclesViewportImage
from renderflow.core.viewport.gbuffers import hwc_to_tensor, tensor_to_hwc
from renderflow.core.viewport.pipeline import ViewportPipeline
from renderflow.models.checkpoints import save_network
from renderflow.models.config import ViewportNetworkConfig
from renderflow.models.devices import CPU
from renderflow.models.viewport.network import ViewportNetwork
from renderflow.training.common.metrics import to_display_srgb
from renderflow.training.viewport.storage import read_orbits
from tests.helpers.commands import run_cli
from tests.helpers.data_files import FORMAT_1_DATASETS
from tests.helpers.datasets import generate_dataset

TRAINING_OPTIONS = "--viewport --steps 60 --validate-every 60 --batch 2 --crop 32 --learning-rate 0.005 --device cpu"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    options = "--viewport --clips 2 --workers 2 --size 48x32 --reference-samples 32"
    return generate_dataset(tmp_path_factory.mktemp("orbits"), *options.split())


@pytest.fixture(scope="module")
def finished_run(dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("viewport")
    validation_dataset = shutil.copytree(dataset, directory / "validation")
    run_cli("train", dataset, "--validation", validation_dataset, "-o", directory / "run", *TRAINING_OPTIONS.split())
    return directory / "run"


def test_network_improves_on_its_baseline(finished_run):
    [entry] = json.loads((finished_run / "viewport" / "history.json").read_text())
    psnr, baseline_psnr = entry["scores"]["at rest, edited"]
    assert psnr > baseline_psnr + 1


def compute_pipeline_psnr(model, orbit):
    """Return the PSNR of the viewport pipeline at the first view of `orbit`, given a guide of one sample."""
    frame, images = orbit.frames[0], orbit.images[0]
    guide, reference = images["raw"][1].float(), images["reference"][32].float()
    cycles_image = CyclesViewportImage(frame, tensor_to_hwc(guide), sample_count=1)
    image = hwc_to_tensor(ViewportPipeline(model, "cpu").render_frame(frame, cycles_image).pixels, CPU)
    return error_to_psnr(to_display_srgb(image, reference) - to_display_srgb(reference, reference))


def test_pipeline_is_more_accurate_with_the_trained_network(dataset, finished_run, tmp_path):
    untrained_checkpoint = tmp_path / "viewport.safetensors"
    save_network(untrained_checkpoint, ViewportNetwork(ViewportNetworkConfig()), {})
    psnr_gains = [
        compute_pipeline_psnr(finished_run, orbit) - compute_pipeline_psnr(untrained_checkpoint, orbit)
        for orbit in read_orbits([dataset])
    ]
    assert mean(psnr_gains) > 0.4  # an untrained network already filters the guide


def test_dataset_without_orbits_is_rejected(tmp_path, capsys):
    paths = [FORMAT_1_DATASETS / "stills", "--validation", tmp_path / "validation", "-o", tmp_path / "run"]
    run_cli("train", *paths, *TRAINING_OPTIONS.split(), expected_status=1)
    assert "holds no orbits" in capsys.readouterr().err
