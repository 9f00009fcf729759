"""Execution of `renderflow` commands on the workers of a Dask cluster.

Each command runs in a subprocess, because bpy requires the main thread and may crash. Every machine needs RenderFlow,
and the same input and output paths.
"""

import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence

from .errors import ERROR_PREFIX, MESSAGE_PREFIX, RenderFlowError, print_warning_once

CONNECT_TIMEOUT_SECONDS = 15
TASK_RETRY_COUNT = 1


def run_commands_on_cluster(scheduler_address: str, commands: Sequence[Sequence[str]]) -> Iterator[str]:
    """Run each argument list in `commands` as a task, and yield the standard outputs in order of completion.

    Dask reschedules the tasks of a worker that dies.
    """
    from distributed import Client, KilledWorker, as_completed

    try:
        client = Client(scheduler_address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise RenderFlowError(f"cannot reach a Dask scheduler at {scheduler_address} ({error})") from error
    with client:
        if not client.nthreads():
            print("Waiting for a worker...", flush=True)
        futures = [
            client.submit(run_in_subprocess, list(arguments), pure=False, retries=TASK_RETRY_COUNT)
            for arguments in commands
        ]
        try:
            for future in as_completed(futures):
                stdout, messages = future.result()
                for message in messages:
                    print_warning_once(message)
                yield stdout
        except KilledWorker as error:
            raise RenderFlowError("a task killed every worker that ran it: it may need more memory") from error


def run_in_subprocess(arguments: list[str]) -> tuple[str, list[str]]:
    """Run `renderflow` with `arguments` on a worker. Return its stdout, and its messages with the host's name."""
    command = [sys.executable, "-m", __package__, *arguments]
    result = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace", check=False)
    if result.returncode:
        error_lines = result.stderr.strip().splitlines() or [f"exit status {result.returncode}"]
        raise RenderFlowError(f"a worker failed: {error_lines[-1].removeprefix(ERROR_PREFIX)}")
    lines = [line for line in result.stderr.splitlines() if line.startswith(MESSAGE_PREFIX)]
    return result.stdout, [f"{socket.gethostname()}: {line.removeprefix(MESSAGE_PREFIX)}" for line in lines]
