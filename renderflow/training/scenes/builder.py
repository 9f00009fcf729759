"""The state that all scene generators share: the Blender scene, the random number generator and the assets."""

import colorsys
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import bpy

from mathutils import Vector

from .assets import Assets

RgbColor = tuple[float, float, float]
OptionT = TypeVar("OptionT")

MIDDLE_FRAME = 20
# Far outside the rendered frames, so that Bezier easing is nearly linear within them.
MOTION_KEY_FRAMES = (MIDDLE_FRAME - 20, MIDDLE_FRAME + 20)
PEAK_EASING_SLOPE = 1.5  # of Bezier easing at its midpoint, relative to linear interpolation


@dataclass
class SceneBuilder:
    """A scene under construction, with helpers that draw random values and add objects."""

    scene: bpy.types.Scene
    rng: random.Random
    assets: Assets

    def clear_scene(self) -> None:
        """Remove all objects, markers and the world. Cached images and meshes have fake users, and remain."""
        self.scene.timeline_markers.clear()
        self.scene.world = None
        bpy.data.batch_remove(list(bpy.data.objects))
        bpy.data.orphans_purge(do_recursive=True)

    def sample_bool(self, probability: float) -> bool:
        return self.rng.random() < probability

    def sample_log_uniform(self, low: float, high: float) -> float:
        return math.exp(self.rng.uniform(math.log(low), math.log(high)))

    def sample_weighted(self, weights: Mapping[OptionT, float]) -> OptionT:
        """Draw a key of `weights` with a probability proportional to its value."""
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def sample_in_box(self, half_x: float, half_y: float, half_z: float) -> Vector:
        """Draw a point uniformly from the box with these half extents, centered on the origin."""
        return Vector([self.rng.uniform(-extent, extent) for extent in (half_x, half_y, half_z)])

    def sample_color(self) -> RgbColor:
        """Draw a linear albedo, biased toward the whites and grays of manufactured objects."""
        saturation = self.rng.uniform(0, 0.15) if self.sample_bool(0.4) else self.rng.uniform(0.1, 1)
        value = self.rng.uniform(0.55, 0.92) if self.sample_bool(0.55) else self.sample_log_uniform(0.02, 0.6)
        return colorsys.hsv_to_rgb(h=self.rng.random(), s=saturation, v=value)

    def add_object(self, data: Any, location: Sequence[float] = (0, 0, 0)) -> bpy.types.Object:
        """Link a new object to the scene. `data` is a mesh, light or camera, or None for an empty."""
        scene_object = bpy.data.objects.new("item", data)
        scene_object.location = location
        self.scene.collection.objects.link(scene_object)
        return scene_object

    def add_camera(self, focal_length: float, location: Sequence[float] = (0, 0, 0)) -> bpy.types.Object:
        """Link a new camera with `focal_length` in millimeters, without making it the active camera."""
        camera_data = bpy.data.cameras.new("camera")
        camera_data.lens = focal_length
        return self.add_object(camera_data, location)

    def load_image(self, path: Path, *, is_data: bool = False) -> bpy.types.Image:
        """Load an image, and cache it for later scenes. `is_data` disables color management."""
        image = bpy.data.images.load(str(path), check_existing=True)
        image.use_fake_user = True
        if is_data:
            image.colorspace_settings.is_data = True
        return image


class NaturalColorSceneBuilder(SceneBuilder):
    """Draws albedos with the statistics of photos, so that a network can learn to separate them from light color."""

    def sample_color(self) -> RgbColor:
        """Draw a linear albedo, biased toward browns and foliage greens."""
        if self.sample_bool(0.4):
            return super().sample_color()
        is_brown = self.sample_bool(0.85)
        hue = (self.rng.gauss(0.07, 0.025) if is_brown else self.rng.gauss(0.23, 0.04)) % 1
        if self.sample_bool(0.5):
            return colorsys.hsv_to_rgb(hue, s=self.rng.uniform(0, 0.25), v=0.03 + 0.87 * self.rng.random())
        return colorsys.hsv_to_rgb(hue, s=self.rng.uniform(0.25, 0.9), v=self.sample_log_uniform(0.06, 0.7))


def aim_object(scene_object: bpy.types.Object, target: Sequence[float]) -> None:
    """Point the -Z axis of a camera or light at the world position `target`."""
    scene_object.rotation_euler = (Vector(target) - scene_object.location).to_track_quat("-Z", "Y").to_euler()


def animate_property(owner: Any, property_name: str, change_per_frame: Any) -> None:
    """Keyframe a float or vector property to pass through its current value at MIDDLE_FRAME."""
    value = getattr(owner, property_name)
    middle_value = value if isinstance(value, float) else Vector(value)
    for frame_number in MOTION_KEY_FRAMES:
        offset = change_per_frame * (frame_number - MIDDLE_FRAME) / PEAK_EASING_SLOPE
        setattr(owner, property_name, middle_value + offset)
        owner.keyframe_insert(property_name, frame=frame_number)
