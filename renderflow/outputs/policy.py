"""Decide whether a job may write its output files, before it starts its work and again as it publishes each one.

An input is never replaced. A file that RenderFlow wrote is replaced by the same command, sources and size. Any other
file is replaced only with `--overwrite`.
"""

import secrets
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import RenderFlowError
from ..file_integrity import is_complete_file
from ..files import replace_files, stage_files, translate_write_errors, verify_staged_file
from .locks import lock_file_names
from .records import FileRecord, Origin, find_record, read_records, read_signature, write_record

DEFAULT_REMEDY = "choose another output path, or pass --overwrite"
JOB_ID_BYTE_COUNT = 16


@dataclass(frozen=True)
class OverwritePolicy:
    """The rules for one job. `claim_outputs` documents the fields."""

    input_ids: frozenset[tuple[int, int] | Path]
    overwrite: bool
    keep_previous_outputs: bool
    job_id: str
    is_legacy_output: Callable[[Path], bool] | None
    is_intact: Callable[[Path], bool]
    remedy: str

    def require_replaceable(self, origins: Mapping[Path, Origin]) -> None:
        """Raise a `RenderFlowError` that names the first of the paths in `origins` that this job must not write."""
        existing_paths = [path for path in origins if path.exists()]
        for path in existing_paths:
            if _get_file_id(path) in self.input_ids:
                raise RenderFlowError(f"cannot overwrite {path}, which is an input: choose another output path")
            if path.is_dir():
                raise RenderFlowError(f"cannot overwrite {path}, which is a directory: choose another output path")
        for path in () if self.overwrite else existing_paths:
            if conflict := self._find_conflict(path, origins[path]):
                raise RenderFlowError(f"refusing to overwrite {path}: {conflict}; {self.remedy}")

    def _find_conflict(self, path: Path, origin: Origin) -> str | None:
        """Return why the existing file at `path` must be kept, or None if an output of `origin` may replace it."""
        if record := find_record(path) or self._find_record_of_damaged_file(path):
            if difference := _describe_difference(record, origin, path.parent):
                return difference
            if record.job_id == self.job_id:
                return None
        elif read_records(path):
            return "it was modified after RenderFlow wrote it"
        elif not (self.is_legacy_output and self.is_legacy_output(path)):
            return "RenderFlow has no record of writing it"
        return "Overwrite is off in the scene's output settings" if self.keep_previous_outputs else None

    def _find_record_of_damaged_file(self, path: Path) -> FileRecord | None:
        """Return the newest record for `path` if the file starts as recorded but is no longer a valid file."""
        records = read_records(path)
        is_damaged = records and records[0].signature.startswith(read_signature(path)) and not self.is_intact(path)
        return records[0] if is_damaged else None


class OutputWriter:
    """Publishes the files that `claim_outputs` has claimed."""

    def __init__(self, origins: Mapping[Path, Origin], policy: OverwritePolicy) -> None:
        self._origins, self._policy = origins, policy

    @contextmanager
    def write(self, path: Path) -> Iterator[Path]:
        """Yield a staging path to write to, and publish it as `path` if the block raises no exception."""
        with self.write_all([path]) as [staging_path]:
            yield staging_path

    @contextmanager
    def write_all(self, paths: Sequence[Path]) -> Iterator[list[Path]]:
        """Like `write`, for `paths` in one directory. None is replaced unless all are complete."""
        with stage_files(paths) as staging_paths:
            yield staging_paths
            self.publish(dict(zip(paths, staging_paths, strict=True)))

    def publish(self, staging_paths: Mapping[Path, Path]) -> None:
        """Verify and record the files that are the values of `staging_paths`, and then rename each to its key.

        A path that could not be claimed in advance is checked only now, with the origin of the first claimed path.
        """
        origins = {path: self._origins.get(path) or next(iter(self._origins.values())) for path in staging_paths}
        for path, staging_path in staging_paths.items():
            verify_staged_file(staging_path, path)
        self._policy.require_replaceable(origins)  # a file may have appeared or changed during the work
        for path, staging_path in staging_paths.items():
            with translate_write_errors(path):
                write_record(path, staging_path, origins[path], self._policy.job_id)
        replace_files(staging_paths)


@contextmanager
def claim_outputs(
    origins: Mapping[Path, Origin],
    *,
    inputs: Iterable[Path] = (),
    overwrite: bool = False,
    keep_previous_outputs: bool = False,
    job_id: str | None = None,
    locked_paths: Iterable[Path] = (),
    is_legacy_output: Callable[[Path], bool] | None = None,
    is_intact: Callable[[Path], bool] = is_complete_file,
    remedy: str = DEFAULT_REMEDY,
) -> Iterator[OutputWriter]:
    """Check and lock the paths in `origins`, create their directories, and yield the writer of those files.

    Args:
        origins: The origin of each file that the job may write.
        inputs: The files that the job reads, besides the sources of `origins`.
        overwrite: Replace any file but an input.
        keep_previous_outputs: Also keep earlier jobs' files of the same origin, as Blender does with Overwrite off.
        job_id: Equal for processes that produce the same files, and may therefore share them. Default: unique.
        locked_paths: Files that the job has already finished, and that no other job may replace while it runs.
        is_legacy_output: Recognizes a file that has no record because RenderFlow 0.1 wrote it, for the same origin.
        is_intact: Returns False for a damaged file. A damaged output is replaced like an unmodified one.
        remedy: The end of the message of a refusal.
    """
    input_paths = {*inputs, *(source for origin in origins.values() for source in origin.sources)}
    input_ids = frozenset(_get_file_id(path) for path in input_paths if path.exists())
    job_id = job_id or secrets.token_hex(JOB_ID_BYTE_COUNT)
    policy = OverwritePolicy(input_ids, overwrite, keep_previous_outputs, job_id, is_legacy_output, is_intact, remedy)
    policy.require_replaceable(origins)
    names_by_directory = defaultdict(list)
    for path in (*origins, *locked_paths):
        names_by_directory[path.parent].append(path.name)
    with ExitStack() as locks:
        for directory, file_names in names_by_directory.items():
            locks.enter_context(lock_file_names(directory, file_names, job_id))
        yield OutputWriter(origins, policy)


def _describe_difference(record: FileRecord, origin: Origin, directory: Path) -> str | None:
    """Describe how the recorded origin of a file in `directory` differs from `origin`, or return None."""
    if record.command != origin.command:
        return f"it was written by `{record.command}`"
    if not record.has_sources(origin.sources, directory):
        return f"it was made from {', '.join(record.sources)}"
    if record.scene_name != origin.scene_name:
        return f"it was rendered from scene {record.scene_name!r}"
    if tuple(record.size) != origin.size:
        return f"it was made at {'x'.join(map(str, record.size))}, not {'x'.join(map(str, origin.size))}"
    return None


def _get_file_id(path: Path) -> tuple[int, int] | Path:
    """Return a key that is equal for all paths of one existing file, through any link or letter case."""
    file_stat = path.stat()
    return (file_stat.st_dev, file_stat.st_ino) if file_stat.st_ino else path.resolve()  # some drives have no inodes
