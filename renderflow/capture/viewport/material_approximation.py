"""Reduce the node tree of a material or a world to constants and at most one image texture, for the rasterizer.

The approximation only conditions the network. The exact appearance comes from Cycles' samples.
"""

from typing import Any, NamedTuple, TypeAlias

import bpy
import numpy as np
from bpy.types import Node, NodeSocket
from numpy.typing import NDArray

from mathutils import Euler, Matrix

from ..materials import SHADER_INPUTS, get_linked_source

FloatArray: TypeAlias = NDArray[np.floating[Any]]
GroupStack = tuple[Node, ...]  # the group nodes that were entered to reach a socket, outermost first

MAX_NODE_VISITS = 400  # per material; a tree whose branches rejoin has exponentially many paths

# Stand-ins for nodes that are not evaluated, as linear RGB.
MEAN_TEXTURE_COLOR = np.full(3, 0.5)
SKY_TEXTURE_COLOR = np.array([0.3, 0.45, 0.7])
MEAN_FRESNEL = np.full(3, 0.1)
COLOR_RAMP_POSITIONS = (0.3, 0.5, 0.7)

# Indices into `MaterialApproximation.parameters`. `BSDF_WEIGHT` is the total weight of the scattering shaders.
PARAMETER_COUNT = 5
ROUGHNESS, METALLIC, SPECULAR, TRANSMISSION, BSDF_WEIGHT = range(PARAMETER_COUNT)
DEFAULT_PARAMETERS = np.array([0.5, 0, 0.5, 0, 1])


class TexturedColor(NamedTuple):
    """The linear RGB color `constant + scale * texture`."""

    constant: FloatArray
    scale: FloatArray = np.zeros(3)
    texture_node: Node | None = None

    @property
    def mean(self) -> FloatArray:
        """The color with its texture replaced by `MEAN_TEXTURE_COLOR`."""
        return self.constant + self.scale * MEAN_TEXTURE_COLOR

    def multiply(self, factor: FloatArray | float) -> "TexturedColor":
        return TexturedColor(self.constant * factor, self.scale * factor, self.texture_node)

    def add(self, other: "TexturedColor") -> "TexturedColor":
        """Return the sum. It keeps the texture with the larger scale, and replaces the other by its mean."""
        if self.scale.sum() < other.scale.sum():
            return other.add(self)
        return self._replace(constant=self.constant + other.mean)


BLACK = TexturedColor(np.zeros(3))


class MaterialApproximation(NamedTuple):
    """A shader whose fields are premultiplied by its mix weight, so that mixing is a weighted sum."""

    base_color: TexturedColor = BLACK
    emission: TexturedColor = BLACK
    parameters: FloatArray = np.zeros(PARAMETER_COUNT)
    transparency: float = 0.0
    use_alpha_clip: bool = False  # by the alpha of the base color's texture

    def multiply(self, weight: float) -> "MaterialApproximation":
        return MaterialApproximation(
            self.base_color.multiply(weight),
            self.emission.multiply(weight),
            self.parameters * weight,
            self.transparency * weight,
            self.use_alpha_clip,
        )

    def add(self, other: "MaterialApproximation") -> "MaterialApproximation":
        return MaterialApproximation(
            self.base_color.add(other.base_color),
            self.emission.add(other.emission),
            self.parameters + other.parameters,
            self.transparency + other.transparency,
            self.use_alpha_clip or other.use_alpha_clip,
        )


def build_default_material(base_color: Any = (0.8, 0.8, 0.8)) -> MaterialApproximation:
    """Return Blender's default surface with a linear RGB or RGBA `base_color`."""
    return MaterialApproximation(TexturedColor(np.array(base_color[:3])), parameters=DEFAULT_PARAMETERS)


def get_linked_output(material_or_world: bpy.types.ID, socket_name: str) -> NodeSocket | None:
    """Return the "Surface" or "Volume" input of the active output node, or None if it has no link."""
    tree = material_or_world.node_tree
    output_node = tree and tree.get_output_node("CYCLES")
    if output_node and get_linked_source(output_node.inputs[socket_name]):
        return output_node.inputs[socket_name]
    return None


