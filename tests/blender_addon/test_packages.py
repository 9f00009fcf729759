"""Package installation. It runs the real pip, against stub wheels."""

import shutil
import subprocess
import sys
from pathlib import Path, PureWindowsPath
from threading import Event

import pytest

from renderflow.blender_addon import packages
from renderflow.blender_addon.legacy_packages import list_distribution_names, plan_migration
from renderflow.errors import RenderFlowError
from tests.helpers.commands import list_file_names
from tests.helpers.stub_wheels import use_stub_index, write_wheel

WINDOWS_MAX_PATH_LENGTH = 259
LONGEST_TORCH_PATH_LENGTH = 126
WINDOWS_PROFILE = PureWindowsPath("C:/Users", "n" * 20, "AppData/Roaming/Blender Foundation/Blender/5.3")


@pytest.fixture
def wheel_directory(tmp_path, monkeypatch):
    use_stub_index(tmp_path / "wheels", monkeypatch)
    return tmp_path / "wheels"


@pytest.fixture
def directories(tmp_path):
    """The layout of a Blender profile."""
    extensions_directory = tmp_path / "profile é" / "extensions"
    target_directory = extensions_directory / ".user" / "user_default" / "renderflow" / "py313"
    return packages.InstallDirectories(target_directory, extensions_directory, tmp_path / "profile é" / "modules")


def install(directories, *argument_lists):
    packages.install_packages(argument_lists, directories, print, Event())


def run_pip(target_directory, *requirements):
    command = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={target_directory}", *requirements]
    subprocess.run(command, check=True)


def test_install_upgrades_packages_without_installing_numpy(wheel_directory, directories):
    install(directories, ["torch"])
    (directories.target / "user_module.py").touch()
    write_wheel(wheel_directory, "torch", "2.10.0", "numpy")
    write_wheel(wheel_directory, "torch", "2.11.0", "numpy>=9")  # conflicts with the running numpy
    install(directories, ["torch"])
    assert list_file_names(directories.target) == ["torch", "torch-2.10.0.dist-info", "user_module.py"]
    assert list_file_names(directories.staging_parent) == [".user"]


def test_code_and_metadata_agree_after_two_pip_calls(wheel_directory, directories):
    for version in ("1.0", "2.0"):
        write_wheel(wheel_directory, "shared", version)
    install(directories, ["shared==1.0"], ["shared==2.0"])
    assert list_file_names(directories.target) == ["shared", "shared-2.0.dist-info"]
    assert "2.0" in (directories.target / "shared" / "__init__.py").read_text()


@pytest.mark.usefixtures("wheel_directory")
@pytest.mark.parametrize(("cancel", "message"), [(False, "No matching distribution"), (True, "canceled")])
def test_aborted_install_leaves_target_unchanged(directories, cancel, message):
    (directories.target / "torch").mkdir(parents=True)
    cancel_event = Event()
    on_output = (lambda _: cancel_event.set()) if cancel else print
    with pytest.raises(RenderFlowError, match=message):
        packages.install_packages([["torch"], ["no_such_package"]], directories, on_output, cancel_event)
    assert [path.name for path in directories.target.rglob("*")] == ["torch"]
    assert list_file_names(directories.staging_parent) == [".user"]


def test_paths_fit_the_windows_limit_with_the_longest_user_name(wheel_directory, directories, monkeypatch):
    pip_directories, run_pip_call = [], packages._run_pip

    def record_directories(arguments, temporary_directory, *callbacks):
        [target] = [argument.removeprefix("--target=") for argument in arguments if argument.startswith("--target=")]
        pip_directories.extend([Path(target), temporary_directory / "pip-target-12345678" / "lib" / "python"])
        run_pip_call(arguments, temporary_directory, *callbacks)

    monkeypatch.setattr(packages, "_run_pip", record_directories)
    install(directories, ["torch"])
    for directory in (*pip_directories, directories.target):
        path = WINDOWS_PROFILE / directory.relative_to(directories.staging_parent.parent)
        assert len(str(path / ("x" * LONGEST_TORCH_PATH_LENGTH))) <= WINDOWS_MAX_PATH_LENGTH


@pytest.fixture
def legacy_torch(wheel_directory, directories):
    """torch in the modules directory as a plain `pip install --target` leaves it, with a module of the user."""
    for name in ("cuda_runtime", "sympy", "shared"):
        write_wheel(wheel_directory, name, "1.0")
    write_wheel(wheel_directory, "torch", "2.10.0", "cuda-runtime", "sympy", "shared", script_name="torchrun")
    write_wheel(wheel_directory, "user_package", "1.0", "shared")
    run_pip(directories.legacy, "torch", "user_package")
    (directories.legacy / "user_module.py").touch()


@pytest.mark.usefixtures("legacy_torch")
def test_torch_that_the_user_installed_is_not_migrated(directories):
    assert plan_migration(directories.legacy, {"torch"}) == (set(), set())


@pytest.mark.usefixtures("legacy_torch")
@pytest.mark.parametrize("replaces_torch", [False, True])
def test_legacy_packages_are_moved_or_replaced(wheel_directory, directories, replaces_torch):
    shutil.rmtree(directories.legacy / "bin")  # as version 0.1.0 did
    (directories.legacy / "sympy" / "user_notes.txt").touch()
    write_wheel(wheel_directory, "torch", "2.12.0", "sympy")
    install(directories, *([["torch"]] if replaces_torch else []))
    user_names = ["shared", "shared-1.0.dist-info", "sympy", "user_module.py", "user_package"]
    assert list_file_names(directories.legacy) == [*user_names, "user_package-1.0.dist-info"]
    assert list_file_names(directories.legacy / "sympy") == ["user_notes.txt"]
    expected_names = {"torch", "sympy"} if replaces_torch else {"torch", "sympy", "cuda_runtime"}
    assert list_distribution_names(directories.target) == expected_names
    assert ("2.12.0" if replaces_torch else "2.10.0") in (directories.target / "torch" / "__init__.py").read_text()


@pytest.mark.usefixtures("legacy_torch")
def test_locked_file_rolls_back_the_migration(directories, monkeypatch):
    shutil.rmtree(directories.legacy / "bin")
    expected_paths, move = set(directories.legacy.rglob("*")), shutil.move

    def move_unless_locked(source, destination):
        if source == directories.legacy / "torch" / "__init__.py":
            raise PermissionError
        move(source, destination)

    monkeypatch.setattr(shutil, "move", move_unless_locked)
    with pytest.raises(RenderFlowError, match="restart Blender"):
        install(directories)
    assert set(directories.legacy.rglob("*")) == expected_paths
    assert not directories.target.exists()
