"""The viewport end to end, with a real Cycles viewport session and OpenGL, but no window."""

import random
import sys
import threading
import time

import bpy
import numpy as np
import pytest
import torch

from bpy_extras.object_utils import world_to_camera_view
from mathutils import Matrix, Vector

from renderflow.blender_addon.viewport.controller import STATIC_DELAY
from renderflow.blender_addon.viewport.header import PASSES
from renderflow.blender_addon.viewport.worker import InferenceWorker
from renderflow.capture.blend_files import create_with_node_tree, set_resolution
from renderflow.capture.viewport.cycles_session import CyclesViewportSession
from renderflow.core.viewport.pipeline import ViewportPipeline
from renderflow.training.scenes.builder import aim_object
from renderflow.training.scenes.navigation import orbit_pose
from tests.helpers.headless_viewport import open_headless_viewport
from tests.helpers.metrics import compute_psnr
from tests.helpers.scenes import animate_property, get_cube_shader, get_scene_state, render_reference

CUBE_PIXEL = (slice(None), 32, 48)
PIVOT = Vector((0, 0, 0.5))


@pytest.fixture
def scene(scene):
    set_resolution(scene, 96, 64)
    scene.cycles.preview_samples, scene.renderflow.viewport_fps = 16, 1
    bpy.context.view_layer.update()
    return scene


def draw_next_result(viewport):
    """Redraw until the network delivers a new result, and return that image."""
    viewport.draw()
    previous_result = viewport.controller.result
    return viewport.draw_until(lambda: viewport.controller.result is not previous_result, timeout=60)


def get_cycles_pixels(viewport):
    """Return the (4, H, W) Cycles image of the last request."""
    return viewport.controller.last_request.cycles_image.pixels.transpose(2, 0, 1)


def compute_alpha_centroid(pixels):
    """Return the horizontal centroid of the alpha of (H, W, 4) `pixels`, from 0 to 1."""
    return np.average(np.linspace(0, 1, pixels.shape[1]), weights=pixels[..., 3].mean(0))


def test_static_view_converges_to_cycles_image_then_idles(scene):
    reference, initial_settings = render_reference(scene), get_scene_state(scene)
    with open_headless_viewport(scene) as viewport:
        image, final_request = viewport.draw_until_converged(), viewport.controller.last_request
        np.testing.assert_allclose(image, get_cycles_pixels(viewport), atol=1e-3)
        assert viewport.controller.status.startswith("RenderFlow | CPU")
        assert viewport.controller.status.endswith("16 samples, done")
        bpy.data.objects["Cube"].select_set(True)  # a selection is not an edit
        viewport.draw()
        assert viewport.controller.is_idle
        assert viewport.controller.last_request is final_request
    assert compute_psnr(image, reference) > 40
    assert get_scene_state(scene) == initial_settings


def test_moved_view_is_reprojected_at_next_redraw_then_refined(scene):
    moved_pose = orbit_pose(scene.camera.matrix_world, PIVOT, 8)
    with open_headless_viewport(scene) as viewport:
        initial_image = viewport.draw_until_converged()
        viewport.set_pose(moved_pose)
        reprojected_image, refined_image = viewport.draw(), draw_next_result(viewport)
        assert viewport.controller.result.keyframe
    scene.camera.matrix_world = moved_pose
    reference = render_reference(scene)
    assert compute_psnr(reprojected_image, reference) > compute_psnr(initial_image, reference) + 5
    assert compute_psnr(refined_image, reference) > 32


def test_every_cycles_image_is_matched_with_its_frame(scene, monkeypatch):
    scene.render.film_transparent, bpy.data.objects["Floor"].hide_viewport = True, True
    images, poll_image, rng = [], CyclesViewportSession.poll_image, np.random.default_rng(0)

    def record_image(*arguments):
        if image := poll_image(*arguments):
            images.append(image)
        return image

    monkeypatch.setattr(CyclesViewportSession, "poll_image", record_image)
    with open_headless_viewport(scene) as viewport:
        viewport.draw_until_converged()
        for step in range(90):
            if step % 30 < 20:
                viewport.set_pose(scene.camera.matrix_world @ Matrix.Translation((rng.uniform(-1, 1), 0, 0)))
            if step % 30 > 10:
                bpy.data.objects["Cube"].location.x = rng.uniform(-0.5, 0.5)
            viewport.draw()
            time.sleep(rng.choice([0, 0.02, 0.1]))

    centroid_errors = [
        abs(compute_alpha_centroid(image.pixels) - compute_alpha_centroid(image.frame.gbuffers.diffuse))
        for image in images
    ]
    assert len(centroid_errors) > 5
    assert max(centroid_errors) < 0.04  # the first images of a view consist of pixel blocks


