"""Test stepping simulations from the thread on which a window renders."""

import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import bpy
import pytest

from renderflow.capture.scene.simulations import SimulationStepper
from renderflow.errors import RenderFlowError


@pytest.fixture
def timers(monkeypatch):
    """The functions that are registered as timers, which only a window would call."""
    functions = SimpleQueue()
    monkeypatch.setattr(bpy.app.timers, "register", functions.put)
    return functions


@pytest.fixture
def stepper(scene):
    bpy.data.objects["Cube"].modifiers.new("Cloth", "CLOTH").point_cache.frame_start = 2
    return SimulationStepper(scene)


def test_each_frame_is_simulated_once_on_main_thread(scene, stepper, timers):
    calls = []
    bpy.app.handlers.frame_change_pre.append(lambda *_: calls.append((scene.frame_current, threading.current_thread())))
    with ThreadPoolExecutor(1) as render_thread:
        for frame_number in (3, 5):
            future = render_thread.submit(stepper.step_to, scene, frame_number)
            timers.get()()
            future.result()
    bpy.app.handlers.frame_change_pre.pop()
    assert calls == [(frame_number, threading.main_thread()) for frame_number in range(2, 6)]


def test_blocked_main_thread_causes_error_instead_of_deadlock(scene, stepper, timers, monkeypatch):
    monkeypatch.setattr("renderflow.capture.scene.main_thread.MAIN_THREAD_TIMEOUT", 0)
    with ThreadPoolExecutor(1) as render_thread, pytest.raises(RenderFlowError, match="has not responded"):
        render_thread.submit(stepper.step_to, scene, 5).result()
    timers.get()()
    assert scene.frame_current == 1
