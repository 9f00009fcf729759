"""The lines of the doctor's report, and the checks that need no Blender. Importing this needs no other package."""

import os
import platform
from collections.abc import Iterable, Iterator
from importlib import metadata
from typing import Literal, NamedTuple

from .errors import RenderFlowError, translate_import_errors

Status = Literal["ok", "warning", "error"]
STATUS_WIDTH, NAME_WIDTH = 9, 13  # characters


class Check(NamedTuple):
    """One finding, with the remedy for a warning or an error."""

    name: str
    detail: str
    status: Status = "ok"
    remedy: str = ""

    def format_text(self) -> str:
        """Return a line of the report, and a second one for any remedy."""
        line = f"{self.status:{STATUS_WIDTH}}{self.name:{NAME_WIDTH}}{' '.join(self.detail.split())}"
        return f"{line}\n{'':{STATUS_WIDTH}}{'Remedy':{NAME_WIDTH}}{self.remedy}" if self.remedy else line


def describe_system(version: str) -> Iterator[Check]:
    """Yield RenderFlow's `version`, and those of Python and the operating system."""
    yield Check("RenderFlow", version)
    yield Check("Python", platform.python_version())
    yield Check("System", f"{platform.platform()}, {os.cpu_count()} logical cores")


def check_distributions(name: str, distribution_names: Iterable[str], status: Status, remedy: str) -> Check:
    """List the installed versions of `distribution_names`. If one is missing, the check has `status` and `remedy`."""
    versions, missing_names = [], []
    for distribution_name in distribution_names:
        try:
            versions.append(f"{distribution_name} {metadata.version(distribution_name)}")
        except metadata.PackageNotFoundError:
            missing_names.append(distribution_name)
    if missing_names:
        return Check(name, ", ".join([*versions, *(f"no {name}" for name in missing_names)]), status, remedy)
    return Check(name, ", ".join(versions))


def check_network_device(device_name: str, remedy: str, *, expects_gpu: bool) -> Check:
    """Import torch, and select the device `device_name`. `remedy` says how to install another build of torch."""
    try:
        with translate_import_errors():
            import torch

            from .models.devices import describe_selection
    except RenderFlowError as error:
        return Check("Network", f"torch does not load: {error.__cause__}", "error", remedy)
    try:
        label, warning = describe_selection(device_name, expects_gpu=expects_gpu)
    except RenderFlowError as error:
        return Check("Network", str(error), "error", remedy)
    if warning:
        return Check("Network", warning, "warning", remedy)
    return Check("Network", f"{label}, torch {torch.__version__}")
