"""The data that the viewport's main thread and its inference thread exchange. This module does not import torch.

Images are (H, W, 4) arrays, top row first, as they are read back from the GPU.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..common.frame import Camera, ChwArray, HwcArray, SceneLight, Vector
from .motion import Matrices

BoundingBox = tuple[Vector, Vector]  # minimum and maximum corner, in world space

BACKGROUND_DEPTH = 1e8
MAX_NAVIGATION_SAMPLES = 4  # per pixel block, in the low-resolution images that Cycles renders during navigation
MAX_BLOCK_SIZE = 16  # pixels
DENOISING_START_SAMPLE = 16  # a moving view gets fewer samples, and has no time for the denoiser

# The keyframe is reprojected twice, in `warping` and in the display shader. Both read these constants.
DEPTH_TOLERANCE_PIXELS = 2.5  # the depth test's tolerance, in pixel footprints at the point's distance
RELATIVE_DEPTH_TOLERANCE = 0.002  # added to that, as a fraction of the point's depth
RINGING_CLAMP = 0.5  # a bicubic sample is at least this fraction of the bilinear sample
CORRECTION_ALBEDO_EPSILON = 0.04  # added to the albedo that multiplies `BaseCorrection.indirect`

MAX_INDIRECT_GAIN = 16


class PackedGBuffers(NamedTuple):
    """The rasterizer's four RGBA render targets. Every channel but the depth is antialiased."""

    diffuse: HwcArray  # uint8: linear diffuse color, and alpha
    glossy: HwcArray  # uint8: linear glossy plus transmission color, and roughness
    normal: HwcArray  # uint8: camera-space normal mapped to [0, 255], and transparency
    emission: HwcArray  # float32: emitted or world radiance, and depth along the camera's axis


@dataclass(frozen=True, eq=False)
class SceneLighting:
    """The lighting of one scene revision, in world space. Each edit creates a new instance: compare by identity."""

    revision: int  # increases with every edit
    lights: tuple[SceneLight, ...]
    world: ChwArray  # (3, H, W) equirectangular radiance
    unrasterized_bounds: tuple[BoundingBox, ...] = ()  # of geometry that only Cycles renders, such as hair and volumes
    mesh_lights: tuple[SceneLight, ...] = ()  # stand for emissive meshes
    world_suns: tuple[SceneLight, ...] = ()  # stand for the small bright sources in `world`
    object_transforms: Matrices = field(default_factory=lambda: np.eye(4)[None])  # (N, 4, 4), by object index

    @property
    def base_lights(self) -> tuple[SceneLight, ...]:
        """The lights among which the base selects its main lights."""
        return *self.lights, *self.world_suns, *self.mesh_lights

    def estimate_irradiance(self, radius: float) -> NDArray[np.float64]:
        """Return the rough mean RGB irradiance in a scene of `radius`. Indirect light is assumed proportional to it."""
        distant_irradiance, local_power = self._emitted_light
        return distant_irradiance + local_power / (4 * math.pi * radius**2)

    @cached_property
    def _emitted_light(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The mean RGB irradiance from the world and the suns, and the RGB power of the other lights."""
        row_count = self.world.shape[1]
        row_areas = np.sin(np.pi * (np.arange(row_count) + 0.5) / row_count)
        distant_irradiance = np.pi * np.average(np.nan_to_num(self.world).clip(min=0).mean(2, float), 1, row_areas)
        local_power = np.zeros(3)
        for light in (*self.lights, *self.mesh_lights):
            if light.light_type == "SUN":
                distant_irradiance += np.maximum(light.power, 0) / 4
            else:
                local_power += np.maximum(light.power, 0)
        return distant_irradiance, local_power


@dataclass(frozen=True, eq=False)
class ViewportFrame:
    """The G-buffers of one view of one scene revision."""

    gbuffers: PackedGBuffers
    camera: Camera
    lighting: SceneLighting
    direct: HwcArray | None = None  # shadowed radiance from the main lights, and the object index; datasets have none
    focus_radius: float = 1.0  # the extent of the visible surfaces, in scene units

    @property
    def size(self) -> tuple[int, int]:
        """The height and the width, in pixels."""
        return self.gbuffers.emission.shape[0], self.gbuffers.emission.shape[1]


@dataclass(frozen=True, eq=False)
class CyclesViewportImage:
    """A snapshot of Cycles' progressive render of `frame`, resampled to the size of `frame`."""

    frame: ViewportFrame
    pixels: HwcArray  # scene-linear, premultiplied RGBA
    sample_count: int
    is_denoised: bool = False
    is_final: bool = False
    block_size: int = 1  # Cycles' first images of a view consist of square blocks with this side, in pixels
    downsample_factor: float = 1.0  # viewport pixels per pixel of this image

    @property
    def is_converged(self) -> bool:
        """Whether the image has the resolution and the sample count that a keyframe needs."""
        return self.downsample_factor == 1 and (self.is_final or self.sample_count >= DENOISING_START_SAMPLE)

    @property
    def samples_per_pixel(self) -> float:
        """The effective sample count of one pixel, after blocks and downsampling."""
        return self.downsample_factor * compute_samples_per_pixel(self.sample_count, self.block_size)


class BaseCorrection(NamedTuple):
    """An image, as the two terms that turn a base into it: `direct_gain * (direct + emission) + albedo * indirect`.

    Both are smoother than the image, and change less with an edit. Applied to another base, they relight the image.
    """

    direct_gain: HwcArray  # RGB, and the depth
    indirect: HwcArray  # RGB, and the image's alpha minus the rasterizer's


@dataclass(frozen=True, eq=False)
class ViewportResult:
    """The pipeline's output for `frame`. The display blends in `keyframe` at full resolution, for its detail."""

    frame: ViewportFrame
    pixels: HwcArray  # scene-linear, premultiplied RGBA
    correction: BaseCorrection | None = None  # None for an input pass, which is not radiance
    keyframe: "ViewportResult | None" = None
    keyframe_gain: HwcArray | None = None  # the RGB ratio of `pixels` to the keyframe, and the keyframe's blend weight


def compute_indirect_gain(source: ViewportFrame, lighting: SceneLighting) -> NDArray[np.float64]:
    """Return the RGB factor by which the indirect light of `source` is expected to change under `lighting`."""
    before, after = (state.estimate_irradiance(source.focus_radius) + 1e-9 for state in (source.lighting, lighting))
    return np.minimum(after / before, MAX_INDIRECT_GAIN)


def detect_block_size(channel: HwcArray) -> int:
    """Return the side of the constant pixel blocks in one (H, W) channel of a Cycles image, or 1 if it has none."""
    edge_columns = np.flatnonzero((channel[:, 1:] != channel[:, :-1]).any(0))
    return min(int(np.median(np.diff(edge_columns))), MAX_BLOCK_SIZE) if len(edge_columns) > 2 else 1


def compute_samples_per_pixel(sample_count: int, block_size: int) -> float:
    """Return the effective samples per pixel of an image for which Cycles reports `sample_count`."""
    samples_per_block = min(block_size, MAX_NAVIGATION_SAMPLES) if sample_count <= 1 else sample_count
    return samples_per_block / block_size**2


def compute_depth_tolerance(camera: Camera, width: int) -> float:
    """Return `DEPTH_TOLERANCE_PIXELS` in scene units at clip-space w = 1, for an image `width` pixels wide."""
    assert camera.projection
    return DEPTH_TOLERANCE_PIXELS * 2 / (width * abs(camera.projection[0][0]))
