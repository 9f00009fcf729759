"""The arguments of `denoise`."""

from argparse import ArgumentParser
from pathlib import Path

from .common import add_network_arguments, add_output_argument, add_overwrite_argument
from .value_types import parse_frame_range


def add_denoise_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "In Blender, Enable Denoise Passes sets a scene up. Run the same command again to resume."
    parser.add_argument(
        "inputs", type=Path, nargs="+", metavar="FRAMES", help="multilayer EXR files from Cycles, or their directory"
    )
    add_output_argument(parser)
    add_overwrite_argument(parser)
    parser.add_argument(
        "--frames",
        type=parse_frame_range,
        metavar="N|A-B",
        help="write only these frames; the other files still serve as their neighbors",
    )
    add_network_arguments(parser)
