"""The renderer's datasets, batches and training stages. They are in one module, so that they share one dataset."""

import json
import random
import shutil
import sys
from functools import partial

import bpy
import numpy as np
import pytest
import torch
from PIL import Image

import renderflow
from renderflow.cli import main
from renderflow.errors import RenderFlowError
from renderflow.exporters.passes_file import read_frame
from renderflow.models.checkpoints import load_tensors
from renderflow.models.devices import CPU
from renderflow.models.modules.image_ops import ALPHA, RGB
from renderflow.training.common import trainer
from renderflow.training.render import temporal_dataset
from renderflow.training.render.dataset import load_render_examples
from renderflow.training.render.storage import get_sample_count, has_keyframes, list_render_samples, read_render_samples
from renderflow.training.render.task import BASE_MODE_WEIGHTS, KEYFRAME_MODE_WEIGHTS
from renderflow.training.render.temporal_dataset import load_temporal_examples, sample_temporal_batch
from renderflow.training.scenes.assets import find_assets
from tests.helpers.datasets import generate_dataset, run_dataset_command
from tests.helpers.scenes import build_scene

TRAINING_OPTIONS = "--steps 60 --keyframe-steps 60 --validate-every 30 --batch 2 --crop 32 --learning-rate 0.005"


@pytest.fixture(scope="module")
def asset_directory(tmp_path_factory):
    """A directory with one glTF model and one texture."""
    directory = tmp_path_factory.mktemp("assets")
    renderflow.register()
    build_scene()
    bpy.ops.export_scene.gltf(filepath=str(directory / "model.glb"))
    (directory / "bricks").mkdir()
    Image.effect_noise((16, 16), 60).save(directory / "bricks" / "basecolor.png")
    return directory


@pytest.fixture(scope="module")
def dataset_options(asset_directory):
    """The options that generate `dataset`. A later option overrides one of these."""
    return ["--assets", asset_directory, "--size=48x32", "--reference-samples=32", "--still-share=0.5", "--clips=4"]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, dataset_options):
    return generate_dataset(tmp_path_factory.mktemp("dataset"), *dataset_options, "--workers=2")


@pytest.fixture(scope="module")
def temporal_examples(dataset, pipeline):
    return load_temporal_examples([dataset], pipeline.backend.predict_base)


def train_both_stages(dataset, validation_dataset, output_directory, *extra_options):
    """Run `renderflow train`, and return its exit status."""
    paths = [str(dataset), "--validation", str(validation_dataset), "-o", str(output_directory)]
    return main(["train", *paths, *TRAINING_OPTIONS.split(), "--device=cpu", *extra_options])


def copy_short_sequence(dataset, directory):
    """Copy one sequence of `dataset` up to its third keyframe. Each run spends most of its time on loading frames."""
    sample_directory = next(filter(has_keyframes, list_render_samples([dataset])))
    last_frame_prefix = sorted(sample_directory.glob("*-keyframe-*"))[2].name[:4]
    shutil.copytree(
        sample_directory,
        directory / sample_directory.name,
        ignore=lambda _, names: [name for name in names if name[:4] > last_frame_prefix],
    )
    return directory


@pytest.fixture(scope="module")
def run_training(dataset, tmp_path_factory):
    """`train_both_stages`, with `dataset` and a copy of it for validation."""
    return partial(train_both_stages, dataset, shutil.copytree(dataset, tmp_path_factory.mktemp("validation") / "set"))


