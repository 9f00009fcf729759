"""Resolving, loading and validating renderer checkpoints."""

import shutil

import pytest
import torch
from safetensors.torch import save_file

from renderflow.errors import RenderFlowError
from renderflow.models.checkpoints import (
    DEFAULT_CHECKPOINT,
    load_tensors,
    resolve_checkpoint,
    save_network,
    save_tensors,
)
from renderflow.models.config import DiTConfig, RendererConfig
from renderflow.models.render.loading import load_renderer
from renderflow.models.render.network import Renderer

MAX_CHECKPOINT_BYTES = 16 * 2**20


def test_default_checkpoint_is_small_and_half_precision():
    weights, _ = load_tensors(DEFAULT_CHECKPOINT)
    assert DEFAULT_CHECKPOINT.stat().st_size <= MAX_CHECKPOINT_BYTES
    assert {tensor.dtype for tensor in weights.values()} == {torch.float16}


@pytest.mark.parametrize("task_name", ["base", "keyframes"])
def test_default_checkpoint_records_its_training_run(task_name):
    _, metadata = load_tensors(DEFAULT_CHECKPOINT)
    assert metadata["recipe"][task_name]["validation"]["step"] > 1000


@pytest.mark.parametrize("source", ["file", "directory", "hub"])
def test_renderer_loads_from_each_source(tmp_path, monkeypatch, source):
    def mock_download(repository, file_name, **options):
        assert repository == "some/model"
        return tmp_path / file_name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", mock_download)
    expected = Renderer(RendererConfig(codec_widths=(8, 8, 8), dit=DiTConfig(width=24, head_count=2, block_count=1)))
    path = tmp_path / "renderer.safetensors"
    save_network(path, expected, {})
    actual = load_renderer({"file": path, "directory": tmp_path, "hub": "some/model"}[source])
    assert actual.config == expected.config
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), atol=1e-3, rtol=1e-3)


def test_hub_repository_requires_online_access():
    with pytest.raises(RenderFlowError, match="Online Access"):
        resolve_checkpoint("some/model", online=False)


def write_future_format_version(path):
    _, metadata = load_tensors(path)
    save_tensors(path, {"x": torch.ones(1)}, metadata | {"format_version": 99})


def remove_weights(path):
    _, metadata = load_tensors(path)
    save_tensors(path, {}, {"config": metadata["config"]})


@pytest.mark.parametrize(
    ("corrupt_file", "expected_message"),
    [
        (lambda path: path.unlink(), "no such checkpoint"),
        (lambda path: path.write_bytes(b""), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-100] + b"x" * 100), "checksum"),
        (lambda path: torch.save({}, path), "not a safetensors file"),
        (lambda path: save_file({"x": torch.ones(1)}, path), "not a RenderFlow checkpoint"),
        (write_future_format_version, "newer"),
        (remove_weights, "does not hold a renderer"),
    ],
)
def test_invalid_checkpoint_is_rejected(tmp_path, corrupt_file, expected_message):
    path = shutil.copyfile(DEFAULT_CHECKPOINT, tmp_path / "model.safetensors")
    corrupt_file(path)
    with pytest.raises(RenderFlowError, match=expected_message):
        load_renderer(path)
