"""Datasets and a trainer state that release 0.1.0 wrote. The files must never be regenerated."""

import json
import shutil

import pytest

from renderflow.training.photo.storage import list_photo_files, read_ground_truth
from renderflow.training.relight.storage import read_basis_images
from renderflow.training.render.dataset import load_render_examples
from renderflow.training.viewport.storage import read_orbits
from tests.helpers.commands import run_cli
from tests.helpers.data_files import FORMAT_1_DATASETS, FORMAT_1_DIRECTORY
from tests.helpers.datasets import generate_dataset

RUN_DIRECTORY = FORMAT_1_DIRECTORY / "training_run"


def test_stills_load_in_every_guide_mode():
    examples = load_render_examples([FORMAT_1_DATASETS / "stills"])
    assert {mode: len(examples[mode]) for mode in examples} == {"denoised": 4, "raw": 5, "paper": 1}


@pytest.mark.parametrize("name", ["surface", "relight"])
def test_photo_dataset_loads_every_map(name):
    [path] = list_photo_files([FORMAT_1_DATASETS / name])
    photos = read_ground_truth(path)
    assert photos
    assert {tuple(image.shape[-2:]) for maps in photos for image in maps if image.ndim == 3} == {(32, 32)}


def test_relight_dataset_loads_its_basis_images():
    basis_images = read_basis_images(FORMAT_1_DATASETS / "relight" / "clip-00000")
    assert basis_images.shape[-4:] == (13, 3, 32, 32)


def test_orbit_dataset_can_be_extended(tmp_path):
    """Its metadata has a `still_share` of 0.5, which that release accepted with --viewport and ignored."""
    dataset = shutil.copytree(FORMAT_1_DATASETS / "orbits", tmp_path / "orbits")
    generate_dataset(dataset, "--viewport", "--clips=2", "--size=16x16", "--reference-samples=8", "--workers=1")
    orbits = list(read_orbits([dataset]))
    assert [orbit.name for orbit in orbits] == ["clip-00000", "clip-00001"]
    for orbit in orbits:
        assert [frame.gbuffers.emission.shape for frame in orbit.frames] == [(16, 16, 4)] * 7


def test_state_resumes_as_in_that_release(tmp_path):
    """The state is from step 2 of 4. The expected history is that of the same run, finished by that release."""
    dataset = FORMAT_1_DATASETS / "orbits"
    state_directory = tmp_path / "run" / "viewport"
    state_directory.mkdir(parents=True)
    shutil.copy(RUN_DIRECTORY / "state.safetensors", state_directory)
    run_cli(
        *["train", "--viewport", dataset, "--validation", shutil.copytree(dataset, tmp_path / "validation")],
        *["--model", RUN_DIRECTORY, "-o", tmp_path / "run", "--device=cpu"],
        *["--steps=4", "--validate-every=2", "--batch=2", "--crop=16", "--learning-rate=0.5"],
    )
    stored_entry, resumed_entry = json.loads((state_directory / "history.json").read_text())
    expected_history = json.loads((RUN_DIRECTORY / "history.json").read_text())
    assert stored_entry == expected_history[0]
    # The tolerances allow for CPUs that train in bfloat16.
    assert resumed_entry["loss"] == pytest.approx(expected_history[1]["loss"], rel=0.02)
    assert resumed_entry["mean"] == pytest.approx(expected_history[1]["mean"], abs=0.1)
