"""The node group that holds a texture set. Its inputs apply `core.photo.controls` live."""

from collections import Counter
from typing import Any, NamedTuple

import bpy
from bpy.types import Image, Material, Node, NodeSocket, NodeTree

from ...limits import MAX_MATERIAL_SIZE, MAX_RELIEF_STRENGTH, MIN_MATERIAL_SIZE
from .nodes import add_node, set_inputs
from .settings import DIRECTX_PROPERTY, HEIGHT_RANGE_PROPERTY, ROUGHNESS_RANGE_PROPERTY, PhotoSettings

CONTROLS_NODE_NAME = "RenderFlow Controls"
COLUMN_WIDTH, ROW_HEIGHT = 280, 320
MIN_NORMAL_Z = 0.2  # as in `core.photo.height_map`, which needs torch


class _Control(NamedTuple):
    default: float | bool
    value_range: tuple[float, float] | None  # None is a checkbox
    description: str
    subtype: str = "FACTOR"


SIZE_RANGE = MIN_MATERIAL_SIZE, MAX_MATERIAL_SIZE
CONTROLS = {
    "Relief": _Control(1, (0, MAX_RELIEF_STRENGTH), "Raise it if the surface looks too flat", "NONE"),
    "Detail": _Control(0, (-1, 1), "Lower it to smooth away grain, or raise it to flatten broad waves"),
    "Invert": _Control(False, None, "Enable it if bumps came out as dents"),
    "Roughness Min": _Control(0, (0, 1), "The roughness of the glossiest parts. Lower it for more shine"),
    "Roughness Max": _Control(1, (0, 1), "The roughness of the dullest parts. Raise it for more contrast"),
    "Override Metal": _Control(False, None, "Enable it if the metallic map is wrong, to use one value instead"),
    "Metallic": _Control(1, (0, 1), "The value that Override Metal uses: 1 for metal, and 0 for anything else"),
    "De-lighting": _Control(1, (0, 1), "Lower it to bring back the photo's shading, if real color was removed"),
    "Size": _Control(1, SIZE_RANGE, "Set it to the real width of what the photo shows", "DISTANCE"),
    "UV Size": _Control(1, SIZE_RANGE, "The length that one UV unit covers. Change it on another mesh", "DISTANCE"),
}
OUTPUT_TYPES = {
    "Base Color": "NodeSocketColor",
    "Metallic": "NodeSocketFloat",
    "Roughness": "NodeSocketFloat",
    "Alpha": "NodeSocketFloat",
    "Normal": "NodeSocketVector",
    "Displacement": "NodeSocketVector",
}


def find_controls_node(material: Material | None) -> Node | None:
    """Return the group node of a material that Create Material made."""
    return material.node_tree.nodes.get(CONTROLS_NODE_NAME) if material and material.node_tree else None


def build_material_group(name: str, settings: PhotoSettings, *, has_uvs: bool) -> NodeTree:
    """Build a group around the images in `settings`. Without UVs, it projects them on a box in object space."""
    builder = _GroupBuilder(name, settings, has_uvs=has_uvs)
    base_color_node = builder.add_image(settings.colour)
    fine_gain, coarse_gain = builder.add_relief_gains()
    outputs: dict[str | int, Any] = {
        "Base Color": builder.add_base_color(base_color_node.outputs["Color"]),
        "Alpha": base_color_node.outputs["Alpha"],
        "Metallic": builder.add_metallic(),
        "Roughness": builder.add_roughness(),
        **builder.add_relief(fine_gain, coarse_gain),
    }
    builder.add("NodeGroupOutput", outputs)
    builder.tree.nodes.active = base_color_node  # Solid shading displays the active image node
    return builder.tree


