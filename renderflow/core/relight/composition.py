"""Combining the flow's prediction with traced lighting, and excluding the regions that have no shape."""

import torch
from torch import Tensor

from ...models.photo.channels import NORMAL_CHANNELS
from ...models.relight.inputs import TRANSMITTANCE_CHANNELS, RelightInputs
from ...models.relight.light_basis import IS_HARD
from ...models.relight.network import MIN_SHADING, RelighterOutput, combine_shading
from ...models.relight.shading import compute_basis_shading, compute_matching_exposure, compute_rec709_luminance
from ..common.geometry import build_pixel_grid, resize_image
from ..lights import LightRig
from ..photo.morphology import ramp_values
from ..photo.shapeless_regions import CLIPPED_RAMP
from .geometry import SUBJECT_DEPTH_RAMP
from .lighting_change import LightingChange
from .prepared_photo import PreparedPhoto
from .traced_lighting import compute_contrast_weight, trace_lighting

EXTRA_ALBEDO_WEIGHT = 0.2  # the flow removes too little of the old light, since its training maps were noisier
BACKDROP_LOG_GAIN_RANGE = (-0.7, 0.3)  # relative to the light's brightness
MAX_BACKDROP_LOG_SLOPE = 0.15  # from the frame's center to its edge
HEADROOM_RAMP = (1, 0.5)  # linear
PLANE_FIT_RIDGE = 0.02  # flattens the gradient of a narrow backdrop


def compose_lighting_change(
    photo: PreparedPhoto, rig: LightRig, gobo: Tensor, inputs: RelightInputs, prediction: RelighterOutput
) -> LightingChange:
    """Replace the Lambertian factor of the flow's `prediction` for `inputs` by traced lighting.

    The rest of its gain, which removes the old light and adds occlusion and bounces, is kept. The (2, h, w) `gobo` has
    the size of `photo`.
    """
    size, transmittance = photo.color.shape[1:], gobo[TRANSMITTANCE_CHANNELS]
    brightness = rig.brightness[:, None, None]
    learned_log_gain = brightness.log() + _extract_learned_log_gain(photo, rig, inputs, prediction)
    diffuse, specular = trace_lighting(photo.geometry, rig, transmittance)
    diffuse += MIN_SHADING
    gain = (learned_log_gain + EXTRA_ALBEDO_WEIGHT * photo.log_albedo_gain).exp_().mul_(diffuse)

    # The highlights are relative to a white surface, and the albedo gives the photo's scale for that.
    relit, albedo = photo.color * gain, photo.color * photo.log_albedo_gain.exp()
    specular *= (
        compute_matching_exposure(albedo * diffuse, relit, photo.subject_weights)
        * brightness
        / compute_rec709_luminance(brightness)
    )
    exposure = compute_matching_exposure(relit + specular, photo.color * brightness, photo.subject_weights)
    haze = resize_image(prediction.additive_light[0], size) * rig.has_haze
    change = _exclude_shapeless_regions(photo, rig, (gain * exposure).log_(), specular * exposure, transmittance)
    return change._replace(
        additive_light=(change.additive_light + haze) * photo.exposure, backdrop_additive_light=haze * photo.exposure
    )


def compose_learned_change(photo: PreparedPhoto, prediction: RelighterOutput) -> LightingChange:
    """Return the flow's `prediction` alone, for a prompt whose whole look it has learned from a user's pairs."""
    log_gain, additive_light = (
        resize_image(image[0], photo.color.shape[1:])
        for image in (prediction.gain.log(), prediction.additive_light * photo.exposure)
    )
    return LightingChange(log_gain, additive_light, log_gain, additive_light, torch.zeros_like(log_gain[:1]))


def compose_unlit_change(photo: PreparedPhoto, rig: LightRig) -> LightingChange:
    """Return the change from `photo` to its albedo, at the brightness of `rig`."""
    gain = photo.log_albedo_gain.exp()
    gain *= compute_matching_exposure(photo.color * gain, photo.color, photo.subject_weights)
    log_gain = (gain * rig.brightness[:, None, None]).log_()
    change = _exclude_shapeless_regions(photo, rig, log_gain, torch.zeros_like(gain), torch.ones_like(gain[:1]))
    return change._replace(backdrop_log_gain=rig.brightness.log()[:, None, None].expand_as(gain))


