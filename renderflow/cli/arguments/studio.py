"""The arguments of `studio`."""

from argparse import ArgumentParser
from pathlib import Path


def add_studio_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("files", type=Path, nargs="*", metavar="FILE", help=".blend files to queue, or photos")
