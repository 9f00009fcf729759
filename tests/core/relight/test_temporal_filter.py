"""The temporal filter of a sequence's lighting change, and its optical flow."""

import torch

from renderflow.core.common.geometry import resize_image
from renderflow.core.relight.lighting_change import LightingChange
from renderflow.core.relight.temporal_filter import TemporalFilter, estimate_optical_flow

INTERIOR = (..., slice(16, -16), slice(16, -16))


def make_smooth_noise(seed):
    return resize_image(torch.rand(3, 16, 24, generator=torch.Generator().manual_seed(seed)), (96, 144))


def crop_frame(image, left, top=0):
    return image[:, top : top + 80, left : left + 96]


def filter_log_gain(temporal_filter, color, log_gain):
    return temporal_filter.filter_change(color, LightingChange(*[log_gain] * 4, log_gain[:1])).log_gain


def test_optical_flow_finds_a_translation():
    image = make_smooth_noise(0)
    flow = estimate_optical_flow(crop_frame(image, 5), crop_frame(image, 0, top=3))
    assert (flow[INTERIOR] - torch.tensor([5, -3])[:, None, None]).abs().mean() < 0.2


def test_flicker_is_removed_without_trails_in_a_pan():
    color, expected_gain, temporal_filter = make_smooth_noise(0), make_smooth_noise(1), TemporalFilter()
    for frame_index in range(8):
        expected, flicker = crop_frame(expected_gain, 2 * frame_index), 0.2 * (-1) ** frame_index
        actual = filter_log_gain(temporal_filter, crop_frame(color, 2 * frame_index), expected + flicker)
    assert (actual - expected)[INTERIOR].abs().mean() < 0.03


def test_cut_and_new_size_discard_the_history():
    temporal_filter = TemporalFilter()
    for frame_index, color in enumerate([make_smooth_noise(0), make_smooth_noise(1), make_smooth_noise(1)[:, :64]]):
        log_gain = torch.full_like(color, frame_index)
        assert filter_log_gain(temporal_filter, color, log_gain).equal(log_gain)
