"""The table of commands, and the argument parser that is built from it."""

import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple, NoReturn

from .. import __version__
from .arguments.denoise import add_denoise_arguments
from .arguments.doctor import add_doctor_arguments
from .arguments.photo import add_decompose_arguments, add_pbr_arguments
from .arguments.relight import add_relight_arguments
from .arguments.render import add_demo_arguments, add_evaluate_arguments, add_render_arguments, add_shade_arguments
from .arguments.studio import add_studio_arguments
from .arguments.training import add_dataset_arguments, add_interpolate_arguments, add_train_arguments

USAGE_ERROR_STATUS = 2


class Command(NamedTuple):
    """A subcommand of `renderflow`."""

    summary: str
    add_arguments: Callable[[ArgumentParser], None]
    module_name: str  # relative to this package; the module defines `run_command(options)`

    def load_handler(self) -> Callable[[Namespace], None]:
        """Import the command's module, and with it torch or bpy, and return its `run_command`."""
        return import_module(self.module_name, __package__).run_command


COMMANDS = {
    "demo": Command("compare with Cycles + OIDN on a built-in scene", add_demo_arguments, ".render.demo"),
    "doctor": Command("check the installation, the devices and a test render", add_doctor_arguments, ".doctor"),
    "render": Command("render frames of a .blend file", add_render_arguments, ".render.render"),
    "denoise": Command(
        "denoise EXR frames from Cycles over time, with their passes", add_denoise_arguments, ".denoise.command"
    ),
    "shade": Command("render saved passes, without Blender", add_shade_arguments, ".render.shade"),
    "pbr": Command("convert photos of surfaces to texture sets", add_pbr_arguments, ".photo.pbr"),
    "decompose": Command(
        "estimate albedo, normals, depth and material from photos of scenes",
        add_decompose_arguments,
        ".photo.decompose",
    ),
    "relight": Command("relight a photo or frames by a prompt, lights or an HDRI", add_relight_arguments, ".relight"),
    "evaluate": Command("measure time and error against Cycles + OIDN", add_evaluate_arguments, ".render.evaluate"),
    "studio": Command("open a window with a render queue, a player and photo tools", add_studio_arguments, ".studio"),
    "dataset": Command("generate a training dataset from random scenes", add_dataset_arguments, ".training.dataset"),
    "train": Command("train a network on datasets", add_train_arguments, ".training.train"),
    "interpolate": Command("blend the weights of two checkpoints", add_interpolate_arguments, ".training.interpolate"),
}


class _SingleLineErrorParser(ArgumentParser):
    """A parser that reports a usage error on one line, without the usage text."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Before Python 3.14, argparse takes a value such as the frame range `-5-3` for an unknown option.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        self.exit(USAGE_ERROR_STATUS, f"{self.prog}: error: {message} (see --help)\n")


def build_parser() -> ArgumentParser:
    """Build the parser of `renderflow`. It stores the key of the selected command in `options.command`."""
    parser = _SingleLineErrorParser(prog="renderflow", description="A neural render engine for Blender.")
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        description = f"{command.summary[0].upper()}{command.summary[1:]}."
        command.add_arguments(subparsers.add_parser(name, help=command.summary, description=description))
    return parser
