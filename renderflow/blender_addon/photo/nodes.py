"""Building shader node trees."""

from typing import Any

from bpy.types import Node, NodeSocket, NodeTree


def add_node(tree: NodeTree, node_type: str, x: float, y: float, inputs: dict[str | int, Any] | None = None) -> Node:
    """Add a node at (`x`, `y`), and set its `inputs` by name or index. A socket is linked; a value is the default."""
    node = tree.nodes.new(node_type)
    node.location = x, y
    set_inputs(node, inputs or {})
    return node


def set_inputs(node: Node, inputs: dict[str | int, Any]) -> None:
    for key, value in inputs.items():
        if isinstance(value, NodeSocket):
            node.id_data.links.new(value, node.inputs[key])
        else:
            node.inputs[key].default_value = value


def find_node(tree: NodeTree, node_type: str) -> Node:
    return next(node for node in tree.nodes if node.type == node_type)
