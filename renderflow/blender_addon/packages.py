"""Detect and install, with pip, the large packages that the extension does not bundle. This module never uses bpy."""

import os
import re
import secrets
import shutil
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import invalidate_caches, metadata
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path
from threading import Event, Thread
from typing import Any

import numpy as np

from ..errors import RenderFlowError
from .legacy_packages import list_distribution_names, plan_migration, remove_empty_directories
from .torch_builds import parse_version

RENDER_MODULES = ("torch", "einops", "safetensors", "OpenEXR")
# Module name -> pip requirement.
PHOTO_REQUIREMENTS = {
    "huggingface_hub": "huggingface-hub>=0.30",
    "imagecodecs": "imagecodecs>=2024.12.30",
    "PIL": "pillow>=11.3",
    "pillow_heif": "pillow-heif>=1.0",
    "tifffile": "tifffile>=2025.5.10",
    "tokenizers": "tokenizers>=0.20,<1",
    "trimesh": "trimesh>=5.3",
}
EXCLUDED_ENTRY_PREFIXES = ("numpy", "bin", "__pycache__")  # in pip's target directory
CANCEL_POLL_INTERVAL = 0.1  # seconds
MAX_LOG_LINES = 20
MAX_ERROR_LENGTH = 200  # characters
FIRST_RAW_PROGRESS_PIP = (24, 1)
PROGRESS_PATTERN = re.compile(r"Progress (\d+) of (\d+)")  # bytes
BYTES_PER_MEGABYTE = 10**6

Move = tuple[Path, Path]  # the source and the destination


@dataclass(frozen=True)
class InstallDirectories:
    """The directories of an installation.

    Windows limits a path to 259 characters by default, of which torch's files take up to 126, and pip's temporary
    directories another 31. So pip works in `staging_parent`, which is shorter than `target` and on its file system.
    """

    target: Path
    staging_parent: Path
    legacy: Path  # where RenderFlow 0.1.0 installed


def find_missing_modules(module_names: Iterable[str]) -> list[str]:
    """Return the modules that are not installed, without importing any. A torch for another Python is missing too."""
    return [name for name in module_names if not _is_installed(name)]


def list_photo_distributions() -> list[str]:
    """Return the distribution names in `PHOTO_REQUIREMENTS`."""
    return [re.split("[<=>]", requirement)[0] for requirement in PHOTO_REQUIREMENTS.values()]


def _is_installed(module_name: str) -> bool:
    spec = find_spec(module_name)
    if spec and module_name == "torch":  # its native extension must match this interpreter's ABI
        return bool(spec.origin and Path(spec.origin).with_name(f"_C{EXTENSION_SUFFIXES[0]}").exists())
    return spec is not None


def install_packages(
    argument_lists: Sequence[Sequence[str]],
    directories: InstallDirectories,
    on_output: Callable[[str], None],
    cancel_event: Event,
) -> None:
    """Run `pip install` with each of `argument_lists`, and pass each line of its output to `on_output`.

    The installed packages change only after every call has succeeded. Those of RenderFlow 0.1.0 then move to the
    target directory, unless they are superseded.
    """
    with _create_work_directory(directories.staging_parent) as work_directory:
        # pip must resolve against Blender's version of numpy. The copy of numpy that pip installs is discarded.
        constraints_path = work_directory / "constraints.txt"
        constraints_path.write_text(f"numpy=={np.__version__}\n")
        merged_directory = work_directory / "new"
        merged_directory.mkdir()
        # Each call has its own target, because pip would skip the packages of an earlier one, but not their metadata.
        for index, arguments in enumerate(argument_lists):
            pip_directory = work_directory / f"pip{index}"
            options = [f"--target={pip_directory}", f"--constraint={constraints_path}"]
            _run_pip([*arguments, *options], work_directory, on_output, cancel_event)
            _apply_moves(_plan_replacement(pip_directory, merged_directory, work_directory / f"old{index}"))
        moves = _plan_replacement(merged_directory, directories.target, work_directory / "old")
        installed_names = list_distribution_names(merged_directory) | list_distribution_names(directories.target)
        needed_files, obsolete_files = plan_migration(directories.legacy, installed_names)
        moves += [(directories.legacy / path, directories.target / path) for path in needed_files]
        moves += [(directories.legacy / path, work_directory / "legacy" / path) for path in obsolete_files]
        _apply_moves(moves)
        remove_empty_directories(directories.legacy, needed_files | obsolete_files)
    invalidate_caches()


