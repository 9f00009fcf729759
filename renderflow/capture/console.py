"""Control the native logging of Blender and OpenEXR, which bypasses `sys.stdout` and `sys.stderr`."""

import ctypes
import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache
from typing import TextIO

STDOUT_FILENO = 1
STDERR_FILENO = 2


def is_verbose() -> bool:
    return bool(os.environ.get("RENDERFLOW_VERBOSE"))


def use_utf8_streams() -> None:
    """Encode stdout and stderr as UTF-8. On Windows, a pipe has the ANSI code page, which lacks most characters."""
    for stream, errors in ((sys.stdout, "surrogateescape"), (sys.stderr, "backslashreplace")):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=errors)


@contextmanager
def reserve_stdout() -> Iterator[None]:
    """Let only `sys.stdout` write to standard output. Native output is discarded, or goes to stderr if verbose."""
    with ExitStack() as cleanup:
        if _writes_to_descriptor(sys.stdout, STDOUT_FILENO):
            sys.stdout.flush()
            duplicate = open(  # noqa: SIM115 - `cleanup` closes it
                os.dup(STDOUT_FILENO), "w", buffering=1, encoding=sys.stdout.encoding, errors=sys.stdout.errors
            )
            cleanup.enter_context(redirect_stdout(cleanup.enter_context(duplicate)))
        null_file = cleanup.enter_context(open(os.devnull, "wb"))
        cleanup.enter_context(
            _redirect_descriptor(STDOUT_FILENO, STDERR_FILENO if is_verbose() else null_file.fileno())
        )
        yield


def discard_stdout() -> None:
    """Discard all further standard output. Blender prints a leak report there when the interpreter shuts down."""
    sys.stdout.flush()
    with open(os.devnull, "wb") as null_file:
        os.dup2(null_file.fileno(), STDOUT_FILENO)


@contextmanager
def suppress_blender_output() -> Iterator[None]:
    """Discard all output, of native code and of scripts. If RENDERFLOW_VERBOSE is set, send it to stderr instead."""
    with ExitStack() as cleanup:
        if is_verbose():
            cleanup.enter_context(redirect_stdout(sys.stderr))
        else:
            sys.stdout.flush()
            null_file = cleanup.enter_context(open(os.devnull, "w", encoding="utf-8", errors="replace"))
            # On Windows, a console stream raises OSError once its descriptor is no longer a console.
            cleanup.enter_context(redirect_stdout(null_file))
            cleanup.enter_context(redirect_stderr(null_file))
            for descriptor in (STDOUT_FILENO, STDERR_FILENO):
                cleanup.enter_context(_redirect_descriptor(descriptor, null_file.fileno()))
        yield


@contextmanager
def _redirect_descriptor(descriptor: int, target_descriptor: int) -> Iterator[None]:
    _load_c_library().fflush(None)
    saved_descriptor = os.dup(descriptor)
    try:
        os.dup2(target_descriptor, descriptor)
        yield
    finally:
        _load_c_library().fflush(None)  # buffered output would otherwise reach the restored descriptor
        os.dup2(saved_descriptor, descriptor)
        os.close(saved_descriptor)


def _writes_to_descriptor(stream: TextIO, descriptor: int) -> bool:
    with suppress(io.UnsupportedOperation):  # an in-memory stream has no descriptor
        return stream.fileno() == descriptor
    return False


@cache
def _load_c_library() -> ctypes.CDLL:
    return ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
