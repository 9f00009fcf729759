"""The evaluation protocol: the scene setup, the cached references, and the Cycles and EEVEE baselines."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import bpy

from ...capture.blend_files import create_with_node_tree, open_blend_file, render_still, set_resolution
from ...capture.devices import select_cycles_device
from ...core.common.frame import ChwArray
from ...errors import RenderFlowError
from ...exporters.exr import read_combined, write_combined
from ..scenes.navigation import add_animated_camera, compute_orbit_pivot, orbit_pose

LONG_SEQUENCE_FRAMES = range(33)
SCORED_FRAMES = (11, 12)
ORBIT_CENTER_FRAME = 12  # the added orbit passes through the scene's camera pose at this frame
ORBIT_MARGIN_FRAME_COUNT = 3  # the orbit also covers the neighbors of the first and the last frame
ORBIT_DEGREES_PER_FRAME = 0.5
REFERENCE_SEED = 90_000
EEVEE_SAMPLE_COUNT = 32


@dataclass(frozen=True)
class EvaluationProtocol:
    """The settings under which every method renders a scene."""

    size: tuple[int, int] = (320, 176)  # width and height in pixels
    reference_sample_count: int = 512
    hdri: Path | None = None  # replaces the world and all lights
    is_camera_locked: bool = False  # otherwise a scene without animation gets an orbiting camera
    cycles_device: str | None = "CPU"  # a backend of Cycles; None keeps the device of the scene
    cache_directory: Path = field(default_factory=lambda: Path.home() / ".cache" / "renderflow" / "references")

    def open_scene(self, path: Path) -> bpy.types.Scene:
        """Open a .blend file, and apply the protocol's settings to its scene."""
        scene = open_blend_file(path)
        set_resolution(scene, *self.size)
        render, cycles = scene.render, scene.cycles
        render.use_compositing = render.use_sequencer = render.use_border = False
        render.use_persistent_data = True
        select_cycles_device(self.cycles_device)
        cycles.time_limit = 0
        cycles.use_adaptive_sampling = cycles.use_animated_seed = False
        cycles.denoiser, cycles.denoising_input_passes = "OPENIMAGEDENOISE", "RGB_ALBEDO_NORMAL"
        cycles.denoising_prefilter, cycles.denoising_quality = "ACCURATE", "HIGH"
        for index, view_layer in enumerate(scene.view_layers):
            view_layer.use = index == 0
            view_layer.samples = 0  # no override of the scene's sample count
            view_layer.cycles.use_denoising = True
        if self.hdri is not None:
            replace_lighting_with_hdri(scene, self.hdri)
        is_animated = any(obj.animation_data and obj.animation_data.action for obj in scene.objects)
        if not self.is_camera_locked and not is_animated:
            _add_camera_orbit(scene)
        return scene

    def get_reference(self, scene: bpy.types.Scene, blend_path: Path, frame_number: int) -> ChwArray:
        """Return the converged and denoised (4, H, W) Cycles image of a frame. Render it unless it is cached."""
        path = self.get_cache_path(blend_path, f"{self.reference_sample_count}-{frame_number:04}")
        if not path.exists():
            seed = REFERENCE_SEED + frame_number
            write_combined(path, render_cycles(scene, frame_number, self.reference_sample_count, seed))
        return read_combined(path)

    def get_cache_path(self, blend_path: Path, name: str) -> Path:
        """Return the path of a cached render. It includes a hash of the .blend file, the HDRI and the camera mode."""
        digest = hashlib.sha256(blend_path.read_bytes())
        if self.hdri:
            digest.update(self.hdri.read_bytes())
        if self.is_camera_locked:
            digest.update(b"locked")
        width, height = self.size
        return self.cache_directory / f"{blend_path.stem}-{digest.hexdigest()[:12]}-{width}x{height}-{name}.exr"


def render_cycles(
    scene: bpy.types.Scene, frame_number: int, sample_count: int, seed: int, *, denoise: bool = True
) -> ChwArray:
    """Switch `scene` to Cycles, and return one frame as (4, H, W) scene-linear RGBA."""
    scene.render.engine = "CYCLES"
    scene.cycles.samples, scene.cycles.seed, scene.cycles.use_denoising = sample_count, seed, denoise
    return render_still(scene, frame_number)


def render_eevee(scene: bpy.types.Scene, frame_number: int, sample_count: int = EEVEE_SAMPLE_COUNT) -> ChwArray:
    """Switch `scene` to EEVEE, and return one frame as (4, H, W) scene-linear RGBA.

    Shadows and ray tracing are enabled, and the sun is extracted from the world so that it casts shadows.
    """
    scene.render.engine = "BLENDER_EEVEE" if bpy.app.version >= (5, 0) else "BLENDER_EEVEE_NEXT"
    scene.eevee.taa_render_samples = sample_count
    scene.eevee.use_shadows = scene.eevee.use_raytracing = True
    if scene.world:
        scene.world.use_sun_shadow, scene.world.sun_threshold = True, 10
    return render_still(scene, frame_number)


def replace_lighting_with_hdri(scene: bpy.types.Scene, hdri: Path) -> None:
    """Delete the light objects of `scene`, and replace its world with the image `hdri`."""
    if not hdri.is_file():
        raise RenderFlowError(f"{hdri}: no such file")
    for light in [obj for obj in scene.objects if obj.type == "LIGHT"]:
        bpy.data.objects.remove(light)
    scene.world = create_with_node_tree(bpy.data.worlds, "HDRI")
    tree = scene.world.node_tree
    texture = tree.nodes.new("ShaderNodeTexEnvironment")
    texture.image = bpy.data.images.load(str(hdri.resolve()))
    if not texture.image.size[0]:
        raise RenderFlowError(f"{hdri} is not a readable image")
    tree.links.new(texture.outputs["Color"], tree.nodes["Background"].inputs["Color"])


def _add_camera_orbit(scene: bpy.types.Scene) -> None:
    pose, pivot = scene.camera.matrix_world.normalized(), compute_orbit_pivot(scene)
    frame_numbers = range(
        LONG_SEQUENCE_FRAMES.start - ORBIT_MARGIN_FRAME_COUNT, LONG_SEQUENCE_FRAMES.stop + ORBIT_MARGIN_FRAME_COUNT
    )
    angles = [ORBIT_DEGREES_PER_FRAME * (frame_number - ORBIT_CENTER_FRAME) for frame_number in frame_numbers]
    add_animated_camera(scene, [orbit_pose(pose, pivot, angle) for angle in angles], frame_numbers[0])
