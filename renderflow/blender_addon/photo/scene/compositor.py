"""The compositor nodes that multiply the full-size photo by the ratio of the new light to the original light.

    result = photo * remaining original light + denoised added light * photo / rendered photo texture

The added light is proportional to the texture, so both terms are the photo times a ratio. On added objects the second
factor is 1. Only changes are denoised, so a pixel whose light is unchanged keeps the photo's value.
"""

import bpy
from bpy.types import Image, NodeSocket, Scene

from ...compositor_tree import get_or_create_compositor_tree
from .node_graph import AOV_TYPES, COVERAGE_AOV, EMISSION_AOV, OCCLUSION_AOV, TEXTURE_AOV, NodeGraph

RATIO_OFFSET = 0.02  # bounds the ratio of the photo to its texture in black pixels


def build_photo_compositor(scene: Scene, photo_image: Image) -> None:
    """Enable the passes of the new `scene`, and build its compositor tree from built-in nodes."""
    [view_layer] = scene.view_layers
    view_layer.cycles.denoising_store_passes = True
    for name, aov_type in AOV_TYPES.items():
        aov = view_layer.aovs.add()
        aov.name, aov.type = name, aov_type
    scene.render.film_transparent, scene.render.compositor_device = True, "CPU"
    scene.cycles.use_denoising = False

    tree = get_or_create_compositor_tree(scene)
    tree.nodes.clear()
    graph = NodeGraph(tree)
    passes = graph.add_node("CompositorNodeRLayers", scene=scene).outputs
    photo = _scale_to_render_size(graph, graph.add_node("CompositorNodeImage", image=photo_image).outputs["Image"])
    object_coverage = graph.add_math("SUBTRACT", passes["Alpha"], passes[COVERAGE_AOV], label="Added Objects")
    photo_coverage = graph.add_math("SUBTRACT", 1, object_coverage, label="Photo and Sky")
    occlusion = _add_denoiser(graph, {"Image": passes[OCCLUSION_AOV]})
    visibility = graph.add_math("MAXIMUM", graph.add_math("SUBTRACT", photo_coverage, occlusion), 0)
    original_light = graph.add_math("MULTIPLY", visibility, graph.add_original_light(scene))

    denoiser_inputs: dict[str | int, NodeSocket] = {
        "Image": graph.add_vector_math("SUBTRACT", passes["Image"], passes[EMISSION_AOV], label="Added Light"),
        "Albedo": passes["Denoising Albedo"],
        "Normal": passes["Denoising Normal"],
    }
    added_light = _add_denoiser(graph, denoiser_inputs)
    offset = graph.add_math("SUBTRACT", 1 + RATIO_OFFSET, passes[COVERAGE_AOV])
    detail = graph.add_vector_math(
        "DIVIDE",
        graph.add_vector_math("MULTIPLY_ADD", photo, passes[COVERAGE_AOV], offset),
        graph.add_vector_math("ADD", passes[TEXTURE_AOV], offset),
        label="Detail",
    )
    color = graph.add_vector_math(
        "MULTIPLY_ADD", photo, original_light, graph.add_vector_math("MULTIPLY", added_light, detail), label="Result"
    )
    photo_alpha = graph.add_node("CompositorNodeSeparateColor", {0: photo}).outputs["Alpha"]
    alpha = graph.add_math("MULTIPLY_ADD", photo_alpha, photo_coverage, object_coverage, label="Alpha")
    channels = graph.add_node("CompositorNodeSeparateColor", {0: color}).outputs[:3]
    result = graph.add_node("CompositorNodeCombineColor", dict(enumerate([*channels, alpha]))).outputs[0]
    graph.add_node("NodeGroupOutput" if bpy.app.version >= (5, 0) else "CompositorNodeComposite", {0: result})


def _add_denoiser(graph: NodeGraph, inputs: dict[str | int, NodeSocket]) -> NodeSocket:
    """Add a Denoise node. Prefiltering its nearly noise-free albedo and normals would triple its time."""
    if bpy.app.version < (5, 0):
        return graph.add_node("CompositorNodeDenoise", inputs, prefilter="FAST", quality="BALANCED").outputs[0]
    return graph.add_node("CompositorNodeDenoise", {**inputs, "Prefilter": "Fast", "Quality": "Balanced"}).outputs[0]


def _scale_to_render_size(graph: NodeGraph, image: NodeSocket) -> NodeSocket:
    """Add a node that makes `image` follow the resolution percentage."""
    if bpy.app.version < (5, 0):
        return graph.add_node("CompositorNodeScale", {"Image": image}, space="RENDER_SIZE").outputs[0]
    inputs: dict[str | int, object] = {
        "Image": image,
        "Type": "Render Size",
        "Extension X": "Extend",
        "Extension Y": "Extend",
    }
    return graph.add_node("CompositorNodeScale", inputs).outputs[0]