class _GroupBuilder:
    """Adds nodes to a new group, each in the column after those that feed it."""

    def __init__(self, name: str, settings: PhotoSettings, *, has_uvs: bool) -> None:
        self.tree = bpy.data.node_groups.new(name, "ShaderNodeTree")
        self._settings, self._has_uvs = settings, has_uvs
        self._row_counts: Counter[float] = Counter()
        self._roughness_range = tuple(settings.roughness.get(ROUGHNESS_RANGE_PROPERTY, (0, 1)))
        self._declare_sockets()
        self._controls = self.add("NodeGroupInput").outputs
        self._coordinates = self._add_coordinates()

    def add(self, node_type: str, inputs: dict[str | int, Any] | None = None, **properties: Any) -> Node:
        """Add a node. Its `properties` are set first, because they decide which `inputs` it has."""
        inputs = inputs or {}
        upstream_nodes = [value.node for value in inputs.values() if isinstance(value, NodeSocket)]
        x = max((node.location.x + COLUMN_WIDTH for node in upstream_nodes), default=0)
        node = add_node(self.tree, node_type, x, -ROW_HEIGHT * self._row_counts[x])
        self._row_counts[x] += 1
        for property_name, value in properties.items():
            setattr(node, property_name, value)
        set_inputs(node, inputs)
        return node

    def add_image(self, image: Image) -> Node:
        projection = "FLAT" if self._has_uvs else "BOX"
        return self.add("ShaderNodeTexImage", {"Vector": self._coordinates}, image=image, projection=projection)

    def add_base_color(self, base_color: NodeSocket) -> NodeSocket:
        if not self._settings.photo_color:  # maps from a file that an earlier version saved
            return base_color
        photo_color = self.add_image(self._settings.photo_color).outputs["Color"]
        photo_weight = self._add_math("SUBTRACT", 1, self._controls["De-lighting"])
        return self.add("ShaderNodeMixRGB", {0: photo_weight, 1: base_color, 2: photo_color}).outputs[0]

    def add_metallic(self) -> NodeSocket:
        metallic = self.add_image(self._settings.metallic).outputs["Color"]
        inputs: dict[str | int, Any] = {
            0: self._controls["Override Metal"],
            "A": metallic,
            "B": self._controls["Metallic"],
        }
        return self.add("ShaderNodeMix", inputs).outputs[0]

    def add_roughness(self) -> NodeSocket:
        roughness = self.add_image(self._settings.roughness).outputs["Color"]
        values = roughness, *self._roughness_range, self._controls["Roughness Min"], self._controls["Roughness Max"]
        inputs: dict[str | int, Any] = dict(enumerate(values))
        stretched_roughness = self.add("ShaderNodeMapRange", inputs, clamp=False).outputs[0]
        return self.add("ShaderNodeClamp", {0: stretched_roughness}).outputs[0]

    def add_relief_gains(self) -> tuple[NodeSocket, NodeSocket]:
        """Return the gain of the whole relief, and the gain that is added for its low frequencies."""
        sign = self._add_math("MULTIPLY_ADD", self._controls["Invert"], -2, 1)
        gain = self._add_math("MULTIPLY", sign, self._controls["Relief"])
        fine_share = self.add("ShaderNodeMath", {0: self._controls["Detail"], 1: 1}, operation="ADD", use_clamp=True)
        negated_gain = self._add_math("MULTIPLY", gain, -1)
        return (
            self._add_math("MULTIPLY", gain, fine_share.outputs[0]),
            self._add_math("MULTIPLY", negated_gain, self._controls["Detail"]),
        )

    def add_relief(self, gain: NodeSocket, coarse_gain: NodeSocket) -> dict[str | int, NodeSocket]:
        """Return the Normal and Displacement outputs. The x and y slopes and the height are scaled as one vector."""
        settings = self._settings
        green_sign = -1 if settings.normal.get(DIRECTX_PROPERTY) else 1
        normal_color = self.add_image(settings.normal).outputs["Color"]
        normal = self._add_vector_math("MULTIPLY_ADD", normal_color, (2, 2 * green_sign, 2), (-1, -green_sign, -1))
        x, y, z = self.add("ShaderNodeSeparateXYZ", {0: normal}).outputs
        z = self._add_math("MAXIMUM", z, MIN_NORMAL_Z)
        height = self.add_image(settings.relief).outputs["Color"]
        relief = self._add_vector(self._add_math("DIVIDE", x, z), self._add_math("DIVIDE", y, z), height)
        relief = self._add_vector_math("MULTIPLY", self._add_vector_math("SUBTRACT", relief, (0, 0, 0.5)), gain)
        if settings.coarse_relief:
            coarse_color = self.add_image(settings.coarse_relief).outputs["Color"]
            coarse_relief = self._add_vector_math("SUBTRACT", coarse_color, (0, 0, 0.5))
            relief = self._add_vector_math("MULTIPLY_ADD", coarse_relief, coarse_gain, relief)

        x, y, height = self.add("ShaderNodeSeparateXYZ", {0: relief}).outputs
        normal = self._add_vector_math("NORMALIZE", self._add_vector(x, y, 1))
        normal_color = self._add_vector_math("MULTIPLY_ADD", normal, (0.5,) * 3, (0.5,) * 3)
        scale = self._add_math("MULTIPLY", self._controls["Size"], settings.relief[HEIGHT_RANGE_PROPERTY])
        displacement_inputs: dict[str | int, Any] = {"Height": height, "Midlevel": 0, "Scale": scale}
        return {
            "Normal": self.add("ShaderNodeNormalMap", {"Color": normal_color}).outputs[0],
            "Displacement": self.add("ShaderNodeDisplacement", displacement_inputs, space="WORLD").outputs[0],
        }

    def _declare_sockets(self) -> None:
        for name, socket_type in OUTPUT_TYPES.items():
            self.tree.interface.new_socket(name, in_out="OUTPUT", socket_type=socket_type)
        defaults = dict(zip(("Roughness Min", "Roughness Max"), self._roughness_range, strict=True))
        for name, control in CONTROLS.items():
            socket_type = "NodeSocketFloat" if control.value_range else "NodeSocketBool"
            socket = self.tree.interface.new_socket(name, description=control.description, socket_type=socket_type)
            if control.value_range:
                socket.subtype = control.subtype
                socket = self.tree.interface.items_tree[-1]  # a subtype changes the socket's class
                socket.min_value, socket.max_value = control.value_range
            socket.default_value = defaults.get(name, control.default)

    def _add_coordinates(self) -> NodeSocket:
        """Return texture coordinates under which the maps are Size wide, and keep their aspect ratio."""
        width, height = self._settings.colour.size
        aspect_ratio = width / height if height else 1  # a missing file has no size
        coordinates = self.add("ShaderNodeTexCoord").outputs["UV" if self._has_uvs else "Object"]
        axis_scales = (1, aspect_ratio, 1) if self._has_uvs else (1, 1, aspect_ratio)  # a box's walls are z high
        repeat_count = self._add_math("DIVIDE", self._controls["UV Size"], self._controls["Size"])
        scale = self._add_vector_math("MULTIPLY", repeat_count, axis_scales)
        location = (0, 0, 0) if self._has_uvs else (0.5, 0.5, 0.5)
        return self.add("ShaderNodeMapping", {"Vector": coordinates, "Location": location, "Scale": scale}).outputs[0]

    def _add_math(self, operation: str, *operands: Any) -> NodeSocket:
        return self.add("ShaderNodeMath", dict(enumerate(operands)), operation=operation).outputs[0]

    def _add_vector_math(self, operation: str, *operands: Any) -> NodeSocket:
        return self.add("ShaderNodeVectorMath", dict(enumerate(operands)), operation=operation).outputs[0]

    def _add_vector(self, *components: Any) -> NodeSocket:
        return self.add("ShaderNodeCombineXYZ", dict(enumerate(components))).outputs[0]
