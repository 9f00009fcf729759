"""Distributed rendering: independent processes, and a Dask cluster on the loopback interface."""

import json
import os
import signal
import subprocess
from typing import NamedTuple

import pytest

from renderflow.cli.commands import build_parser
from renderflow.cli.render.farm_tasks import BOOLEAN_FLAGS, VALUE_FLAGS, build_forwarded_flags
from tests.helpers.commands import TIMEOUT_SECONDS, list_file_names, run_cli, start_module, wait_until
from tests.helpers.frame_comparison import assert_frames_match

LOOPBACK_FLAGS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
WORKER_COUNT = 2


class Cluster(NamedTuple):
    scheduler_address: str
    workers: list[subprocess.Popen]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A Dask scheduler and its workers, each in a new process group. One test kills a worker; the others need one."""
    processes, directory = [], tmp_path_factory.mktemp("cluster")

    def start_dask(*arguments):
        popen_options = {"start_new_session": True, "cwd": directory, "stderr": subprocess.DEVNULL}
        processes.append(start_module("dask", *arguments, *LOOPBACK_FLAGS, **popen_options))
        return processes[-1]

    scheduler_file = directory / "scheduler.json"
    try:
        start_dask("scheduler", "--port", 0, "--scheduler-file", scheduler_file)
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().rstrip().endswith("}"))
        address = json.loads(scheduler_file.read_text())["address"]
        workers = [start_dask("worker", address, "--nthreads", 1, "--no-nanny") for _ in range(WORKER_COUNT)]
        yield Cluster(address, workers)
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def parse_render_options(*flags):
    return build_parser().parse_args(["render", "scene.blend", "-o", "out", *flags])


def test_every_render_option_is_forwarded_or_handled_by_client():
    task_options = {"command", "scene", "output", "format", "frames"}
    client_options = {"scheduler", "task_frames", "json", "cycles", "view_lut"}
    assert set(vars(parse_render_options())) == {*VALUE_FLAGS, *BOOLEAN_FLAGS, *task_options, *client_options}


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--still --save-passes --guide-pass --run-scripts --denoiser --overwrite --ignore-scene-errors",
        "--no-denoiser --size=48x32 --guide-samples=0 --keyframe-interval=0 --keyframe-samples=8",
        "--cycles-device=CPU --device=cpu --model=some/model",
    ],
)
def test_forwarded_flags_reproduce_options(flags):
    expected = parse_render_options(*flags.split())
    assert parse_render_options(*build_forwarded_flags(expected)) == expected


def test_forwarded_paths_are_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    flags = build_forwarded_flags(parse_render_options("--model=model", "--keyframe-directory=keyframes"))
    assert set(flags) == {f"--model={tmp_path / 'model'}", f"--keyframe-directory={tmp_path / 'keyframes'}"}


def test_three_processes_match_single_process(animated_scene, blend_file, output_directory, tmp_path):
    keyframe_directory = tmp_path / "keyframes"
    command = ["render", blend_file, "-o", output_directory, "--keyframe-folder", keyframe_directory]
    processes = [start_module("renderflow", *command, "--frames", frames) for frames in ("5-7", "8", "9-10")]
    assert [process.wait(TIMEOUT_SECONDS) for process in processes] == [0, 0, 0]
    run_cli("render", blend_file, "-o", tmp_path / "expected", "--frames", "5-10")
    assert_frames_match(output_directory, tmp_path / "expected")
    assert [file_name[:4] for file_name in list_file_names(keyframe_directory)] == ["0000", "0008", "0016"]


def test_cluster_render_recovers_from_killed_worker(animated_scene, blend_file, output_directory, tmp_path, cluster):
    command = ["render", blend_file, "--frames", "0-7", "--keyframe-interval", 4, "--size", "48x32"]
    farm_flags = ["--scheduler", cluster.scheduler_address, "--task-frames", 4]
    client = start_module("renderflow", *command, "-o", output_directory, *farm_flags)
    wait_until(lambda: any(output_directory.glob("*.exr")))
    os.killpg(cluster.workers[0].pid, signal.SIGKILL)
    assert client.wait(TIMEOUT_SECONDS) == 0
    run_cli(*command, "-o", tmp_path / "expected")
    assert_frames_match(output_directory, tmp_path / "expected")


def test_cluster_generates_dataset(output_directory, cluster):
    flags = ["--clips", 2, "--size", "16x16", "--still-share", 1]
    run_cli("dataset", "-o", output_directory, *flags, "--scheduler", cluster.scheduler_address)
    assert list_file_names(output_directory) == ["clip-00000", "clip-00001", "dataset.json"]


def test_worker_error_is_reported_by_client(blend_file, output_directory, cluster, capfd):
    flags = ["--frames", 1, "--keyframe-directory", blend_file / "subdirectory"]
    flags += ["--scheduler", cluster.scheduler_address]
    run_cli("render", blend_file, "-o", output_directory, *flags, expected_status=1)
    assert "a worker failed: cannot write to" in capfd.readouterr().err


def test_invalid_scheduler_address_is_reported(blend_file, output_directory, capfd):
    run_cli("render", blend_file, "-o", output_directory, "--scheduler", "nonsense://", expected_status=1)
    assert "cannot reach a Dask scheduler" in capfd.readouterr().err
