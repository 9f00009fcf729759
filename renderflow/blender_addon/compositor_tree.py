"""Access to the compositor node tree of a scene, in Blender 4.5 and later."""

import bpy
from bpy.types import NodeTree

NODE_SPACING = 320  # node editor units


def get_or_create_compositor_tree(scene: bpy.types.Scene) -> NodeTree:
    """Return the scene's compositor node tree. If it has none, create one that passes the render through."""
    if bpy.app.version < (5, 0):
        scene.use_nodes = True
        return scene.node_tree
    if scene.compositing_node_group is None:
        tree = scene.compositing_node_group = bpy.data.node_groups.new("Compositor Nodes", "CompositorNodeTree")
        tree.interface.new_socket("Image", in_out="OUTPUT", socket_type="NodeSocketColor")
        layers_node, output_node = tree.nodes.new("CompositorNodeRLayers"), tree.nodes.new("NodeGroupOutput")
        output_node.location.x = 2 * NODE_SPACING
        tree.links.new(layers_node.outputs["Image"], output_node.inputs[0])
    return scene.compositing_node_group
