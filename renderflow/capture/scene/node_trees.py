"""Find the nodes that contribute to a node tree's output."""

from collections import defaultdict
from collections.abc import Iterator

import bpy
from bpy.types import Node, NodeSocket, NodeTree

# These nodes write a result even though no other node reads them.
SIDE_EFFECT_NODE_TYPES = ("OUTPUT_AOV", "OUTPUT_FILE", "OUTPUT_LINESTYLE", "COMPOSITE")
NUMERIC_TYPES = frozenset(("VALUE", "INT", "BOOLEAN", "VECTOR", "ROTATION", "RGBA", "SHADER", "GEOMETRY"))


def iterate_used_nodes(tree: NodeTree) -> Iterator[Node | NodeSocket]:
    """Yield the unmuted nodes upstream of the outputs of `tree`, and their inputs that can name a file or an ID.

    Node groups are not entered.
    """
    sources_by_input: dict[NodeSocket, list[Node]] = defaultdict(list)
    for link in tree.links:
        if not link.is_muted:
            sources_by_input[link.to_socket].append(link.from_node)
    stack = _find_output_nodes(tree)
    visited = set(stack)
    while stack:
        node = stack.pop()
        if node.mute:
            inputs = [link.from_socket for link in node.internal_links]
        else:
            inputs = [socket for socket in node.inputs if socket.enabled]
            yield node
            yield from (
                socket for socket in inputs if socket.type not in NUMERIC_TYPES and socket not in sources_by_input
            )
        unvisited = {source for socket in inputs for source in sources_by_input.get(socket, ())} - visited
        visited |= unvisited
        stack += sorted(unvisited, key=lambda source: source.name)


def get_compositor_trees(scene: bpy.types.Scene) -> list[NodeTree]:
    """Return the node trees that composite a render of `scene`."""
    if not scene.render.use_compositing:
        return []
    if hasattr(scene, "compositor_effects"):
        trees = [effect.node_group for effect in scene.compositor_effects if effect.enable_for_render]
    elif bpy.app.version >= (5, 0):
        trees = [scene.compositing_node_group]
    else:
        trees = [scene.node_tree] if scene.use_nodes else []
    return [tree for tree in trees if tree]


def find_compositor_scenes(scene: bpy.types.Scene) -> list[bpy.types.Scene]:
    """Return the other scenes that the Render Layers nodes of the compositor of `scene` render."""
    nodes = [node for tree in get_compositor_trees(scene) for node in tree.nodes if node.type == "R_LAYERS"]
    return list(dict.fromkeys(node.scene for node in nodes if not node.mute and node.scene not in (None, scene)))


def _find_output_nodes(tree: NodeTree) -> list[Node]:
    nodes = [
        node
        for node in tree.nodes
        if node.type in SIDE_EFFECT_NODE_TYPES or (node.type == "GROUP_OUTPUT" and node.is_active_output)
    ]
    shader_output = tree.get_output_node("CYCLES") if tree.type == "SHADER" else None
    return [*nodes, shader_output] if shader_output else nodes
