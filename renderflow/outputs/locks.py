"""Lock file names in an output directory, so that two running jobs never write the same files.

Each job keeps a lock file open that lists its names. The operating system releases it when the job is killed.
"""

import json
import secrets
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import RenderFlowError
from ..files import MAX_TARGET_NAME_LENGTH, remove_stale_staging_directories, translate_write_errors
from .records import create_record_directory, normalize_name

if sys.platform != "win32":
    import fcntl

LOCK_SUFFIX = ".lock"
RANDOM_BYTE_COUNT = 8  # in a lock file's name


@contextmanager
def lock_file_names(directory: Path, file_names: Collection[str], job_id: str) -> Iterator[None]:
    """Lock `file_names` in `directory`, and raise if a running job with another `job_id` has locked any of them.

    On exit, remove the staging directories that killed processes left for those names.
    """
    lock_path, lock_file = _create_lock_file(directory)
    try:
        with translate_write_errors(directory):
            # Each job writes its list before it reads the others, so of two simultaneous jobs at least one fails.
            lock_file.write(json.dumps({"job_id": job_id, "names": list(file_names)}).encode())
            lock_file.flush()
        locked_names = {normalize_name(name) for other_id, name in _list_other_locks(lock_path) if other_id != job_id}
        if name := next((name for name in file_names if normalize_name(name) in locked_names), None):
            raise RenderFlowError(
                f"another RenderFlow job is writing {directory / name}: wait for it, or choose another output path"
            )
        yield
    finally:
        with suppress(OSError):  # a failed cleanup must not hide the job's own error
            _remove_staging_directories(lock_path, file_names)
        with suppress(OSError):
            lock_file.close()
        with suppress(OSError):
            lock_path.unlink(missing_ok=True)
            lock_path.parent.rmdir()  # fails if it has records, or the lock of another job


def _create_lock_file(directory: Path) -> tuple[Path, BinaryIO]:
    """Create an empty lock file in the record directory of `directory`, and lock it."""
    while True:
        lock_path = create_record_directory(directory) / f"{secrets.token_hex(RANDOM_BYTE_COUNT)}{LOCK_SUFFIX}"
        with translate_write_errors(directory):
            try:
                lock_file = lock_path.open("xb")
            except FileNotFoundError:
                if lock_path.parent.is_symlink() or lock_path.parent.exists():
                    raise
                continue  # another job has just removed the empty record directory
        if sys.platform != "win32":
            with suppress(
                OSError
            ):  # without locks on this file system, each file is still checked when it is published
                fcntl.flock(lock_file, fcntl.LOCK_EX)
        return lock_path, lock_file


def _list_other_locks(job_lock_path: Path) -> Iterator[tuple[str, str]]:
    """Yield the job ID and each file name of the other running jobs, and remove the lock files of killed jobs."""
    for lock_path in job_lock_path.parent.glob(f"*{LOCK_SUFFIX}"):
        if lock_path == job_lock_path:
            continue
        with suppress(OSError, ValueError):  # its job has just finished, or has not written its list yet
            lock = json.loads(lock_path.read_bytes())
            if not _remove_if_released(lock_path):
                yield from ((lock["job_id"], name) for name in lock["names"])


def _remove_if_released(lock_path: Path) -> bool:
    """Remove the lock file and return True, unless its job is still running."""
    try:
        if sys.platform != "win32":
            with lock_path.open("rb") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        lock_path.unlink()  # Windows denies this while the file is open
    except BlockingIOError:
        return False
    except PermissionError:
        return sys.platform != "win32"
    return True


def _remove_staging_directories(job_lock_path: Path, file_names: Collection[str]) -> None:
    """Remove the staging directories for `file_names`, except those that another running process may be using."""
    target_names = {name[:MAX_TARGET_NAME_LENGTH] for name in file_names}
    target_names -= {name[:MAX_TARGET_NAME_LENGTH] for _, name in _list_other_locks(job_lock_path)}
    remove_stale_staging_directories(job_lock_path.parent.parent, target_names.__contains__)
