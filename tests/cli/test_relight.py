"""`renderflow relight`."""

from argparse import ArgumentTypeError
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from renderflow.cli.arguments.relight import parse_light
from renderflow.models.relight.light_attributes import HUE_COLORS
from renderflow.models.relight.light_setup import Light
from tests.helpers.commands import list_file_names, run_cli
from tests.helpers.photos import make_smooth_image


@pytest.mark.parametrize(("light", "is_unchanged"), [("neutral", True), ("rim", False)])
def test_16_bit_rgba_is_preserved(tmp_path, light, is_unchanged):
    samples = np.random.default_rng(0).integers(0, 2**16, (20, 30, 4), np.uint16)
    (tmp_path / "photo.png").write_bytes(imagecodecs.png_encode(samples))
    run_cli("relight", tmp_path / "photo.png", "--light", light, "-o", tmp_path / "out.png")
    output_samples = imagecodecs.png_decode((tmp_path / "out.png").read_bytes())
    assert (output_samples[..., -1] == samples[..., -1]).all()
    assert (output_samples == samples).all() == is_unchanged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("photo.png --light rim -o photo.png", "which is an input"),
        ("photo.png --light rim -o photo.png --overwrite", "which is an input"),
        ("photo.png --light rim -o out.jpg", "alpha"),
        ("photo.png --light rim -o out.gif", "must end in"),
        ("photo.png --light rim -o .", "is a directory"),
        ("photo.png --light pancakes -o out.png", "describes no light"),
        ("photo.png --light warm --encoder . -o out.png", "not a copy of"),
        ("photo.png --light rim --dino . -o out.png", "not a copy of"),
        ("photo.png --lamp 0,0 --lamp 1,0 --lamp 2,0 --lamp 3,0 -o out.png", "at most 3 lights"),
        ("photo.png --unlit --mask none.png -o out.png", "no such file"),
        ("photo.png --hdri photo.png --ratio 4 -o out.png", "do not apply with --hdri"),
        (". --light rim -o out.png", "must be a directory"),
        ("photo.png --hdri none.exr -o out.png", "no such file"),
    ],
)
def test_invalid_arguments_fail_without_writing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(np.dstack([make_smooth_image(), make_smooth_image()[..., 0]])).save("photo.png")
    original_bytes = (tmp_path / "photo.png").read_bytes()
    run_cli("relight", *arguments.split(), expected_status=1)
    assert message in capsys.readouterr().err
    assert list_file_names(tmp_path) == ["photo.png"]
    assert (tmp_path / "photo.png").read_bytes() == original_bytes


def test_printed_controls_reproduce_the_prompt(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(make_smooth_image()).save("photo.png")
    run_cli("relight", "photo.png", "--light", "neon", "--ratio", 3, "-o", "prompt.png")
    controls = capsys.readouterr().err.partition("Controls: ")[2].split()
    assert "3" in controls
    run_cli("relight", "photo.png", *controls, "-o", "controls.png")
    prompt_pixels, controls_pixels = (imagecodecs.imread(name).astype(int) for name in ("prompt.png", "controls.png"))
    assert np.abs(prompt_pixels - controls_pixels).max() <= 1


def test_frames_and_their_masks_are_paired_in_numeric_order(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for directory in ("frames", "masks"):
        Path(directory).mkdir()
    for frame_name, mask_name, mask_level in (("f9.png", "a.png", 0), ("f10.png", "b.png", 255)):
        Image.new("RGB", (8, 6), (100, 100, 100)).save(f"frames/{frame_name}")
        Image.new("L", (4, 3), mask_level).save(f"masks/{mask_name}")
    arguments = "relight", "frames", "--light", "neutral", "--intensity", 0.5, "--mask", "masks", "-o"
    run_cli(*arguments, "out")
    output_paths = capsys.readouterr().out.split()
    assert [(Path(path).name, imagecodecs.imread(path).max()) for path in output_paths] == [
        ("f9.png", 100),
        ("f10.png", 71),
    ]
    run_cli(*arguments, "frames", "--overwrite", expected_status=1)
    assert "which is an input" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("200,0", "azimuth must be in"),
        ("0,nan", "elevation must be in"),
        ("0,up", "must be a number"),
        ("size=1", "NAME=VALUE"),
        ("color=20K", "must be in"),
        ("color=mauve", "such as 3200K"),
    ],
)
def test_invalid_lamp_is_rejected(text, message):
    with pytest.raises(ArgumentTypeError, match=message):
        parse_light(text)


def test_lamp_takes_positional_angles_and_a_color_name():
    assert parse_light("-60, 20, Color=Red") == Light(-60, 20, color=HUE_COLORS["red"])
