"""The data that is captured from Blender for one frame.

Images are float32 (C, H, W) arrays, top row first. Colors are scene-linear and premultiplied. Camera space is
Blender's: x right, y up, looking along -z, in scene units.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .color_space import REC709, ColorSpace

ChwArray: TypeAlias = NDArray[np.floating[Any]]
HwcArray: TypeAlias = NDArray[Any]  # (H, W, C), the layout of Blender's image and GPU buffers
Vector = tuple[float, float, float]
Matrix = tuple[tuple[float, ...], ...]
LightType = Literal["SUN", "POINT", "SPOT", "AREA"]

GUIDE_PASS = "RenderFlow Guide"
WORLD_CAPTURE_SIZE = (128, 256)  # height and width of `Frame.world`

# Channels of an RGBA image.
RGB, ALPHA = slice(0, 3), slice(3, 4)
# Channels of a vector image, such as `GBuffers.position`.
XY, Z = slice(0, 2), slice(2, 3)
# Channels of `GBuffers.material`.
ROUGHNESS, METALLIC, SPECULAR_LEVEL = slice(0, 1), slice(1, 2), slice(2, 3)
# Channels of `GBuffers.motion`.
MOTION_TO_PREVIOUS, MOTION_TO_NEXT = slice(0, 2), slice(2, 4)
MOTION_CHANNELS = 4
# Cycles' Vector pass has y up, and its second pair points from the next frame to the current one.
VECTOR_PASS_SIGNS = np.array([1, -1, -1, 1], np.float32)[:, None, None]
DEFAULT_MATERIAL = (0.5, 0.0, 0.5)  # of `GBuffers.material`, where a surface's own is unknown


@dataclass(frozen=True)
class GBuffers:
    """The attributes of the first surface in each pixel. All except `position` and `motion` are antialiased."""

    base_color: ChwArray  # (3, H, W): the material's Base Color input
    material: ChwArray  # (3, H, W): roughness, metallic and specular level
    diffuse_color: ChwArray  # (3, H, W): directional albedo of the diffuse lobe
    glossy_color: ChwArray  # (3, H, W): directional albedo of the glossy lobe
    transmission_color: ChwArray  # (3, H, W): directional albedo of the transmission lobe
    normal: ChwArray  # (3, H, W) in camera space; shorter than 1 at edges, zero on the background
    position: ChwArray  # (3, H, W) in camera space; zero on the background
    emission: ChwArray  # (3, H, W)
    background: ChwArray  # (3, H, W): the world's radiance where camera rays reach it
    alpha: ChwArray  # (1, H, W)
    motion: ChwArray | None = None  # (4, H, W): offsets in pixels (x right, y down) to the previous and the next frame


@dataclass(frozen=True)
class Guide:
    """A Cycles render of the frame, usually with few samples, that shows the network the true lighting."""

    sample_count: int
    raw: ChwArray  # (3, H, W): the image before denoising
    diffuse_direct: ChwArray  # (3, H, W): demodulated; its product with `diffuse_color` is a component of `raw`
    diffuse_indirect: ChwArray  # (3, H, W): demodulated, like `diffuse_direct`
    denoised: ChwArray | None = None  # (3, H, W); None if OpenImageDenoise is disabled or unavailable

    @property
    def denoised_or_raw(self) -> ChwArray:
        return self.raw if self.denoised is None else self.denoised


@dataclass(frozen=True)
class Camera:
    """The pose and the projection of a camera, as row-major matrices."""

    to_world: Matrix  # 4x4, without scale
    projection: Matrix | None  # 4x4, from camera space to [-1, 1] over the rendered region; None if panoramic


@dataclass(frozen=True)
class SceneLight:
    """A Blender light in camera space."""

    light_type: LightType
    power: Vector  # color times Blender's strength: irradiance for a sun, otherwise watts
    position: Vector
    direction: Vector  # of emission
    radius: float  # in radians for a sun, otherwise in scene units
    cone_angle: float = 0.0  # in radians: the full angle of a spot light, or the spread of an area light
    spot_blend: float = 0.0  # the fraction of a spot light's cone over which it fades out


@dataclass(frozen=True)
class Frame:
    """The G-buffers, camera and lighting of one frame."""

    gbuffers: GBuffers
    camera: Camera
    lights: tuple[SceneLight, ...] = ()
    world: ChwArray | None = None  # (3, h, w): equirectangular in world space, as Blender maps an HDRI
    guide: Guide | None = None  # None selects paper mode
    color_space: ColorSpace = REC709  # Blender's working space, of every color here and of the rendered image

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width in pixels."""
        _, height, width = self.gbuffers.alpha.shape
        return height, width

    def drop_denoised_guide(self) -> "Frame":
        """Return the frame as a Blender without OpenImageDenoise would have captured it."""
        return replace(self, guide=self.guide and replace(self.guide, denoised=None))
