"""The arguments of `relight`."""

import re
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from ...errors import RenderFlowError
from ...limits import MAX_STRENGTH
from ...models.relight.light_attributes import COLOR_TEMPERATURES, HUE_COLORS, NAMED_LIGHTS
from ...models.relight.light_setup import (
    LIGHT_RANGES,
    MAX_KELVIN,
    MAX_LIGHT_COUNT,
    MIN_KELVIN,
    SETUP_RANGES,
    Light,
    RgbColor,
    resolve_light_color,
)
from .common import add_network_arguments, add_overwrite_argument
from .photo import add_dino_argument
from .value_types import make_float_parser, make_int_parser

MAX_FLOW_STEPS = 16
MAX_SEED = 2**32
LIGHT_FIELDS = (*LIGHT_RANGES, "color")
POSITIONAL_LIGHT_FIELDS = ("azimuth", "elevation")


def add_relight_arguments(parser: ArgumentParser) -> None:
    parser.epilog = f"These lights need no text encoder: {', '.join(NAMED_LIGHTS)}."
    parser.add_argument("photo", type=Path, metavar="PHOTO", help="an image file, or a directory of frames")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        required=True,
        metavar="PATH",
        help="a file, whose extension selects the format; for frames, a directory",
    )
    add_overwrite_argument(parser)
    light_source = parser.add_mutually_exclusive_group(required=True)
    light_source.add_argument("--light", "--prompt", metavar="TEXT", help='such as "warm, soft light from the left"')
    light_source.add_argument(
        "--lamp",
        type=parse_light,
        action="append",
        metavar="FIELDS",
        help="a light, such as azimuth=-45,elevation=30,softness=0.4,power=1,color=3200K; "
        f"repeat it for up to {MAX_LIGHT_COUNT} lights",
    )
    light_source.add_argument("--hdri", type=Path, metavar="FILE", help="a panorama; the camera faces its center")
    light_source.add_argument(
        "--unlit", action="store_const", const="unlit", dest="light", help="remove the photo's shading"
    )
    parser.add_argument(
        "--ratio", type=make_float_parser(*SETUP_RANGES["ratio"]), metavar="X", help="key-to-fill ratio, 4 for 4:1"
    )
    parser.add_argument("--fill", type=parse_light_color, metavar="COLOR", help="color of the ambient fill")
    parser.add_argument(
        "--intensity",
        type=make_float_parser(*SETUP_RANGES["intensity"]),
        metavar="X",
        help="brightness of the result, relative to the photo",
    )
    parser.add_argument(
        "--rotation",
        type=make_float_parser(-360, 360),
        default=0,
        metavar="DEGREES",
        help="rotate the camera to the right of the HDRI's center",
    )
    parser.add_argument(
        "--mask",
        type=Path,
        metavar="PATH",
        help="an image: white is relit, and black or transparent is unchanged; for frames, also a directory of masks",
    )
    parser.add_argument(
        "--strength", type=make_float_parser(0, MAX_STRENGTH), metavar="X", help=f"0 to {MAX_STRENGTH}; default: 1"
    )
    parser.add_argument("--steps", type=make_int_parser(1, MAX_FLOW_STEPS), metavar="N", help="flow steps; default: 2")
    parser.add_argument("--seed", type=make_int_parser(0, MAX_SEED), metavar="N", help="noise seed; default: 0")
    parser.add_argument("--encoder", type=Path, metavar="DIR", help="a copy of all-MiniLM-L6-v2; default: download it")
    add_dino_argument(parser)
    add_network_arguments(parser)


def parse_light(text: str) -> Light:
    """Parse `azimuth=-45,elevation=30,color=red`. The first two fields may omit their names: `-45,30,color=red`."""
    fields: dict[str, Any] = {}
    for index, item in enumerate(text.split(",")):
        name, _, value = (part.strip().lower() for part in item.rpartition("="))
        if not name and index < len(POSITIONAL_LIGHT_FIELDS):
            name = POSITIONAL_LIGHT_FIELDS[index]
        if name not in LIGHT_FIELDS or name in fields:
            raise ArgumentTypeError(f"expected NAME=VALUE with each of {', '.join(LIGHT_FIELDS)} once, got {item!r}")
        try:
            fields[name] = parse_light_color(value) if name == "color" else float(value)
        except ValueError as error:
            raise ArgumentTypeError(f"{name} must be a number, got {value!r}") from error
    try:
        return Light(**fields)
    except RenderFlowError as error:
        raise ArgumentTypeError(str(error)) from error


def parse_light_color(text: str) -> RgbColor:
    """Parse a color name, a temperature such as `3200K`, or linear RGB such as `1:0.5:0.2`."""
    text, names = text.strip().lower(), [*COLOR_TEMPERATURES, *HUE_COLORS]
    if text in names:
        return resolve_light_color(text)
    if match := re.fullmatch(r"(\d+)\s*k?", text):
        return resolve_light_color(make_float_parser(MIN_KELVIN, MAX_KELVIN)(match[1]))
    if re.fullmatch(r"\d*\.?\d+(:\d*\.?\d+){2}", text):
        red, green, blue = map(make_float_parser(0, 1), text.split(":"))
        return red, green, blue
    raise ArgumentTypeError(
        f"expected a temperature such as 3200K, linear RGB such as 1:0.5:0.2, "
        f"or one of {', '.join(names)}, got {text!r}"
    )
