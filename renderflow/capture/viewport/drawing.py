"""GPU textures, buffers, draw state and read-back, through Blender's `gpu` module. Sizes are (width, height)."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import bpy  # noqa: F401 - makes gpu importable
import numpy as np
from numpy.typing import NDArray

import gpu
from gpu.types import Buffer, GPUFrameBuffer, GPUTexture
from mathutils import Matrix

from ...core.common.frame import HwcArray

MATRICES_PER_ROW = 1024  # of a texture from `upload_matrices`


class RenderTargets:
    """One texture for each of `formats`, reallocated only when the size changes."""

    def __init__(self, formats: tuple[str, ...]) -> None:
        self._formats = formats
        self.size = (0, 0)
        self.textures: list[GPUTexture] = []

    def allocate(self, size: tuple[int, int]) -> list[GPUTexture]:
        """Return the textures at `size`. Their contents are undefined after a change of size."""
        if size != self.size:
            self.textures = [GPUTexture(size, format=texture_format) for texture_format in self._formats]
            self.size = size
        return self.textures


def is_software_renderer() -> bool:
    return bool(gpu.platform.device_type_get() == "SOFTWARE")


def create_vertex_buffer(**attributes: NDArray[np.float32]) -> gpu.types.GPUVertBuf:
    """Upload (vertex_count, component_count) attribute arrays by name."""
    layout = gpu.types.GPUVertFormat()
    for name, values in attributes.items():
        layout.attr_add(id=name, comp_type="F32", len=values.shape[1], fetch_mode="FLOAT")
    buffer = gpu.types.GPUVertBuf(layout, len(values))
    for name, values in attributes.items():
        buffer.attr_fill(name, values)
    return buffer


def upload_texture(pixels: HwcArray) -> GPUTexture:
    """Upload a float32 (H, W, 4) array. Its first row is at v = 0."""
    height, width, _ = pixels.shape
    return GPUTexture((width, height), format="RGBA32F", data=Buffer("FLOAT", pixels.size, pixels.ravel()))


def upload_matrices(matrices: NDArray[np.floating[Any]]) -> GPUTexture:
    """Upload (N, 4, 4) `matrices` for the shaders' `fetch_matrix`, with one texel for each of their rows."""
    row_count = len(matrices) // MATRICES_PER_ROW + 1
    texels = np.zeros((row_count * min(len(matrices) + 1, MATRICES_PER_ROW), 4, 4), np.float32)
    texels[: len(matrices)] = matrices
    return upload_texture(texels.reshape(row_count, -1, 4))


def read_texture(texture: GPUTexture, rectangle: tuple[int, int, int, int] | None = None) -> HwcArray:
    """Read an (x, y, width, height) `rectangle`, by default the whole texture, into an (H, W, 4) array.

    The first row is at v = 0. The result is uint8 for an RGBA8 texture, and float32 otherwise.
    """
    x, y, width, height = rectangle or (0, 0, texture.width, texture.height)
    data_format, dtype = ("UBYTE", np.uint8) if texture.format == "RGBA8" else ("FLOAT", np.float32)
    pixels = np.empty((height, width, 4), dtype)
    with bind_framebuffer(texture) as framebuffer:
        buffer = Buffer(data_format, pixels.size, pixels.ravel())
        framebuffer.read_color(x, y, width, height, 4, 0, data_format, data=buffer)
    return pixels


@contextmanager
def bind_framebuffer(*color_targets: GPUTexture, depth_target: GPUTexture | None = None) -> Iterator[GPUFrameBuffer]:
    """Draw into the given textures, without blending. Framebuffers belong to one GPU context, so none is cached."""
    framebuffer = GPUFrameBuffer(color_slots=color_targets, depth_slot=depth_target)
    with framebuffer.bind(), override_draw_state(use_depth_test=depth_target is not None):
        yield framebuffer


@contextmanager
def override_draw_state(*, blend: str = "NONE", use_depth_test: bool = False) -> Iterator[None]:
    """Set the blend mode, the depth test and the depth mask, and restore them on exit."""
    state = gpu.state
    previous_state = state.blend_get(), state.depth_test_get(), state.depth_mask_get()
    try:
        _set_draw_state(blend, "LESS" if use_depth_test else "NONE", use_depth_test)
        yield
    finally:
        _set_draw_state(*previous_state)


@contextmanager
def use_pixel_space(size: tuple[int, int], origin: tuple[int, int] = (0, 0), *, flip_y: bool = False) -> Iterator[None]:
    """Load the matrices that Blender sets for a render engine: one unit per pixel, with `origin` at the first pixel."""
    y_sign = -1 if flip_y else 1
    pixels_to_ndc = Matrix.Translation((-1, -1, 0)) @ Matrix.Diagonal((2 / size[0], 2 * y_sign / size[1], 0, 1))
    with gpu.matrix.push_pop(), gpu.matrix.push_pop_projection():
        gpu.matrix.load_identity()
        gpu.matrix.load_projection_matrix(pixels_to_ndc @ Matrix.Translation((*origin, 0)).inverted())
        yield


def _set_draw_state(blend: str, depth_test: str, depth_mask: bool) -> None:
    gpu.state.blend_set(blend)
    gpu.state.depth_test_set(depth_test)
    gpu.state.depth_mask_set(depth_mask)
