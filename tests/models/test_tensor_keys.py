"""Tensor keys and config keys in checkpoints are independent of attribute and field names."""

from dataclasses import fields
from typing import ClassVar

import pytest
import torch
from torch import nn

from renderflow.models.checkpoints import (
    DEFAULT_CHECKPOINT,
    compute_network_checksum,
    load_backbone,
    load_tensors,
    save_network,
)
from renderflow.models.config import DiTConfig, NetworkConfig, config_from_stored, config_to_stored
from renderflow.models.photo.loading import load_inverse_adapter
from renderflow.models.relight.loading import load_prompt_classifier, load_relighter
from renderflow.models.render.loading import load_renderer
from renderflow.models.tensor_keys import get_stored_state, load_stored_state
from renderflow.models.viewport.loading import load_viewport_network

LOADERS = {
    "renderer.safetensors": load_renderer,
    "viewport.safetensors": load_viewport_network,
    "surface.safetensors": lambda: load_inverse_adapter("surface")[0],
    "scene.safetensors": lambda: load_inverse_adapter("scene")[0],
    "relighter.safetensors": load_relighter,
    "light_reader.safetensors": load_prompt_classifier,
}


class ChildModule(nn.Module):
    STORED_NAMES: ClassVar[dict[str, str]] = {"gain": "old_gain"}

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(2))


class ParentModule(nn.Module):
    STORED_NAMES: ClassVar[dict[str, str]] = {"layers": "old_layers"}

    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.rand(2))
        self.layers = nn.ModuleList([ChildModule()])


def test_stored_names_apply_to_the_module_that_declares_them():
    assert list(get_stored_state(ParentModule())) == ["gain", "old_layers.0.old_gain"]


def test_stored_state_round_trips():
    source, destination = ParentModule(), ParentModule()
    load_stored_state(destination, get_stored_state(source))
    torch.testing.assert_close(destination.state_dict(), source.state_dict())


def test_missing_key_raises():
    with pytest.raises(ValueError, match=r"lacks keys of ParentModule: old_layers\.0\.old_gain"):
        load_stored_state(ParentModule(), ParentModule().state_dict())


def test_unexpected_key_raises():
    with pytest.raises(ValueError, match="unknown to ParentModule: bias"):
        load_stored_state(ParentModule(), get_stored_state(ParentModule()) | {"bias": torch.zeros(2)})


def test_two_attributes_with_one_stored_name_raise():
    module = ChildModule()
    module.old_gain = nn.Parameter(torch.rand(2))
    with pytest.raises(ValueError, match="both stored as old_gain"):
        get_stored_state(module)


@pytest.mark.parametrize("config_class", NetworkConfig.__subclasses__())
def test_every_config_field_has_a_stored_key(config_class):
    assert list(config_class.STORED_KEYS) == [field.name for field in fields(config_class)]


def test_unknown_config_key_raises():
    with pytest.raises(ValueError, match="no stored key 'head_count'"):
        config_from_stored(DiTConfig, config_to_stored(DiTConfig()) | {"head_count": 3})


@pytest.mark.parametrize("file_name", LOADERS)
def test_saving_a_bundled_network_reproduces_its_checkpoint(file_name, tmp_path):
    expected_tensors, expected_metadata = load_tensors(DEFAULT_CHECKPOINT.with_name(file_name))
    save_network(tmp_path / file_name, LOADERS[file_name](), expected_metadata["recipe"])
    tensors, metadata = load_tensors(tmp_path / file_name)
    torch.testing.assert_close(tensors, expected_tensors, atol=0, rtol=0)
    assert metadata.pop("config").items() >= expected_metadata.pop("config").items()  # newer keys get their defaults
    assert metadata == expected_metadata


def test_backbone_is_the_dit_of_the_renderer():
    assert compute_network_checksum(load_backbone()) == compute_network_checksum(load_renderer().dit)
