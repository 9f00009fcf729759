"""The texture pipeline: a photo of a surface to a PBR texture set."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor

from ..models.photo.adapter import MAP_PROMPTS
from ..models.photo.channels import LOG_GAIN_CHANNELS, MATERIAL_CHANNELS, NORMAL_CHANNELS
from ..models.photo.inputs import apply_albedo_gain
from .common.geometry import resize_image
from .photo.base_pipeline import InverseRenderingPipeline, merge_frequency_bands
from .photo.controls import DEFAULT_CONTROLS, MaterialControls, MaterialEstimate, apply_controls
from .photo.height_map import gradients_to_normals, height_to_normals, integrate_poisson, normals_to_gradients
from .photo.maps import TextureSet, decode_material, normalize_normals
from .photo.material_priors import apply_material_priors, apply_relief_prior
from .photo.multi_light.calibration import apply_calibration, calibrate_lights
from .photo.multi_light.factorization import factorize_photos
from .photo.multi_light.registration import register_photos
from .photo.photo import Photo, append_alpha, make_thumbnail
from .photo.rectification import Point, rectify_perspective
from .photo.seamless import limit_border_discontinuity, make_seamless
from .photo.smooth_fields import fit_polynomial

MAX_COARSEST_PIXELS = 192**2  # the scale at which the lighting of the whole photo is estimated
MAX_MATERIAL_PIXELS = 1500**2  # a finer scale adds only noise to roughness
COARSE_WEIGHT = 0.9
MAX_HEIGHT_BORDER_RATIO = 0.9  # see `limit_border_discontinuity`
MAX_CALIBRATION_DIMENSION = 1024  # pixels; with several photos, the network and the calibration run at this size
PREDICTED_GAIN_EXPONENT = 0.5  # the share of the network's de-lighting that is applied to a measured albedo
GAIN_OFFSET = 1e-3

# The layout of the texture stack, which holds the maps that are predicted or measured.
STACK_COLOR_CHANNELS = slice(0, 3)
STACK_GRADIENT_CHANNELS = slice(3, 5)
STACK_MATERIAL_CHANNELS = slice(5, 7)


class TexturePipeline(InverseRenderingPipeline):
    """Inverse rendering of a surface, such as brick or wood. The base class documents the constructor."""

    photo_type = "surface"

    @torch.inference_mode()
    def run(
        self,
        photo: Photo | Iterable[Photo],
        *,
        tileable: bool = False,
        corners: Sequence[Point] | None = None,
        controls: MaterialControls = DEFAULT_CONTROLS,
    ) -> TextureSet:
        """Return the texture set of `photo`, at its resolution.

        Several photos from one viewpoint, each lit from another side, give measured normals instead of predicted ones.
        With `tileable`, the maps repeat without a seam. `corners` select a rectangle; see `rectify_perspective`.
        """
        estimate = self.estimate(photo, tileable=tileable, corners=corners, keep_photo=controls.delighting != 1)
        return apply_controls(estimate, controls)

    @torch.inference_mode()
    def estimate(
        self, photo: Photo | Iterable[Photo], *, tileable: bool, corners: Sequence[Point] | None, keep_photo: bool
    ) -> MaterialEstimate:
        """Like `run`, before any controls. The result has a `photo_color` only with `keep_photo`."""
        is_measured = not isinstance(photo, Photo)
        if isinstance(photo, Photo):
            photo = rectify_perspective(photo, corners) if corners else photo
            color, alpha = photo.normalize_exposure(), photo.alpha
            stack = self._predict_texture_stack(color)
        else:
            stack, color, alpha = self._measure_texture_stack(photo, corners)
        gradients, material = stack[STACK_GRADIENT_CHANNELS], stack[STACK_MATERIAL_CHANNELS]
        gradients -= fit_polynomial(gradients, 1)  # a bias or a trend would integrate to a ramp or a bowl
        photo_color = color if keep_photo else None
        if tileable:
            alpha = None if alpha is None else alpha.clone()  # it may be the caller's
            optional_maps = [image for image in (photo_color, alpha) if image is not None]
            make_seamless([stack, *optional_maps], integrate_poisson(gradients, tileable=False))
        height_map = integrate_poisson(gradients, tileable=tileable)
        if tileable:
            limit_border_discontinuity(height_map, MAX_HEIGHT_BORDER_RATIO)
            # The material is so smooth that quantization could make any border step the largest one.
            limit_border_discontinuity(material, 0)
        else:
            height_map -= fit_polynomial(height_map, 1)
        normal = height_to_normals(height_map, tileable=tileable)
        if is_measured:  # integration removes noise, but it also blurs the finest detail
            normal = normalize_normals(normal.add_(gradients_to_normals(gradients)))
        roughness, metallic = material.split(1)
        maps = TextureSet(append_alpha(stack[STACK_COLOR_CHANNELS], alpha), normal, roughness, metallic, height_map)
        return MaterialEstimate(maps, photo_color, tileable)

    def _measure_texture_stack(
        self, photos: Iterable[Photo], corners: Sequence[Point] | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the (7, H, W) stack by photometric stereo, and the color and the alpha of the first of `photos`."""
        colors, alpha = register_photos(photos, corners)
        factorization, first_color = factorize_photos(colors), colors[0]
        del colors
        thumbnail = Photo(make_thumbnail(factorization.color, MAX_CALIBRATION_DIMENSION).clamp(max=1))
        exposed_color = thumbnail.normalize_exposure()
        prediction = self._predict_texture_stack(exposed_color)
        material = prediction[STACK_MATERIAL_CHANNELS]
        calibration = calibrate_lights(factorization, prediction[STACK_GRADIENT_CHANNELS])
        base_color, gradients = apply_calibration(factorization, calibration)
        # The photos cannot reveal the albedo's scale, or the occlusion and sheen that they all share.
        predicted_color = prediction[STACK_COLOR_CHANNELS]
        predicted_gain = (predicted_color + GAIN_OFFSET) / (exposed_color + GAIN_OFFSET)
        base_color *= resize_image(predicted_gain**PREDICTED_GAIN_EXPONENT, gradients.shape[1:])
        base_color *= predicted_color.mean() / (base_color.mean() + 1e-6)
        stack = torch.cat([base_color.clamp_(0, 1), gradients, resize_image(material, gradients.shape[1:])])
        return stack, first_color, alpha

    def _predict_texture_stack(self, color: Tensor) -> Tensor:
        """Return (7, H, W) base color, height gradients, roughness and metallic for linear (3, H, W) `color`."""
        maps, material = self._predict_multiscale(color)
        # To save memory, `maps` is overwritten with the first channels of the stack, one at a time.
        for color_channel, log_gain in zip(color, maps[LOG_GAIN_CHANNELS], strict=True):
            log_gain.copy_(apply_albedo_gain(color_channel, log_gain).clamp_(0, 1))
        maps[STACK_GRADIENT_CHANNELS] = normals_to_gradients(maps[NORMAL_CHANNELS])
        if priors := self.predict_priors(color):
            apply_relief_prior(maps[STACK_GRADIENT_CHANNELS], priors)
            apply_material_priors(material, priors)
        material = decode_material(resize_image(material, (color.shape[1], color.shape[2])))
        return torch.cat([maps[: STACK_MATERIAL_CHANNELS.start], material])

    def _predict_multiscale(self, color: Tensor) -> tuple[Tensor, Tensor]:
        """Predict at every halving of `color`, from coarse to fine, and merge the scales.

        Return the (6, H, W) log gain and normal, and the raw material at no more than MAX_MATERIAL_PIXELS.
        """
        _, height, width = color.shape
        coarse_prediction = None
        if height * width > MAX_COARSEST_PIXELS:
            half_size = math.ceil(height / 2), math.ceil(width / 2)
            coarse_prediction = self._predict_multiscale(resize_image(color, half_size))
        has_material = height * width <= MAX_MATERIAL_PIXELS
        prediction = self.predict_maps(color, MAP_PROMPTS["surface"] if has_material else ("albedo", "normal"))
        normalize_normals(prediction[NORMAL_CHANNELS])
        maps, material = prediction[: MATERIAL_CHANNELS.start], prediction[MATERIAL_CHANNELS]
        if coarse_prediction is None:
            return maps, material
        coarse_maps, coarse_material = coarse_prediction
        material = merge_frequency_bands(coarse_material, material, COARSE_WEIGHT) if has_material else coarse_material
        return merge_frequency_bands(coarse_maps, maps, COARSE_WEIGHT), material
