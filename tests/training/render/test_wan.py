"""The `wan` preset, converted from a tiny, randomly initialized Wan2.1 that diffusers saved."""

import json
import shutil

import numpy as np
import pytest
import torch
from diffusers import AutoencoderKLWan, WanTransformer3DModel

from renderflow.blender_addon.render.planning import set_guide_samples
from renderflow.exporters.exr import read_combined
from renderflow.models.checkpoints import save_network
from renderflow.models.render.inputs import concatenate_batches
from renderflow.models.render.loading import load_renderer
from renderflow.training.render.wan_conversion import convert_wan_to_renderer, load_pretrained_wan
from tests.helpers.commands import list_file_names, run_cli, run_python
from tests.helpers.network_inputs import make_random_render_inputs
from tests.helpers.scenes import render_animation, render_image

KEYFRAME_SAMPLE_COUNT = 32  # of `animated_scene`


@pytest.fixture(scope="module")
def wan_directory(tmp_path_factory):
    torch.manual_seed(0)
    directory = tmp_path_factory.mktemp("wan")
    AutoencoderKLWan(base_dim=4, num_res_blocks=1).save_pretrained(directory / "vae")
    sizes = {"num_attention_heads": 2, "attention_head_dim": 48, "ffn_dim": 64, "num_layers": 2, "text_dim": 8}
    WanTransformer3DModel(**sizes).save_pretrained(directory / "transformer")
    return directory


@pytest.fixture(scope="module")
def wan_checkpoint(wan_directory):
    path = wan_directory / "renderer.safetensors"
    save_network(path, load_pretrained_wan(str(wan_directory)), {})
    return path


@pytest.fixture
def wan_scene(animated_scene, wan_checkpoint):
    """`animated_scene`, in paper mode with the `wan` checkpoint."""
    animated_scene.renderflow.model = str(wan_checkpoint)
    set_guide_samples(animated_scene, 0)
    return animated_scene


@pytest.mark.parametrize("t", [0.0, 0.25])
@torch.no_grad()
def test_converted_renderer_matches_wan_with_the_hdri_as_context(wan_directory, t):
    renderer = load_pretrained_wan(str(wan_directory))
    inputs = concatenate_batches([make_random_render_inputs(32, 48, "paper") for _ in range(5)])
    contexts = []
    renderer.dit.blocks[0].register_forward_pre_hook(lambda _, arguments: contexts.append(arguments[1]))
    z_0 = renderer.compute_flow_start(inputs)
    z_1, _ = renderer(inputs, z_0, torch.tensor([t]))

    transformer = WanTransformer3DModel.from_pretrained(wan_directory / "transformer")
    transformer.condition_embedder.text_embedder = torch.nn.Identity()
    video_latent = z_0.unflatten(1, (2, 16)).transpose(1, 2)
    velocity_toward_noise = transformer(video_latent, torch.tensor([1000 * (1 - t)]), contexts[0]).sample
    torch.testing.assert_close(z_1, z_0 - velocity_toward_noise.transpose(1, 2).flatten(1, 2), atol=1e-3, rtol=0)


@pytest.mark.filterwarnings("ignore:.*meta parameter")
def test_full_size_transformer_converts():
    with torch.device("meta"):
        transformer = WanTransformer3DModel(num_attention_heads=12, ffn_dim=8960, num_layers=30)
        renderer = convert_wan_to_renderer(AutoencoderKLWan(), transformer)
    assert sum(parameter.numel() for parameter in transformer.parameters()) == 1_418_996_800
    assert sum(parameter.numel() for parameter in renderer.dit.blocks.parameters()) == 30 * 46_440_704


def test_frame_depends_on_its_neighbors_but_not_on_the_frame_range(wan_scene, cycles_renders, tmp_path):
    sequence = render_animation(wan_scene, 7, 9, tmp_path / "sequence")
    single_frame = render_animation(wan_scene, 8, 8, tmp_path / "single_frame")
    assert KEYFRAME_SAMPLE_COUNT not in {sample_count for _, sample_count in cycles_renders}
    assert sequence[8].shape == (4, 48, 64)
    np.testing.assert_allclose(single_frame[8], sequence[8], rtol=1e-3)
    assert not np.allclose(sequence[8], sequence[9], rtol=1e-3)
    assert not np.allclose(sequence[8], render_image(wan_scene, 0), rtol=1e-3)


def test_guide_samples_are_rejected(wan_scene):
    with pytest.raises(Exception, match="paper mode only"):
        render_image(wan_scene, 4)


def test_distributed_training_lowers_the_loss(wan_directory, wan_checkpoint, blend_file, tmp_path):
    dataset_directory, run_directory, render_directory = tmp_path / "data", tmp_path / "run", tmp_path / "render"
    options = ["--dense", "--clips=1", "--size=16x16", "--reference-samples=8", "--workers=1"]
    assert run_python("-m", "renderflow", "dataset", "-o", dataset_directory, *options).returncode == 0
    result = run_python(
        *["-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"],
        *["-m", "renderflow", "train", dataset_directory, "--preset=wan", "--wan", wan_directory, "-o", run_directory],
        *["--validation", shutil.copytree(dataset_directory, tmp_path / "validation"), "--device=cpu"],
        *["--steps=10", "--validate-every=5", "--crop=16", "--learning-rate=0.1", "--lpips-every=0"],
        "--start-share=1",
    )
    assert result.returncode == 0, result.stderr
    first_record, last_record = json.loads((run_directory / "base" / "history.json").read_text())
    assert last_record["loss"] < 0.8 * first_record["loss"]

    initial_state, trained_state = (load_renderer(model).state_dict() for model in (wan_checkpoint, run_directory))
    changed_keys = [key for key in initial_state if not torch.equal(initial_state[key], trained_state[key])]
    changed_modules = {key.split(".")[1] for key in changed_keys}
    assert {"blocks", "attribute_embedder", "world_embedder"} <= changed_modules
    assert "vae" not in changed_modules

    run_cli("render", blend_file, "-o", render_directory, "--frames=1", "--guide-samples=0", "--model", run_directory)
    assert np.isfinite(read_combined(render_directory / list_file_names(render_directory)[0])).all()


@pytest.mark.parametrize(
    ("directory_name", "expected_message"), [("data", "cannot load Wan2.1"), ("missing", "no such directory")]
)
def test_invalid_wan_directory_is_reported(directory_name, expected_message, tmp_path, capsys):
    (tmp_path / "data" / "clip-00000").mkdir(parents=True)
    validation_directory = shutil.copytree(tmp_path / "data", tmp_path / "validation")
    options = ["--validation", validation_directory, "-o", tmp_path, "--preset=wan", "--wan", tmp_path / directory_name]
    run_cli("train", tmp_path / "data", *options, expected_status=1)
    assert expected_message in capsys.readouterr().err
