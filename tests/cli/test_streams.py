"""Standard output and standard error of the commands, under the rules of Windows. These tests need no bpy."""

import io
import os
import subprocess
import sys

import pytest

from renderflow.capture.console import STDERR_FILENO, suppress_blender_output
from renderflow.cli.commands import Command
from renderflow.errors import RenderFlowError
from renderflow.farm import run_in_subprocess
from tests.helpers.commands import run_cli

NON_ANSI_NAME = "映画 é"
NOISY_COMMAND = f"""
import atexit, ctypes, os, sys
from renderflow.cli import commands, main

def run_command(options):
    os.write(1, b"unbuffered log line")
    ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None).puts(b"buffered log line")
    print({NON_ANSI_NAME!a})

atexit.register(os.write, 1, b"leak report")
commands.Command.load_handler = lambda command: run_command
sys.exit(main())
"""


class WindowsConsoleStream(io.StringIO):
    """Raises, as a console's stream does, if its descriptor no longer refers to the file that it was opened on."""

    def __init__(self, descriptor):
        super().__init__()
        self._descriptor, self._console_stat = descriptor, os.fstat(descriptor)

    def write(self, text):
        if not os.path.samestat(os.fstat(self._descriptor), self._console_stat):
            raise OSError("[WinError 6] The handle is invalid")
        return super().write(text)


def test_stderr_of_windows_console_is_usable_while_output_is_suppressed(monkeypatch):
    monkeypatch.delenv("RENDERFLOW_VERBOSE", raising=False)
    console = WindowsConsoleStream(STDERR_FILENO)
    monkeypatch.setattr(sys, "stderr", console)
    with suppress_blender_output():
        print(NON_ANSI_NAME, file=sys.stderr)
    print("after", file=sys.stderr)
    assert console.getvalue() == "after\n"


@pytest.mark.parametrize("verbose", ["", "1"])
def test_stdout_is_utf8_without_native_output(verbose):
    """Before Python 3.15, a pipe on Windows has the ANSI code page."""
    environment = os.environ | {"PYTHONIOENCODING": "cp1252", "RENDERFLOW_VERBOSE": verbose}
    result = subprocess.run(
        [sys.executable, "-c", NOISY_COMMAND, "demo"], capture_output=True, env=environment, check=True
    )
    assert result.stdout.decode().splitlines() == [NON_ANSI_NAME]
    assert result.stderr.count(b"log line") == 2 * bool(verbose)


def test_farm_decodes_worker_output_as_utf8(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    monkeypatch.setattr("locale.getencoding", lambda: "cp1252")
    with pytest.raises(RenderFlowError, match=f"a worker failed: .*{NON_ANSI_NAME}"):
        run_in_subprocess([NON_ANSI_NAME])


@pytest.mark.parametrize(
    ("error", "expected_message"),
    [(MemoryError(), "ran out of memory"), (ValueError("first\nsecond"), "unexpected ValueError: first second")],
)
def test_any_exception_is_reported_on_one_line(monkeypatch, capsys, error, expected_message):
    def raise_error(command):
        raise error

    monkeypatch.setattr(Command, "load_handler", raise_error)
    run_cli("demo", expected_status=1)
    [line] = capsys.readouterr().err.splitlines()
    assert expected_message in line
