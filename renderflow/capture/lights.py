"""Capture the scene's lights for deferred shading."""

import math

import bpy

from mathutils import Matrix, Vector

from ..core.common.frame import SceneLight

WHITE = (1, 1, 1)


def capture_lights(depsgraph: bpy.types.Depsgraph, world_to_camera: Matrix) -> tuple[SceneLight, ...]:
    """Return every light instance in `depsgraph`, in camera space."""
    film_exposure = depsgraph.scene_eval.cycles.film_exposure
    return tuple(
        build_scene_light(instance.object.data, world_to_camera @ instance.matrix_world, film_exposure)
        for instance in depsgraph.object_instances
        if instance.object.type == "LIGHT" and emits_light(instance.object)
    )


def emits_light(light_object: bpy.types.Object) -> bool:
    """Return False for a light portal, which only guides the sampling of the world."""
    return not light_object.data.cycles.is_portal


def build_scene_light(light: bpy.types.Light, pose: Matrix, film_exposure: float) -> SceneLight:
    """Convert `light` to a `SceneLight` in the target space of the 4x4 `pose`. Its power includes `film_exposure`."""
    power = Vector(light.color) * light.energy * 2**light.exposure * film_exposure * _get_emission_node_tint(light)
    if light.use_temperature:
        power *= Vector(light.temperature_color)
    if not light.normalize:
        power *= light.area(matrix_world=pose)
    radius, cone_angle, spot_blend = light.shadow_soft_size, 0.0, 0.0
    if light.type == "SUN":
        radius = light.angle / 2
    elif light.type == "SPOT":
        cone_angle, spot_blend = light.spot_size, light.spot_blend
    elif light.type == "AREA":
        radius = math.sqrt(light.area(matrix_world=pose) / math.pi)  # of a disk with the same area
        cone_angle = light.spread
    direction = -pose.col[2].xyz.normalized()  # a light points along its local -z axis
    return SceneLight(light.type, power[:], pose.translation[:], direction[:], radius, cone_angle, spot_blend)


def _get_emission_node_tint(light: bpy.types.Light) -> Vector:
    """Return color times strength of the Emission node linked to the light's output. A linked input counts as 1."""
    has_nodes = light.node_tree and (bpy.app.version >= (5, 2) or light.use_nodes)
    output_node = light.node_tree.get_output_node("CYCLES") if has_nodes else None
    links = output_node.inputs["Surface"].links if output_node else ()
    if not links or links[0].from_node.type != "EMISSION":
        return Vector(WHITE)
    color_input, strength_input = links[0].from_node.inputs[:2]
    color = Vector(WHITE if color_input.is_linked else color_input.default_value[:3])
    return color * (1 if strength_input.is_linked else strength_input.default_value)
