"""Shade the G-buffers with the main lights and their shadow maps, on the GPU. Sizes are (width, height)."""

import math

import bpy  # noqa: F401 - makes gpu importable
import numpy as np
from numpy.typing import NDArray

import gpu
from gpu.types import GPUTexture

from ...core.common.frame import Camera, SceneLight
from ...core.viewport.frame import BACKGROUND_DEPTH, SceneLighting
from ...core.viewport.main_lights import Focus, Points, fit_focus, fit_shadow_cameras, select_main_lights
from ...core.viewport.motion import compute_reprojection_matrix
from .base_shaders import (
    DEFINES,
    LIGHT_SOURCE,
    LIGHT_TYPES,
    LIGHTING_LAYOUT,
    LIGHTING_SOURCE,
    VISIBILITY_LAYOUT,
    VISIBILITY_SOURCE,
)
from .drawing import RenderTargets, bind_framebuffer, is_software_renderer, override_draw_state, read_texture
from .gpu_scene import GpuScene
from .rasterizer import Rasterizer
from .shaders import compile_shader, draw_fullscreen

PROBE_SIZE = (32, 20)  # of the depth image from which the visible points are taken
PROBE_SOURCE = """
void main() {
  vec2 size = vec2(textureSize(emission, 0));
  float depth = texelFetch(emission, ivec2((0.5 * ndc + 0.5) * size), 0).a;
  out_position = vec4(unproject(lighting.projection, ndc, depth), depth);
}
"""
TILE_SIZE_RANGE = (512, 2048)  # texels; halved for the faces of a cube
SOFTWARE_TILE_SIZE = 512  # without a GPU, each texel costs as much as a pixel
TEXELS_PER_PIXEL = 2
SOFT_ANGLE_RANGE = (0.01, 0.05)  # the angular radii, in radians, between which a shadow's filter widens
AREA_HALF_SPREAD_RANGE = (0.05, math.pi / 2 - 1e-4)  # radians


class ShadowMap:
    """A row of square tiles with the depths that one light sees. A tile is drawn once the view needs it."""

    def __init__(self) -> None:
        self.cameras: list[Camera] = []
        self._targets = RenderTargets(("R32F", "DEPTH_COMPONENT32F"))
        self._key: tuple[object, ...] = ()
        self._drawn_tiles: set[int] = set()

    @property
    def texture(self) -> GPUTexture:
        return self._targets.textures[0]

    def update(
        self, cameras: list[Camera], tile_size: int, points: Points, scene: GpuScene, rasterizer: Rasterizer
    ) -> None:
        """Draw the tiles that the visible `points` need, unless the `cameras` and the geometry are unchanged."""
        color_target, depth_target = self._targets.allocate((len(cameras) * tile_size, tile_size))
        key, self.cameras = (cameras, tile_size, scene.geometry_revision), cameras
        with bind_framebuffer(color_target, depth_target=depth_target) as framebuffer:
            if key != self._key:
                framebuffer.clear(color=(BACKGROUND_DEPTH, 0, 0, 0), depth=1.0)
                self._key, self._drawn_tiles = key, set()
            for tile, camera in enumerate(cameras):
                if tile not in self._drawn_tiles and _sees_any_point(camera, points):
                    gpu.state.viewport_set(tile * tile_size, 0, tile_size, tile_size)
                    rasterizer.draw_shadow_casters(scene, camera)
                    self._drawn_tiles.add(tile)