@pytest.mark.parametrize("edit_type", ["object", "material", "light", "world", "frame"])
def test_edit_shows_at_next_redraw_then_converges(scene, edit_type):
    edits = {
        "object": lambda: setattr(bpy.data.objects["Cube"], "location", (-1, 0, 0)),
        "material": lambda: setattr(get_cube_shader().inputs["Base Color"], "default_value", (0, 0, 1, 1)),
        "light": lambda: setattr(bpy.data.lights["Sun"], "energy", 0),
        "world": lambda: setattr(scene.world.node_tree.nodes["Background"].inputs["Strength"], "default_value", 4),
        "frame": lambda: scene.frame_set(2),
    }
    animate_property(bpy.data.objects["Sun"].data, "color", {1: (1, 1, 1), 2: (0, 1, 0)})
    scene.frame_set(1)
    with open_headless_viewport(scene) as viewport:
        image_before_edit = viewport.draw_until_converged()
        edits[edit_type]()
        first_image = viewport.draw()
        final_image = viewport.draw_until_converged()
    assert compute_psnr(final_image, render_reference(scene)) > 38
    assert compute_psnr(first_image, final_image) > compute_psnr(first_image, image_before_edit) + 3


@pytest.mark.parametrize("seed", range(3))
def test_every_edit_shows_at_next_redraw_at_any_size_and_rate(scene, seed, monkeypatch):
    rng, cube, sun = random.Random(seed), bpy.data.objects["Cube"], bpy.data.objects["Sun"]
    width = rng.randrange(48, 128)
    set_resolution(scene, width, height := width * 2 // 3)
    scene.cycles.preview_samples, scene.renderflow.use_denoiser = 4, False
    scene.renderflow.viewport_fps = rng.choice([1, 240])

    requests, submit = [], InferenceWorker.submit

    def record_request(worker, request):
        requests.append(request)
        submit(worker, request)

    monkeypatch.setattr(InferenceWorker, "submit", record_request)

    def get_color(image, position):
        x, y, _ = world_to_camera_view(scene, scene.camera, cube.location + Vector(position))
        return image[:3, int((1 - y) * height), int(x * width)]

    with open_headless_viewport(scene) as viewport:
        viewport.draw_until_converged()
        for _ in range(8):
            side, channel = rng.choice([-1, 1]), rng.randrange(3)
            cube.location.x, sun.location = rng.uniform(-0.4, 0.4), (4 * side, 0, 3)
            aim_object(sun, (0, 0, 0))
            get_cube_shader().inputs["Base Color"].default_value = (*(0.05 + 0.7 * np.eye(3)[channel]), 1)
            time.sleep(rng.choice([0, 2 * STATIC_DELAY]))
            image = viewport.draw()
            assert get_color(image, (0, -0.5, 0.5)).argmax() == channel
            assert get_color(image, (-side, -0.1, 0)).sum() < 0.8 * get_color(image, (side, -0.1, 0)).sum()

            for _ in range(rng.randrange(3)):
                time.sleep(STATIC_DELAY)
                viewport.draw()
    # An edit interrupts a refinement, so the first request of a revision must not be one.
    first_requests = {request.frame.lighting: request for request in reversed(requests)}
    assert len(first_requests) > 1
    assert not any(request.is_refinement for request in first_requests.values())


@pytest.mark.skipif(bpy.app.version < (5, 3), reason="earlier versions have no pause callbacks")
def test_pause_stops_network_until_resumed(scene):
    scene.cycles.preview_samples, scene.renderflow.use_denoiser = 4, False
    with open_headless_viewport(scene) as viewport:
        viewport.draw_until_converged()
        controller, result = viewport.controller, viewport.controller.result
        controller.set_paused(viewport.draw_context.engine, True)
        viewport.set_pose(orbit_pose(scene.camera.matrix_world, PIVOT, 5))
        viewport.draw()
        assert controller.is_idle
        assert controller.result is result
        controller.set_paused(viewport.draw_context.engine, False)
        viewport.draw_until_converged()
        assert controller.result.frame.camera != result.frame.camera


def test_volume_shows_unfiltered_cycles_pixels(scene):
    material = bpy.data.objects["Cube"].material_slots[0].material = create_with_node_tree(bpy.data.materials, "Smoke")
    nodes, links = material.node_tree.nodes, material.node_tree.links
    nodes.remove(nodes["Principled BSDF"])
    links.new(nodes.new("ShaderNodeVolumeAbsorption").outputs[0], nodes["Material Output"].inputs["Volume"])
    scene.cycles.preview_samples, scene.renderflow.use_denoiser = 4, False
    with open_headless_viewport(scene) as viewport:
        image, cycles_pixels = viewport.draw_until_converged(), get_cycles_pixels(viewport)
    inside_volume, outside_volume = np.s_[:, 28:36, 44:52], np.s_[:, :, :20]
    np.testing.assert_allclose(image[inside_volume], cycles_pixels[inside_volume], atol=1e-3)
    assert np.abs(image - cycles_pixels)[outside_volume].max() > 0.01


def test_orthographic_view_preserves_transparent_film(scene):
    scene.render.film_transparent = True
    with open_headless_viewport(scene) as viewport:
        viewport.space.region_3d.view_perspective, viewport.space.region_3d.view_distance = "ORTHO", 6
        viewport.set_pose(scene.camera.matrix_world)
        viewport.draw_until_converged()
        viewport.set_pose(orbit_pose(scene.camera.matrix_world, PIVOT, 5))
        first_image, final_image = draw_next_result(viewport), viewport.draw_until_converged()
    assert final_image[CUBE_PIXEL][3] == pytest.approx(1, abs=0.01)
    assert np.abs(first_image[:, :4]).max() < 0.01  # the top rows show only the background
    assert compute_psnr(first_image, final_image) > 28


def test_pixel_size_reduces_render_resolution(scene):
    reference = render_reference(scene)
    scene.render.preview_pixel_size = "2"
    with open_headless_viewport(scene) as viewport:
        image = viewport.draw_until_converged()
        assert get_cycles_pixels(viewport).shape[2] in (47, 48)
    assert compute_psnr(image[:, 2:-2, 2:-2], reference[:, 2:-2, 2:-2]) > 27


def test_passes_show_distinct_images(scene):
    images = {}
    with open_headless_viewport(scene) as viewport:
        viewport.draw_until_converged()
        viewport.set_pose(orbit_pose(scene.camera.matrix_world, PIVOT, 5))
        for pass_name, *_ in PASSES:
            viewport.space.shading.renderflow_pass = pass_name
            images[pass_name] = viewport.draw_until_converged()
    assert len({image.tobytes() for image in images.values()}) == len(PASSES)
    np.testing.assert_allclose(images["ALBEDO"][CUBE_PIXEL][:3], (0.8, 0.13, 0.13), atol=0.03)


def test_slow_network_lowers_resolution_without_blocking_redraws(scene, monkeypatch):
    render_frame, unblock_event = ViewportPipeline.render_frame, threading.Event()

    def render_when_unblocked(*arguments):
        return unblock_event.wait(60) and render_frame(*arguments)

    set_resolution(scene, 320, 200)
    scene.renderflow.viewport_fps = 240
    with open_headless_viewport(scene) as viewport:
        viewport.draw_until_converged()
        monkeypatch.setattr(ViewportPipeline, "render_frame", render_when_unblocked)
        images = []
        for degrees in (3, 6, 9):
            viewport.set_pose(orbit_pose(scene.camera.matrix_world, PIVOT, degrees))
            images.append(viewport.draw())
        assert viewport.controller.worker.is_running
        assert viewport.controller.last_request.frame.size[1] < 160
        unblock_event.set()
        viewport.draw_until_converged()
        assert viewport.controller.result.frame.size == (200, 320)
    # Each redraw follows the orbit, although the network has not returned.
    assert compute_psnr(images[2], images[0]) < compute_psnr(images[2], images[1]) < 40


@pytest.mark.parametrize(
    ("missing_dependency", "expected_message"), [("torch", "cannot import"), ("device", "no cuda device")]
)
def test_load_failure_falls_back_to_cycles_with_message(scene, monkeypatch, missing_dependency, expected_message):
    if missing_dependency == "torch":
        monkeypatch.setitem(sys.modules, "torch", None)
        monkeypatch.delitem(sys.modules, "renderflow.core.common.threads", raising=False)
    else:
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        scene.renderflow.device = "CUDA"
    with open_headless_viewport(scene) as viewport:
        red, green, *_ = viewport.draw_until_converged()[CUBE_PIXEL]
        assert expected_message in viewport.controller.status
    assert red > 3 * green
