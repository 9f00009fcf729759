"""Wall time and peak memory of a function or a command. A subprocess isolates the peak memory. Linux only."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

BYTES_PER_GIGABYTE = 1e9
BYTES_PER_MAXRSS_UNIT = 1024
CALL_FUNCTION_SCRIPT = """
import importlib, json, sys
directory, module_name, function_name, arguments = sys.argv[1:]
sys.path.insert(0, directory)
print(json.dumps(getattr(importlib.import_module(module_name), function_name)(*json.loads(arguments))))
"""


class ProcessMeasurement(NamedTuple):
    """The result of a subprocess, and the resources that it used, start-up included."""

    result: Any
    wall_seconds: float
    peak_gigabytes: float


def measure_seconds(function: Callable[[], object], repeat_count: int = 0) -> float:
    """Return the median wall time of `repeat_count` calls after a warm-up call or, for 0, that of the first call."""
    durations = []
    for _ in range(repeat_count + 1):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations[1:] or durations)


def measure_command(*arguments: object) -> ProcessMeasurement:
    """Run `renderflow` with `arguments`. The result is the list of lines of its standard output."""
    return _measure_python("-m", "renderflow", *arguments)


def measure_in_subprocess(function: Callable[..., Any], *arguments: object) -> ProcessMeasurement:
    """Call a module-level `function` of this directory in a subprocess. The arguments and result pass as JSON."""
    target = Path(__file__).parent, function.__module__, function.__name__
    measurement = _measure_python("-c", CALL_FUNCTION_SCRIPT, *target, json.dumps(arguments))
    return measurement._replace(result=json.loads(measurement.result[-1]))


def _measure_python(*arguments: object) -> ProcessMeasurement:
    start_time = time.perf_counter()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    assert process.stdout is not None
    output_lines = process.stdout.read().splitlines()
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        raise SystemExit(f"python failed with exit status {os.waitstatus_to_exitcode(wait_status)}: {arguments}")
    peak_gigabytes = usage.ru_maxrss * BYTES_PER_MAXRSS_UNIT / BYTES_PER_GIGABYTE
    return ProcessMeasurement(output_lines, time.perf_counter() - start_time, peak_gigabytes)
