"""The pytest fixtures that need `bpy`."""

import bpy
import pytest
import torch._dynamo  # noqa: F401 - optimizers import it, which crashes once Blender has loaded Mesa's LLVM

import renderflow
from renderflow.capture.session import CyclesSession
from tests.helpers.scenes import add_motion, build_scene


@pytest.fixture(scope="session", autouse=True)
def _registered_addon():
    renderflow.register()
    yield
    renderflow.unregister()


@pytest.fixture
def scene():
    """A red cube on a gray floor, under a sun and a dim sky, at 64x48."""
    renderflow.register()  # a command that ran in this process has unregistered it
    return build_scene()


@pytest.fixture
def animated_scene(scene):
    """`scene` in motion, with keyframes of 32 samples and guides of 4."""
    add_motion(scene)
    return scene


@pytest.fixture
def cycles_renders(monkeypatch):
    """A list that records the frame number and the sample count of every Cycles render."""
    renders, render_samples = [], CyclesSession.render_samples

    def record_render(session, sample_count, *arguments, **options):
        renders.append((session.scene.frame_current, sample_count))
        render_samples(session, sample_count, *arguments, **options)

    monkeypatch.setattr(CyclesSession, "render_samples", record_render)
    return renders


@pytest.fixture
def blend_file(scene, tmp_path):
    """The path of a saved copy of `scene`, as the preceding fixtures left it."""
    path = tmp_path / "my scène.blend"
    bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True)
    return path
