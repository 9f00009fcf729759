"""Define the add-on preferences: package installation, and the default device, memory limit and model."""

# mypy: disable-error-code="valid-type"
# Blender declares properties by calls in annotations.

import gc
import sys
import textwrap
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import bpy
from bpy.props import BoolProperty, EnumProperty, FloatProperty, StringProperty
from bpy.types import Context, UILayout

from ..capture.devices import list_gpus
from ..errors import RenderFlowError
from . import packages
from .background_task import BackgroundTask
from .doctor.report import draw_doctor_report
from .search_paths import clear_search_paths, set_search_paths
from .task_operators import tag_redraw
from .torch_builds import CPU_DOWNLOAD_SIZE, CUDA_DOWNLOAD_SIZE, TorchTarget, query_nvidia_gpu

ROOT_PACKAGE = __name__.rsplit(".", 2)[0]  # "renderflow", or "bl_ext.<repository>.renderflow" as an extension
DEVICE_ITEMS = (("CPU", "CPU", "", 1), ("CUDA", "CUDA", "NVIDIA GPU", 2), ("MPS", "Metal", "Apple GPU", 3))
POLL_INTERVAL = 0.25  # seconds
STATUS_WIDTH = 80  # characters
MAX_STATUS_LINES = 4


@dataclass
class _InstallationState:
    task: BackgroundTask[None] | None = None  # None unless an installation is running
    status_message: str = ""


_installation = _InstallationState()


def get_addon_preferences() -> "RenderFlowPreferences | None":
    """Return the preferences, or None in a script that registered the package without enabling it as an add-on."""
    addon = bpy.context.preferences.addons.get(ROOT_PACKAGE)
    return addon and addon.preferences


def get_memory_limit() -> float:
    """Return the memory limit for a network's activations, in gigabytes. 0 selects it automatically."""
    preferences = get_addon_preferences()
    return preferences.memory_limit if preferences else 0.0


def get_install_directories() -> packages.InstallDirectories:
    """Return the directories for Install. Blender keeps the target across updates, and deletes it on uninstallation."""
    extensions_directory = Path(bpy.utils.user_resource("EXTENSIONS"))
    if ROOT_PACKAGE.startswith("bl_ext."):
        user_directory = Path(bpy.utils.extension_path_user(ROOT_PACKAGE))
    else:
        user_directory = extensions_directory / ".user" / ROOT_PACKAGE
    # A new version of Blender can copy this directory from one that has another version of Python.
    target_directory = user_directory / f"py{sys.version_info.major}{sys.version_info.minor}"
    legacy_directory = Path(bpy.utils.user_resource("SCRIPTS", path="modules"))
    return packages.InstallDirectories(target_directory, extensions_directory, legacy_directory)


@cache
def detect_torch_target(build: str = "MISSING") -> TorchTarget:
    """Describe this system for the preference `build`. Its default selects CUDA if Cycles lists an NVIDIA GPU."""
    use_cuda = build == "GPU" or (build == "MISSING" and bool(list_gpus("CUDA")))
    return TorchTarget(sys.platform, bpy.app.version, use_cuda, query_nvidia_gpu() if use_cuda else None)


@cache
def find_torch_mismatch() -> str:
    """Return why the installed torch does not suit this system, or an empty string. Panels call this on each redraw."""
    return detect_torch_target().find_mismatch()


class RenderFlowPreferences(bpy.types.AddonPreferences):
    """The property names are stored in the user's preferences file, and must not change."""

    bl_idname = ROOT_PACKAGE

    build: EnumProperty(
        name="PyTorch Build",
        description="Build of PyTorch (torch) that Install downloads",
        items=(
            ("MISSING", "Automatic", "The build that suits this machine, if it is missing. Use it by default", 0),
            ("CPU", "CPU", f"About {CPU_DOWNLOAD_SIZE}. Use it without an NVIDIA GPU, or to save disk space", 1),
            ("GPU", "GPU", f"About {CUDA_DOWNLOAD_SIZE}. Use it for an NVIDIA GPU that Automatic does not find", 2),
        ),
    )
    with_photos: BoolProperty(
        name="Photo Tools",
        description="Also install the packages of the photo tools and Relight. Turn it off if you only render",
        default=True,
    )
    package_folder: StringProperty(
        name="Package Directory",
        description="A site-packages directory for Blender's Python. Use it in place of Install when offline",
        subtype="DIR_PATH",
        update=lambda preferences, _: _update_search_paths(preferences.package_folder),
    )
    device: EnumProperty(
        name="Device",
        description="The network's device in scenes that select Automatic. Select CPU to leave the GPU to Cycles",
        items=(("AUTO", "Automatic", "Use a GPU if torch can run on one, otherwise the CPU", 0), *DEVICE_ITEMS),
    )
    memory_limit: FloatProperty(
        name="Memory Limit",
        description="Gigabytes for the network, which tiles larger frames. Set it if memory runs out. 0 is automatic",
        min=0,
        soft_max=16,
        precision=1,
    )
    model: StringProperty(
        name="Model",
        description="Checkpoint file, directory or Hugging Face repository. Set it only to use other weights",
        subtype="FILE_PATH",
    )

    def draw(self, context: Context) -> None:
        self._draw_packages(self.layout.box())
        for property_name in ("device", "memory_limit", "model"):
            self.layout.prop(self, property_name)
        self.layout.operator(FreeMemory.bl_idname, icon="TRASH")
        draw_doctor_report(self.layout.box())

    def _draw_packages(self, layout: UILayout) -> None:
        feature_modules = {"Rendering": packages.RENDER_MODULES, "Photo tools": tuple(packages.PHOTO_REQUIREMENTS)}
        for feature, module_names in feature_modules.items():
            if missing_modules := packages.find_missing_modules(module_names):
                layout.label(text=f"{feature}: missing {', '.join(missing_modules)}", icon="ERROR")
            elif mismatch := find_torch_mismatch():
                layout.label(text=f"{feature}: {mismatch}. Press Install", icon="ERROR")
            else:
                layout.label(text=f"{feature}: ready", icon="CHECKMARK")
        column = layout.column(align=True)
        column.label(text="RenderFlow's network runs on PyTorch (torch), a separate download.")
        column.label(text=f"This machine needs {detect_torch_target().describe_build()}.")
        row = layout.row()
        row.prop(self, "build", expand=True)
        row.prop(self, "with_photos")
        row.operator((CancelInstall if _installation.task else InstallPackages).bl_idname)
        if not bpy.app.online_access:
            layout.label(text="To install, enable Allow Online Access under System", icon="INTERNET_OFFLINE")
        for line in textwrap.wrap(_installation.status_message, STATUS_WIDTH, max_lines=MAX_STATUS_LINES):
            layout.label(text=line)
        torch_target = detect_torch_target()
        if torch_target.gpu and not torch_target.cuda_version:
            layout.label(text="No build of torch supports this GPU and driver: the network uses the CPU", icon="INFO")
        layout.prop(self, "package_folder")


