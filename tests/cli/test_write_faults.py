"""Seeded fault injection: every command that writes runs into a full disk, and is killed, at random writes.

A file size limit stands in for the full disk, because it also reaches the writes of Blender, FFmpeg and OpenEXR. A kill
is simulated by restoring a copy of the files from the moment of a write, so that no cleanup code has any effect.
"""

import io
import json
import os
import random
import shutil
from concurrent.futures import Executor, Future
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import count
from pathlib import Path

import bpy
import pytest
import torch
import trimesh
from PIL import Image

from renderflow.capture.blend_files import set_resolution
from renderflow.cli import main
from renderflow.cli.render import demo
from renderflow.core.photo.maps import SceneMaps
from renderflow.core.scene_pipeline import ScenePipeline
from renderflow.exporters.exr import read_parts
from renderflow.models.checkpoints import load_tensors
from renderflow.training import generate, sample_generators
from tests.helpers.blend_files import add_file_output_node, save_blend_file
from tests.helpers.commands import read_files, run_cli
from tests.helpers.data_files import FORMAT_1_DATASETS, FORMAT_1_DIRECTORY
from tests.helpers.full_disk import limit_file_size
from tests.helpers.photos import save_smooth_image

SEED = os.environ.get("RENDERFLOW_FAULT_SEED", "0")
RENDER = "render scene.blend -o out --still --guide-samples={run}"
# `{run}` is 1, 2 and 3 in turn, so that a command that can resume has new work each time.
COMMANDS = {
    "render_exr": f"{RENDER} --frames=1-2 --save-passes",
    "render_png": f"{RENDER} --format=png",
    "render_mp4": f"{RENDER} --format=mp4",
    "render_cycles": f"{RENDER} --cycles",
    "shade": "shade 0001.passes.exr -o out",
    "demo": "demo -o out --size=8x8",
    "evaluate": "evaluate scene.blend -o out --frames=0 --keyframe-samples=1",
    "pbr": "pbr photo.png -o out",
    "decompose": "decompose photo.png -o out",
    "relight": "relight photo.png --light=neutral -o out/relit.jpg",
    "interpolate": "interpolate run/viewport.safetensors run/viewport.safetensors --weight=0.5 -o out",
    "dataset": "dataset -o out --clips={run} --size=8x8 --reference-samples=1 --photos=surface",
    "train": "train --viewport orbits --validation=validation -o out --steps={run} --batch=1 --crop=16 --model=run",
}
SCENE_MAPS = SceneMaps(*(torch.linspace(0, 1, 256).view(1, 16, 16).expand(count, -1, -1) for count in (3, 3, 1, 1, 1)))
DECODERS = {
    ".exr": read_parts,
    ".safetensors": load_tensors,
    ".glb": trimesh.load,
    ".json": lambda path: json.loads(path.read_bytes()),
    ".mp4": lambda path: 1 / bpy.data.movieclips.load(str(path)).size[0],
    ".blend": lambda path: bpy.ops.wm.open_mainfile(filepath=str(path)),
    **dict.fromkeys((".png", ".jpg", ".tif", ".webp"), lambda path: Image.open(path).load()),
}


class InlineExecutor(Executor):
    """Runs the workers of `dataset` in this process, where the faults are injected."""

    def submit(self, function, *arguments):
        future = Future()
        future.set_result(function(*arguments))
        return future


@pytest.fixture
def working_directory(scene, tmp_path, monkeypatch):
    """Change to a directory with the inputs of all commands."""
    monkeypatch.chdir(tmp_path)
    set_resolution(scene, 16, 16)
    scene.frame_end, scene.cycles.samples, scene.renderflow.use_denoiser = 1, 1, False
    add_file_output_node(scene, "//out/nodes", "", "TIFF")
    save_blend_file(tmp_path / "scene.blend")
    save_smooth_image(tmp_path / "photo.png")
    shutil.copy(FORMAT_1_DIRECTORY / "still.passes.exr", "0001.passes.exr")
    shutil.copytree(FORMAT_1_DIRECTORY / "training_run", "run")
    for dataset_name in ("orbits", "validation"):
        shutil.copytree(FORMAT_1_DATASETS / "orbits", dataset_name)
    monkeypatch.setattr(generate, "_create_pool", lambda worker_count: InlineExecutor())
    # These two take seconds at any image size, and write nothing.
    monkeypatch.setattr(demo, "_render_frames", lambda scene, name: [(name, torch.zeros(3, 8, 8))] * 4)
    monkeypatch.setattr(ScenePipeline, "run", lambda pipeline, photo: SCENE_MAPS)
    sample_generators.get_worker_scene.cache_clear()
    return tmp_path


@contextmanager
def intercept_writes(on_write):
    """Call `on_write` with a running index before each flush and each rename."""
    indices = count()

    def wrap(function):
        def call_function(*arguments):
            on_write(next(indices))
            return function(*arguments)

        return call_function

    with pytest.MonkeyPatch.context() as patch:
        for name in ("fsync", "replace"):
            patch.setattr(os, name, wrap(getattr(os, name)))
        yield


