"""Test the add-on preferences. Installation runs the real pip, against stub wheels."""

import sys
from importlib.util import find_spec
from types import SimpleNamespace

from build_addon import build_extension
from renderflow.blender_addon import packages, preferences
from renderflow.blender_addon.render.final import load_pipeline
from renderflow.blender_addon.search_paths import clear_search_paths, set_search_paths
from renderflow.core.common.tiling import get_max_tile_pixels
from renderflow.models.devices import CPU
from tests.helpers.commands import run_python
from tests.helpers.stub_wheels import use_stub_index


def test_uninstalled_module_is_missing():
    assert packages.find_missing_modules(["torch", "no_such_package"]) == ["no_such_package"]


def test_torch_for_other_python_version_is_missing(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    for file_name in ("__init__.py", "_C.cpython-39-x86_64-linux-gnu.so"):
        (tmp_path / "torch" / file_name).touch()
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    assert packages.find_missing_modules(["torch"]) == ["torch"]


def test_installed_packages_shadow_nothing_but_torch(tmp_path, monkeypatch):
    for directory_name in ("blender", "installed"):
        for package_name in ("torch", "shared_package"):
            (tmp_path / directory_name / package_name).mkdir(parents=True)
            (tmp_path / directory_name / package_name / "__init__.py").touch()
    blender_directory, install_directory = str(tmp_path / "blender"), str(tmp_path / "installed")
    monkeypatch.delitem(sys.modules, "torch")
    monkeypatch.setattr(sys, "path", [blender_directory])
    set_search_paths(install_directory, "extra")
    try:
        assert sys.path == [blender_directory, install_directory, "extra"]
        assert find_spec("shared_package").origin.startswith(blender_directory)
        assert find_spec("torch").origin.startswith(install_directory)
    finally:
        clear_search_paths()
    assert sys.path == [blender_directory]
    assert find_spec("torch").origin.startswith(blender_directory)


def test_memory_limit_preference_reduces_tile_size(scene, monkeypatch):
    default_pixel_count = get_max_tile_pixels(CPU, load_pipeline(scene).memory_limit)
    monkeypatch.setattr(preferences, "get_addon_preferences", lambda: SimpleNamespace(memory_limit=0.25))
    assert get_max_tile_pixels(CPU, load_pipeline(scene).memory_limit) == default_pixel_count // 4


# Runs in a new process, with the extension's zip file as its argument.
PREFERENCES_SCRIPT = """
import pathlib, sys, bpy
bpy.ops.extensions.package_install_files(filepath=sys.argv[1], repo="user_default", enable_on_install=True)
package_name = "bl_ext.user_default.renderflow"
preferences, system = bpy.context.preferences.addons[package_name].preferences, bpy.context.preferences.system
system.use_online_access, preferences.with_photos, preferences.build = False, False, "CPU"
assert not bpy.ops.renderflow.install_packages.poll()
system.use_online_access = True
assert bpy.ops.renderflow.install_packages() == bpy.ops.renderflow.free_memory() == {"FINISHED"}
import torch
assert torch.__version__.startswith(("2.8", "2.9")), torch
install_directory = pathlib.Path(torch.__file__).parents[1]
assert install_directory.parent == pathlib.Path(bpy.utils.extension_path_user(package_name))
assert sys.path[-1] == str(install_directory)
assert not sys.modules["addon_utils"]._extensions_warnings_get()
settings, scene = sys.modules[package_name + ".blender_addon.settings"], bpy.context.scene
preferences.device, preferences.model = "CPU", "default-model"
assert settings.get_model_and_device(scene) == ("default-model", "cpu")
scene.renderflow.device, scene.renderflow.model = "CUDA", "scene-model"
assert settings.get_model_and_device(scene) == ("scene-model", "cuda")
preferences.package_folder = "/extra-packages"
assert "/extra-packages" in sys.path
bpy.ops.preferences.addon_disable(module=package_name)
assert not {"/extra-packages", str(install_directory)} & set(sys.path)
"""


def test_preferences_apply_in_installed_extension(tmp_path, monkeypatch):
    zip_path = build_extension(tmp_path)
    use_stub_index(tmp_path / "wheels", monkeypatch)  # after the build, which needs the real package index
    monkeypatch.setenv("BLENDER_USER_RESOURCES", str(tmp_path / "profile"))
    result = run_python("-c", PREFERENCES_SCRIPT, zip_path)
    assert result.returncode == 0, result.stderr
