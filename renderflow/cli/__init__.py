"""The entry point of the `renderflow` command. A command's module is imported only when that command runs."""

import atexit
import sys
import traceback
from collections.abc import Sequence

from ..capture.console import discard_stdout, is_verbose, reserve_stdout, suppress_blender_output, use_utf8_streams
from ..errors import ERROR_PREFIX, RenderFlowError
from .commands import COMMANDS, build_parser

ERROR_STATUS = 1
INTERRUPTED_STATUS = 130  # 128 + SIGINT, as shells report it
EXTRAS_BY_MODULE = {
    "bpy": "blender",
    "matplotlib": "blender",
    "distributed": "farm",
    "PySide6": "studio",
    "diffusers": "wan",
    "skimage": "train",
    "flip_evaluator": "train",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: `sys.argv[1:]`), and return its exit status."""
    use_utf8_streams()
    options = build_parser().parse_args(argv)
    if argv is None:  # the command is the whole process
        atexit.register(discard_stdout)
    try:
        with reserve_stdout():
            with suppress_blender_output():  # importing bpy prints a message if OCIO is set
                run_command = COMMANDS[options.command].load_handler()
            run_command(options)
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
    except Exception as error:
        if is_verbose():
            traceback.print_exc()
        print(ERROR_PREFIX + " ".join(_describe_error(error, options.command).split()), file=sys.stderr)
        return ERROR_STATUS
    return 0


def _describe_error(error: Exception, command_name: str) -> str:
    """Return the message for an exception that ended a command."""
    if isinstance(error, RenderFlowError | OSError):
        return str(error)
    if isinstance(error, ModuleNotFoundError) and error.name in EXTRAS_BY_MODULE:
        return (
            f"`{command_name}` needs {error.name}: install RenderFlow with its `{EXTRAS_BY_MODULE[error.name]}` extra"
        )
    if isinstance(error, MemoryError):
        return f"`{command_name}` ran out of memory: use a smaller size ({error})".removesuffix(" ()")
    return f"unexpected {type(error).__name__}: {error} (set RENDERFLOW_VERBOSE=1 for the traceback)"
