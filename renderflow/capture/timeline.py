"""Query a scene's timeline for camera cuts, marked keyframes and unbaked simulations."""

import math
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

import bpy

KEYFRAME_MARKER = "Keyframe"


def get_marked_keyframes(scene: bpy.types.Scene) -> frozenset[int]:
    """Return the frame numbers that have a keyframe marker."""
    return frozenset(marker.frame for marker in scene.timeline_markers if is_keyframe_marker(marker))


def is_keyframe_marker(marker: bpy.types.TimelineMarker) -> bool:
    """Return whether `marker` is named `KEYFRAME_MARKER`, ignoring case and surrounding whitespace."""
    return bool(marker.name.strip().casefold() == KEYFRAME_MARKER.casefold())


def find_camera_cuts(scene: bpy.types.Scene) -> frozenset[int]:
    """Return the frame numbers at which a marker switches to another camera.

    The first marker is not a cut, because Blender also uses its camera for all earlier frames.
    """
    markers = [marker for marker in scene.timeline_markers if marker.camera and not marker.camera.hide_render]
    markers.sort(key=lambda marker: marker.frame)
    return frozenset(marker.frame for previous, marker in pairwise(markers) if marker.camera != previous.camera)


def find_unbaked_simulations(scene: bpy.types.Scene) -> list[str]:
    """Return the names of the objects whose simulations can only be evaluated forward, one frame at a time."""
    names = [
        scene_object.name
        for scene_object in collect_objects(scene)
        if any(map(_is_unbaked_simulation, scene_object.modifiers))
    ]
    if _has_unbaked_rigid_bodies(scene):
        names.append("the rigid body world")
    return names


def find_simulation_start(scene: bpy.types.Scene) -> int | None:
    """Return the first frame of the earliest unbaked simulation, or None if there is none."""
    start_frames = [
        start_frame
        for scene_object in collect_objects(scene)
        for modifier in filter(_is_unbaked_simulation, scene_object.modifiers)
        for start_frame in _get_start_frames(scene, modifier)
    ]
    if _has_unbaked_rigid_bodies(scene):
        start_frames.append(scene.rigidbody_world.point_cache.frame_start)
    return min(start_frames, default=None)


def collect_objects(scene: bpy.types.Scene) -> list[bpy.types.Object]:
    """Return the objects of `scene`, of its background scene, and of all instanced collections, without duplicates."""
    background_objects = collect_objects(scene.background_set) if scene.background_set else []
    visited = dict.fromkeys([*scene.objects, *background_objects])  # an ordered set
    stack = list(visited)
    while stack:
        if collection := stack.pop().instance_collection:
            unvisited = [member for member in collection.all_objects if member not in visited]
            visited |= dict.fromkeys(unvisited)
            stack += unvisited
    return list(visited)


def _has_unbaked_rigid_bodies(scene: bpy.types.Scene) -> bool:
    world = scene.rigidbody_world
    has_bodies = world and world.enabled and world.collection and world.collection.all_objects
    return bool(has_bodies and not world.point_cache.is_baked)


def _get_start_frames(scene: bpy.types.Scene, modifier: bpy.types.Modifier) -> list[int]:
    """Return the first frame of each simulation of `modifier`."""
    if modifier.type == "NODES":
        default_start = scene.simulation_frame_start if scene.use_custom_simulation_range else scene.frame_start
        return [
            bake.frame_start if bake.use_custom_simulation_frame_range else default_start for bake in modifier.bakes
        ]
    if modifier.type == "FLUID":
        return [modifier.domain_settings.cache_frame_start]
    start_frames = [cache.frame_start for cache in iterate_point_caches(modifier)]
    if modifier.type == "PARTICLE_SYSTEM":  # an emitter ignores the range of its cache
        start_frames.append(math.floor(modifier.particle_system.settings.frame_start))
    return start_frames


def _is_unbaked_simulation(modifier: bpy.types.Modifier) -> bool:
    if not modifier.show_render:
        return False
    if modifier.type == "NODES":
        return any(
            bake.node and bake.node.type == "SIMULATION_OUTPUT" and not _is_baked_to_disk(modifier, bake)
            for bake in modifier.bakes
        )
    if modifier.type == "FLUID":
        return bool(modifier.fluid_type == "DOMAIN" and modifier.domain_settings.cache_type == "REPLAY")
    return any(not (cache.is_baked or cache.use_external) for cache in iterate_point_caches(modifier))


def _is_baked_to_disk(modifier: bpy.types.NodesModifier, bake: bpy.types.NodesModifierBake) -> bool:
    """Return whether a simulation zone has bake files. The Python API does not expose packed bakes."""
    directory = bake.directory if bake.use_custom_path else f"{modifier.bake_directory}/{bake.bake_id}"
    return any(Path(bpy.path.abspath(directory, library=modifier.id_data.library), "meta").glob("*.json"))


def iterate_point_caches(modifier: bpy.types.Modifier) -> Iterator[bpy.types.PointCache]:
    """Yield the point caches of the simulations that `modifier` runs."""
    if modifier.type in ("CLOTH", "SOFT_BODY"):
        yield modifier.point_cache
    elif modifier.type == "DYNAMIC_PAINT" and modifier.canvas_settings:
        for surface in modifier.canvas_settings.canvas_surfaces:
            if surface.is_active and surface.surface_format == "VERTEX":
                yield surface.point_cache
    elif modifier.type == "PARTICLE_SYSTEM" and _has_particle_dynamics(modifier.particle_system):
        yield modifier.particle_system.point_cache


def _has_particle_dynamics(system: bpy.types.ParticleSystem) -> bool:
    if system.settings.type == "HAIR":
        return bool(system.use_hair_dynamics)
    return system.settings.physics_type in ("NEWTON", "BOIDS", "FLUID")
