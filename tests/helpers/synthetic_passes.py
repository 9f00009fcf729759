"""Cycles' passes of a synthetic scene with a known noise-free result: a textured wall that pans by a pixel a frame."""

import numpy as np

from renderflow.core.common.frame import RGB
from renderflow.core.render.passes.names import LIGHT_PASS_COLORS, is_light_group

HEIGHT, WIDTH = 24, 32


def build_passes(frame_number, sample_count=None, *, seed=0, fill_strength=0.3):
    """Return the (C, H, W) passes by standard name. They have no noise if `sample_count` is None."""
    rng = np.random.default_rng([seed, frame_number + 1000, sample_count or 0])
    y, x = np.mgrid[:HEIGHT, :WIDTH].astype(np.float32)
    x += frame_number
    ones = np.ones((3, HEIGHT, WIDTH), np.float32)

    def add_noise(light):
        return light * rng.gamma(sample_count, 1 / sample_count, light.shape) if sample_count else light

    key, fill = add_noise(ones * (x % 32 > 12)), add_noise(ones * fill_strength * (1 + y / HEIGHT))
    diffuse_color, glossy_color = ones * np.where((x // 6 + y // 6) % 2, 0.7, 0.3), ones * 0.04
    groups = {"Combined_key": key * (diffuse_color + glossy_color), "Combined_fill": fill * diffuse_color}
    passes = {
        "Combined": np.concatenate([sum(groups.values()), ones[:1]]),
        "Diffuse Direct": key,
        "Diffuse Indirect": fill,
        "Glossy Direct": key,
        "Diffuse Color": diffuse_color,
        "Glossy Color": glossy_color,
        "Transmission Color": 0 * ones,
        "Emission": 0 * ones,
        "Environment": 0 * ones,
        "Ambient Occlusion": add_noise(0.5 * ones),
        "Normal": ones * np.array([0, 0, 1])[:, None, None],
        "Depth": 5 * ones[:1],
        "Position": np.stack([x / 8, -y / 8, 0 * x]),
        "Vector": ones[:1] * np.array([1, 0, 1, 0])[:, None, None],
        **groups,
    }
    return {name: pixels.astype(np.float32) for name, pixels in passes.items()}


def sum_light_passes(passes):
    """Recombine the lobes, emission and the environment of `passes`, by standard name, as a compositor does."""
    lobes = [passes[name] * passes.get(color, 1) for name, color in LIGHT_PASS_COLORS.items() if name in passes]
    return sum(lobes) + passes.get("Emission", 0) + passes.get("Environment", 0)


def sum_light_groups(passes):
    return sum(pixels[RGB] for name, pixels in passes.items() if is_light_group(name))


def compute_rms_error(image, expected):
    return float(np.sqrt(np.mean(np.square(image[RGB] - expected[RGB]))))
