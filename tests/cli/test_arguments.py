"""The argument parser. These tests run no command, and need neither torch nor bpy."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

from renderflow import __version__
from renderflow.cli import main
from renderflow.cli.commands import COMMANDS, build_parser

REQUIRED_ARGUMENTS = {
    "demo": "",
    "render": "scene.blend -o out",
    "shade": "0001.passes.exr -o out",
    "pbr": "photo.jpg -o out",
    "decompose": "photo.jpg -o out",
    "relight": "photo.jpg -o out.png --light rim",
    "evaluate": "scene.blend",
    "studio": "",
    "dataset": "-o out",
    "train": "data --validation validation -o out",
}

# Every flag of release 0.1.0, with a value that is not its default. Never remove an entry: scripts depend on them.
OUTPUT_FLAGS = ("-o other", "--output other")
NETWORK_FLAGS = ("--model some/model", "--device cpu", "--device cuda", "--device mps")
CYCLES_DEVICE_FLAGS = tuple(f"--cycles-device {name}" for name in ("CPU", "cuda", "OPTIX", "HIP", "ONEAPI", "METAL"))
MAP_FLAGS = (*OUTPUT_FLAGS, *NETWORK_FLAGS, "--directx", "--dino dino")
SCENE_FLAGS = (
    *OUTPUT_FLAGS,
    *NETWORK_FLAGS,
    *CYCLES_DEVICE_FLAGS,
    "--frames 10",
    "--frames 1-48",
    "--size 640x360",
    "--guide-samples 0",
    "--keyframe-interval 0",
    "--keyframe-samples 64",
    "--denoiser",
    "--no-denoiser",
    "--run-scripts",
)
RELEASED_FLAGS = {
    "demo": (*OUTPUT_FLAGS, "--size 64x36"),
    "render": (
        *SCENE_FLAGS,
        "--format png",
        "--format mp4",
        "--still",
        "--save-passes",
        "--guide-pass",
        "--cycles",
        "--json",
        "--keyframe-folder keyframes",
        "--scheduler ADDRESS",
        "--task-frames 4",
    ),
    "shade": (*OUTPUT_FLAGS, *NETWORK_FLAGS, "--hdri sky.exr"),
    "pbr": (*MAP_FLAGS, "--tileable", "--corners 0,0 9,0 9,9.5 0,9"),
    "decompose": MAP_FLAGS,
    "relight": (
        *OUTPUT_FLAGS,
        *NETWORK_FLAGS,
        "--light neon",
        "--rotation -90",
        "--strength 0.5",
        "--steps 4",
        "--seed 1",
        "--encoder encoder",
        "--dino dino",
    ),
    "evaluate": (
        *SCENE_FLAGS,
        "--reference-samples 64",
        "--stills",
        "--stills 4 0",
        "--hdri sky.exr",
        "--eevee",
        "--cache cache",
    ),
    "studio": ("scene.blend photo.jpg",),
    "dataset": (
        *OUTPUT_FLAGS,
        *CYCLES_DEVICE_FLAGS,
        "--clips 2",
        "--first-clip 1",
        "--assets hdris models",
        "--exclude first second",
        "--seed 1",
        "--size 16x16",
        "--reference-samples 8",
        "--still-share 1",
        "--true-frames 2",
        "--dense",
        "--viewport",
        "--photos surface",
        "--photos scene",
        "--relight",
        "--workers 2",
        "--scheduler ADDRESS",
    ),
    "train": (
        *OUTPUT_FLAGS,
        *NETWORK_FLAGS,
        "--validation other",
        "--preset compact",
        "--preset wan",
        "--viewport",
        "--photos surface",
        "--photos scene",
        "--relight",
        *(f"--loss {name}" for name in ("l1", "l1+l2", "l1+l3", "same-pair", "random-pair", "full", "l1+lamps")),
        "--relight --loss l1+lamps+ssim",
        "--reader-steps 1",
        "--wan wan",
        "--no-dino",
        "--steps 0",
        "--keyframe-steps 0",
        "--batch 1",
        "--crop 32",
        "--validate-every 1",
        "--lpips-every 0",
        "--learning-rate 0.5",
        "--sigma 0",
        "--gradient-weight 0",
        "--display-weight 0",
        "--uniform-times",
        "--start-share 0.25",
        "--seed 1",
    ),
}


def parse_options(command_name, flags=""):
    return build_parser().parse_args([command_name, *REQUIRED_ARGUMENTS[command_name].split(), *flags.split()])


@pytest.mark.parametrize("command_name", RELEASED_FLAGS)
def test_released_flags_change_parsed_options(command_name):
    default_options = parse_options(command_name)
    for flag in RELEASED_FLAGS[command_name]:
        assert parse_options(command_name, flag) != default_options, flag


@pytest.mark.parametrize("command_name", RELEASED_FLAGS)
def test_released_flags_are_not_merely_prefixes_of_new_flags(command_name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command_name, "--help"])
    documented_flags = set(re.findall(r"--[a-z-]+", capsys.readouterr().out))
    assert {flag.split()[0] for flag in RELEASED_FLAGS[command_name] if flag.startswith("--")} <= documented_flags


def test_relight_accepts_hdri_instead_of_light():
    options = build_parser().parse_args(["relight", "photo.jpg", "-o", "out.png", "--hdri", "sky.exr"])
    assert options.hdri == Path("sky.exr")


@pytest.mark.parametrize(
    ("command_name", "alias", "released_flag"),
    [
        ("render", "--keyframe-directory keyframes", "--keyframe-folder keyframes"),
        ("render", "--keyframe-f keyframes --out other", "--keyframe-folder keyframes --output other"),
        ("relight", "--prompt neon", "--light neon"),
    ],
)
def test_alias_is_equivalent_to_released_flag(command_name, alias, released_flag):
    assert parse_options(command_name, alias) == parse_options(command_name, released_flag)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--size", "0x5"),
        ("--size", "9000x9"),
        ("--size", "large"),
        ("--frames", "5-1"),
        ("--frames", "2000000"),
        ("--guide-samples", "-1"),
        ("--keyframe-interval", "65"),
    ],
)
def test_invalid_value_is_a_single_line_usage_error(flag, value, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["render", "scene.blend", "-o", "out", flag, value])
    [line] = capsys.readouterr().err.splitlines()
    assert flag in line


@pytest.mark.parametrize("command_name", COMMANDS)
def test_command_module_exists(command_name):
    assert find_spec(COMMANDS[command_name].module_name, "renderflow.cli")


def test_version_flag_prints_package_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.strip() == __version__
