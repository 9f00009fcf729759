"""The arguments of the commands that take photos: `pbr` and `decompose`."""

from argparse import ArgumentParser
from pathlib import Path

from ...core.photo.scene import lens
from ...limits import (
    MAX_LIGHT_PHOTO_COUNT,
    MAX_MATERIAL_SIZE,
    MAX_RELIEF_STRENGTH,
    MIN_LIGHT_PHOTO_COUNT,
    MIN_MATERIAL_SIZE,
)
from .common import add_network_arguments, add_output_argument, add_overwrite_argument
from .value_types import make_float_parser, parse_point


def add_pbr_arguments(parser: ArgumentParser) -> None:
    add_map_arguments(parser)
    parser.add_argument("--tileable", action="store_true", help="make the maps tile seamlessly")
    parser.add_argument(
        "--corners",
        type=parse_point,
        nargs=4,
        metavar="X,Y",
        help="corners of a rectangle to rectify, clockwise from its top left, in pixels from the photo's top left",
    )
    parser.add_argument(
        "--multi-light",
        action="store_true",
        help=f"measure one surface from {MIN_LIGHT_PHOTO_COUNT} to {MAX_LIGHT_PHOTO_COUNT} photos with the same view, "
        "each lit from another side",
    )
    _add_control_arguments(parser)


def _add_control_arguments(parser: ArgumentParser) -> None:
    group, parse_fraction = parser.add_argument_group("material controls"), make_float_parser(0, 1)
    group.add_argument(
        "--relief",
        type=make_float_parser(0, MAX_RELIEF_STRENGTH),
        default=1,
        metavar="X",
        help=f"multiply the height by 0 to {MAX_RELIEF_STRENGTH}; default: 1",
    )
    group.add_argument(
        "--detail",
        type=make_float_parser(-1, 1),
        default=0,
        metavar="X",
        help="-1 keeps only the coarse relief, and 1 only the fine; default: 0",
    )
    group.add_argument("--invert", action="store_true", help="swap bumps and dents")
    group.add_argument(
        "--roughness", type=parse_fraction, nargs=2, metavar=("MIN", "MAX"), help="stretch roughness to this range"
    )
    group.add_argument("--metallic", type=parse_fraction, metavar="X", help="replace the metallic map by 0 to 1")
    group.add_argument(
        "--delight",
        type=parse_fraction,
        default=1,
        metavar="X",
        help="how much lighting to remove from the base color, from 0 to 1; default: 1",
    )
    group.add_argument(
        "--size",
        type=make_float_parser(MIN_MATERIAL_SIZE, MAX_MATERIAL_SIZE),
        default=1,
        metavar="METERS",
        help="the real width of the maps, for the glTF file; default: 1",
    )


def add_decompose_arguments(parser: ArgumentParser) -> None:
    add_map_arguments(parser)
    parser.add_argument("--gltf", action="store_true", help="also write STEM_scene.glb: a camera and a textured mesh")
    parser.add_argument(
        "--focal-length",
        type=make_float_parser(lens.MIN_FOCAL_LENGTH, lens.MAX_FOCAL_LENGTH),
        metavar="MM",
        help=f"of the glTF camera, as a 35 mm equivalent; default: from EXIF, or else {lens.DEFAULT_FOCAL_LENGTH:g}",
    )
    parser.add_argument(
        "--distance",
        type=make_float_parser(lens.MIN_DISTANCE, lens.MAX_DISTANCE),
        metavar="METERS",
        help=f"median depth of the glTF mesh; default: {lens.DEFAULT_DISTANCE:g}",
    )


def add_map_arguments(parser: ArgumentParser) -> None:
    """Add the arguments that `pbr` and `decompose` share."""
    parser.add_argument("photos", type=Path, nargs="+", metavar="PHOTO", help="image files, or directories of them")
    add_output_argument(parser)
    add_overwrite_argument(parser)
    parser.add_argument("--directx", action="store_true", help="write DirectX normals (green is down); default: OpenGL")
    add_dino_argument(parser)
    add_network_arguments(parser)


def add_dino_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--dino", type=Path, metavar="DIR", help="a copy of facebook/dinov2-small; default: download it"
    )
