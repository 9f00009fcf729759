"""Find the data that a render depends on.

Blender's dependency graph cannot tell: it exists only during a render, covers one frame, and includes unlinked nodes
and unused material slots.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import bpy
import numpy as np
from bpy.types import ID

from .node_trees import get_compositor_trees, iterate_used_nodes
from .sequencer import get_rendered_layers, get_scene_frames, is_sequencer_active, iterate_nested_strips, iterate_strips

NODE_TREE_OWNERS = (bpy.types.Material, bpy.types.World, bpy.types.Light, bpy.types.FreestyleLineStyle)
# Reference images and materials are listed by the data-blocks that hold them, but do not always render.
CONDITIONAL_TYPES = (bpy.types.Material, bpy.types.Image, bpy.types.MovieClip, bpy.types.VectorFont)


class Dependency(NamedTuple):
    struct: Any  # a data-block, view layer, modifier, strip, node, or input of a node or a modifier
    frame_numbers: list[int]  # at which it is evaluated


class _Reference(NamedTuple):
    struct: Any
    is_shaded: bool = False  # False if only its transform or shape matters, as for a parent or a Boolean operand


def find_dependencies(
    scene: bpy.types.Scene, frame_numbers: Iterable[int], *, with_audio: bool = False, with_sequencer: bool = True
) -> list[Dependency]:
    """Return what the render of `scene` at `frame_numbers` depends on.

    `with_audio` includes the sound strips. Without `with_sequencer`, the camera is rendered even if there are strips.
    """
    frame_numbers, walker = list(frame_numbers), _DependencyWalker()
    dependencies = [Dependency(scene, frame_numbers)]
    if with_sequencer and is_sequencer_active(scene):
        strips = list(iterate_nested_strips(scene, frame_numbers))
    else:
        strips = [entry for entry in iterate_strips(scene, frame_numbers) if entry[0].type == "SOUND"]
        dependencies += walker.walk(_get_render_roots(scene, get_rendered_layers(scene)), frame_numbers)
    for strip, strip_frames in strips:
        if strip.type == "SCENE" and strip.scene:
            if strip.scene_input == "CAMERA":
                roots = _get_render_roots(strip.scene, get_rendered_layers(strip.scene, strip))
                dependencies += walker.walk(roots, get_scene_frames(strip, strip_frames))
        elif strip.type != "SOUND" or with_audio:
            dependencies += walker.walk([_Reference(strip)], strip_frames)
    return dependencies


def find_dependents(structs: Iterable[Any], predicate: Callable[[Any], bool]) -> set[Any]:
    """Return everything whose transform or shape depends on a struct that satisfies `predicate`, and those structs.

    The search covers `structs` and their dependencies.
    """
    walker, dependents_by_struct = _DependencyWalker(), defaultdict(list)
    visited = [dependency.struct for dependency in walker.walk(list(map(_Reference, structs)), [])]
    for struct in visited:
        for child in walker.iterate_references(struct, is_shaded=False):
            dependents_by_struct[child.struct].append(struct)
    stack = list(filter(predicate, visited))
    dependents = set(stack)
    while stack:
        unvisited = set(dependents_by_struct[stack.pop()]) - dependents
        dependents |= unvisited
        stack += unvisited
    return dependents


def _get_render_roots(scene: bpy.types.Scene, view_layers: list[bpy.types.ViewLayer]) -> list[_Reference]:
    return [_Reference(struct, is_shaded=True) for struct in (*view_layers, *get_compositor_trees(scene))]


class _DependencyWalker:
    """Traverses the references between data-blocks, and skips those that a render does not follow."""

    @cached_property
    def _used_ids(self) -> dict[ID, list[ID]]:
        """The data-blocks that each data-block refers to."""
        used_ids = defaultdict(list)
        for data_block, users in bpy.data.user_map().items():
            for user in users:
                used_ids[user].append(data_block)
        return used_ids

    def walk(self, roots: list[_Reference], frame_numbers: list[int]) -> list[Dependency]:
        """Return `roots`, and everything that they depend on."""
        references = list(roots)
        visited = set(references)
        for reference in references:  # grows during the iteration
            for child in self.iterate_references(*reference):
                if child.struct is not None and child not in visited:
                    visited.add(child)
                    references.append(child)
        return [Dependency(struct, frame_numbers) for struct in dict.fromkeys(struct for struct, _ in references)]

    def iterate_references(self, struct: Any, is_shaded: bool) -> Iterator[_Reference]:
        """Yield the direct dependencies of `struct`."""
        if isinstance(struct, bpy.types.ViewLayer):
            yield from _iterate_layer_references(struct)
            return
        if not isinstance(struct, ID):
            yield from _iterate_property_references(struct, is_shaded)
            return
        yield from map(_Reference, _iterate_animation_ids(struct))
        if isinstance(struct, bpy.types.Scene):
            if is_shaded:  # by a Render Layers node
                yield from (_Reference(view_layer, is_shaded=True) for view_layer in get_rendered_layers(struct))
        elif isinstance(struct, bpy.types.Collection):
            members = [*filter(_can_render, struct.objects), *filter(_can_render, struct.children)]
            yield from (_Reference(member, is_shaded) for member in members)
        elif isinstance(struct, bpy.types.Object):
            yield from self._iterate_object_references(struct, is_shaded)
        elif isinstance(struct, bpy.types.NodeTree):
            yield from (_Reference(used, is_shaded) for used in iterate_used_nodes(struct))
        elif isinstance(struct, NODE_TREE_OWNERS):
            if is_shaded and (bpy.app.version >= (5, 1) or struct.use_nodes):
                yield _Reference(struct.node_tree, is_shaded=True)
        elif isinstance(struct, bpy.types.ImageTexture):
            yield _Reference(struct.image)
        else:
            used_ids = [used for used in self._used_ids[struct] if not isinstance(used, CONDITIONAL_TYPES)]
            is_instancer = is_shaded and isinstance(struct, bpy.types.ParticleSettings)
            yield from (_Reference(used, is_instancer) for used in used_ids)
            if isinstance(struct, bpy.types.TextCurve):
                yield from map(_Reference, _find_used_fonts(struct))

    def _iterate_object_references(self, scene_object: bpy.types.Object, is_shaded: bool) -> Iterator[_Reference]:
        """Yield the data, modifiers, instances and materials of `scene_object`, and the objects that it follows."""
        modifiers = list(scene_object.modifiers)
        modifier_ids = {used for modifier in modifiers for used in _iterate_modifier_ids(modifier)}
        for used in self._used_ids[scene_object]:  # its parent, constraint targets and custom properties, among others
            if used not in modifier_ids and not isinstance(used, CONDITIONAL_TYPES):
                yield _Reference(used)
        if scene_object.type != "EMPTY":
            yield _Reference(scene_object.data, is_shaded)
        if scene_object.instance_type == "COLLECTION":
            yield _Reference(scene_object.instance_collection, is_shaded)
        for modifier in modifiers:
            if modifier.show_render or _is_animated(scene_object, modifier.path_from_id("show_render")):
                yield _Reference(modifier, is_shaded and modifier.type in ("NODES", "PARTICLE_SYSTEM"))
        if is_shaded:
            yield from (_Reference(material, is_shaded=True) for material in _find_used_materials(scene_object))


def _iterate_layer_references(view_layer: bpy.types.ViewLayer) -> Iterator[_Reference]:
    """Yield the scene, cameras, world, overrides and visible objects of `view_layer`."""
    scene = view_layer.id_data
    yield from map(_Reference, (scene, scene.camera, *(marker.camera for marker in scene.timeline_markers)))
    yield _Reference(scene.background_set and scene.background_set.collection, is_shaded=True)
    yield _Reference(view_layer.world_override or scene.world, is_shaded=True)
    yield _Reference(view_layer.material_override, is_shaded=True)
    if scene.render.use_freestyle and view_layer.use_freestyle:
        line_sets = [line_set for line_set in view_layer.freestyle_settings.linesets if line_set.show_render]
        yield from (_Reference(line_set.linestyle, is_shaded=True) for line_set in line_sets)
    layer_collections = [view_layer.layer_collection]
    for layer_collection in layer_collections:  # grows during the iteration
        collection = layer_collection.collection
        if collection.hide_render:
            continue
        layer_collections += layer_collection.children
        if layer_collection.exclude:
            continue
        if collection.is_missing:
            yield _Reference(collection)
        for scene_object in filter(_can_render, collection.objects):
            yield _Reference(scene_object, scene_object.type == "LIGHT" or not view_layer.material_override)


def _iterate_property_references(struct: Any, is_shaded: bool) -> Iterator[_Reference]:
    """Yield the direct dependencies of a modifier, strip, node or input."""
    if isinstance(struct, bpy.types.Modifier):
        used_structs = [*_iterate_modifier_ids(struct), *_get_modifier_inputs(struct)]
    else:
        used_structs = list(_iterate_id_properties(struct))
    is_shader_input = struct.id_data.bl_rna.identifier == "ShaderNodeTree"  # it reads only an object's transform
    for used in used_structs:
        yield _Reference(used, is_shaded and not (is_shader_input and isinstance(used, bpy.types.Object)))


def _iterate_id_properties(struct: Any) -> Iterator[ID]:
    """Yield the data-blocks that the pointer properties of `struct` refer to."""
    for name in _get_pointer_names(struct):
        if isinstance(value := getattr(struct, name), ID):
            yield value


def _get_pointer_names(struct: Any) -> list[str]:
    properties = struct.bl_rna.properties
    return [entry.identifier for entry in properties if entry.type == "POINTER" and entry.identifier != "rna_type"]


def _iterate_modifier_ids(modifier: bpy.types.Modifier) -> Iterator[ID]:
    yield from _iterate_id_properties(modifier)
    for modifier_input in _get_modifier_inputs(modifier):
        yield from _iterate_id_properties(modifier_input)
    if modifier.type == "PARTICLE_SYSTEM":
        yield modifier.particle_system.settings
    elif modifier.type == "NODES" and not hasattr(modifier, "properties"):  # its inputs are custom properties
        yield from (value for value in modifier.values() if isinstance(value, ID))


def _get_modifier_inputs(modifier: bpy.types.Modifier) -> list[Any]:
    """Return the inputs of a Geometry Nodes modifier, in the versions of Blender that expose them as structs."""
    inputs = getattr(getattr(modifier, "properties", None), "inputs", None)
    if inputs is None:
        return []
    return [getattr(inputs, name) for name in _get_pointer_names(inputs)]


def _iterate_animation_ids(data_block: ID) -> Iterator[ID | None]:
    """Yield the action of `data_block`, and the data-blocks that its drivers read."""
    if animation_data := getattr(data_block, "animation_data", None):
        yield animation_data.action
        for fcurve in animation_data.drivers:
            yield from (target.id for variable in fcurve.driver.variables for target in variable.targets)


def _can_render(member: bpy.types.Object | bpy.types.Collection) -> bool:
    return not member.hide_render or _is_animated(member, "hide_render")


def _is_animated(data_block: ID, data_path: str) -> bool:
    """Return whether a driver, the action or an NLA strip of `data_block` animates the property at `data_path`."""
    animation_data = getattr(data_block, "animation_data", None)
    if not animation_data:
        return False
    actions = [animation_data.action, *(strip.action for track in animation_data.nla_tracks for strip in track.strips)]
    action_strips = [strip for action in actions if action for layer in action.layers for strip in layer.strips]
    fcurves = [fcurve for strip in action_strips for channelbag in strip.channelbags for fcurve in channelbag.fcurves]
    return any(fcurve.data_path == data_path for fcurve in (*animation_data.drivers, *fcurves))


def _find_used_materials(scene_object: bpy.types.Object) -> list[bpy.types.Material | None]:
    """Return the materials of the object's slots. Without modifiers, a mesh uses only the slots of its faces."""
    materials = [slot.material for slot in scene_object.material_slots]
    if len(materials) < 2 or scene_object.type != "MESH" or scene_object.modifiers:
        return materials
    attribute = scene_object.data.attributes.get("material_index")
    if attribute is None:
        return materials[:1]
    if scene_object.data.is_editmode:  # the attribute has no data
        return materials
    slot_indices = np.empty(len(attribute.data), np.int32)
    attribute.data.foreach_get("value", slot_indices)
    return [materials[index] for index in np.unique(slot_indices.clip(0, len(materials) - 1))]


def _find_used_fonts(text: bpy.types.TextCurve) -> set[bpy.types.VectorFont | None]:
    fonts = ((text.font, text.font_italic), (text.font_bold, text.font_bold_italic))
    return {fonts[character.use_bold][character.use_italic] for character in text.body_format}
