"""The offscreen texture that Cycles' viewport session draws into. Sizes are (width, height)."""

from collections.abc import Iterator
from contextlib import contextmanager

import bpy  # noqa: F401 - makes gpu importable

import gpu

from ...core.common.frame import HwcArray
from .drawing import RenderTargets, bind_framebuffer, read_texture, use_pixel_space
from .shaders import RESAMPLING_LAYOUT, compile_shader, draw_fullscreen
from .view_region import ViewRegion

TEXTURE_FORMAT = "RGBA16F"
PROBE_ROW_COUNT = 32
DOWNSAMPLE_SOURCE = "void main() { out_color = sample_downsampled(image, 0.5 * ndc + 0.5, resampling.pixel_size); }"


class OffscreenTarget:
    """Capture what Cycles draws, as scene-linear RGBA with the top row first."""

    def __init__(self) -> None:
        self._shader = compile_shader(
            DOWNSAMPLE_SOURCE, ["out_color"], uniform_blocks={"resampling": RESAMPLING_LAYOUT}, samplers=["image"]
        )
        self._target = RenderTargets((TEXTURE_FORMAT,))
        self.view: ViewRegion | None = None  # of the last `bind`

    @contextmanager
    def bind(self, view: ViewRegion) -> Iterator[None]:
        """Clear the texture, and redirect drawing so that it receives only the rendered rectangle of `view`."""
        self.view = view
        left, bottom = view.offset
        with bind_framebuffer(*self._target.allocate(view.size)) as framebuffer:
            framebuffer.clear(color=(0, 0, 0, 0))
            gpu.state.viewport_set(0, 0, *view.region_size)  # Cycles takes its resolution from the GPU viewport
            with use_pixel_space(view.region_size, (left, bottom + view.size[1]), flip_y=True):
                yield

    def read_pixels(self, size: tuple[int, int]) -> HwcArray:
        """Read the image at `size`. Downsampling on the GPU spares the main thread most of the transfer."""
        if size == self._target.size:
            return read_texture(self._target.textures[0])
        return self._read_resampled(size, pixel_size=(1 / size[0], 1 / size[1]))

    def read_probe(self) -> HwcArray:
        """Read `PROBE_ROW_COUNT` unfiltered full-width rows, which suffice to detect a new image."""
        return self._read_resampled((self._target.size[0], PROBE_ROW_COUNT), pixel_size=(0, 0))

    def _read_resampled(self, size: tuple[int, int], pixel_size: tuple[float, float]) -> HwcArray:
        texture = gpu.types.GPUTexture(size, format=TEXTURE_FORMAT)
        with bind_framebuffer(texture):
            resampling = RESAMPLING_LAYOUT.create_buffer(pixel_size=pixel_size)
            draw_fullscreen(self._shader, resampling=resampling, image=self._target.textures[0])
        return read_texture(texture)
