"""The pass filter, on synthetic renders whose noise-free passes are known."""

import numpy as np
import pytest

from renderflow.core.common.color_space import REC709
from renderflow.core.common.frame import RGB
from renderflow.core.render.passes.cycles_frame import build_cycles_frame
from renderflow.core.render.passes.names import is_filtered_pass
from renderflow.core.render.passes.pass_filter import PassFilter
from renderflow.core.render.passes.terms import split_render
from renderflow.core.render.timeline import Timeline
from renderflow.models.devices import CPU
from tests.helpers.synthetic_passes import build_passes, compute_rms_error, sum_light_groups, sum_light_passes

STILL_WINDOW = Timeline(0, has_neighbors=False).get_window(4)
NOISY_PASSES = ("Diffuse Direct", "Diffuse Indirect", "Combined_key", "Combined_fill", "Ambient Occlusion")


def to_render(passes, sample_count):
    filtered_passes = [(name, pixels) for name, pixels in passes.items() if is_filtered_pass(name)]
    return build_cycles_frame(passes, sample_count, REC709), passes["Combined"], filtered_passes


def filter_window(window, build=build_passes, image=None, converged_passes=None):
    """Filter guides of 8 samples and keyframes of 64 from `build`. `image` defaults to the noise-free one."""
    pass_filter = PassFilter(CPU)
    for frame_number in window.frame_range:
        pass_filter.add_guide(frame_number, *to_render(build(frame_number, 8), 8))
    for frame_number in window.keyframes:
        pass_filter.keyframes[frame_number] = split_render(*to_render(build(frame_number, 64), 64))
    image = build(window.frame_number)["Combined"] if image is None else image
    return pass_filter.filter_passes(window, image, converged_passes)


@pytest.mark.parametrize("frame_number", [4, 8])
def test_passes_are_closer_to_truth_than_raw_keyframe(frame_number):
    passes = filter_window(Timeline(8).get_window(frame_number))
    expected, keyframe = build_passes(frame_number), build_passes(frame_number, 64)
    for name in NOISY_PASSES:
        assert compute_rms_error(passes[name], expected[name]) < compute_rms_error(keyframe[name], expected[name]), name


def test_still_is_denoised_and_window_improves_on_it():
    expected = build_passes(4)
    estimates = build_passes(4, 8), filter_window(STILL_WINDOW), filter_window(Timeline(8).get_window(4))
    for name in NOISY_PASSES:
        raw_error, still_error, window_error = (compute_rms_error(passes[name], expected[name]) for passes in estimates)
        assert window_error < still_error < raw_error / 2, name


@pytest.mark.parametrize("seed", range(4))
def test_passes_are_nonnegative_and_sum_to_any_image(seed):
    rng = np.random.default_rng(seed)
    scale = np.float32(10 ** rng.uniform(-5, 6))  # beyond the range of half precision

    def build_scaled_passes(frame_number, sample_count):
        passes = build_passes(frame_number, sample_count, seed=seed)
        for name in ("Combined", "Glossy Direct", *NOISY_PASSES):
            passes[name][RGB] *= scale
            passes[name][RGB, :6] = 0
        return passes

    image = scale * rng.uniform(-0.1, 1, (3, 24, 32)).astype(np.float32)
    passes = filter_window(Timeline(8).get_window(seed), build_scaled_passes, image)
    assert all(pixels.min() >= 0 for pixels in passes.values())
    for total in (sum_light_passes(passes), sum_light_groups(passes)):
        np.testing.assert_allclose(total, image.clip(0), rtol=1e-3)


def test_invalid_pixels_do_not_spread():
    def build_damaged_passes(frame_number, sample_count=None):
        passes = build_passes(frame_number, sample_count)
        for pixels in passes.values():
            pixels[0, 2, 2:5] = np.nan, np.inf, -1
        return passes

    passes, expected = (
        filter_window(Timeline(8).get_window(4), build) for build in (build_damaged_passes, build_passes)
    )
    for name, pixels in passes.items():
        assert np.isfinite(pixels).all()
        assert compute_rms_error(pixels[:, 12:], expected[name][:, 12:]) < 0.01, name


def test_static_frames_with_same_seed_are_denoised_like_still():
    def build_static_passes(frame_number, sample_count=None):
        passes = build_passes(4, sample_count)
        return passes | {"Vector": 0 * passes["Vector"]}

    passes, expected = filter_window(Timeline(0).get_window(4), build_static_passes), filter_window(STILL_WINDOW)
    for name in NOISY_PASSES:
        np.testing.assert_allclose(passes[name], expected[name], atol=0.01, err_msg=name)


def test_lights_in_no_group_are_left_out_of_groups():
    def build_without_fill_group(frame_number, sample_count=None):
        return {name: pixels for name, pixels in build_passes(frame_number, sample_count).items() if "fill" not in name}

    passes = filter_window(Timeline(8).get_window(4), build_without_fill_group)
    assert compute_rms_error(passes["Combined_key"], build_passes(4)["Combined_key"]) < 0.02


def test_dim_light_that_is_off_for_one_frame_leaves_no_ghost():
    def build_with_flicker(frame_number, sample_count=None):
        return build_passes(frame_number, sample_count, fill_strength=0 if frame_number == 4 else 0.01)

    passes = filter_window(Timeline(8).get_window(4), build_with_flicker)
    assert passes["Combined_fill"].mean() < 0.1 * build_with_flicker(3)["Combined_fill"].mean()


def test_hidden_environment_takes_no_share_and_converged_color_is_kept():
    def build_with_transparent_film(frame_number, sample_count=None):
        passes = build_passes(frame_number, sample_count)
        passes["Environment"] += 50
        return passes

    expected = build_passes(4)
    color = 0.9 * expected["Diffuse Color"]
    passes = filter_window(STILL_WINDOW, build_with_transparent_film, converged_passes={"Diffuse Color": color})
    np.testing.assert_array_equal(passes["Diffuse Color"], color)
    np.testing.assert_allclose(passes.pop("Environment"), 50)
    np.testing.assert_allclose(sum_light_passes(passes), expected["Combined"][RGB], rtol=1e-3)
