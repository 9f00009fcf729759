"""Write the demo's scene with a deforming mesh of a million triangles and three 4K textures, so that updates take time.

python benchmarks/heavy_scene.py heavy.blend
"""

import argparse
from pathlib import Path

import bpy

from renderflow.capture.blend_files import create_with_node_tree, save_blend_copy
from renderflow.cli.render.demo_scene import build_demo_scene

GRID_SUBDIVISION_COUNT = 708  # 2 x 708 x 708 triangles
TEXTURE_SIZE = 4096
TEXTURED_INPUTS = ("Base Color", "Roughness", "Specular Tint")


def add_heavy_mesh() -> None:
    bpy.ops.mesh.primitive_grid_add(
        x_subdivisions=GRID_SUBDIVISION_COUNT, y_subdivisions=GRID_SUBDIVISION_COUNT, size=3, location=(0, 0, 0.02)
    )
    grid = bpy.context.active_object
    wave = grid.modifiers.new("Wave", "WAVE")
    wave.height, wave.width, wave.speed = 0.05, 0.4, 0.01
    material = create_with_node_tree(bpy.data.materials, "Textured")
    tree = material.node_tree
    for input_name in TEXTURED_INPUTS:
        texture = tree.nodes.new("ShaderNodeTexImage")
        texture.image = bpy.data.images.new(input_name, TEXTURE_SIZE, TEXTURE_SIZE)
        texture.image.generated_type = "COLOR_GRID"
        tree.links.new(texture.outputs["Color"], tree.nodes["Principled BSDF"].inputs[input_name])
    grid.data.materials.append(material)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    output_path = parser.parse_args().output.resolve()
    build_demo_scene(1920, 1080)
    add_heavy_mesh()
    save_blend_copy(output_path)


if __name__ == "__main__":
    main()
