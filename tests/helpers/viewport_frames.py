"""Synthetic viewport frames of an unevenly lit gray wall. They need no Blender."""

import numpy as np

from renderflow.core.common.frame import Camera
from renderflow.core.viewport.frame import PackedGBuffers, SceneLighting, ViewportFrame
from tests.helpers.metrics import compute_psnr

PROJECTION = ((2.0, 0, 0, 0), (0, 2.0, 0, 0), (0, 0, -1.0, -0.2), (0, 0, -1.0, 0))
UNIFORM_LIGHTING = SceneLighting(revision=1, lights=(), world=np.ones((3, 64, 128), np.float32))


def make_wall_frame(x=0.0, distance=4.0, size=(48, 48), lighting=UNIFORM_LIGHTING, direct_radiance=0.0):
    """Return the frame of a camera at (x, 0, distance), and its (H, W, 4) ground truth. `size` is (H, W).

    `direct_radiance` is that of the base, as a scalar or an (H, W) array. The ground truth includes it.
    """
    v, u = np.meshgrid(*((np.arange(extent) + 0.5) / extent - 0.5 for extent in size), indexing="ij")
    radiance = 0.4 + 0.3 * np.sin(3 * (u * distance + x)) * np.cos(2 * v * distance)
    radiance += direct_radiance
    direct = np.dstack([np.broadcast_to(direct_radiance, size)] * 3 + [np.zeros(size)]).astype(np.float32)
    gbuffers = PackedGBuffers(
        diffuse=np.tile(np.uint8((128, 128, 128, 255)), (*size, 1)),
        glossy=np.tile(np.uint8((8, 8, 8, 200)), (*size, 1)),
        normal=np.tile(np.uint8((128, 128, 255, 0)), (*size, 1)),
        emission=np.tile(np.float32((0, 0, 0, distance)), (*size, 1)),
    )
    to_world = ((1.0, 0, 0, x), (0, 1.0, 0, 0), (0, 0, 1.0, distance), (0, 0, 0, 1.0))
    target = np.dstack([radiance, radiance, radiance, np.ones(size)]).astype(np.float32)
    return ViewportFrame(gbuffers, Camera(to_world, PROJECTION), lighting, direct), target


def compute_result_psnr(result, target):
    """Return the display-referred PSNR, in dB, of a `ViewportResult` against an (H, W, 4) `target`."""
    return compute_psnr(result.pixels.transpose(2, 0, 1), target.transpose(2, 0, 1))
