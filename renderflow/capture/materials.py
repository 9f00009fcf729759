"""Add shader AOVs that output each material's base color, roughness, metallic and specular level.

Every shader link in the evaluated node trees gets two parallel color links, which are mixed wherever the
shaders are mixed, and routed through node groups. The added nodes are looked up by name, so a repeated
call only updates animated values.
"""

from typing import Any, Literal, NamedTuple

import bpy
from bpy.types import Node, NodeSocket, NodeTree

BASE_COLOR_AOV = "RenderFlow Base Color"
MATERIAL_AOV = "RenderFlow Material"
AOV_NAMES = (BASE_COLOR_AOV, MATERIAL_AOV)
ADD_SHADER_MIX_FACTOR = 0.5

# Node type -> (color input, roughness, metallic, specular level). A string names an input; a number is a constant.
SHADER_INPUTS: dict[str, tuple[str, str | float, str | float, str | float]] = {
    "ShaderNodeBsdfPrincipled": ("Base Color", "Roughness", "Metallic", "Specular IOR Level"),
    "ShaderNodeBsdfMetallic": ("Base Color", "Roughness", 1.0, 0.5),
    "ShaderNodeBsdfAnisotropic": ("Color", "Roughness", 1.0, 0.5),  # the Glossy BSDF
    "ShaderNodeBsdfGlass": ("Color", "Roughness", 0.0, 0.5),
    "ShaderNodeBsdfRefraction": ("Color", "Roughness", 0.0, 0.0),
    "ShaderNodeBsdfDiffuse": ("Color", 1.0, 0.0, 0.0),
    "ShaderNodeBsdfTranslucent": ("Color", 1.0, 0.0, 0.0),
    "ShaderNodeBsdfToon": ("Color", 1.0, 0.0, 0.0),
    "ShaderNodeBsdfSheen": ("Color", 1.0, 0.0, 0.0),
    "ShaderNodeSubsurfaceScattering": ("Color", 1.0, 0.0, 0.0),
}


class AovSockets(NamedTuple):
    """The sockets that carry the two AOVs of one shader socket, in the order of `AOV_NAMES`."""

    base_color: NodeSocket
    material: NodeSocket


def add_material_aovs(depsgraph: bpy.types.Depsgraph) -> None:
    """Add or update the AOV Output nodes of every evaluated material in `depsgraph`."""
    tracer = _ShaderTracer()
    for data_block in depsgraph.ids:
        if isinstance(data_block, bpy.types.Material) and (tree := data_block.node_tree):
            output_node = tree.get_output_node("CYCLES")
            if output_node and (aov_sockets := tracer.trace_input(output_node.inputs["Surface"])):
                for aov_name, source in zip(AOV_NAMES, aov_sockets, strict=True):
                    aov_node = _get_or_create_node(tree, "ShaderNodeOutputAOV", aov_name, aov_name=aov_name)
                    _set_input(aov_node.inputs["Color"], source)


def get_linked_source(socket: NodeSocket) -> NodeSocket | None:
    """Return the output socket that is connected to the input `socket` by a valid, unmuted link."""
    return next((link.from_socket for link in socket.links if link.is_valid and not link.is_muted), None)