def _extract_learned_log_gain(
    photo: PreparedPhoto, rig: LightRig, inputs: RelightInputs, prediction: RelighterOutput
) -> Tensor:
    """Return the (1, h, w) log luminance gain of the flow, without its Lambertian factor.

    The flow's own color is dropped, because it stains white surfaces. At a high key-to-fill ratio, the subject
    gets the flow's gain under ambient light instead, which fills no shadows.
    """
    flow_shading = combine_shading(compute_basis_shading(inputs.maps[:, NORMAL_CHANNELS]), inputs)
    log_gain = compute_rec709_luminance((prediction.gain / flow_shading)[0].log())
    log_difference = prediction.ambient_gain[0].log() - log_gain
    log_gain, log_difference = resize_image(torch.cat([log_gain, log_difference]), photo.color.shape[1:]).split(1)
    log_difference = log_difference - (log_difference * photo.subject_weights).sum() / photo.subject_weights.sum()
    weight = compute_contrast_weight(rig)
    return log_gain + weight * ramp_values(photo.geometry.log_depth, *SUBJECT_DEPTH_RAMP) * log_difference


def _exclude_shapeless_regions(
    photo: PreparedPhoto, rig: LightRig, log_gain: Tensor, highlights: Tensor, transmittance: Tensor
) -> LightingChange:
    """Give windows the light's overall color and intensity, backdrops also a gradient, and lamps no change."""
    backdrop_mask, emitter_mask = photo.regions
    log_brightness = rig.brightness.log()[:, None, None]
    is_clipped = ramp_values(photo.color.mean(0, keepdim=True), *CLIPPED_RAMP)
    # A gobo's pattern does not depend on predicted shape, so it still falls on a backdrop.
    log_pattern = (1 - rig.weights[IS_HARD].sum(0).mean() * (1 - transmittance)).clamp(min=MIN_SHADING).log()
    log_shading = compute_rec709_luminance(log_gain - log_brightness) - log_pattern
    backdrop_peak = (photo.color * backdrop_mask * rig.brightness[:, None, None]).max()
    backdrop_log_gain = log_brightness + log_pattern + _fit_backdrop_gradient(log_shading, backdrop_mask, backdrop_peak)
    return LightingChange(
        log_gain=log_gain.lerp(log_brightness * (1 - is_clipped), emitter_mask),
        additive_light=highlights * (1 - emitter_mask),
        backdrop_log_gain=backdrop_log_gain,
        backdrop_additive_light=torch.zeros_like(highlights),
        backdrop_mask=backdrop_mask,
    )


def _fit_backdrop_gradient(log_shading: Tensor, mask: Tensor, peak_value: Tensor) -> Tensor:
    """Return the plane that approximates the (1, h, w) `log_shading` within `mask`, with a limited level and slope.

    The plane is constant if it takes the backdrop's `peak_value` to white, since a clipped gradient has a crease.
    """
    weights = mask / (mask.sum() + 1e-6)
    _, height, width = mask.shape
    offsets = build_pixel_grid(height, width, mask.device)
    offsets = offsets - (offsets * weights).sum((1, 2), keepdim=True)
    variances, covariances = ((weights * offsets * image).sum((1, 2), keepdim=True) for image in (offsets, log_shading))
    slopes = (covariances / (variances + PLANE_FIT_RIDGE)).clamp(-MAX_BACKDROP_LOG_SLOPE, MAX_BACKDROP_LOG_SLOPE)
    level = (log_shading * weights).sum().clamp(*BACKDROP_LOG_GAIN_RANGE)
    return level + ramp_values(peak_value * level.exp(), *HEADROOM_RAMP) * (slopes * offsets).sum(0, keepdim=True)
