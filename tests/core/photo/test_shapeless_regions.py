"""The detection of backdrops, windows and lamps, and the morphology that it uses."""

import pytest
import torch
from scipy.ndimage import label

from renderflow.core.photo.morphology import fill_masked_pixels, label_components
from renderflow.core.photo.shapeless_regions import detect_shapeless_regions

SIZE = 128
SUBJECT = (..., slice(40, None), slice(40, 90))
WINDOW = (..., slice(30, 80), slice(40, 100))


def make_texture(mean, seed=0):
    return mean * (0.2 + 1.6 * torch.rand(1, SIZE, SIZE, generator=torch.Generator().manual_seed(seed))).repeat(3, 1, 1)


def make_subject_photo(background):
    color, log_depth = background.clone(), torch.ones(1, SIZE, SIZE)
    color[SUBJECT], log_depth[SUBJECT] = make_texture(0.3, seed=1)[SUBJECT], 0
    return color, log_depth


@pytest.mark.parametrize("seed", range(4))
def test_components_match_those_of_scipy(seed):
    mask = torch.rand(23, 31, generator=torch.Generator().manual_seed(seed)) < 0.6
    actual, expected = label_components(mask), torch.from_numpy(label(mask.numpy())[0])
    label_pairs = torch.stack([actual, expected]).flatten(1).unique(dim=1)
    assert label_pairs.shape[1] == len(actual.unique()) == len(expected.unique())


def test_filling_keeps_known_pixels_and_stays_within_their_range():
    image, weights = make_texture(0.5)[:, :37, :50], torch.zeros(1, 37, 50)
    weights[:, :5, :7] = 1
    filled = fill_masked_pixels(image.where(weights > 0, 100), weights)
    torch.testing.assert_close(filled[:, :5, :7], image[:, :5, :7])
    assert 0.1 <= filled.min() <= filled.max() <= 0.9


@pytest.mark.parametrize("backdrop_color", [(1, 1, 1), (0.2, 0.4, 0.9), (0, 0, 0)])
def test_plain_backdrop_is_found_up_to_the_outline(backdrop_color):
    color, log_depth = make_subject_photo(torch.tensor(backdrop_color)[:, None, None] * torch.ones(SIZE, SIZE))
    torch.testing.assert_close(detect_shapeless_regions(color, log_depth).backdrop, log_depth)


def test_textured_background_is_no_backdrop():
    assert not detect_shapeless_regions(*make_subject_photo(make_texture(0.3))).backdrop.any()


def test_plain_subject_at_the_top_border_is_no_backdrop():
    color, log_depth = make_texture(0.3), torch.ones(1, SIZE, SIZE)
    color[:, :80, 30:100], log_depth[:, :80, 30:100] = 0.8, 0
    regions = detect_shapeless_regions(color, log_depth)
    assert not regions.backdrop.any()
    assert not regions.emitter.any()


def test_window_is_found_with_its_curtain_and_its_dark_view():
    color, log_depth = make_texture(0.08), torch.zeros(1, SIZE, SIZE)
    color[WINDOW] = 0.6
    color[:, 45:65, 55:75], log_depth[:, 40:70, 50:80] = 0.05, 1
    emitter_mask = detect_shapeless_regions(color, log_depth).emitter
    assert emitter_mask[WINDOW].mean() > 0.95
    assert emitter_mask.sum() < 1.1 * emitter_mask[WINDOW].numel()


def test_clipped_lamp_in_a_dark_scene_is_found():
    color = make_texture(0.02)
    color[:, 60:66, 60:66] = 1
    emitter_mask = detect_shapeless_regions(color, torch.zeros(1, SIZE, SIZE)).emitter
    assert emitter_mask[:, 60:66, 60:66].min() > 0.99
    assert emitter_mask.sum() < 100
