"""Check the network and a render in a second Blender, which cannot crash the user's or replace its Render Result."""

import json
import os
import subprocess
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from threading import Event

import bpy

from ...capture.devices import enable_gpus, list_enabled_gpus
from ...diagnostics import Check, check_network_device
from ..packages import wait_for_process
from ..search_paths import set_search_paths
from .checks import check_render, load_test_scene

INSTALL_REMEDY = "Press Install in RenderFlow's preferences, and restart Blender"
PACKAGE_DIRECTORY = Path(__file__).parents[2]
CHECKS_FILE_NAME = "checks.json"
SETTINGS_VARIABLE = "RENDERFLOW_DOCTOR"  # JSON: the module search path, and the fields of `RenderCheckSettings`
# The package is imported from its directory, because the process has an empty profile, without extensions.
BOOTSTRAP_SCRIPT = f"""
import importlib, json, os, sys
search_path, package_name, settings = json.loads(os.environ["{SETTINGS_VARIABLE}"])
sys.path += search_path
package = importlib.import_module(package_name)
package.register()
try:
    importlib.import_module(".blender_addon.doctor.render_process", package_name).write_checks(settings)
finally:
    package.unregister()
"""


@dataclass(frozen=True)
class RenderCheckSettings:
    """The preferences of the user's Blender that the second one needs. They may not have been saved."""

    cycles_backend: str  # as `enable_gpus` takes it
    device_name: str
    model: str
    install_directory: str
    is_online: bool


def build_blender_command() -> list[str]:
    """Return the command that runs `BOOTSTRAP_SCRIPT`. The `bpy` wheel has no executable, and runs in Python."""
    if not bpy.app.binary_path:
        return [sys.executable, "-c", BOOTSTRAP_SCRIPT]
    flags = ["--background", "--factory-startup", "--python-exit-code", "1"]
    return [bpy.app.binary_path, *flags, "--python-expr", BOOTSTRAP_SCRIPT]


def run_render_checks(
    command: list[str], settings: RenderCheckSettings, directory: Path, cancel_event: Event
) -> list[Check]:
    """Run `command` in the temporary `directory`, and return its checks. This may run on any thread."""
    payload = [[*sys.path, str(PACKAGE_DIRECTORY.parent)], PACKAGE_DIRECTORY.name, asdict(settings)]
    environment = os.environ | {SETTINGS_VARIABLE: json.dumps(payload), "BLENDER_USER_RESOURCES": str(directory)}
    log_path, checks_path = directory / "log.txt", directory / CHECKS_FILE_NAME
    with (
        log_path.open("wb") as log_file,
        subprocess.Popen(command, cwd=directory, env=environment, stdout=log_file, stderr=log_file) as process,
    ):
        wait_for_process(process, cancel_event)
    if checks_path.exists():
        return [Check(*fields) for fields in json.loads(checks_path.read_text(encoding="utf-8"))]
    log_tail = log_path.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-3:]
    detail = f"Blender exited with status {process.returncode}. {' '.join(log_tail)}"
    return [Check("Test render", detail, "error", f"Update the GPU's driver. {INSTALL_REMEDY}")]


def write_checks(fields: dict[str, object]) -> None:
    """Run the checks in the second Blender, and save them in its working directory."""
    settings = RenderCheckSettings(**fields)  # type: ignore[arg-type]
    set_search_paths(settings.install_directory, "")
    bpy.context.preferences.system.use_online_access = settings.is_online
    enable_gpus(settings.cycles_backend)
    checks = [check_network_device(settings.device_name, INSTALL_REMEDY, expects_gpu=bool(list_enabled_gpus()))]
    if checks[0].status != "error":
        checks.append(check_render(load_test_scene(settings.device_name, settings.model)))
    Path(CHECKS_FILE_NAME).write_text(json.dumps(checks), encoding="utf-8")
