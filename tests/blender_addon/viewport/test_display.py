"""The display shader, against the torch reprojection and relighting whose results it replaces."""

import os

import bpy
import numpy as np
import pytest

import gpu
from gpu.types import GPUTexture
from mathutils import Vector

from renderflow.blender_addon.viewport.display import ViewportDisplay
from renderflow.capture.camera import build_camera
from renderflow.capture.viewport.drawing import bind_framebuffer, read_texture
from renderflow.capture.viewport.view_region import ViewRegion
from renderflow.core.viewport.frame import BaseCorrection, ViewportResult
from renderflow.core.viewport.gbuffers import hwc_to_tensor, tensor_to_hwc, unpack_gbuffers
from renderflow.core.viewport.relighting import predict_image
from renderflow.core.viewport.warping import build_history_buffer, reproject_buffer
from renderflow.models.devices import CPU
from renderflow.training.scenes.navigation import orbit_pose
from tests.helpers.gbuffer_rendering import open_renderer

WIDTH, HEIGHT = SIZE = 192, 128
EXPECTED_BACKEND = os.environ.get("RENDERFLOW_EXPECTED_GPU_BACKEND")
PIVOT = Vector((0, 0, 0.5))


@pytest.fixture
def renderer(scene):
    with open_renderer() as renderer:
        yield renderer


def rasterize_orbit_frame(renderer, scene, degrees):
    """Return the frame of the scene's camera after an orbit of `degrees`."""
    depsgraph = bpy.context.evaluated_depsgraph_get()
    projection = scene.camera.calc_matrix_camera(depsgraph, x=WIDTH, y=HEIGHT)
    camera = build_camera(orbit_pose(scene.camera.matrix_world, PIVOT, degrees), projection)
    renderer.sync_scene(depsgraph)
    renderer.rasterize(camera, SIZE, use_supersampling=False)
    return renderer.read_frame(SIZE)


def build_correction(frame, direct_gain, indirect):
    """Return the correction with the RGB of two (H, W, 4) arrays."""
    depth = frame.gbuffers.emission[..., 3:]
    return BaseCorrection(np.dstack([direct_gain[..., :3], depth]), np.dstack([indirect[..., :3], 0 * depth]))


def reproject_with_shader(renderer, keyframe, frame):
    """Return the (H, W, 3) reprojected `keyframe`, which is black where the shader rejects it.

    The shader draws a black result at half size in which the keyframe has weight 1, so it adds only the keyframe.
    """
    half_size_frame = renderer.read_frame((WIDTH // 2, HEIGHT // 2))
    unit_gain = np.ones((*half_size_frame.size, 4), np.float32)
    opaque_black = np.tile(np.float32((0, 0, 0, 1)), (*half_size_frame.size, 1))
    correction = build_correction(half_size_frame, opaque_black, opaque_black)
    result = ViewportResult(half_size_frame, opaque_black, correction, keyframe, unit_gain)
    view = ViewRegion(frame.camera, region_size=SIZE, offset=(0, 0), size=SIZE)
    texture = GPUTexture(SIZE, format="RGBA32F")
    with bind_framebuffer(texture) as framebuffer:
        framebuffer.clear(color=(0, 0, 0, 0))
        ViewportDisplay().draw(result, view, renderer, allow_reprojection=True)
    return read_texture(texture)[::-1, :, :3]


@pytest.mark.skipif(not EXPECTED_BACKEND, reason="only `make test-vulkan` expects one backend")
@pytest.mark.usefixtures("renderer")
def test_blender_did_not_fall_back_to_another_gpu_backend():
    assert gpu.platform.backend_type_get() == EXPECTED_BACKEND


def test_shader_reprojects_keyframe_like_torch(scene, renderer):
    rng = np.random.default_rng(0)
    keyframe_frame, frame = (rasterize_orbit_frame(renderer, scene, degrees) for degrees in (0, 20))
    pixels = rng.uniform(0.5, 1, (HEIGHT, WIDTH, 4)).astype(np.float32)
    pixels[rng.random((HEIGHT, WIDTH)) < 0.05] = 20  # highlights, around which the ringing clamp applies

    keyframe = ViewportResult(keyframe_frame, pixels, build_correction(keyframe_frame, pixels, pixels))
    actual = reproject_with_shader(renderer, keyframe, frame)
    buffer = build_history_buffer(hwc_to_tensor(pixels, CPU), 1, unpack_gbuffers(keyframe_frame, CPU))
    reprojected = reproject_buffer(buffer, unpack_gbuffers(frame, CPU), "bicubic")
    expected, is_torch_valid = tensor_to_hwc(reprojected.image)[..., :3], reprojected.valid_mask[0].numpy() > 0

    is_shader_valid = actual.any(2)
    assert 0.5 < is_torch_valid.mean() < 0.99
    assert (is_shader_valid & ~is_torch_valid).mean() < 0.001
    assert (is_torch_valid & ~is_shader_valid).mean() < 0.02  # the shader also rejects pixels beside an occluder
    both_valid = is_shader_valid & is_torch_valid
    np.testing.assert_allclose(actual[both_valid], expected[both_valid], atol=0.05)


def test_shader_relights_keyframe_like_torch_after_object_and_light_edits(scene, renderer):
    keyframe_frame = rasterize_orbit_frame(renderer, scene, 0)
    cube = bpy.data.objects["Cube"]
    cube.location.x, cube.rotation_euler.z, bpy.data.lights["Sun"].energy = 0.6, 0.3, 6
    frame = rasterize_orbit_frame(renderer, scene, 3)
    direct_gain, indirect = np.random.default_rng(0).uniform(0.5, 1, (2, HEIGHT, WIDTH, 4)).astype(np.float32)
    keyframe = ViewportResult(keyframe_frame, indirect, build_correction(keyframe_frame, direct_gain, indirect))
    actual = reproject_with_shader(renderer, keyframe, frame)

    correction = hwc_to_tensor(np.dstack([direct_gain[..., :3], indirect[..., :3], 0 * indirect[..., :2]]), CPU)
    buffer = build_history_buffer(correction, 1, unpack_gbuffers(keyframe_frame, CPU))
    prediction = predict_image(frame, unpack_gbuffers(frame, CPU), (keyframe_frame, buffer))
    both_valid = actual.any(2) & (prediction.is_reliable & (prediction.keyframe.valid_mask > 0))[0].numpy()
    is_cube = frame.direct[..., 3] == frame.direct[HEIGHT // 2, WIDTH * 5 // 8, 3]
    is_close = np.isclose(actual, tensor_to_hwc(prediction.image)[..., :3], 0.01, 0.001).all(2) & both_valid
    assert is_close[is_cube].mean() > 0.6
    assert is_close.sum() > 0.95 * both_valid.sum()  # the others are on edges, which only `read_frame` antialiases
