"""Combining an adapter's maps with material priors."""

import torch

from renderflow.core.photo.maps import decode_material
from renderflow.core.photo.material_priors import apply_material_priors, apply_relief_prior
from renderflow.models.photo.priors import MaterialPriors

SIZE = 128


def make_split_priors():
    """Return priors of flat, glossy metal in the left half, and deep, rough stone in the right half."""
    left, right = torch.tensor([[5, 0.2, -5], [-5, 0.9, 0]])[..., None, None].expand(-1, -1, 16, 8)
    return MaterialPriors(*torch.cat([left, right], -1)[None].split(1, 1), torch.zeros(1, 1, 16, 16))


def test_each_region_takes_its_prior_and_keeps_its_detail():
    material = torch.tensor([0.1, -0.5])[:, None, None].repeat(1, SIZE, SIZE)
    material[0, ::2] += 0.05
    apply_material_priors(material, make_split_priors())
    roughness, metallic = decode_material(material)
    assert roughness[:, :48].max() < 0.45
    assert roughness[:, -48:].min() > 0.7
    assert metallic[:, :48].min() == 1
    assert metallic[:, -48:].max() == 0
    torch.testing.assert_close(roughness[::2] - roughness[1::2], torch.full((SIZE // 2, SIZE), 0.05), atol=2e-3, rtol=0)


def test_fine_relief_is_scaled_by_region_and_broad_relief_is_kept():
    fine_gradients = 0.1 * torch.tensor([1.0, -1]).repeat(2, SIZE, SIZE // 2) * torch.tensor([1, 0])[:, None, None]
    gradients = fine_gradients + torch.tensor([0, 0.1])[:, None, None]
    apply_relief_prior(gradients, make_split_priors())
    assert gradients[0, :, 4:48].abs().max() < 0.05
    assert gradients[0, :, -48:-4].abs().min() > 0.13
    torch.testing.assert_close(gradients[1], torch.full((SIZE, SIZE), 0.1))
