"""Helpers that run the command line, in this process or in a subprocess. They do not import bpy."""

import subprocess
import sys
import time

from renderflow.cli import main
from renderflow.outputs.records import RECORD_DIRECTORY_NAME

TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 0.05


def run_cli(*arguments, expected_status=0):
    """Run `renderflow` in this process, and assert its exit status."""
    status = main([str(argument) for argument in arguments])
    assert status == expected_status, f"expected exit status {expected_status}, got {status}"


def run_python(*arguments):
    """Run the interpreter to completion, and return the `CompletedProcess` with its output as text."""
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def start_module(module_name, *arguments, **popen_options):
    """Start `python -m module_name`, and return the running process."""
    return subprocess.Popen([sys.executable, "-m", module_name, *map(str, arguments)], **popen_options)


def wait_until(condition, sleep=time.sleep):
    """Poll `condition` until it is true. `sleep` takes seconds; a GUI test passes one that processes events."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{condition} was still false after {TIMEOUT_SECONDS} s")
        sleep(POLL_INTERVAL_SECONDS)


def list_file_names(directory):
    """Return the sorted names of the entries in `directory`, including hidden ones, except for the records."""
    return sorted(path.name for path in directory.iterdir() if path.name != RECORD_DIRECTORY_NAME)


def read_files(directory):
    """Return the contents of every file below `directory`, including hidden ones, by relative path."""
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}