@contextmanager
def _create_work_directory(parent_directory: Path) -> Iterator[Path]:
    """Yield a temporary directory with a shorter name than `files.create_staging_directory` gives."""
    directory = parent_directory / f".rf{secrets.token_hex(2)}"
    directory.mkdir(parents=True)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _run_pip(
    arguments: list[str], temporary_directory: Path, on_output: Callable[[str], None], cancel_event: Event
) -> None:
    """Run `pip install` in a subprocess. Raise `RenderFlowError` if it fails or `cancel_event` is set."""
    command = [sys.executable, "-u", "-m", "pip", "install", "--only-binary=:all:", "--no-input", "--no-user"]
    command += ["--disable-pip-version-check", "--no-warn-conflicts", "--no-cache-dir", *arguments]
    if any(parse_version(pip.version) >= FIRST_RAW_PROGRESS_PIP for pip in metadata.distributions(name="pip")):
        command.append("--progress-bar=raw")  # the default bar prints nothing to a pipe until the download ends
    # A killed pip leaves gigabytes in its temporary directory.
    environment = os.environ | {"TMPDIR": str(temporary_directory), "PYTHONIOENCODING": "utf-8"}
    log_tail: deque[str] = deque(maxlen=MAX_LOG_LINES)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment, encoding="utf-8", errors="replace"
    ) as process:

        def read_output() -> None:
            for line in filter(None, map(str.strip, process.stdout or ())):
                if progress := PROGRESS_PATTERN.fullmatch(line):
                    received, total = (int(count) // BYTES_PER_MEGABYTE for count in progress.groups())
                    on_output(f"{received} of {total} MB: {log_tail[-1]}")
                else:
                    log_tail.append(line)
                    on_output(line)

        reader_thread = Thread(target=read_output)
        reader_thread.start()
        wait_for_process(process, cancel_event)
        reader_thread.join()
    if cancel_event.is_set():
        raise RenderFlowError("Installation canceled; no packages were changed")
    if process.returncode:
        # On Windows, a hint about long paths may follow the error.
        error_lines = [line for line in log_tail if line.startswith(("ERROR", "HINT"))]
        cause = error_lines[-1] if error_lines else " ".join(log_tail)[-MAX_ERROR_LENGTH:]
        raise RenderFlowError(f"pip failed, and no packages were changed: {cause}")


def wait_for_process(process: subprocess.Popen[Any], cancel_event: Event) -> None:
    """Block until `process` has exited. Kill it if `cancel_event` is set."""
    while process.poll() is None:
        if cancel_event.wait(CANCEL_POLL_INTERVAL):
            process.kill()


def _plan_replacement(source_directory: Path, target_directory: Path, backup_directory: Path) -> list[Move]:
    """Return the moves that put the packages of `source_directory` into `target_directory`.

    The entries that they replace, and the .dist-info directories of replaced versions, move to `backup_directory`.
    """
    entries = [path for path in source_directory.glob("*") if not path.name.startswith(EXCLUDED_ENTRY_PREFIXES)]
    distribution_names = [entry.name.partition("-")[0] for entry in entries if entry.suffix == ".dist-info"]
    stale_paths = {path for name in distribution_names for path in target_directory.glob(f"{name}-*.dist-info")}
    stale_paths |= {target_directory / entry.name for entry in entries if (target_directory / entry.name).exists()}
    moves = [(path, backup_directory / path.name) for path in stale_paths]
    return moves + [(entry, target_directory / entry.name) for entry in entries]


def _apply_moves(moves: Iterable[Move]) -> None:
    """Apply `moves` in order, and roll back all of them if one fails."""
    with ExitStack() as rollback:
        for source, destination in moves:
            try:
                for directory in [parent for parent in reversed(destination.parents) if not parent.exists()]:
                    directory.mkdir()
                    rollback.callback(directory.rmdir)  # an empty directory would import as a namespace package
                _move(source, destination)
            except OSError as error:
                raise RenderFlowError(
                    f"cannot replace {source.name}: restart Blender, and install before using RenderFlow"
                ) from error
            rollback.callback(_move, destination, source)
        rollback.pop_all()


def _move(source: Path, destination: Path) -> None:
    """Move a file, also to another file system, or rename a directory. Copying a locked one would delete part of it."""
    if source.is_dir():
        source.rename(destination)
    else:
        shutil.move(source, destination)
