"""Encoding frames as an MP4."""

import os
import subprocess
import sys

import bpy
import imagecodecs
import numpy as np
import pytest

from renderflow.capture.blend_files import load_empty_scene, set_output_format
from renderflow.capture.video import encode_video
from renderflow.file_integrity import is_complete_file

COLOR = np.array([200, 90, 30], np.uint8)


def encode_image(directory, pixels, quality="LOSSLESS"):
    """Encode one (H, W, 3) image from a scene that has a look of its own, and return the video's path."""
    scene = load_empty_scene()
    set_output_format(scene, "mp4")
    scene.render.ffmpeg.constant_rate_factor = quality
    set_output_format(scene, "png")
    scene.render.image_settings.color_depth = str(8 * pixels.itemsize)
    scene.view_settings.exposure = 2
    image_path, video_path = directory / "0001.png", directory / f"{quality}.mp4"
    image_path.write_bytes(imagecodecs.png_encode(pixels))
    encode_video(scene, range(1, 2), [image_path], video_path)
    return video_path


def assert_video_keeps_color(directory):
    for color in (COLOR, COLOR * np.uint16(257)):
        video_path = encode_image(directory, np.tile(color, (16, 16, 1)))
        video = bpy.data.images.load(str(video_path))
        video.colorspace_settings.is_data = True
        assert 255 * np.array(video.pixels[:3]) == pytest.approx(COLOR, abs=2.5)


def test_video_keeps_pixel_values(tmp_path):
    assert_video_keeps_color(tmp_path)


def test_video_keeps_pixel_values_under_aces_config(tmp_path):
    code = f"import sys, pathlib, {__name__} as test; test.assert_video_keeps_color(pathlib.Path(sys.argv[1]))"
    environment = os.environ | {"OCIO": "ocio://cg-config-latest"}  # Blender reads it once, at startup
    subprocess.run([sys.executable, "-c", code, tmp_path], env=environment, check=True)


def test_scene_that_script_created_can_be_encoded(tmp_path):
    load_empty_scene()
    scene = bpy.context.window.scene = bpy.data.scenes.new("Edit")
    (tmp_path / "0001.png").write_bytes(imagecodecs.png_encode(np.tile(COLOR, (16, 16, 1))))
    encode_video(scene, range(1, 2), [tmp_path / "0001.png"], tmp_path / "video.mp4")
    assert is_complete_file(tmp_path / "video.mp4")


def test_quality_setting_applies(tmp_path):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), dtype=np.uint8)
    sizes = [encode_image(tmp_path, noise, quality).stat().st_size for quality in ("LOWEST", "HIGH", "LOSSLESS")]
    assert sizes[0] < sizes[1] < sizes[2]
