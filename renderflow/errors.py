"""The exceptions and warnings that the interfaces report to the user."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

MESSAGE_PREFIX = "renderflow: "  # starts each line that RenderFlow prints to standard error
ERROR_PREFIX = f"{MESSAGE_PREFIX}error: "  # starts the line of a failed command
WINDOWS_DLL_INIT_FAILED = 1114  # `OSError.winerror`


class RenderFlowError(Exception):
    """An error that the user can correct. The message is one line, and names the cause."""


class DownloadError(RenderFlowError):
    """The Hugging Face Hub is unreachable, or online access is disabled."""


@cache
def print_warning_once(message: str) -> None:
    """Print `message` to standard error, unless this process has already printed it."""
    print(MESSAGE_PREFIX + message, file=sys.stderr, flush=True)


@contextmanager
def translate_import_errors() -> Iterator[None]:
    """Convert the failure of one of the add-on's lazy imports to a `RenderFlowError` that names the fix.

    torch loads its shared libraries with ctypes, which raises `OSError` instead of `ImportError`.
    """
    try:
        yield
    except ImportError as error:
        raise RenderFlowError(
            f"RenderFlow cannot import {error.name}: install it in the add-on's preferences ({error})"
        ) from error
    except OSError as error:
        if all(frame.f_code.co_name != "<module>" for frame, _ in traceback.walk_tb(error.__traceback__)):
            raise  # not raised by an import
        cause = "a package cannot load its shared libraries"
        if getattr(error, "winerror", None) == WINDOWS_DLL_INIT_FAILED:
            cause = "torch needs a newer Visual C++ runtime than the one that this version of Blender loads"
        raise RenderFlowError(
            f"{cause}: restart Blender, and install it again in the add-on's preferences ({error})"
        ) from error
