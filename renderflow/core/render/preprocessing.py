"""Conversion of a `Frame` to the network's `RenderInputs`, for both training and inference."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from ...models.config import WORLD_SIZE
from ...models.modules.image_ops import apply_high_pass
from ...models.render.inputs import RADIANCE_FIELDS, RenderInputs, concatenate_batches
from ..common.color import MAX_RADIANCE, compute_auto_exposure, to_finite_tensor
from ..common.frame import ChwArray, Frame, Guide
from ..common.geometry import SurfaceGeometry, compute_surface_geometry, dot, get_camera_rotation
from ..shading.deferred import shade_frame
from ..shading.environment import environment_to_camera_space

MAX_ALBEDO = 4
MIN_RELATIVE_DISTANCE, MAX_RELATIVE_DISTANCE = 0.05, 20  # relative to the median distance from the camera
BACKGROUND_LOG_DISTANCE = 3.0  # about log(MAX_RELATIVE_DISTANCE)
DEPTH_HIGH_PASS_GAIN = 60


def build_render_inputs(frame: Frame, device: torch.device) -> tuple[RenderInputs, float]:
    """Return the inputs of `frame` as a batch of one, and the exposure that their radiance is multiplied by."""

    def load_nonnegative(array: ChwArray) -> Tensor:
        return to_finite_tensor(array, device).clamp_(0, MAX_RADIANCE)

    gbuffers, guide, normal = frame.gbuffers, frame.guide, to_finite_tensor(frame.gbuffers.normal, device)
    geometry = compute_surface_geometry(frame, device, normal)
    unshadowed = visibility = None
    if guide is None:  # before any other allocation, because shading has the highest peak memory
        unshadowed, reflected, visibility = shade_frame(frame, geometry)
    diffuse_color = load_nonnegative(gbuffers.diffuse_color)
    transmission_color = load_nonnegative(gbuffers.transmission_color)
    albedo = torch.stack(
        [
            load_nonnegative(gbuffers.base_color),
            diffuse_color,
            load_nonnegative(gbuffers.glossy_color) + transmission_color,
        ]
    )
    emitted = load_nonnegative(gbuffers.emission) + load_nonnegative(gbuffers.background)
    if guide is not None:
        emitted, reflected = _decompose_guide(guide, emitted, diffuse_color)
    if frame.world is None:
        world = torch.zeros(3, *WORLD_SIZE, device=device)
    else:
        world = environment_to_camera_space(load_nonnegative(frame.world), get_camera_rotation(frame.camera, device))
    surface_features = [
        2 * load_nonnegative(gbuffers.material).clamp_(max=1) - 1,
        transmission_color.mean(0, keepdim=True),
        *_compute_shape_features(geometry),
    ]
    del geometry, diffuse_color, transmission_color  # 16 channels, at the peak of this function's memory
    inputs = RenderInputs(
        albedo=albedo.clamp_(max=MAX_ALBEDO),
        normal=normal.clamp_(-1, 1),
        surface=torch.cat(surface_features),
        alpha=to_finite_tensor(gbuffers.alpha, device),
        emitted=emitted,
        reflected=reflected,
        world=world,
        sample_count=torch.tensor(float(guide.sample_count if guide else 0), device=device),
        denoised=load_nonnegative(guide.denoised) if guide and guide.denoised is not None else None,
        unshadowed=unshadowed,
        visibility=visibility,
    )
    exposure = compute_auto_exposure(emitted + reflected.sum(0))
    inputs = inputs.map(lambda radiance: radiance.mul_(exposure), RADIANCE_FIELDS)
    return inputs.map(lambda tensor: tensor[None]), exposure


def build_clip_inputs(frames: Sequence[Frame], device: torch.device) -> tuple[RenderInputs, float]:
    """Return the inputs of `frames` as one batch, and the exposure of the middle frame, which they all use."""
    frame_inputs = [build_render_inputs(frame, device) for frame in frames]
    _, clip_exposure = frame_inputs[len(frames) // 2]
    batches = [
        inputs.map(partial(torch.mul, other=clip_exposure / exposure), RADIANCE_FIELDS)
        for inputs, exposure in frame_inputs
    ]
    return concatenate_batches(batches), clip_exposure


def _decompose_guide(guide: Guide, emitted: Tensor, diffuse_color: Tensor) -> tuple[Tensor, Tensor]:
    """Split the raw guide into (3, H, W) emitted radiance and (3 components, 3, H, W) reflected radiance.

    Each component is clamped in place to what remains of the guide, so they sum to it even where a shadow catcher or
    a volume makes Cycles' passes inconsistent with it. The remainder is the specular component.
    """
    remainder = to_finite_tensor(guide.raw, emitted.device).clamp_(0, MAX_RADIANCE)
    diffuse_direct, diffuse_indirect = (
        to_finite_tensor(lighting, emitted.device) * diffuse_color
        for lighting in (guide.diffuse_direct, guide.diffuse_indirect)
    )
    for component in (emitted, diffuse_direct, diffuse_indirect):
        component.clamp_(min=0)
        torch.minimum(component, remainder, out=component)
        remainder -= component
    return emitted, torch.stack([diffuse_direct, diffuse_indirect, remainder])


def _compute_shape_features(geometry: SurfaceGeometry) -> list[Tensor]:
    """Return n_dot_v, log depth and high-pass depth. Each is (1, H, W), zero-centered and invariant to scene scale."""
    distance = dot(geometry.position, geometry.position).sqrt()
    median_distance = distance[geometry.hit_mask].median() if geometry.hit_mask.any() else 1.0
    relative_distance = (distance / median_distance).clamp(MIN_RELATIVE_DISTANCE, MAX_RELATIVE_DISTANCE)
    log_distance = torch.where(geometry.hit_mask, relative_distance.log(), BACKGROUND_LOG_DISTANCE)
    n_dot_v = -dot(geometry.normal, geometry.view_direction)
    return [2 * n_dot_v - 1, log_distance / 2, 2 * F.softsign(DEPTH_HIGH_PASS_GAIN * apply_high_pass(log_distance))]
