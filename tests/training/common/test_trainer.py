"""The trainer, on a linear regression task."""

import json
from dataclasses import replace

import pytest
import torch
from torch import nn

from renderflow.errors import RenderFlowError
from renderflow.models.checkpoints import load_tensors
from renderflow.models.devices import CPU
from renderflow.training.common.config import TrainingConfig
from renderflow.training.common.task import TrainingRun, TrainingTask, ValidatedTask
from renderflow.training.common.trainer import Trainer, get_learning_rate


class RegressionTask(TrainingTask):
    """Records its batches and the recipes that it is asked to save."""

    name = "regression"

    def __init__(self, run, output_width=2):
        self.run, self.output_width = run, output_width
        self.checkpoint_path = run.output_directory / "regression.safetensors"
        self.batches, self.saved_recipes = [], []

    def build_model(self):
        self.model = nn.Linear(2, self.output_width)
        return self.model

    def load_data(self):
        pass

    def sample_batch(self, step, rng):
        self.batches.append([rng.random(), rng.random()])
        return torch.tensor(self.batches[-1])

    def compute_loss(self, batch, step, rng):
        return (self.model(batch) - 1).square().mean()

    def save_checkpoint(self, recipe):
        self.saved_recipes.append(recipe)


class ValidatedRegressionTask(RegressionTask, ValidatedTask):
    """Its validation score peaks at step 4."""

    def validate(self, preview_path):
        return {"case": (-abs(int(preview_path.stem) - 4), 0)}


@pytest.fixture
def run(tmp_path):
    config = TrainingConfig(step_count=6, validation_interval=2)
    return TrainingRun([tmp_path / "training"], tmp_path / "validation", tmp_path / "run", config, CPU)


def train(run, task_class=ValidatedRegressionTask, **config_changes):
    task = task_class(replace(run, config=replace(run.config, **config_changes)))
    assert Trainer(task).train() == task.checkpoint_path
    return task


def test_learning_rate_warms_up_then_decays_to_zero():
    rates = [get_learning_rate(step, 1000, 2.0) for step in (0, 99, 300, 650, 1000)]
    assert rates == pytest.approx([0.02, 2, 2, 1, 0])


def test_seed_determines_the_released_random_stream(run):
    """Changing the stream would make the documented recipes draw other batches."""
    assert train(run, seed=3).batches[1] == pytest.approx([0.44324025, 0.64841187])


def test_checkpoint_is_saved_only_when_the_score_improves(run):
    assert [recipe["validation"]["step"] for recipe in train(run).saved_recipes] == [2, 4]
    history = json.loads((run.output_directory / "regression" / "history.json").read_text())
    assert [entry["step"] for entry in history] == [2, 4, 6]


def test_task_without_validation_is_saved_once_and_has_no_state(run):
    [recipe] = train(run, RegressionTask).saved_recipes
    assert recipe == run.config.to_stored() | {"device": "cpu"}
    assert not (run.output_directory / "regression").exists()


def test_finished_run_does_no_work(run):
    train(run)
    assert not hasattr(train(run), "model")


def test_schedule_length_and_datasets_may_change_on_resume(run, tmp_path):
    train(run)
    extended_run = replace(run, training_datasets=[*run.training_datasets, tmp_path / "more"])
    assert len(train(extended_run, step_count=9, validation_interval=3).batches) == 3
    _, metadata = load_tensors(run.output_directory / "regression" / "state.safetensors")
    assert [entry["step"] for entry in metadata["progress"]["history"]] == [2, 4, 6, 9]


@pytest.mark.parametrize(
    ("config_changes", "expected_message"),
    [
        ({"batch_size": 4}, "--batch was 8 and is now 4"),
        ({"learning_rate": 0.5}, "--learning-rate was 0.002 and is now 0.5"),
        ({"crop_size": 32, "seed": 1}, "--crop was 64 and is now 32; --seed was 0 and is now 1"),
    ],
)
def test_resume_names_every_changed_option(run, config_changes, expected_message):
    train(run)
    with pytest.raises(RenderFlowError, match=expected_message):
        train(run, **config_changes)


def test_resume_rejects_another_initial_model(run):
    train(run)
    with pytest.raises(RenderFlowError, match="--model was unset and is now runs/other"):
        train(replace(run, model="runs/other/"))


def test_resume_rejects_the_state_of_another_architecture(run):
    train(run)
    with pytest.raises(RenderFlowError, match="another network architecture"):
        train(run, lambda run: ValidatedRegressionTask(run, output_width=3), step_count=8)


@pytest.mark.parametrize(
    ("config_changes", "expected_message"),
    [({"step_count": 0}, "--steps is 0"), ({"crop_size": 24}, "--crop must be a multiple of 16, got 24")],
)
def test_invalid_config_is_rejected(run, config_changes, expected_message):
    with pytest.raises(RenderFlowError, match=expected_message):
        train(run, **config_changes)


def test_validation_set_must_not_be_a_training_set(run):
    with pytest.raises(RenderFlowError, match="--validation must not be one of the training sets"):
        train(replace(run, validation_dataset=run.training_datasets[0]))
