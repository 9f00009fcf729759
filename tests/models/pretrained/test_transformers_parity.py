"""The project's forward passes of DINOv2 and MiniLM, against those of `transformers`."""

import pytest
import torch
import torch.nn.functional as F
from transformers import AutoModel, AutoTokenizer, Dinov2Model

from renderflow.models.hub import limit_hub_timeout
from renderflow.models.modules.image_ops import normalize_for_imagenet
from renderflow.models.pretrained import dino, minilm
from renderflow.models.pretrained.text_encoding import CONTEXTUAL_FEATURES


@pytest.fixture(autouse=True)
def _limited_hub_timeout():
    limit_hub_timeout()


def test_dino_features_match_transformers():
    images = torch.rand(2, 3, 24, 40, generator=torch.Generator().manual_seed(0))
    pixel_values = normalize_for_imagenet(F.interpolate(images, (42, 70), mode="bicubic"))
    hidden_states = Dinov2Model.from_pretrained(dino.REPOSITORY)(pixel_values, output_hidden_states=True).hidden_states
    patch_tokens = [hidden_states[layer][:, 1:] for layer in dino.FEATURE_LAYERS]
    expected = torch.cat([F.layer_norm(tokens, [dino.WIDTH]) for tokens in patch_tokens], 2)
    torch.testing.assert_close(dino.Dino()(images).flatten(2).mT, expected, atol=2e-3, rtol=0)


def test_minilm_embeddings_match_transformers():
    texts = ["Warm light from the left, café style", "rim"]
    inputs = AutoTokenizer.from_pretrained(minilm.REPOSITORY)(texts, padding=True, return_tensors="pt")
    expected = AutoModel.from_pretrained(minilm.REPOSITORY)(**inputs).last_hidden_state
    tokens, attention_mask = minilm.MiniLM()(texts)
    actual = tokens[..., CONTEXTUAL_FEATURES]
    torch.testing.assert_close(actual[attention_mask], expected[attention_mask], atol=1e-4, rtol=0)
