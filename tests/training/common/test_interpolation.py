"""`renderflow interpolate`."""

import pytest
import torch

from renderflow.models.checkpoints import DEFAULT_CHECKPOINT, load_tensors, save_tensors
from renderflow.models.render.loading import load_renderer
from tests.helpers.commands import run_cli

WEIGHTS_DIRECTORY = DEFAULT_CHECKPOINT.parent


def write_checkpoint(path, value=0.0, size=2, **config):
    save_tensors(path, {"weight": torch.full((size,), value).half()}, {"config": config, "recipe": {"value": value}})
    return path


def test_keyframe_adapters_blend_on_an_unchanged_base(tmp_path):
    weights, metadata = load_tensors(DEFAULT_CHECKPOINT)
    tuned_weights = {key: tensor + 1 if key.startswith("keyframes.") else tensor for key, tensor in weights.items()}
    save_tensors(tmp_path / "tuned" / "renderer.safetensors", tuned_weights, {"config": metadata["config"]})
    run_cli("interpolate", WEIGHTS_DIRECTORY, tmp_path / "tuned", "--weight", 0.4, "-o", tmp_path / "blended")
    for key, tensor in load_tensors(tmp_path / "blended" / "renderer.safetensors")[0].items():
        if key.startswith("keyframes."):
            torch.testing.assert_close(tensor, weights[key] + 0.4, atol=1e-3, rtol=2e-3)
        else:
            assert tensor.equal(weights[key])
    assert load_renderer(tmp_path / "blended").config == load_renderer().config


@pytest.mark.parametrize(("weight", "expected_value"), [(0, 2), (0.25, 3), (1, 6)])
def test_weight_is_that_of_the_second_checkpoint(tmp_path, weight, expected_value):
    paths = write_checkpoint(tmp_path / "a.safetensors", 2), write_checkpoint(tmp_path / "b.safetensors", 6)
    run_cli("interpolate", *paths, "--weight", weight, "-o", tmp_path / "c.safetensors")
    tensors, metadata = load_tensors(tmp_path / "c.safetensors")
    assert tensors["weight"].tolist() == [expected_value] * 2
    assert metadata["recipe"] == {"interpolation": {"weight": weight, "first": {"value": 2}, "second": {"value": 6}}}


def test_relighters_keep_the_prompts_of_both(tmp_path):
    write_checkpoint(tmp_path / "a" / "relighter.safetensors", prompts=["studio", "dusk"])
    write_checkpoint(tmp_path / "b" / "relighter.safetensors", prompts=["dusk", "neon"])
    run_cli("interpolate", tmp_path / "a", tmp_path / "b", "--weight", 0.5, "-o", tmp_path / "c")
    _, metadata = load_tensors(tmp_path / "c" / "relighter.safetensors")
    assert metadata["config"]["prompts"] == ["studio", "dusk", "neon"]


@pytest.mark.parametrize(
    ("second_name", "output_name", "expected_message"),
    [
        ("wider", "output", "config entry 'width' is 1 and 2"),
        ("larger", "output", "tensor 'weight' is (2,) and (3,)"),
        ("state", "output", "is not a network checkpoint"),
        ("missing", "output", "no such checkpoint"),
        ("first", "first", "which is an input"),
    ],
)
def test_invalid_input_is_rejected(tmp_path, capsys, second_name, output_name, expected_message):
    first_path = write_checkpoint(tmp_path / "first.safetensors", width=1)
    write_checkpoint(tmp_path / "wider.safetensors", width=2)
    write_checkpoint(tmp_path / "larger.safetensors", size=3, width=1)
    save_tensors(tmp_path / "state.safetensors", {"weight": torch.zeros(2)}, {"progress": {}})
    second_path, output_path = (tmp_path / f"{name}.safetensors" for name in (second_name, output_name))
    run_cli("interpolate", first_path, second_path, "--weight", 0.5, "-o", output_path, expected_status=1)
    assert expected_message in capsys.readouterr().err
    assert not (tmp_path / "output.safetensors").exists()


def test_weight_outside_the_unit_interval_is_a_usage_error(capsys):
    with pytest.raises(SystemExit, match="2"):
        run_cli("interpolate", "a", "b", "--weight", 1.5, "-o", "c")
    assert "--weight" in capsys.readouterr().err