class _ShaderTracer:
    """Traverses shader links upstream, and builds the AOV nodes of each shader socket once."""

    def __init__(self) -> None:
        self._cache: dict[int, AovSockets | None] = {}  # by the address of the shader output socket

    def trace_input(self, shader_input: NodeSocket) -> AovSockets | None:
        """Return the AOV sockets of the shader that is linked to `shader_input`.

        Return None if nothing scatters light: there is no link, or the shader is Emission, Transparent or Holdout.
        """
        source = get_linked_source(shader_input)
        if source is None:
            return None
        if source.as_pointer() not in self._cache:
            self._cache[source.as_pointer()] = self._trace_output(source.node, source)
        return self._cache[source.as_pointer()]

    def _trace_output(self, node: Node, output: NodeSocket) -> AovSockets | None:
        if node.mute or node.type == "REROUTE":
            bypass_inputs = [link.from_socket for link in node.internal_links if link.to_socket == output]
            if node.mute and not bypass_inputs:
                return None
            return self.trace_input((bypass_inputs or node.inputs)[0])
        if node.bl_idname in SHADER_INPUTS:
            return _build_bsdf_aovs(node)
        if node.type in ("MIX_SHADER", "ADD_SHADER"):
            return self._trace_mix(node)
        if node.type == "GROUP_INPUT" and output.type == "SHADER":
            _add_group_sockets(node.id_data, output.identifier, "INPUT")
            return _get_group_sockets(node, "outputs", output.identifier)
        if getattr(node, "node_tree", None) and output.type == "SHADER":
            return self._trace_group(node, output.identifier)
        return None

    def _trace_mix(self, node: Node) -> AovSockets | None:
        """Blend the AOVs of the two inputs of a Mix Shader or Add Shader `node`."""
        first, second = (self.trace_input(socket) for socket in node.inputs if socket.type == "SHADER")
        if first is None or second is None:
            return first or second
        mixed_outputs = []
        for aov_name, *sources in zip(AOV_NAMES, first, second, strict=True):
            mix_node = _get_or_create_node(node.id_data, "ShaderNodeMixRGB", f"{aov_name} {node.name}")
            factor = _get_input(node.inputs[0]) if node.type == "MIX_SHADER" else ADD_SHADER_MIX_FACTOR
            for target, source in zip(mix_node.inputs, (factor, *sources), strict=True):
                _set_input(target, source)
            mixed_outputs.append(mix_node.outputs[0])
        return AovSockets(*mixed_outputs)

    def _trace_group(self, node: Node, identifier: str) -> AovSockets | None:
        """Route the AOVs out of the shader output `identifier` of the group `node`, and into its shader inputs."""
        group = node.node_tree
        output_node = next(
            (child for child in group.nodes if child.type == "GROUP_OUTPUT" and child.is_active_output), None
        )
        if output_node is None:
            return None
        inner_aovs = self.trace_input(next(socket for socket in output_node.inputs if socket.identifier == identifier))
        if inner_aovs is None:
            return None
        _add_group_sockets(group, identifier, "OUTPUT")
        _link_aovs(inner_aovs, _get_group_sockets(output_node, "inputs", identifier))
        for shader_input in [socket for socket in node.inputs if socket.type == "SHADER"]:
            if outer_aovs := self.trace_input(shader_input):
                _add_group_sockets(group, shader_input.identifier, "INPUT")
                _link_aovs(outer_aovs, _get_group_sockets(node, "inputs", shader_input.identifier))
        return _get_group_sockets(node, "outputs", identifier)


def _build_bsdf_aovs(node: Node) -> AovSockets:
    """Add the nodes that output the base color and the packed material parameters of the BSDF `node`."""
    color_input_name, *parameters = SHADER_INPUTS[node.bl_idname]
    color_node = _get_or_create_node(node.id_data, "ShaderNodeMixRGB", f"{BASE_COLOR_AOV} {node.name}")
    factor_input, first_color_input, _ = color_node.inputs
    _set_input(factor_input, 0.0)  # passes the first color through
    _set_input(first_color_input, _get_input(node.inputs[color_input_name]))
    material_node = _get_or_create_node(node.id_data, "ShaderNodeCombineXYZ", f"{MATERIAL_AOV} {node.name}")
    for target, parameter in zip(material_node.inputs, parameters, strict=True):
        _set_input(target, _get_input(node.inputs[parameter]) if isinstance(parameter, str) else parameter)
    return AovSockets(color_node.outputs[0], material_node.outputs[0])


def _link_aovs(sources: AovSockets, targets: AovSockets) -> None:
    for source, target in zip(sources, targets, strict=True):
        _set_input(target, source)


def _format_socket_names(identifier: str) -> list[str]:
    return [f"{aov_name} {identifier}" for aov_name in AOV_NAMES]


def _add_group_sockets(group: NodeTree, identifier: str, in_out: Literal["INPUT", "OUTPUT"]) -> None:
    """Add the AOV sockets for the shader socket `identifier` to the interface of `group`, if they are missing."""
    existing_names = {item.name for item in group.interface.items_tree}
    for name in _format_socket_names(identifier):
        if name not in existing_names:
            group.interface.new_socket(name, in_out=in_out, socket_type="NodeSocketColor")


def _get_group_sockets(node: Node, direction: Literal["inputs", "outputs"], identifier: str) -> AovSockets:
    """Return the AOV sockets of `node` that `_add_group_sockets` added for the shader socket `identifier`."""
    names = _format_socket_names(identifier)
    if any(name not in getattr(node, direction) for name in names):
        # An evaluated tree picks up a group's new sockets only when that tree is next edited.
        node.id_data.nodes.remove(node.id_data.nodes.new("NodeFrame"))
    return AovSockets(*(getattr(node, direction)[name] for name in names))


def _get_or_create_node(tree: NodeTree, node_type: str, name: str, **properties: Any) -> Node:
    node = tree.nodes.get(name)
    if node is None:
        node = tree.nodes.new(node_type)
        for property_name, value in {"name": name, **properties}.items():
            setattr(node, property_name, value)
    return node


def _get_input(socket: NodeSocket) -> Any:
    """Return the output socket that is linked to `socket`, or else its default value as a float or a tuple."""
    default_value = socket.default_value
    return get_linked_source(socket) or (default_value if isinstance(default_value, float) else tuple(default_value))


def _set_input(target: NodeSocket, value: Any) -> None:
    """Link or assign `value` to `target` only if it differs, because any edit makes Cycles recompile the shader."""
    if _get_input(target) == value:
        return
    if isinstance(value, NodeSocket):
        target.id_data.links.new(value, target)
    else:
        target.default_value = value
