"""The overwrite policy, its records and its locks. These tests need neither torch nor bpy."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from PIL import Image

from renderflow.errors import RenderFlowError
from renderflow.outputs.policy import claim_outputs
from renderflow.outputs.records import RECORD_DIRECTORY_NAME, Origin, find_origin


@pytest.fixture
def origin(tmp_path):
    source_path = tmp_path / "project" / "scène.blend"
    source_path.parent.mkdir()
    source_path.write_text("scene")
    return Origin("render", (source_path,), (4, 2), "Scene")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "project" / "out" / "0001.png"


def save_image(path, color):
    path.parent.mkdir(exist_ok=True)
    Image.new("L", (4, 2), color).save(path)


def write_output(path, origin, color, **policy_options):
    with claim_outputs({path: origin}, **policy_options) as writer, writer.write(path) as staging_path:
        save_image(staging_path, color)
    with Image.open(path) as image:
        assert image.getpixel((0, 0)) == color


def assert_refused(path, origin, expected_message, **policy_options):
    expected_contents = path.read_bytes()
    with pytest.raises(RenderFlowError, match=expected_message), claim_outputs({path: origin}, **policy_options):
        pytest.fail("the job started")
    assert path.read_bytes() == expected_contents


def test_same_origin_replaces_output_after_source_is_edited(path, origin):
    write_output(path, origin, 1)
    origin.sources[0].write_text("edited scene")
    write_output(path, origin, 2)
    assert find_origin(path) == origin


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"command": "shade"}, "written by `render`"),
        ({"sources": (Path("other/scène.blend"),)}, "made from .*scène.blend"),
        ({"size": (2, 1)}, "made at 4x2, not 2x1"),
        ({"scene_name": "Other"}, "scene 'Scene'"),
    ],
)
def test_other_origin_requires_overwrite(path, origin, changes, expected_message):
    write_output(path, origin, 1)
    assert_refused(path, replace(origin, **changes), expected_message + ".*--overwrite")
    write_output(path, replace(origin, **changes), 2, overwrite=True)


def test_foreign_file_requires_overwrite(path, origin):
    save_image(path, 9)
    assert_refused(path, origin, "no record")
    assert os.listdir(path.parent) == [path.name]
    write_output(path, origin, 1, overwrite=True)


@pytest.mark.parametrize("edit_file", [lambda path: save_image(path, 9), lambda path: path.write_text("notes")])
def test_edited_output_is_kept(path, origin, edit_file):
    write_output(path, origin, 1)
    edit_file(path)
    assert find_origin(path) is None
    assert_refused(path, origin, "modified after", is_legacy_output=lambda path: True)


@pytest.mark.parametrize("byte_count", [0, 3, 40])
def test_truncated_output_is_replaced(path, origin, byte_count):
    write_output(path, origin, 1)
    os.truncate(path, byte_count)
    write_output(path, origin, 2)


def test_input_is_kept_even_with_overwrite(path, origin, tmp_path):
    write_output(path, origin, 1)
    os.link(path, tmp_path / "texture.png")
    assert_refused(path, origin, "is an input", inputs=[tmp_path / "texture.png"], overwrite=True)
    assert_refused(origin.sources[0], origin, "is an input", overwrite=True)


def test_keep_previous_outputs_admits_only_same_job(path, origin):
    write_output(path, origin, 1, job_id="first")
    assert_refused(path, origin, "Overwrite is off", job_id="second", keep_previous_outputs=True)
    write_output(path, origin, 1, job_id="first", keep_previous_outputs=True)


def test_output_is_recognized_after_it_or_its_project_has_moved(path, origin, tmp_path):
    write_output(path, origin, 1)
    write_output(shutil.copytree(path.parent, tmp_path / "copy") / path.name, origin, 2)
    project = (tmp_path / "project").rename(tmp_path / "renamed")
    write_output(project / "out" / path.name, replace(origin, sources=(project / "scène.blend",)), 3)


def test_file_that_appears_during_work_is_kept(path, origin):
    with claim_outputs({path: origin}) as writer:
        path.write_text("notes")
        with pytest.raises(RenderFlowError, match="no record"), writer.write(path) as staging_path:
            save_image(staging_path, 1)
    assert path.read_text() == "notes"


def test_running_job_shares_its_files_only_with_same_job_id(path, origin):
    with claim_outputs({path: origin}, job_id="first"):
        for same_path in (path, path.with_name("0001.PNG")):
            with pytest.raises(RenderFlowError, match="another RenderFlow job"):
                write_output(same_path, origin, 2, job_id="second", overwrite=True)
        write_output(path.with_name("0002.png"), origin, 2, job_id="second")
        write_output(path, origin, 1, job_id="first")
    write_output(path, origin, 2, job_id="second")


def test_staging_directory_of_running_task_is_kept(path, origin):
    with claim_outputs({path: origin}, job_id="farm") as writer, writer.write(path) as staging_path:
        write_output(path, origin, 1, job_id="farm")
        save_image(staging_path, 1)


def test_lock_and_staging_directory_of_killed_job_are_removed(path, origin, tmp_path):
    with claim_outputs({path: origin}) as writer, writer.write(path) as staging_path:
        save_image(staging_path, 1)
        directory = shutil.copytree(path.parent, tmp_path / "killed")  # a copy of a lock file is not locked
    write_output(directory / path.name, origin, 2)
    assert sorted(os.listdir(directory)) == [RECORD_DIRECTORY_NAME, path.name]
    assert not list(directory.rglob("*.lock"))


@pytest.mark.skipif(sys.platform == "win32", reason="the other tests run the real rule")
def test_lock_relies_on_open_files_on_windows(path, origin, monkeypatch):
    """Windows has no `flock`, and denies the deletion of an open file."""
    open_files, open_path, unlink = {}, Path.open, Path.unlink

    def record_open(self, mode="r", *arguments, **options):
        file = open_path(self, mode, *arguments, **options)
        open_files.setdefault(self, file)
        return file

    def unlink_unless_open(self, missing_ok=False):
        if self in open_files and not open_files[self].closed:
            raise PermissionError("the file is being used by another process")
        unlink(self, missing_ok)

    monkeypatch.setattr("renderflow.outputs.locks.sys", type("sys", (), {"platform": "win32"}))
    monkeypatch.delattr("renderflow.outputs.locks.fcntl")
    monkeypatch.setattr(Path, "open", record_open)
    monkeypatch.setattr(Path, "unlink", unlink_unless_open)
    with claim_outputs({path: origin}), pytest.raises(RenderFlowError, match="another RenderFlow job"):
        write_output(path, origin, 1)
    write_output(path, origin, 1)
    assert not list(path.parent.rglob("*.lock"))


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions")
def test_record_directory_is_as_writable_as_shared_output_directory(path, origin):
    path.parent.mkdir()
    path.parent.chmod(0o777)
    write_output(path, origin, 1)
    assert (path.parent / RECORD_DIRECTORY_NAME).stat().st_mode & 0o777 == 0o777
