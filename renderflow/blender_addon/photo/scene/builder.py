"""Building the Blender scene of a photo: its camera, mesh, original light and render settings."""

import math
from contextlib import suppress
from typing import TYPE_CHECKING

import bpy
import numpy as np
from bpy.types import ID, Mesh, Object, Scene

from mathutils import Vector

from ....capture.blend_files import create_with_node_tree, set_resolution
from ....capture.color_management import get_working_space
from ....core.photo.scene.lens import FULL_FRAME_DIAGONAL
from ..nodes import find_node
from .compositor import build_photo_compositor
from .material import build_photo_material, load_scene_image
from .node_graph import ORIGINAL_LIGHT_PROPERTY, drive_by_original_light
from .task import SceneFiles

if TYPE_CHECKING:
    from ....core.photo.scene.reconstruction import PhotoScene

SAMPLE_COUNT = 32
NOISE_THRESHOLD = 0.05
MIN_SAMPLE_COUNT = 8
# Multiples of the scene's median depth.
OCCLUSION_DISTANCE = 0.5
CLIP_RANGE = (0.005, 1000)
CAMERA_DISPLAY_SIZE = 0.1


def build_blender_scene(name: str, photo_scene: "PhotoScene", files: SceneFiles) -> Scene:
    """Return a new scene that renders as the photo until a light or an object is added. It needs no add-on."""
    scene = bpy.data.scenes.new(name)
    scene[ORIGINAL_LIGHT_PROPERTY] = 1.0
    scene.id_properties_ui(ORIGINAL_LIGHT_PROPERTY).update(
        min=0,
        soft_max=1,
        default=1,
        description="The strength of the photo's own light. Lower it to replace that light",
    )
    _configure_render(scene, *photo_scene.size)
    camera = scene.camera = _add_camera(scene, photo_scene)
    light_direction = Vector(photo_scene.light_direction.tolist())
    light_direction.rotate(camera.rotation_euler)

    surface = _add_object(scene, "Photo", _build_mesh(scene.name, photo_scene))
    surface.parent = camera
    surface.lock_location = surface.lock_rotation = surface.lock_scale = (True,) * 3
    occlusion_distance = OCCLUSION_DISTANCE * photo_scene.distance
    surface.data.materials.append(build_photo_material(scene, files, light_direction[:], occlusion_distance))
    sun = _add_original_light(scene, photo_scene, light_direction)
    sun.location = camera.location + light_direction * CAMERA_DISPLAY_SIZE * photo_scene.distance

    # The photo already contains the original light and its bounces, so those illuminate only added objects.
    receivers = bpy.data.collections.new(f"{scene.name} Light Linking")
    receivers.objects.link(surface)
    receivers.collection_objects[0].light_linking.link_state = "EXCLUDE"
    surface.light_linking.receiver_collection = sun.light_linking.receiver_collection = receivers

    photo_image = load_scene_image(files.photo, is_data=False)
    background = camera.data.background_images.new()  # the viewport's sky
    background.image, background.alpha, camera.data.show_background_images = photo_image, 1, True
    build_photo_compositor(scene, photo_image)
    return scene


def _configure_render(scene: Scene, width: int, height: int) -> None:
    """Select Cycles, a black world, and a view transform that leaves the photo's colors unchanged."""
    set_resolution(scene, width, height)
    scene.render.engine, scene.render.dither_intensity = "CYCLES", 0
    with suppress(TypeError):  # a custom OpenColorIO config may have no such view
        scene.view_settings.view_transform = "Standard"
    cycles = scene.cycles
    cycles.samples = cycles.preview_samples = SAMPLE_COUNT
    cycles.adaptive_threshold, cycles.adaptive_min_samples = NOISE_THRESHOLD, MIN_SAMPLE_COUNT
    scene.world = create_with_node_tree(bpy.data.worlds, scene.name)
    find_node(scene.world.node_tree, "BACKGROUND").inputs["Color"].default_value = (0, 0, 0, 1)


def _add_camera(scene: Scene, photo_scene: "PhotoScene") -> Object:
    """Add a camera above the origin that looks along +y, so that the photo's floor is at z = 0."""
    data = bpy.data.cameras.new("Photo Camera")
    data.lens = photo_scene.focal_length
    data.sensor_width = FULL_FRAME_DIAGONAL * max(photo_scene.size) / math.hypot(*photo_scene.size)
    data.clip_start, data.clip_end = (factor * photo_scene.distance for factor in CLIP_RANGE)
    data.display_size = CAMERA_DISPLAY_SIZE * photo_scene.distance
    camera = _add_object(scene, data.name, data)
    camera.location.z = photo_scene.camera_height
    camera.rotation_euler.x = math.pi / 2 - photo_scene.camera_pitch
    return camera


def _build_mesh(name: str, photo_scene: "PhotoScene") -> Mesh:
    quads = np.concatenate([photo_scene.quads.numpy(), photo_scene.side_quads.numpy()], dtype=np.int32)
    mesh = bpy.data.meshes.new(name)
    mesh.vertices.add(len(photo_scene.positions))
    mesh.loops.add(quads.size)
    mesh.polygons.add(len(quads))
    mesh.vertices.foreach_set("co", photo_scene.positions.numpy().ravel())
    mesh.loops.foreach_set("vertex_index", quads.ravel())
    mesh.polygons.foreach_set("loop_start", np.arange(0, quads.size, quads.shape[1], dtype=np.int32))
    mesh.update(calc_edges=True)
    mesh.uv_layers.new().uv.foreach_set("vector", photo_scene.uvs.numpy()[quads].ravel())
    mesh.shade_flat()  # the normal map replaces the normals, and the side quads would bend smooth ones
    return mesh


def _add_original_light(scene: Scene, photo_scene: "PhotoScene", direction: Vector) -> Object:
    """Add a sun as wide as a hemisphere: the part of the original light that is outside the photo."""
    color = get_working_space().convert_from_rec709(photo_scene.light_color.numpy()[:, None, None]).ravel().clip(1e-6)
    data = bpy.data.lights.new(ORIGINAL_LIGHT_PROPERTY, "SUN")
    data.angle, data.color = math.pi, color / color.max()
    drive_by_original_light(data, "energy", scene, math.pi * float(color.max()))
    sun = _add_object(scene, data.name, data)
    sun.rotation_euler = direction.to_track_quat("Z", "Y").to_euler()
    return sun


def _add_object(scene: Scene, name: str, data: ID) -> Object:
    scene_object = bpy.data.objects.new(name, data)
    scene.collection.objects.link(scene_object)
    return scene_object
