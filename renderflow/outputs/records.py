"""Record what produced each output file, in the hidden directory `.renderflow` beside it.

A record is JSON, and has the file's SHA-256. It therefore works for every file format, and does not apply to a file
that the user has since edited or replaced.
"""

import hashlib
import json
import os
import shutil
import unicodedata
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ..files import translate_write_errors, write_atomically

FORMAT_VERSION = 1
RECORD_DIRECTORY_NAME = ".renderflow"
RECORD_NAME_LENGTH = 16  # hexadecimal digits
SIGNATURE_SIZE = 8  # bytes


@dataclass(frozen=True)
class Origin:
    """What produces an output file. An output may replace an earlier one of the same origin."""

    command: str
    sources: tuple[Path, ...] = ()  # compared by path, so an edited source is still the same source
    size: tuple[int, ...] = ()  # width and height in pixels, where they apply
    scene_name: str = ""  # within a .blend file


@dataclass(frozen=True)
class FileRecord:
    """One version of an output file. The field names are stored keys."""

    command: str
    sources: list[str]
    relative_sources: list[str]  # from the file's directory; they still match after the whole project has moved
    size: list[int]
    scene_name: str
    job_id: str
    sha256: str
    signature: str  # the file's first bytes in hexadecimal, which a truncated copy still has

    @property
    def origin(self) -> Origin:
        return Origin(self.command, tuple(map(Path, self.sources)), tuple(self.size), self.scene_name)

    def has_sources(self, sources: tuple[Path, ...], directory: Path) -> bool:
        """Return whether this record of a file in `directory` names `sources`, by absolute or by relative paths."""
        return self.sources == _format_sources(sources) or self.relative_sources == _format_sources(sources, directory)


def find_origin(path: Path) -> Origin | None:
    """Return the origin of the file at `path`, or None unless RenderFlow wrote it and it is unmodified."""
    record = find_record(path)
    return record.origin if record else None


def find_record(path: Path) -> FileRecord | None:
    """Return the record that matches the contents of the file at `path`, if there is one."""
    if not (records := read_records(path)) or not path.is_file():
        return None
    digest = _compute_digest(path)
    return next((record for record in records if record.sha256 == digest), None)


def read_records(path: Path) -> list[FileRecord]:
    """Return the records for `path`, newest first. Those that are unreadable or of another version count as missing."""
    try:
        stored = json.loads(_get_record_path(path).read_bytes())
        return (
            [FileRecord(**fields) for fields in stored["files"]] if stored["format_version"] == FORMAT_VERSION else []
        )
    except (OSError, ValueError, KeyError, TypeError):
        return []


def write_record(path: Path, staging_path: Path, origin: Origin, job_id: str) -> None:
    """Record the file at `staging_path`, which is about to replace `path`.

    The record of the current file is kept, because the process may be killed before the rename.
    """
    new_record = FileRecord(
        command=origin.command,
        sources=_format_sources(origin.sources),
        relative_sources=_format_sources(origin.sources, path.parent),
        size=list(origin.size),
        scene_name=origin.scene_name,
        job_id=job_id,
        sha256=_compute_digest(staging_path),
        signature=read_signature(staging_path),
    )
    records = [asdict(record) for record in (new_record, find_record(path)) if record]
    create_record_directory(path.parent)
    with write_atomically(_get_record_path(path)) as record_path:
        record_path.write_text(json.dumps({"format_version": FORMAT_VERSION, "files": records}), encoding="utf-8")


def read_signature(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(SIGNATURE_SIZE).hex()


def create_record_directory(output_directory: Path) -> Path:
    """Create and return the record directory, with the permissions of `output_directory`, which accounts may share."""
    record_directory = output_directory / RECORD_DIRECTORY_NAME
    with translate_write_errors(output_directory):
        output_directory.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            record_directory.mkdir()
            with suppress(OSError):  # some network file systems have no modes
                shutil.copymode(output_directory, record_directory)
    return record_directory


def normalize_name(file_name: str) -> str:
    """Return a key that is equal for the names that Windows or macOS treat as one file."""
    return unicodedata.normalize("NFC", file_name).casefold()


def _get_record_path(path: Path) -> Path:
    """Hash the file's name, so that a record's name is short and matches no pattern such as `*.exr`."""
    name_digest = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:RECORD_NAME_LENGTH]
    return path.parent / RECORD_DIRECTORY_NAME / f"{name_digest}.json"


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _format_sources(sources: tuple[Path, ...], start_directory: Path | None = None) -> list[str]:
    """Return the absolute POSIX paths of `sources`, or their paths relative to `start_directory`."""
    paths = [source.resolve() for source in sources]
    if start_directory:
        with suppress(ValueError):  # on Windows, there is no relative path to another drive
            paths = [Path(os.path.relpath(path, start_directory.resolve())) for path in paths]
    return [path.as_posix() for path in paths]
