"""The lookup table of `render --view-lut`, against Blender's own view transform."""

import bpy
import numpy as np
import pytest
import torch

from renderflow.capture.blend_files import set_output_format
from renderflow.cli.render.view_lut import bake_view_lut
from renderflow.core.common.view_lut import apply_view_lut
from renderflow.studio.frame_view import read_png


@pytest.mark.parametrize(
    "view_settings",
    [
        {"view_transform": "Standard"},
        {"view_transform": "AgX", "look": "AgX - Punchy", "exposure": 1.3},
        {"view_transform": "Filmic", "gamma": 0.8, "use_white_balance": True, "white_balance_temperature": 4500},
    ],
    ids=lambda settings: settings["view_transform"],
)
def test_table_reproduces_the_png_that_blender_saves(scene, tmp_path, view_settings):
    for name, value in view_settings.items():
        setattr(scene.view_settings, name, value)
    set_output_format(scene, "exr")
    bake_view_lut(scene, tmp_path / "lut.png")
    assert (len(bpy.data.scenes), scene.render.image_settings.file_format) == (1, "OPEN_EXR_MULTILAYER")

    rng = np.random.default_rng(0)
    rgba = np.ones((1, 2000, 4), np.float32)
    rgba[..., :3] = 2 ** (rng.uniform(-9, 5, (2000, 1)) + rng.uniform(-2, 2, (2000, 3)))
    image = bpy.data.images.new("Colors", 2000, 1, float_buffer=True)
    image.pixels.foreach_set(rgba.ravel())
    set_output_format(scene, "png")
    scene.render.dither_intensity = 0
    image.save_render(str(tmp_path / "expected.png"), scene=scene)
    actual = apply_view_lut(torch.from_numpy(rgba).permute(2, 0, 1)[:3], read_png(tmp_path / "lut.png").values)
    error_levels = 255 * (actual - read_png(tmp_path / "expected.png").values).abs()
    assert error_levels.mean() < 0.5
    assert error_levels.quantile(0.99) < 2
