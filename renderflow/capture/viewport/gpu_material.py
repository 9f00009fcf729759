"""Upload a `MaterialApproximation` as the inputs of the rasterizer's shaders."""

from typing import NamedTuple

import bpy  # noqa: F401 - makes gpu importable
import numpy as np

import gpu
from gpu.types import GPUTexture, GPUUniformBuf
from mathutils import Matrix

from .drawing import upload_texture
from .material_approximation import (
    BSDF_WEIGHT,
    TRANSMISSION,
    MaterialApproximation,
    TexturedColor,
    get_texture_transform,
)
from .shaders import UniformLayout

# A color is `constant + scale * texture`. Flags are 1 or 0.
MATERIAL_LAYOUT = UniformLayout(
    texture_transform="mat4",
    base_constant="vec4",
    base_scale="vec4",
    emission_constant="vec4",
    emission_scale="vec4",
    roughness="float",
    metallic="float",
    specular="float",
    transmission="float",
    alpha="float",
    transparency="float",
    use_alpha_clip="float",
    use_backface_culling="float",
)


class GpuMaterial(NamedTuple):
    """The field names are those of the shader inputs."""

    material: GPUUniformBuf  # `MATERIAL_LAYOUT`
    material_texture: GPUTexture


def upload_material(
    material: MaterialApproximation, exposure: float, *, is_holdout: bool = False, use_backface_culling: bool = False
) -> GpuMaterial:
    """Normalize the parameters of `material` by its BSDF weight, multiply its emission by `exposure`, and upload it."""
    texture_node = material.base_color.texture_node or material.emission.texture_node
    bsdf_weight = max(material.parameters[BSDF_WEIGHT], 1e-6)
    base_color = material.base_color.multiply(1 / max(bsdf_weight, 1))
    emission = material.emission.multiply(exposure)
    if emission.texture_node != texture_node:  # the shader has one texture, and the base color takes priority
        emission = TexturedColor(emission.mean)
    roughness, metallic, specular, transmission = material.parameters[:BSDF_WEIGHT] / bsdf_weight
    uniforms = MATERIAL_LAYOUT.create_buffer(
        texture_transform=get_texture_transform(texture_node) if texture_node else Matrix(),
        base_constant=base_color.constant,
        base_scale=base_color.scale,
        emission_constant=emission.constant,
        emission_scale=emission.scale,
        roughness=roughness,
        metallic=metallic,
        specular=specular,
        transmission=transmission,
        alpha=not is_holdout,
        transparency=max(material.transparency, material.parameters[TRANSMISSION]),
        use_alpha_clip=material.use_alpha_clip,
        use_backface_culling=use_backface_culling,
    )
    if texture_node:
        return GpuMaterial(uniforms, gpu.texture.from_image(texture_node.image.original))
    return GpuMaterial(uniforms, upload_texture(np.ones((1, 1, 4), np.float32)))
