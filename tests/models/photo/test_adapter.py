"""The shipped inverse adapter, without its pipeline."""

import pytest
import torch

from renderflow.errors import RenderFlowError
from renderflow.models.checkpoints import DEFAULT_CHECKPOINT
from renderflow.models.photo.inputs import PhotoInputs, compute_log_mean
from renderflow.models.photo.loading import load_inverse_adapter
from renderflow.models.pretrained.dino import Dino
from renderflow.models.render.loading import load_renderer
from tests.helpers.photos import make_shaded_quilt


@torch.no_grad()
def test_prompt_affects_the_map_through_the_frozen_backbone():
    adapter, dit = load_inverse_adapter("surface")
    photo = make_shaded_quilt()[None]
    embedding = adapter.embedder(PhotoInputs(photo, compute_log_mean(photo), Dino()(photo**0.45)))
    normal = adapter(dit, embedding, ["normal"])["normal"]
    adapter.prompts["normal"].copy_(adapter.prompts["albedo"])
    normal_with_wrong_prompt = adapter(dit, embedding, ["normal"])["normal"]
    assert (normal_with_wrong_prompt - normal).abs().mean() > 1e-3
    torch.testing.assert_close(dit.state_dict(), load_renderer().dit.state_dict(), atol=0, rtol=0)


def test_adapter_for_another_photo_type_is_rejected():
    with pytest.raises(RenderFlowError, match="for photos of a surface"):
        load_inverse_adapter("scene", DEFAULT_CHECKPOINT.with_name("surface.safetensors"))
