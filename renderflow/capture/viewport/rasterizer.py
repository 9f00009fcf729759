"""Rasterize G-buffers on the GPU, fast enough for every redraw. Sizes are (width, height)."""

import bpy  # noqa: F401 - makes gpu importable
import numpy as np

from gpu.types import GPUShader, GPUTexture, GPUUniformBuf

from ...core.common.frame import Camera, ChwArray, HwcArray
from ...core.viewport.frame import PackedGBuffers
from .drawing import RenderTargets, bind_framebuffer, read_texture
from .gpu_material import MATERIAL_LAYOUT
from .gpu_scene import DrawCall, GpuScene
from .material_cache import MaterialKey
from .rasterizer_shaders import (
    BACKGROUND_FRAGMENT_SOURCE,
    CLIPPED_SHADOW_FRAGMENT_SOURCE,
    RESOLVE_FRAGMENT_SOURCE,
    SHADOW_FRAGMENT_SOURCE,
    SURFACE_DEFINES,
    SURFACE_FRAGMENT_SOURCE,
    SURFACE_VERTEX_SOURCE,
    VIEW_LAYOUT,
)
from .shaders import RESAMPLING_LAYOUT, bind_inputs, compile_shader, draw_fullscreen

GBUFFER_NAMES = (*PackedGBuffers._fields, "object_index")
GBUFFER_FORMATS = ("RGBA8", "RGBA8", "RGBA8", "RGBA32F", "R32F")  # in the order of `GBUFFER_NAMES`
RESOLVED_NAMES = (*PackedGBuffers._fields, "direct")
RESOLVED_FORMATS = (*GBUFFER_FORMATS[:-1], "RGBA32F")
WORLD_MAP_SIZE = (128, 64)


class Rasterizer:
    """The shaders and render targets of the G-buffer pass. Every method needs a GPU context."""

    def __init__(self) -> None:
        outputs = [f"out_{name}" for name in GBUFFER_NAMES]
        uniform_blocks = {"view": VIEW_LAYOUT, "material": MATERIAL_LAYOUT}
        self._surface_shader, self._shadow_shader, self._clipped_shadow_shader = (
            compile_shader(
                fragment_source,
                fragment_outputs,
                uniform_blocks=uniform_blocks,
                samplers=("material_texture", "instance_transforms", "owner_transforms"),
                vertex_source=SURFACE_VERTEX_SOURCE,
                attributes=("VEC3 position", "VEC3 normal", "VEC2 uv"),
                varyings=("VEC3 camera_position", "VEC3 camera_normal", "VEC2 texture_uv", "FLOAT owner_index"),
                int_uniforms=("first_instance",),
                defines=SURFACE_DEFINES,
            )
            for fragment_source, fragment_outputs in (
                (SURFACE_FRAGMENT_SOURCE, outputs),
                (SHADOW_FRAGMENT_SOURCE, ["out_depth"]),
                (CLIPPED_SHADOW_FRAGMENT_SOURCE, ["out_depth"]),
            )
        )
        self._background_shader = compile_shader(
            BACKGROUND_FRAGMENT_SOURCE, outputs, uniform_blocks=uniform_blocks, samplers=("material_texture",)
        )
        self._resolve_shader = compile_shader(
            RESOLVE_FRAGMENT_SOURCE,
            [f"out_{name}" for name in RESOLVED_NAMES],
            uniform_blocks={"resampling": RESAMPLING_LAYOUT},
            samplers=RESOLVED_NAMES,
        )
        self._targets = RenderTargets((*GBUFFER_FORMATS, "DEPTH_COMPONENT32F"))
        self._resolved_targets = RenderTargets(RESOLVED_FORMATS)

    @property
    def textures(self) -> dict[str, GPUTexture]:
        """The G-buffers of the last `draw_scene` by `GBUFFER_NAMES`, bottom row first."""
        return dict(zip(GBUFFER_NAMES, self._targets.textures, strict=False))

    def draw_scene(self, scene: GpuScene, camera: Camera, size: tuple[int, int]) -> None:
        """Draw the world and then the meshes of `scene` into `textures`."""
        *color_targets, depth_target = self._targets.allocate(size)
        view = _create_view_buffer(scene, camera)
        with bind_framebuffer(*color_targets):
            draw_fullscreen(self._background_shader, view=view, **scene.world_material._asdict())
        with bind_framebuffer(*color_targets, depth_target=depth_target) as framebuffer:
            framebuffer.clear(depth=1.0)
            _draw_meshes(self._surface_shader, view, scene, scene.camera_draw_calls)

    def draw_shadow_casters(self, scene: GpuScene, camera: Camera) -> None:
        """Draw the depth along the axis of `camera` into the bound framebuffer."""
        view, draw_calls = _create_view_buffer(scene, camera), scene.shadow_draw_calls
        # A shader that may discard is much slower, since it disables the early depth test.
        for shader, use_alpha_clip in ((self._shadow_shader, False), (self._clipped_shadow_shader, True)):
            if keys := [key for key in draw_calls if scene.materials[key].use_alpha_clip == use_alpha_clip]:
                _draw_meshes(shader, view, scene, {key: draw_calls[key] for key in keys})

    def read_resolved(self, direct: GPUTexture, size: tuple[int, int]) -> list[HwcArray]:
        """Read `textures` and `direct` in the order of `RESOLVED_NAMES`, downsampled to `size`, top row first."""
        targets = self._resolved_targets.allocate(size)
        gbuffers = {name: self.textures[name] for name in PackedGBuffers._fields}
        with bind_framebuffer(*targets):
            resampling = RESAMPLING_LAYOUT.create_buffer(pixel_size=(1 / size[0], 1 / size[1]))
            draw_fullscreen(self._resolve_shader, resampling=resampling, direct=direct, **gbuffers)
        return [read_texture(target) for target in targets]

    def render_world_map(self, scene: GpuScene) -> ChwArray:
        """Return the world's scene-linear radiance as a (3, H, W) equirectangular map."""
        targets = RenderTargets(GBUFFER_FORMATS).allocate(WORLD_MAP_SIZE)
        with bind_framebuffer(*targets):
            view = VIEW_LAYOUT.create_buffer(
                world_to_camera=np.eye(4), projection=np.eye(4), background_alpha=1, panorama_width=WORLD_MAP_SIZE[0]
            )
            draw_fullscreen(self._background_shader, view=view, **scene.world_material._asdict())
        return read_texture(targets[GBUFFER_NAMES.index("emission")])[..., :3].transpose(2, 0, 1).copy()


def _create_view_buffer(scene: GpuScene, camera: Camera) -> GPUUniformBuf:
    return VIEW_LAYOUT.create_buffer(
        world_to_camera=np.linalg.inv(camera.to_world),
        projection=camera.projection,
        background_alpha=scene.is_film_opaque,
        panorama_width=0,
    )


def _draw_meshes(
    shader: GPUShader, view: GPUUniformBuf, scene: GpuScene, draw_calls: dict[MaterialKey, list[DrawCall]]
) -> None:
    table = scene.instance_table
    bind_inputs(shader, view=view, instance_transforms=table.instance_texture, owner_transforms=table.owner_texture)
    for material_key, material_draw_calls in draw_calls.items():
        material = scene.materials[material_key].shader_inputs
        assert material
        bind_inputs(shader, **material._asdict())
        for batch, first_instance, instance_count in material_draw_calls:
            shader.uniform_int("first_instance", first_instance)
            batch.draw_instanced(shader, instance_count=instance_count)