class InstallPackages(bpy.types.Operator):
    """Download the packages into the add-on's user directory. Use it once, and again after a change of GPU"""

    bl_idname = "renderflow.install_packages"
    bl_label = "Install"

    @classmethod
    def poll(cls, context: Context) -> bool:
        cls.poll_message_set("Enable Allow Online Access under System in the preferences")
        return bool(bpy.app.online_access and get_addon_preferences() and not _installation.task)

    def execute(self, context: Context) -> set[str]:
        """Install, and block until pip exits. Scripts take this path."""
        error = _start_installation().future.exception()
        _poll_installation()
        if error:
            self.report({"ERROR"}, _installation.status_message)
            return {"CANCELLED"}
        return {"FINISHED"}

    def invoke(self, context: Context, event: bpy.types.Event) -> set[str]:
        """Install in the background. A timer polls it, because a modal operator would end with its window."""
        _start_installation()
        bpy.app.timers.register(_poll_installation, persistent=True)
        return {"FINISHED"}


class CancelInstall(bpy.types.Operator):
    """Cancel the installation, and leave the installed packages unchanged"""

    bl_idname = "renderflow.cancel_install"
    bl_label = "Cancel"

    def execute(self, context: Context) -> set[str]:
        if _installation.task:
            _installation.task.cancel_event.set()
        return {"FINISHED"}


class FreeMemory(bpy.types.Operator):
    """Unload the render network, and release its GPU memory. Use it before a large render with another engine"""

    bl_idname = "renderflow.free_memory"
    bl_label = "Free Memory"

    def execute(self, context: Context) -> set[str]:
        # Only modules that are already loaded hold memory, and importing them would load torch.
        if f"{ROOT_PACKAGE}.core.pipeline" in sys.modules:
            from ..core.pipeline import clear_network_cache

            clear_network_cache()
        gc.collect()
        if f"{ROOT_PACKAGE}.models.devices" in sys.modules:
            from ..models.devices import CPU, release_memory, select_device

            if (device := select_device()) != CPU:
                release_memory(device)
        return {"FINISHED"}


CLASSES = (RenderFlowPreferences, InstallPackages, CancelInstall, FreeMemory)


def register() -> None:
    """Make the installed packages importable, and those in the package directory of the saved preferences."""
    if preferences := get_addon_preferences():
        _update_search_paths(preferences.package_folder)


def unregister() -> None:
    """Cancel a running installation and wait for it, and restore `sys.path`."""
    if bpy.app.timers.is_registered(_poll_installation):
        bpy.app.timers.unregister(_poll_installation)
    if task := _installation.task:
        task.cancel_event.set()
        task.future.exception()  # blocks until pip has exited
    _installation.task, _installation.status_message = None, ""
    clear_search_paths()


def _update_search_paths(package_directory: str) -> None:
    set_search_paths(str(get_install_directories().target), package_directory)
    find_torch_mismatch.cache_clear()


def _start_installation() -> BackgroundTask[None]:
    """Start installing the packages that the preferences select."""
    preferences = get_addon_preferences()
    assert preferences
    directories, torch_target = get_install_directories(), detect_torch_target(preferences.build)
    argument_lists = []  # torch has its own call of pip, because it may need another index
    if preferences.build != "MISSING" or packages.find_missing_modules(["torch"]) or torch_target.find_mismatch():
        argument_lists.append(torch_target.build_pip_arguments())
    if preferences.with_photos:
        argument_lists.append(list(packages.PHOTO_REQUIREMENTS.values()))
    _set_status("Starting pip")
    _installation.task = BackgroundTask(
        lambda _, cancel_event: packages.install_packages(argument_lists, directories, _set_status, cancel_event)
    )
    return _installation.task


def _set_status(message: str) -> None:
    _installation.status_message = message


def _poll_installation() -> float | None:
    """Redraw the installation status. This timer callback returns the seconds until its next call, or None if done."""
    tag_redraw(bpy.context, "PREFERENCES")
    if not (task := _installation.task):
        return None
    if not task.future.done():
        return POLL_INTERVAL
    _installation.task = None
    try:
        task.future.result()
    except (RenderFlowError, OSError) as error:
        _set_status(str(error))
    else:
        find_torch_mismatch.cache_clear()
        is_in_use = not sys.modules.keys().isdisjoint({"torch", *packages.PHOTO_REQUIREMENTS})
        _set_status("Installed. Restart Blender to use it" if is_in_use else "Installed")
    return None
