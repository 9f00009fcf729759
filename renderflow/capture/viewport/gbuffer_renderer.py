"""Render a scene to `ViewportFrame`s, for both the viewport and its training data. Sizes are (width, height)."""

from functools import cached_property

from bpy.types import Depsgraph, SpaceView3D

from gpu.types import GPUTexture

from ...core.common.frame import Camera, ChwArray, SceneLight
from ...core.viewport.frame import PackedGBuffers, SceneLighting, ViewportFrame
from .base_shading import BaseShader
from .gpu_material import GpuMaterial
from .gpu_scene import GpuScene
from .rasterizer import Rasterizer

SUPERSAMPLING_FACTOR = 2


class GBufferRenderer:
    """A `GpuScene` with its G-buffers and base. Only the constructor and `scene.handle_update` need no GPU context."""

    def __init__(self) -> None:
        self.scene = GpuScene()
        self.lighting: SceneLighting  # set by `sync_scene`
        self.direct_texture: GPUTexture  # set by `rasterize`: `ViewportFrame.direct`, bottom row first
        self._revision = 0
        self._camera = Camera((), None)  # of the last `rasterize`
        self._last_draw_key: tuple[object, ...] = ()
        self._world_material: GpuMaterial | None = None  # of the next two
        self._world_map: ChwArray
        self._world_suns: list[SceneLight]

    @cached_property
    def rasterizer(self) -> Rasterizer:
        return Rasterizer()

    @cached_property
    def _base_shader(self) -> BaseShader:
        return BaseShader(self.rasterizer)

    def sync_scene(self, depsgraph: Depsgraph, space: SpaceView3D | None = None) -> bool:
        """Update the GPU scene, and return whether it was edited. An edit replaces `lighting`."""
        from ...core.viewport.shading import find_world_suns  # imports torch

        scene = self.scene
        if not scene.sync(depsgraph, space):
            return False
        if scene.world_material is not self._world_material:
            self._world_material, self._world_map = scene.world_material, self.rasterizer.render_world_map(scene)
            self._world_suns = find_world_suns(self._world_map)
        self._revision += 1
        self.lighting = SceneLighting(
            self._revision,
            scene.lights,
            self._world_map,
            scene.unrasterized_bounds,
            mesh_lights=tuple(scene.approximate_emitters()),
            world_suns=tuple(self._world_suns),
            object_transforms=scene.instance_table.owner_transforms,
        )
        return True

    def rasterize(self, camera: Camera, size: tuple[int, int], *, use_supersampling: bool) -> None:
        """Draw the G-buffers and shade them, unless they are current. Supersampling antialiases both."""
        scale = SUPERSAMPLING_FACTOR if use_supersampling else 1
        target_size = scale * size[0], scale * size[1]
        if (draw_key := (camera, target_size, self._revision)) != self._last_draw_key:
            self.rasterizer.draw_scene(self.scene, camera, target_size)
            self.direct_texture = self._base_shader.draw_direct_lighting(self.scene, self.lighting, camera, size)
            self._last_draw_key, self._camera = draw_key, camera

    def read_frame(self, size: tuple[int, int]) -> ViewportFrame:
        """Read back the last rasterized G-buffers and their direct lighting, downsampled to `size`."""
        *gbuffers, direct = self.rasterizer.read_resolved(self.direct_texture, size)
        focus_radius = self._base_shader.focus.radius
        return ViewportFrame(PackedGBuffers(*gbuffers), self._camera, self.lighting, direct, focus_radius)
