"""Photos of scenes whose maps are known exactly."""

import torch

from renderflow.core.photo.maps import SceneMaps
from renderflow.core.photo.photo import Photo
from tests.helpers.photos import make_value_noise

CARD_ROWS, CARD_COLUMNS = slice(10, 22), slice(18, 30)
CARD_DEPTH = 0.75  # the wall's is 1
SHADING = 0.4


def make_card_scene():
    """Return the 48x32 photo and the maps of a square card in front of a textured wall. Both face the camera."""
    albedo = 0.3 + 0.4 * make_value_noise(3, 32, 48, seed=0)
    albedo[:, ::2] *= 0.7
    albedo[0, CARD_ROWS, CARD_COLUMNS] = 0.9
    depth, normal = torch.ones(1, 32, 48), torch.zeros(3, 32, 48)
    depth[:, CARD_ROWS, CARD_COLUMNS], normal[2] = CARD_DEPTH, 1
    return Photo(SHADING * albedo), SceneMaps(albedo, normal, torch.ones_like(depth), torch.zeros_like(depth), depth)