def run_with_full_disk(arguments, byte_limit):
    """Run a command while no file can exceed `byte_limit`. Return its status and the lines of its standard error."""
    stderr = io.StringIO()  # pytest's capture files have the limit too
    with limit_file_size(byte_limit), redirect_stdout(io.StringIO()), redirect_stderr(stderr):
        return main(arguments), stderr.getvalue().splitlines()


def run_until_killed(arguments, output_directory, write_index):
    """Run a command, and leave `output_directory` as it was just before the write at `write_index`."""
    snapshot_directory = output_directory.with_name("snapshot")

    def kill(index):
        if index == write_index:
            shutil.copytree(output_directory, snapshot_directory)
            raise KeyboardInterrupt

    with intercept_writes(kill):
        assert main(arguments) != 0
    shutil.rmtree(output_directory)
    snapshot_directory.rename(output_directory)


def assert_files_are_whole(output_directory, expected_paths=()):
    """Decode each published file, and assert that they include `expected_paths`. Return their paths."""
    paths = {path for path in read_files(output_directory) if not any(part.startswith(".") for part in path.parts)}
    assert paths >= set(expected_paths)
    for path in paths:
        DECODERS[path.suffix](output_directory / path)
    return paths


@pytest.mark.parametrize("command_name", COMMANDS)
def test_faults_lose_no_file_and_next_run_completes(working_directory, command_name):
    rng = random.Random(f"{SEED} {command_name}")
    first_run, second_run, third_run = (COMMANDS[command_name].format(run=run).split() for run in (1, 2, 3))
    output_directory = Path("out").resolve()
    write_indices = []
    with intercept_writes(write_indices.append):
        run_cli(*first_run)
    paths = assert_files_are_whole(output_directory)

    file_size = (output_directory / rng.choice(sorted(paths))).stat().st_size
    status, error_lines = run_with_full_disk(second_run, round(file_size * rng.uniform(0.3, 0.95)))
    paths = assert_files_are_whole(output_directory, paths)
    if status:  # a file of the second run may be smaller than the limit
        assert status == 1
        assert "cannot write" in error_lines[-1]
        assert ".partial-" not in error_lines[-1]

    # The first run also writes `dataset.json`, which takes two indices.
    run_until_killed(third_run, output_directory, rng.choice(write_indices[:-2]))
    paths = assert_files_are_whole(output_directory, paths)
    run_cli(*third_run)
    assert_files_are_whole(output_directory, paths)


def test_frames_are_kept_if_video_is_truncated(working_directory, cycles_renders):
    scene = bpy.context.scene
    scene.render.use_compositing, scene.render.ffmpeg.constant_rate_factor = False, "LOSSLESS"
    save_blend_file(working_directory / "scene.blend")
    arguments = ["render", "scene.blend", "--still", "--frames=1-4", "-o"]
    run_cli(*arguments, "expected.mp4")
    status, [*_, error_line] = run_with_full_disk([*arguments, "out/a.mp4"], Path("expected.mp4").stat().st_size - 100)
    assert status == 1
    assert "cannot write to out/a.mp4" in error_line
    assert not Path("out/a.mp4").exists()
    render_count = len(cycles_renders)
    run_cli(*arguments, "out/a.mp4")
    assert len(cycles_renders) == render_count


def test_file_output_that_blender_deletes_after_failed_write_is_reported(scene, tmp_path):
    """The frame is smaller than the limit, so only the node's write fails."""
    scene.frame_end, scene.renderflow.use_denoiser, scene.render.dither_intensity = 1, False, 0
    scene.view_settings.exposure, scene.render.image_settings.compression = -32, 100
    node = add_file_output_node(scene, "//nodes", "", "JPEG")
    node.format.quality = 100
    node.save_as_render = False
    save_blend_file(tmp_path / "scene.blend")
    arguments = ["render", f"{tmp_path}/scene.blend", f"--output={tmp_path}", "--format=png", "--still"]
    status, [error_line] = run_with_full_disk([*arguments, "--guide-samples=1"], 2000)
    assert status == 1
    assert f"cannot write to {tmp_path / 'nodes'}" in error_line


def test_addon_stops_animation_and_removes_truncated_frame(scene, tmp_path):
    def truncate_frame(scene, _):
        os.truncate(scene.render.frame_path(frame=scene.frame_current), 100)

    set_resolution(scene, 16, 16)
    scene.frame_end, scene.renderflow.keyframe_interval, scene.render.filepath = 3, 0, f"{tmp_path}/"
    bpy.app.handlers.render_write.insert(0, truncate_frame)
    try:
        with pytest.raises(RuntimeError, match=r"cannot write to .*0001\.png"):
            bpy.ops.render.render(animation=True)
    finally:
        bpy.app.handlers.render_write.remove(truncate_frame)
    assert not list(tmp_path.iterdir())
