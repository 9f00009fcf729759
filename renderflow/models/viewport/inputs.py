"""The inputs of the viewport network, and their channel layouts."""

from typing import NamedTuple

from torch import Tensor

from ..modules.image_ops import RGB
from ..modules.inputs import NetworkInputs

# `surface_features`: the camera-space normal, then roughness, the glossy fraction of the albedo, transparency,
# n dot v, and the high-pass of the logarithmic depth.
SURFACE_CHANNELS = 8
SURFACE_NORMAL = slice(0, 3)

# `warp_features`, for one source. All are 0 where the source is invalid.
WARP_FEATURE_CHANNELS = 6
(
    WARP_VALID,  # 1 or 0
    WARP_DEPTH_ERROR,  # against the source's bilinear depth
    WARP_OCCLUDER_ERROR,  # against the minimum of 3x3 source depths
    WARP_VIEW_ANGLE,  # between the source's view direction and the frame's
    WARP_BLUR,  # from resampling between pixel centers
    WARP_LOG_SAMPLE_COUNT,
) = range(WARP_FEATURE_CHANNELS)

REFERENCE_IRRADIANCE = 0.33  # the demodulated radiance of a surface of albedo 0.5 under automatic exposure
VIEWPORT_RADIANCE_FIELDS = ("deferred_shading", "filled_radiance", "keyframe", "guide")  # scaled by the exposure


class _ViewportFields(NamedTuple):
    demodulation_albedo: Tensor  # (B, 3, H, W): albedo plus scaled emission; radiance over this is smooth
    surface_features: Tensor  # (B, SURFACE_CHANNELS, H, W)
    alpha: Tensor  # (B, 1, H, W), from the rasterizer
    deferred_shading: Tensor  # (B, 3, H, W), unshadowed
    filled_radiance: Tensor  # (B, 3, H, W): the sources with their holes filled; `deferred_shading` without a source
    keyframe: Tensor  # (B, 4, H, W) reprojected RGBA, 0 where invalid
    guide: Tensor  # (B, 4, H, W) reprojected RGBA, 0 where invalid
    warp_features: Tensor  # (B, 2 * WARP_FEATURE_CHANNELS, H, W): of the keyframe, then of the guide
    albedo_residual: Tensor  # (B, 3, H, W): the logarithm of the frame's albedo over the keyframe's reprojected albedo


class ViewportInputs(_ViewportFields, NetworkInputs):
    """A batch of frames, each with two sources: a keyframe and a guide.

    Radiance is linear, non-negative and exposed for a middle gray of 0.18.
    """

    image_fields = _ViewportFields._fields

    @property
    def valid_mask(self) -> Tensor:
        """(B, 2, H, W): 1 where the keyframe and the guide are valid, else 0."""
        return self.warp_features[:, WARP_VALID::WARP_FEATURE_CHANNELS]

    @property
    def initial_estimate(self) -> Tensor:
        """The (B, 3, H, W) best estimate without a network: the keyframe, else the guide, else `filled_radiance`."""
        has_keyframe, has_guide = self.valid_mask.split(1, 1)
        return self.filled_radiance.lerp(self.guide[:, RGB], has_guide).lerp(self.keyframe[:, RGB], has_keyframe)
