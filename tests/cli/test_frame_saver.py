"""An EXR frame is finished on a thread while the next frame renders."""

import threading

import OpenEXR
import pytest

from renderflow.capture.blend_files import render_still, set_output_format, set_resolution
from renderflow.cli.render import frame_saver
from renderflow.errors import RenderFlowError
from renderflow.exporters.exr import compress_file, read_header
from renderflow.outputs.policy import claim_outputs
from renderflow.outputs.records import Origin

TIMEOUT = 60  # seconds


@pytest.fixture
def writer(scene, tmp_path):
    """The writer of 0001.exr in `tmp_path`, with a frame of `scene` in Render Result."""
    set_resolution(scene, 8, 8)
    scene.render.engine, scene.cycles.use_denoising = "CYCLES", False
    render_still(scene, 1)
    set_output_format(scene, "exr")
    with claim_outputs({tmp_path / "0001.exr": Origin("render", (), (8, 8))}) as output_writer:
        yield output_writer


def test_frame_is_published_and_reported_after_save_frame_returns(scene, writer, tmp_path, monkeypatch):
    path, has_returned, reports = tmp_path / "0001.exr", threading.Event(), []
    monkeypatch.setattr(frame_saver, "compress_file", lambda path: has_returned.wait(TIMEOUT) and compress_file(path))
    with frame_saver.FrameSaver(writer) as saver:
        saver.save_frame(scene, path, lambda: reports.append(path.exists()), can_overlap=True)
        assert not path.exists()
        has_returned.set()
    assert reports == [True]
    assert read_header(path)["compression"] == OpenEXR.ZIP_COMPRESSION


def test_error_on_the_thread_is_raised_and_publishes_nothing(scene, writer, tmp_path, monkeypatch):
    def fail_to_write(path):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(frame_saver, "compress_file", fail_to_write)
    with pytest.raises(RenderFlowError, match="No space left"), frame_saver.FrameSaver(writer) as saver:
        saver.save_frame(scene, tmp_path / "0001.exr", pytest.fail, can_overlap=True)
    assert not list(tmp_path.rglob("*.exr"))
