"""A builder for the node trees of a photo's scene, and the names that its material and compositor share."""

from collections import Counter
from typing import Any

from bpy.types import Node, NodeSocket, NodeTree, Scene, bpy_struct

from ..nodes import add_node, set_inputs

ORIGINAL_LIGHT_PROPERTY = "Original Light"  # a custom property of the scene, so that it works without the add-on

# The AOVs of the photo's material. Like every pass, each is multiplied by the material's coverage of the pixel.
COVERAGE_AOV = "Photo Coverage"
OCCLUSION_AOV = "Photo Occlusion"  # the fraction of the original light that added objects block
TEXTURE_AOV = "Photo Texture"
EMISSION_AOV = "Photo Emission"
AOV_TYPES = {COVERAGE_AOV: "VALUE", OCCLUSION_AOV: "VALUE", TEXTURE_AOV: "COLOR", EMISSION_AOV: "COLOR"}

COLUMN_WIDTH = 300  # node editor units
ROW_HEIGHT = 320


class NodeGraph:
    """Adds nodes to `tree`, each in the column to the right of its inputs."""

    def __init__(self, tree: NodeTree) -> None:
        self._tree = tree
        self._row_counts = Counter[float]()

    def add_node(self, node_type: str, inputs: dict[str | int, Any] | None = None, **properties: Any) -> Node:
        """Add a node, and set its `properties` before its `inputs`, which they may enable."""
        inputs = inputs or {}
        sources = [value.node for value in inputs.values() if isinstance(value, NodeSocket)]
        x = max((source.location.x + COLUMN_WIDTH for source in sources), default=0)
        node = add_node(self._tree, node_type, x, -ROW_HEIGHT * self._row_counts[x])
        self._row_counts[x] += 1
        for name, value in properties.items():
            setattr(node, name, value)
        set_inputs(node, inputs)
        return node

    def add_math(self, operation: str, *operands: NodeSocket | float, label: str = "") -> NodeSocket:
        return self.add_node("ShaderNodeMath", dict(enumerate(operands)), operation=operation, label=label).outputs[0]

    def add_vector_math(self, operation: str, *operands: NodeSocket | tuple[float, ...], label: str = "") -> NodeSocket:
        """Add an operation on vectors or colors. Blender converts the sockets of colors and scalars."""
        node = self.add_node("ShaderNodeVectorMath", dict(enumerate(operands)), operation=operation, label=label)
        return node.outputs[0]

    def add_original_light(self, scene: Scene) -> NodeSocket:
        """Add a value that follows the ORIGINAL_LIGHT_PROPERTY of `scene`."""
        socket = self.add_node("ShaderNodeValue", label=ORIGINAL_LIGHT_PROPERTY).outputs[0]
        drive_by_original_light(socket, "default_value", scene)
        return socket


def drive_by_original_light(owner: bpy_struct, property_name: str, scene: Scene, factor: float = 1) -> None:
    """Make a property `factor` times the ORIGINAL_LIGHT_PROPERTY of `scene`. The driver needs no Python."""
    setattr(owner, property_name, factor * scene[ORIGINAL_LIGHT_PROPERTY])
    driver = owner.driver_add(property_name).driver
    variable = driver.variables.new()
    [target] = variable.targets
    target.id_type, target.id, target.data_path = "SCENE", scene, f'["{ORIGINAL_LIGHT_PROPERTY}"]'
    driver.expression = f"{variable.name} * {factor:f}"