@pytest.fixture(scope="module")
def finished_run(run_training, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("run")
    assert run_training(output_directory) == 0
    return output_directory


def test_dataset_has_examples_in_every_guide_mode(dataset, temporal_examples):
    assert set(load_render_examples([dataset])) == set(BASE_MODE_WEIGHTS)
    assert set(temporal_examples) == set(KEYFRAME_MODE_WEIGHTS)


def test_flash_changes_only_the_color_of_valid_sources(temporal_examples, monkeypatch):
    batches = []
    for probability in (0, 1):
        monkeypatch.setattr(temporal_dataset, "FLASH_PROBABILITY", probability)
        batches.append(sample_temporal_batch(temporal_examples["denoised"], 4, 16, random.Random(0), CPU))
    plain_batch, flash_batch = batches
    assert flash_batch.target.equal(plain_batch.target)
    assert flash_batch.inputs.current_frame.equal(plain_batch.inputs.current_frame)
    difference = (flash_batch.inputs.sources - plain_batch.inputs.sources).abs()
    assert difference[:, :, :, RGB].mean() > 1e-3
    assert not difference[:, :, :, ALPHA].any()
    assert not difference[plain_batch.inputs.sources == 0].any()


def test_resumed_dataset_regenerates_only_the_missing_sample(dataset, dataset_options, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    shutil.rmtree(copy / "clip-00003")
    modification_time = (copy / "clip-00000").stat().st_mtime_ns
    generate_dataset(copy, *dataset_options, "--workers=1")
    assert (copy / "clip-00000").stat().st_mtime_ns == modification_time
    for path in (dataset / "clip-00003").iterdir():
        actual, expected = read_frame(copy / "clip-00003" / path.name), read_frame(path)
        assert np.abs(actual.gbuffers.base_color - expected.gbuffers.base_color).mean() < 1e-3


def test_dataset_rejects_another_seed(dataset, dataset_options):
    assert "other settings (seed)" in run_dataset_command(dataset, *dataset_options, "--seed=5").stderr


def test_reference_frames_are_targets_between_keyframes(dataset_options, pipeline, tmp_path):
    options = "--clips 1 --still-share 0 --true-frames 3 --reference-samples 8 --cycles-device cpu"
    generate_dataset(tmp_path, *dataset_options, *options.split())
    [sample] = read_render_samples([tmp_path])
    assert len(sample.keyframes) == len(sample.references) == 3
    assert min(sample.keyframes) < min(sample.references) < max(sample.references) < max(sample.keyframes)
    keyframe_sample_count = get_sample_count(sample.keyframes[min(sample.guides)])
    assert {get_sample_count(reference) for reference in sample.references.values()} == {4 * keyframe_sample_count}
    assert len(load_temporal_examples([tmp_path], pipeline.backend.predict_base)["denoised"]) >= 3


def test_error_names_a_missing_cycles_device(dataset_options, tmp_path):
    missing_device = "OPTIX" if sys.platform == "darwin" else "METAL"
    result = run_dataset_command(tmp_path, *dataset_options, "--cycles-device", missing_device)
    assert f"Cycles finds no {missing_device} device" in result.stderr


def test_assets_can_be_excluded_by_name(asset_directory):
    assert find_assets([asset_directory]).list_names() == [f"{asset_directory.name}/model.glb", "bricks/basecolor.png"]
    assert find_assets([asset_directory], ["bricks", "model"]).list_names() == []
    with pytest.raises(RenderFlowError, match="no asset is named 'brick'"):
        find_assets([asset_directory], ["brick"])


@pytest.mark.parametrize(("stage", "case"), [("base", "raw 4"), ("keyframes", "denoised")])
def test_stage_improves_on_its_baseline(finished_run, stage, case):
    history = json.loads((finished_run / stage / "history.json").read_text())
    psnr, baseline_psnr = history[-1]["scores"][case]
    assert psnr > baseline_psnr + 0.5
    _, metadata = load_tensors(finished_run / "renderer.safetensors")
    assert metadata["recipe"][stage]["validation"]["mean"] == max(entry["mean"] for entry in history)
    assert (finished_run / stage / "previews" / "000060.png").exists()


def test_second_stage_changes_only_the_keyframe_adapter(finished_run):
    base_weights, _ = load_tensors(finished_run / "base" / "renderer.safetensors")
    final_weights, _ = load_tensors(finished_run / "renderer.safetensors")
    changed_keys = {key for key in base_weights if not torch.equal(base_weights[key], final_weights[key])}
    assert {key.partition(".")[0] for key in changed_keys} == {"keyframes"}
    assert {"keyframes.blocks.0.lora_in.up", "keyframes.blocks.1.attention.to_k.weight"} <= changed_keys


def test_interrupted_run_resumes_to_the_same_weights(dataset, tmp_path, monkeypatch):
    datasets = [copy_short_sequence(dataset, tmp_path / name) for name in ("training", "validation")]
    run_training = partial(train_both_stages, *datasets)
    options = ["--steps=4", "--keyframe-steps=4", "--validate-every=2", "--learning-rate=0.1"]
    assert run_training(tmp_path / "expected", *options) == 0
    get_learning_rate = trainer.get_learning_rate
    should_interrupt = iter([True, False, True, False])  # once in each stage

    def interrupt_at_step_3(step, *arguments):
        if step == 3 and next(should_interrupt):
            raise KeyboardInterrupt
        return get_learning_rate(step, *arguments)

    monkeypatch.setattr(trainer, "get_learning_rate", interrupt_at_step_3)
    assert [run_training(tmp_path / "actual", *options) for _ in range(3)] == [130, 130, 0]
    # The checkpoint may be from before the interruption. A state has the last weights and the optimizer's moments.
    for file_name in ("renderer.safetensors", "base/state.safetensors", "keyframes/state.safetensors"):
        actual, expected = (load_tensors(tmp_path / run / file_name)[0] for run in ("actual", "expected"))
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize(
    ("option", "expected_message"),
    [
        ("--sigma=0", "--sigma was 0.005 and is now 0.0"),
        ("--steps=90", "--steps was 60 and is now 90"),  # the adapter would no longer match its base network
        ("--keyframe-steps=0", "--keyframe-steps was positive and is now 0"),
    ],
)
def test_changed_option_is_rejected_before_either_stage_resumes(
    run_training, finished_run, capsys, option, expected_message
):
    history = (finished_run / "base" / "history.json").read_text()
    assert run_training(finished_run, option) == 1
    assert expected_message in capsys.readouterr().err
    assert (finished_run / "base" / "history.json").read_text() == history