def approximate_material(material_or_world: bpy.types.ID) -> MaterialApproximation:
    """Approximate the surface shader of a material or a world."""
    if bpy.app.version < (5, 0) and not material_or_world.use_nodes:
        if isinstance(material_or_world, bpy.types.World):
            return MaterialApproximation(emission=TexturedColor(np.array(material_or_world.color)))
        return build_default_material(material_or_world.diffuse_color)
    surface_socket = get_linked_output(material_or_world, "Surface")
    return _NodeTreeEvaluator().evaluate_shader(surface_socket, ()) if surface_socket else MaterialApproximation()


def get_texture_transform(texture_node: Node) -> Matrix | None:
    """Return the transform from UVs, or from a world direction, to texture coordinates.

    Return None if the texture's coordinates have any other source.
    """
    transform, source = Matrix(), get_linked_source(texture_node.inputs["Vector"])
    while source and source.node.type in ("MAPPING", "REROUTE"):
        node = source.node
        if node.type == "MAPPING" and not node.mute:
            location, rotation, scale = (socket.default_value for socket in node.inputs[1:])
            mapping = Matrix.LocRotScale(location, Euler(rotation), scale)
            transform @= mapping.inverted_safe() if node.vector_type == "TEXTURE" else mapping
        source = get_linked_source(node.inputs[0])
    default_coordinates = "UV" if texture_node.type == "TEX_IMAGE" else "Generated"
    return transform if source is None or source.name == default_coordinates else None


class _NodeTreeEvaluator:
    """Evaluate input sockets of one node tree, within `MAX_NODE_VISITS`."""

    def __init__(self) -> None:
        self._visit_count = 0

    def evaluate_shader(self, socket: NodeSocket, groups: GroupStack) -> MaterialApproximation:
        """Approximate the shader that is linked to the input `socket`."""
        socket, groups = self._resolve_link(socket, groups)
        node = socket.node
        if not socket.is_output:
            return MaterialApproximation()
        if node.type in ("MIX_SHADER", "ADD_SHADER"):
            first, second = (self.evaluate_shader(shader, groups) for shader in node.inputs if shader.type == "SHADER")
            if node.type == "ADD_SHADER":
                return first.add(second)
            factor = min(max(self._evaluate_scalar(node.inputs[0], groups), 0), 1)
            return first.multiply(1 - factor).add(second.multiply(factor))
        if node.type in ("EMISSION", "BACKGROUND"):
            emission = self._evaluate_emission(node.inputs["Color"], node.inputs["Strength"], groups)
            return MaterialApproximation(emission=emission)
        if node.bl_idname in SHADER_INPUTS:
            return self._evaluate_bsdf(node, groups)
        return MaterialApproximation(transparency=1.0) if node.type == "BSDF_TRANSPARENT" else build_default_material()

    def _evaluate_bsdf(self, node: Node, groups: GroupStack) -> MaterialApproximation:
        """Approximate a node of `SHADER_INPUTS`, whose parameters are each an input name or a constant."""
        color_input, *parameter_sources = SHADER_INPUTS[node.bl_idname]
        transmission = "Transmission Weight" if node.type == "BSDF_PRINCIPLED" else float("IOR" in node.inputs)
        if node.type in ("BSDF_METALLIC", "SUBSURFACE_SCATTERING"):  # opaque, although they have an IOR input
            transmission = 0.0
        parameters = [
            self._evaluate_scalar(node.inputs[source], groups) if isinstance(source, str) else source
            for source in (*parameter_sources, transmission, 1.0)
        ]
        base_color = self._evaluate_color(node.inputs[color_input], groups)
        material = MaterialApproximation(base_color, parameters=np.clip(parameters, 0, 1))
        if node.type != "BSDF_PRINCIPLED":
            return material
        alpha_socket = node.inputs["Alpha"]
        return material._replace(
            emission=self._evaluate_emission(node.inputs["Emission Color"], node.inputs["Emission Strength"], groups),
            transparency=1 - self._evaluate_scalar(alpha_socket, groups),
            use_alpha_clip=self._resolve_link(alpha_socket, groups)[0].node == base_color.texture_node,
        )

    def _evaluate_emission(self, color: NodeSocket, strength: NodeSocket, groups: GroupStack) -> TexturedColor:
        return self._evaluate_color(color, groups).multiply(self._evaluate_scalar(strength, groups))

    def _evaluate_scalar(self, socket: NodeSocket, groups: GroupStack) -> float:
        return float(self._evaluate_color(socket, groups).mean.mean())

    def _evaluate_color(self, socket: NodeSocket, groups: GroupStack) -> TexturedColor:
        """Approximate the value of a color or scalar input. An unknown node yields a mix of its color inputs."""
        socket, groups = self._resolve_link(socket, groups)
        node = socket.node
        if not socket.is_output or node.type in ("RGB", "VALUE"):
            return TexturedColor(np.resize(np.array(getattr(socket, "default_value", 0.5), float), 3))
        if node.type in ("TEX_IMAGE", "TEX_ENVIRONMENT"):
            return TexturedColor(np.ones(3)) if socket.name == "Alpha" else _evaluate_texture(node)
        if node.type == "LIGHT_PATH":
            return TexturedColor(np.full(3, float(socket.name == "Is Camera Ray")))
        if node.type == "VALTORGB":
            ramp_colors = [node.color_ramp.evaluate(position)[:3] for position in COLOR_RAMP_POSITIONS]
            return TexturedColor(np.mean(ramp_colors, 0))
        if node.type in ("TEX_SKY", "FRESNEL", "LAYER_WEIGHT"):
            return TexturedColor(SKY_TEXTURE_COLOR if node.type == "TEX_SKY" else MEAN_FRESNEL)
        color_inputs = [candidate for candidate in node.inputs if candidate.enabled and candidate.type == "RGBA"][:2]
        colors = [self._evaluate_color(color_input, groups) for color_input in color_inputs if socket.type == "RGBA"]
        if len(colors) < 2:
            return colors[0] if colors else TexturedColor(MEAN_TEXTURE_COLOR)
        first, second = colors
        factor = self._evaluate_scalar(node.inputs[0], groups) if hasattr(node, "blend_type") else 0.5
        return _mix_colors(first, second, factor, getattr(node, "blend_type", "MIX"))

    def _resolve_link(self, socket: NodeSocket, groups: GroupStack) -> tuple[NodeSocket, GroupStack]:
        """Follow an input through reroutes, groups and muted nodes, to an output or to an unlinked input."""
        while self._visit_count < MAX_NODE_VISITS and (source := get_linked_source(socket)):
            self._visit_count += 1
            node, upstream_inputs = source.node, []
            if node.mute or node.type == "REROUTE":
                upstream_inputs = [link.from_socket for link in node.internal_links if link.to_socket == source]
            elif node.type == "GROUP_INPUT" and groups:
                upstream_inputs, groups = _find_matching_sockets(groups[-1].inputs, source), groups[:-1]
            elif tree := getattr(node, "node_tree", None):
                outputs = [child for child in tree.nodes if child.type == "GROUP_OUTPUT" and child.is_active_output]
                upstream_inputs = _find_matching_sockets(outputs[0].inputs if outputs else (), source)
                groups = (*groups, node)
            if not upstream_inputs:
                return source, groups
            socket = upstream_inputs[0]
        return socket, groups


