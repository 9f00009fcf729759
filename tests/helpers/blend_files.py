"""Helpers that prepare a .blend file for a command to read."""

import bpy


def save_blend_file(path):
    """Save a copy of the current .blend file to `path`."""
    bpy.ops.wm.save_as_mainfile(filepath=str(path), copy=True)


def add_file_output_node(scene, directory, file_name, file_format):
    """Add a File Output node that saves the render, with one input named Image, and return it."""
    is_multilayer = file_format == "OPEN_EXR_MULTILAYER"
    scene.render.compositor_device = "CPU"
    if bpy.app.version < (5, 0):
        scene.use_nodes = True
        tree = scene.node_tree
        node = tree.nodes.new("CompositorNodeOutputFile")
        node.base_path = f"{directory}/{file_name}" if is_multilayer else directory
        node.file_slots[0].path = f"{file_name}Image"
    else:
        if not scene.compositing_node_group:
            scene.compositing_node_group = bpy.data.node_groups.new("Compositor", "CompositorNodeTree")
        tree = scene.compositing_node_group
        node = tree.nodes.new("CompositorNodeOutputFile")
        node.directory, node.file_name = directory, file_name
        node.format.media_type = "MULTI_LAYER_IMAGE" if is_multilayer else "IMAGE"
        node.file_output_items.new("RGBA", "Image")
    node.format.file_format = file_format
    tree.links.new(tree.nodes.new("CompositorNodeRLayers").outputs["Image"], node.inputs[0])
    return node
