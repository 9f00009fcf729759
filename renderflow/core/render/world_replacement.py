"""Replacement of a captured frame's world with an HDRI."""

from dataclasses import replace

import torch.nn.functional as F

from ...errors import RenderFlowError
from ...models.devices import CPU
from ..common.color import to_finite_tensor
from ..common.frame import WORLD_CAPTURE_SIZE, ChwArray, Frame
from ..common.geometry import compute_surface_geometry, dot, get_camera_rotation, transform_vectors
from ..shading.environment import sample_environment


def replace_world(frame: Frame, hdri: ChwArray) -> Frame:
    """Return `frame` in paper mode, with the equirectangular (3, h, w) `hdri` as its world and background.

    `hdri` is linear Rec. 709. The scene lights are kept. The guide and any warped sources are dropped, because they
    contain the old lighting.
    """
    geometry = compute_surface_geometry(frame, CPU)
    environment = to_finite_tensor(frame.color_space.convert_from_rec709(hdri)).clamp(min=0)
    # The length of an antialiased normal is the pixel's coverage. Creases also shorten it, so the estimate is
    # used only next to the background.
    normal = to_finite_tensor(frame.gbuffers.normal)
    coverage = dot(normal, normal).sqrt()
    dilated_background_mask = F.max_pool2d((~geometry.hit_mask).float(), 3, 1, 1)
    background_weight = (to_finite_tensor(frame.gbuffers.alpha) - coverage).clamp(min=0) * dilated_background_mask
    if frame.camera.projection is None and background_weight.max() == 1:
        raise RenderFlowError(
            "cannot replace the background of a panoramic camera: save its passes with a transparent film"
        )
    view_direction = transform_vectors(get_camera_rotation(frame.camera, CPU), geometry.view_direction)
    background = background_weight * sample_environment(environment, view_direction)
    return Frame(
        gbuffers=replace(frame.gbuffers, background=background.numpy()),
        camera=frame.camera,
        lights=frame.lights,
        world=F.adaptive_avg_pool2d(environment, WORLD_CAPTURE_SIZE).numpy(),
        color_space=frame.color_space,
    )