def _find_matching_sockets(candidates: Any, socket: NodeSocket) -> list[NodeSocket]:
    """Return the counterparts of `socket` on the other side of a group's interface."""
    return [candidate for candidate in candidates if candidate.identifier == socket.identifier]


def _mix_colors(first: TexturedColor, second: TexturedColor, factor: float, blend_type: str) -> TexturedColor:
    """Approximate a Mix node. Every `blend_type` but "MULTIPLY" is treated as a linear mix."""
    if blend_type == "MULTIPLY":
        second = second.multiply(first.mean) if first.texture_node is None else first.multiply(second.mean)
        if second.texture_node == first.texture_node:
            return TexturedColor(
                first.constant + factor * (second.constant - first.constant),
                first.scale + factor * (second.scale - first.scale),
                first.texture_node,
            )
    return first.multiply(1 - factor).add(second.multiply(factor))


def _evaluate_texture(node: Node) -> TexturedColor:
    """Return the color of an image or environment texture node, or a constant if the rasterizer cannot sample it."""
    is_supported = node.image and node.image.source != "TILED" and node.projection in ("FLAT", "EQUIRECTANGULAR")
    if is_supported and get_texture_transform(node):
        return TexturedColor(np.zeros(3), np.ones(3), node)
    return TexturedColor(MEAN_TEXTURE_COLOR)
