"""Random worlds and lights."""

import colorsys
import math
from collections.abc import Sequence

import bpy

from mathutils import Vector

from ...capture.blend_files import create_with_node_tree
from .builder import RgbColor, SceneBuilder, aim_object
from .materials import add_node, create_emissive_material, set_inputs
from .props import add_mesh_object, make_primitive

WARM_HUE = 0.08
COOL_HUE = 0.6


def add_world(builder: SceneBuilder, strength: float, *, hdri_probability: float, heading: float = 0) -> bool:
    """Set the world to an HDRI, a vertical gradient or a constant color.

    `heading` rotates an HDRI about z, in radians. Return whether it is an HDRI, which needs no separate sun.
    """
    rng = builder.rng
    world = builder.scene.world = create_with_node_tree(bpy.data.worlds, "world")
    node_tree = world.node_tree
    direction = node_tree.nodes.new("ShaderNodeTexCoord").outputs["Generated"]
    is_hdri = bool(builder.assets.hdris) and builder.sample_bool(hdri_probability)
    world.cycles.sampling_method = "MANUAL"
    world.cycles.sample_map_resolution = 512 if is_hdri else 32
    if is_hdri:
        tilt = builder.sample_in_box(0.15, 0.15, 0)
        rotation = (tilt.x, tilt.y, rng.uniform(0, math.tau) - heading)
        mapping = add_node(node_tree, "ShaderNodeMapping", {0: direction, "Rotation": rotation})
        color_node = add_node(node_tree, "ShaderNodeTexEnvironment", {0: mapping.outputs[0]})
        color_node.image = builder.load_image(rng.choice(builder.assets.hdris))
    else:
        is_gradient = builder.sample_bool(0.6)
        factor = add_node(node_tree, "ShaderNodeSeparateXYZ", {0: direction}).outputs["Z"] if is_gradient else 0
        horizon_color, zenith_color = _sample_light_color(builder), _sample_light_color(builder)
        color_node = add_node(node_tree, "ShaderNodeMixRGB", {0: factor, 1: (*horizon_color, 1), 2: (*zenith_color, 1)})
        strength /= 2
    set_inputs(node_tree.nodes["Background"], {"Color": color_node.outputs[0], "Strength": strength})
    return is_hdri


def add_sun(builder: SceneBuilder, strength: float) -> bpy.types.Object:
    """Add a sun above the horizon, with a random direction, color and angular diameter."""
    light_data = bpy.data.lights.new("sun", "SUN")
    light_data.energy = strength
    light_data.color = _sample_light_color(builder)
    light_data.angle = builder.sample_log_uniform(0.005, 0.3)
    sun = builder.add_object(light_data)
    zenith_angle, azimuth = builder.rng.uniform(0.2, 1.4), builder.rng.uniform(0, math.tau)
    sun.rotation_euler = (zenith_angle, 0, azimuth)
    return sun


def add_light(
    builder: SceneBuilder, location: Sequence[float], target: Sequence[float], irradiance: float
) -> bpy.types.Object:
    """Add a point, spot or area light, or an emissive panel, that delivers about `irradiance` at `target`."""
    rng = builder.rng
    distance = max((Vector(location) - Vector(target)).length, 0.5)
    intensity = irradiance * distance**2
    size = distance * builder.sample_log_uniform(0.03, 0.6)
    light_type = rng.choice(("POINT", "POINT", "SPOT", "AREA", "AREA", "PANEL"))
    color = _sample_light_color(builder)
    if light_type == "PANEL":
        panel = make_primitive("box", (0, 0, 0), (size, size, size / 50))
        light = add_mesh_object(builder, [panel], create_emissive_material(color, intensity / size**2), location)
    else:
        light_data = bpy.data.lights.new("light", light_type)
        light_data.color = color
        if light_type == "AREA":
            light_data.energy = intensity * math.pi
            light_data.size = size
        else:
            light_data.energy = intensity * math.pi * 4
            light_data.shadow_soft_size = size / 5
        if light_type == "SPOT":
            light_data.spot_size = rng.uniform(0.6, 2.2)
            light_data.spot_blend = rng.random()
        light = builder.add_object(light_data, location)
    aim_object(light, target)
    return light


def _sample_light_color(builder: SceneBuilder) -> RgbColor:
    """Draw a linear color: usually a warm or cool white, and occasionally a saturated hue."""
    rng = builder.rng
    if builder.sample_bool(0.1):
        return colorsys.hsv_to_rgb(h=rng.random(), s=rng.uniform(0.3, 0.9), v=1)
    return colorsys.hsv_to_rgb(h=rng.choice((WARM_HUE, COOL_HUE)), s=rng.uniform(0, 0.5), v=1)
