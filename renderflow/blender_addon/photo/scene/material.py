"""The material of a photo's mesh. It emits the photo, which is its original light, and reflects any added light."""

from pathlib import Path

import bpy
from bpy.types import Image, Material, NodeSocket, Scene

from ....capture.blend_files import create_with_node_tree
from ....capture.color_management import assign_srgb_color_space
from ...task_operators import load_packed_image
from .node_graph import AOV_TYPES, COVERAGE_AOV, EMISSION_AOV, OCCLUSION_AOV, TEXTURE_AOV, NodeGraph
from .task import SceneFiles

OCCLUSION_SAMPLE_COUNT = 2  # per sample of a pixel


def build_photo_material(
    scene: Scene, files: SceneFiles, light_direction: tuple[float, ...], occlusion_distance: float
) -> Material:
    """Build the material. `light_direction` points at the original light, in world space."""
    material = create_with_node_tree(bpy.data.materials, scene.name)
    material.cycles.emission_sampling = "NONE"  # sampling every face as a light would slow the render
    material.node_tree.nodes.clear()
    graph = NodeGraph(material.node_tree)

    def add_texture(path: Path, *, is_data: bool) -> NodeSocket:
        image = load_scene_image(path, is_data=is_data)
        return graph.add_node("ShaderNodeTexImage", image=image, extension="EXTEND").outputs["Color"]

    photo = add_texture(files.photo_texture, is_data=False)
    # The mesh is a child of the camera, so its object space is the normal map's camera space.
    normal_map = graph.add_node(
        "ShaderNodeNormalMap", {"Color": add_texture(files.normal, is_data=True)}, space="OBJECT"
    )
    occlusion = _add_occlusion(graph, light_direction, occlusion_distance)
    strength = graph.add_math("MULTIPLY", graph.add_math("SUBTRACT", 1, occlusion), graph.add_original_light(scene))
    emission = graph.add_vector_math("MULTIPLY", photo, strength, label="Photo Under the Original Light")
    bsdf_inputs: dict[str | int, NodeSocket] = {
        "Base Color": add_texture(files.albedo, is_data=False),
        "Roughness": add_texture(files.roughness, is_data=True),
        "Metallic": add_texture(files.metallic, is_data=True),
        "Normal": normal_map.outputs[0],
    }
    # The Principled BSDF would attenuate its own emission by a coat or sheen, which the AOV would not follow.
    shaders = (
        graph.add_node("ShaderNodeBsdfPrincipled", bsdf_inputs),
        graph.add_node("ShaderNodeEmission", {0: emission}),
    )
    surface = graph.add_node("ShaderNodeAddShader", {index: node.outputs[0] for index, node in enumerate(shaders)})
    graph.add_node("ShaderNodeOutputMaterial", {"Surface": surface.outputs[0]})
    aov_values = {COVERAGE_AOV: 1, OCCLUSION_AOV: occlusion, TEXTURE_AOV: photo, EMISSION_AOV: emission}
    for name, value in aov_values.items():
        graph.add_node("ShaderNodeOutputAOV", {AOV_TYPES[name].title(): value}, aov_name=name)
    material.node_tree.nodes.active = photo.node  # Solid shading displays the active image node
    return material


def load_scene_image(path: Path, *, is_data: bool) -> Image:
    """Load and pack one of the `SceneFiles`."""
    image = load_packed_image(path)
    if is_data:
        image.colorspace_settings.is_data = True
    elif path.suffix == ".png":
        assign_srgb_color_space(image)
    return image


def _add_occlusion(graph: NodeGraph, light_direction: tuple[float, ...], distance: float) -> NodeSocket:
    """Add the occlusion by other objects: the photo already contains that of its own mesh.

    Both nodes trace the same rays, so their difference is exactly zero where no object is near.
    """
    normal = graph.add_node("ShaderNodeNewGeometry").outputs["Normal"]
    bent_normal = graph.add_vector_math("NORMALIZE", graph.add_vector_math("ADD", normal, light_direction))
    inputs: dict[str | int, object] = {"Distance": distance, "Normal": bent_normal}
    local_node, global_node = (
        graph.add_node("ShaderNodeAmbientOcclusion", inputs, samples=OCCLUSION_SAMPLE_COUNT, only_local=only_local)
        for only_local in (True, False)
    )
    difference = graph.add_math("SUBTRACT", local_node.outputs["AO"], global_node.outputs["AO"], label="Occlusion")
    difference.node.use_clamp = True
    return difference
