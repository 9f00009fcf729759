"""Atomic writes."""

import errno
import os
import time

import pytest

from renderflow.files import WriteError, require_writable, write_all_atomically, write_atomically


def test_interrupted_write_keeps_previous_contents(tmp_path):
    path = tmp_path / "frame"
    path.write_text("previous")

    def write_then_interrupt():
        with write_atomically(path) as staging_path:
            staging_path.write_text("partial")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_then_interrupt()
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["previous"]


def write_files(contents_by_path):
    with write_all_atomically(list(contents_by_path)) as staging_paths:
        for staging_path, contents in zip(staging_paths, contents_by_path.values(), strict=True):
            with write_atomically(staging_path) as nested_path:
                nested_path.write_bytes(contents)


def test_one_incomplete_file_keeps_all_previous_files(tmp_path):
    write_files({tmp_path / "a.txt": b"previous"})
    with pytest.raises(WriteError, match="incomplete") as raised:
        write_files({tmp_path / "a.txt": b"new", tmp_path / "b.png": b"\x89PNG"})
    assert raised.value.path == tmp_path / "b.png"
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["previous"]


def test_error_that_is_reported_at_flush_fails_write(tmp_path, monkeypatch):
    def exceed_quota(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", exceed_quota)
    with pytest.raises(WriteError, match=r"a\.txt: No space left on device"):
        write_files({tmp_path / "a.txt": b"new"})
    assert not list(tmp_path.iterdir())


def test_staging_directory_inherits_permissions(tmp_path, monkeypatch):
    """On Windows, mode 0o700 gives a directory an owner-only ACL, which its files keep when they are renamed."""
    modes, make_directory = [], os.mkdir
    monkeypatch.setattr(os, "mkdir", lambda path, mode=0o777: (modes.append(mode), make_directory(path, mode)))
    write_files({tmp_path / "a.txt": b"new"})
    assert set(modes) == {0o777}


def test_unwritable_directory_fails_at_first_attempt(tmp_path, monkeypatch):
    """On Windows, `tempfile` takes a `PermissionError` for a name collision, and retries billions of times."""
    attempted_paths = []

    def deny_access(path, mode=0o777):
        attempted_paths.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(os, "mkdir", deny_access)
    with pytest.raises(WriteError, match="Access is denied"):
        require_writable(tmp_path)
    assert len(attempted_paths) == 1


@pytest.mark.parametrize(("open_seconds", "expected_contents"), [(1.5, ["new"] * 3), (60, ["previous"] * 2)])
def test_rename_waits_for_reader_to_close_target(tmp_path, monkeypatch, open_seconds, expected_contents):
    """On Windows, `os.replace` raises `PermissionError` while another process has the target open."""
    path, delays, replace = tmp_path / "open.txt", [], os.replace
    write_files(dict.fromkeys((tmp_path / "closed.txt", path), b"previous"))
    new_contents = dict.fromkeys((tmp_path / "closed.txt", tmp_path / "added.txt", path), b"new")

    def replace_unless_open(source_path, target_path):
        if target_path == path and sum(delays) < open_seconds:
            raise PermissionError(errno.EACCES, "Access is denied")
        replace(source_path, target_path)

    monkeypatch.setattr(os, "replace", replace_unless_open)
    monkeypatch.setattr(time, "sleep", delays.append)
    if "new" in expected_contents:
        write_files(new_contents)
    else:
        with pytest.raises(WriteError, match="Access is denied"):
            write_files(new_contents)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == expected_contents