class BaseShader:
    """The shaders, shadow maps and light selection of one view. Every method needs a GPU context."""

    def __init__(self, rasterizer: Rasterizer) -> None:
        self.focus = Focus()
        self._rasterizer = rasterizer
        self._probe_shader = compile_shader(
            PROBE_SOURCE, ["out_position"], uniform_blocks={"lighting": LIGHTING_LAYOUT}, samplers=["emission"]
        )
        self._visibility_shader = compile_shader(
            LIGHT_SOURCE + VISIBILITY_SOURCE,
            ["out_visibility"],
            uniform_blocks={"shadow": VISIBILITY_LAYOUT},
            samplers=("normal", "emission", "shadow_map"),
            defines=DEFINES,
        )
        self._lighting_shader = compile_shader(
            LIGHT_SOURCE + LIGHTING_SOURCE,
            ["out_direct"],
            uniform_blocks={"lighting": LIGHTING_LAYOUT},
            samplers=("diffuse", "glossy", "normal", "emission", "object_index", "visibility"),
            defines=DEFINES,
        )
        self._probe, self._visibility = RenderTargets(("RGBA32F",)), RenderTargets(("RGBA8",))
        self._direct = RenderTargets(("RGBA32F",))
        self._shadow_maps: dict[int, ShadowMap] = {}  # by index into `SceneLighting.base_lights`
        self._selection_key: tuple[object, ...] = ()

    def draw_direct_lighting(
        self, scene: GpuScene, lighting: SceneLighting, camera: Camera, view_size: tuple[int, int]
    ) -> GPUTexture:
        """Shade the rasterizer's G-buffers, which show `camera`. Return `ViewportFrame.direct` at their size."""
        gbuffers, points = self._rasterizer.textures, self._read_visible_points(camera)
        self.focus = fit_focus(points, self.focus)
        if (selection_key := (lighting.base_lights, self.focus)) != self._selection_key:
            indices = select_main_lights(lighting.base_lights, points, self._shadow_maps)
            self._shadow_maps = {index: self._shadow_maps.get(index) or ShadowMap() for index in indices}
            self._selection_key = selection_key if len(points) else ()
        lights = [lighting.base_lights[index] for index in self._shadow_maps]
        packed_lights = [_pack_light(light, camera, self.focus) for light in lights]

        tile_size = int(np.clip(2 ** round(math.log2(TEXELS_PER_PIXEL * max(view_size))), *TILE_SIZE_RANGE))
        tile_size = SOFTWARE_TILE_SIZE if is_software_renderer() else tile_size
        for light, shadow_map in zip(lights, self._shadow_maps.values(), strict=True):
            cameras = fit_shadow_cameras(light, self.focus)
            shadow_map.update(cameras, tile_size // (2 if len(cameras) > 2 else 1), points, scene, self._rasterizer)
        visibility = self._draw_visibility(packed_lights, camera, view_size)

        [direct] = self._direct.allocate((gbuffers["emission"].width, gbuffers["emission"].height))
        uniforms = LIGHTING_LAYOUT.create_buffer(
            lights=packed_lights, projection=camera.projection, light_count=len(lights)
        )
        with bind_framebuffer(direct):
            draw_fullscreen(self._lighting_shader, lighting=uniforms, visibility=visibility, **gbuffers)
        return direct

    def _read_visible_points(self, camera: Camera) -> Points:
        """Return the world positions of a coarse grid of the visible surfaces."""
        [probe] = self._probe.allocate(PROBE_SIZE)
        uniforms = LIGHTING_LAYOUT.create_buffer(lights=0, projection=camera.projection, light_count=0)
        with bind_framebuffer(probe):
            draw_fullscreen(self._probe_shader, lighting=uniforms, emission=self._rasterizer.textures["emission"])
        positions, to_world = read_texture(probe).reshape(-1, 4), np.array(camera.to_world)
        return np.asarray(positions[positions[:, 3] < BACKGROUND_DEPTH, :3] @ to_world[:3, :3].T + to_world[:3, 3])

    def _draw_visibility(
        self, packed_lights: list[NDArray[np.float64]], camera: Camera, size: tuple[int, int]
    ) -> GPUTexture:
        """Return a texture with the unshadowed fraction of each light in one channel."""
        [visibility], gbuffers = self._visibility.allocate(size), self._rasterizer.textures
        with bind_framebuffer(visibility) as framebuffer, override_draw_state(blend="ADDITIVE_PREMULT"):
            framebuffer.clear(color=(0, 0, 0, 0))
            for channel, shadow_map in enumerate(self._shadow_maps.values()):
                uniforms = VISIBILITY_LAYOUT.create_buffer(
                    to_shadow=[compute_reprojection_matrix(camera, tile_camera) for tile_camera in shadow_map.cameras],
                    projection=camera.projection,
                    light=packed_lights[channel],
                    channel_mask=np.eye(4)[channel],
                    target_size=size,
                    tile_count=len(shadow_map.cameras),
                    focus_radius=self.focus.radius,
                )
                textures = {name: gbuffers[name] for name in ("normal", "emission")}
                draw_fullscreen(self._visibility_shader, shadow=uniforms, shadow_map=shadow_map.texture, **textures)
        return visibility


def _sees_any_point(camera: Camera, points: Points) -> bool:
    world_to_clip = np.array(camera.projection) @ np.linalg.inv(camera.to_world)
    x, y, _, w = world_to_clip[:, :3] @ points.T + world_to_clip[:, 3:]
    return bool((np.maximum(abs(x), abs(y)) < w).any())


def _pack_light(light: SceneLight, camera: Camera, focus: Focus) -> NDArray[np.float64]:
    """Return the 4x4 matrix that describes `light` to the shaders, in the space of `camera`."""
    world_to_camera = np.linalg.inv(camera.to_world)
    distance = 1 if light.light_type == "SUN" else math.dist(light.position, focus.center) + 1e-9
    if light.light_type == "SPOT":
        cos_cutoff = math.cos(light.cone_angle / 2)
        cone_terms = cos_cutoff, max((1 - cos_cutoff) * light.spot_blend, 1e-5)
    else:
        half_spread = float(np.clip(light.cone_angle / 2, *AREA_HALF_SPREAD_RANGE))
        cone_terms = math.tan(half_spread), math.pi * (math.tan(half_spread) - half_spread)
    columns = [
        (*world_to_camera[:3] @ (*light.position, 1), LIGHT_TYPES.index(light.light_type)),
        (*world_to_camera[:3, :3] @ light.direction, light.radius),
        (*light.power, np.interp(light.radius / distance, SOFT_ANGLE_RANGE, (0, 1))),
        (*cone_terms, 0, 0),
    ]
    return np.array(columns, float).T
