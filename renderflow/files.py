"""Atomic writes: a file or directory is written in a staging directory, verified, and renamed to its final path."""

import os
import secrets
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import RenderFlowError
from .file_integrity import is_complete_file

STAGING_PREFIX = ".partial-"
MAX_TARGET_NAME_LENGTH = 40  # characters; keeps a staging directory's name within the file system's limit
RANDOM_BYTE_COUNT = 4  # in a staging directory's name
RENAME_RETRY_DELAYS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)  # seconds
INCOMPLETE_FILE_REASON = "the written file is incomplete; the disk may be full"


class WriteError(RenderFlowError):
    """A file could not be written, and the previous file at its path is unchanged."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(path, reason)  # a worker process passes `args` to its parent
        self.path, self.reason = path, reason

    def __str__(self) -> str:
        return f"cannot write to {self.path}: {self.reason}"


@contextmanager
def translate_write_errors(path: Path, *other_paths: Path) -> Iterator[None]:
    """Convert an `OSError` to a `WriteError` for `path`, and replace a staging path in one with its final path."""
    try:
        yield
    except OSError as error:
        raise WriteError(path, error.strerror or str(error)) from error
    except WriteError as error:
        if not any(part.startswith(STAGING_PREFIX) for part in error.path.parts):
            raise
        final_path = next((other_path for other_path in other_paths if other_path.name == error.path.name), path)
        raise WriteError(final_path, error.reason) from error


@contextmanager
def create_staging_directory(parent_directory: Path, target_name: str = "") -> Iterator[Path]:
    """Yield a temporary directory `.partial-TARGET_NAME-RANDOM` in `parent_directory`, which is created if missing.

    `tempfile` is unsuitable: on Windows, its directories admit only their owner, and so do the files moved out of them.
    """
    staging_directory = parent_directory / f"{STAGING_PREFIX}{target_name}-{secrets.token_hex(RANDOM_BYTE_COUNT)}"
    with translate_write_errors(parent_directory):
        staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def require_writable(directory: Path) -> None:
    """Create `directory` if it is missing, and raise unless it is writable. Call this before an expensive job."""
    with create_staging_directory(directory):
        pass


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path for a file or a directory. If the block succeeds, verify it and rename it to `path`."""
    with write_all_atomically([path]) as [staging_path]:
        yield staging_path


@contextmanager
def write_all_atomically(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Like `write_atomically`, for `paths` in one directory. None is replaced unless all are complete."""
    with stage_files(paths) as staging_paths:
        yield staging_paths
        for staging_path, path in zip(staging_paths, paths, strict=True):
            verify_staged_file(staging_path, path)
        replace_files(dict(zip(paths, staging_paths, strict=True)))


@contextmanager
def stage_files(paths: Sequence[Path]) -> Iterator[list[Path]]:
    """Yield a temporary path with the same name for each of `paths`, which must be in one directory."""
    first_path = paths[0]
    with (
        create_staging_directory(first_path.parent, first_path.name[:MAX_TARGET_NAME_LENGTH]) as staging_directory,
        translate_write_errors(*paths),
    ):
        yield [staging_directory / path.name for path in paths]


def verify_staged_file(staging_path: Path, path: Path) -> None:
    """Flush `staging_path` to disk, and raise a `WriteError` for `path` unless it is complete.

    A network file system or a quota may report a failed write only at the flush. A directory is not checked.
    """
    if staging_path.is_dir():
        return
    with translate_write_errors(path):
        with staging_path.open("rb+") as file:
            os.fsync(file.fileno())
        if not is_complete_file(staging_path):
            raise WriteError(path, INCOMPLETE_FILE_REASON)


def replace_files(staging_paths: Mapping[Path, Path]) -> None:
    """Rename each value of `staging_paths` to its key. If one rename fails, undo the earlier ones.

    A previous file is kept as a hard link, so it cannot be restored on a file system that has none.
    """
    with ExitStack() as rollback:
        for path, staging_path in staging_paths.items():
            backup_path = staging_path.with_name(f".previous-{secrets.token_hex(RANDOM_BYTE_COUNT)}")
            is_new = not path.exists()
            if not is_new and len(staging_paths) > 1:
                with suppress(OSError):
                    os.link(path, backup_path)
            replace_file(staging_path, path)
            if is_new:
                rollback.callback(replace_file, path, staging_path)
            elif backup_path.exists():
                rollback.callback(replace_file, backup_path, path)
        rollback.pop_all()


def replace_file(source_path: Path, target_path: Path) -> None:
    """Rename `source_path` to `target_path`, and retry for a few seconds while permission is denied.

    Windows denies it while a viewer, a virus scanner or another worker has either file open.
    """
    with translate_write_errors(target_path):
        for delay in RENAME_RETRY_DELAYS:
            try:
                os.replace(source_path, target_path)
                return
            except PermissionError:
                time.sleep(delay)
        os.replace(source_path, target_path)


def remove_stale_staging_directories(parent_directory: Path, is_stale: Callable[[str], bool]) -> None:
    """Remove the staging directories that killed processes left in `parent_directory`.

    `is_stale` selects them by target name, because the others may belong to running processes.
    """
    for staging_directory in parent_directory.glob(f"{STAGING_PREFIX}*"):
        target_name = staging_directory.name.removeprefix(STAGING_PREFIX).rpartition("-")[0]
        if is_stale(target_name):
            shutil.rmtree(staging_directory, ignore_errors=True)
