"""Compile GLSL shaders and bind their inputs, through Blender's `gpu` module."""

import re
from collections.abc import Mapping, Sequence

import bpy  # noqa: F401 - makes gpu importable
import numpy as np
from numpy.typing import ArrayLike

import gpu
from gpu.types import GPUBatch, GPUShader, GPUTexture, GPUUniformBuf

from ...core.viewport.frame import BACKGROUND_DEPTH
from .drawing import MATRICES_PER_ROW, create_vertex_buffer

FLOATS_PER_TYPE = {"mat4": 16, "vec4": 4, "vec2": 2, "float": 1}  # vec3 is omitted: Metal and std140 pad it differently

FULLSCREEN_VERTEX_SOURCE = "void main() { ndc = position; gl_Position = vec4(position, 0.0, 1.0); }"
FULLSCREEN_TRIANGLE = np.array([[-1, -1], [3, -1], [-1, 3]], np.float32)

# Prepended to both stages. It reads a texture from `drawing.upload_matrices`.
MATRIX_SOURCE = """
mat4 fetch_matrix(sampler2D matrices, int index) {
  ivec2 texel = ivec2(4 * (index % MATRICES_PER_ROW), index / MATRICES_PER_ROW);
  return transpose(mat4(texelFetch(matrices, texel, 0), texelFetch(matrices, texel + ivec2(1, 0), 0),
                        texelFetch(matrices, texel + ivec2(2, 0), 0), texelFetch(matrices, texel + ivec2(3, 0), 0)));
}
"""

# Prepended to every fragment shader. `pixel_size` is the size of a target pixel, in texture coordinates.
COMMON_SOURCE = """
#define PIXEL_FILTER_OFFSET 0.347
#define SUBPIXEL_OFFSET 0.33
#define MAX_SINGLE_PASS_RATIO 2.5

/* The camera-space position at `depth` along the camera's axis. */
vec3 unproject(mat4 projection, vec2 xy, float depth) {
  float w = projection[3][3] - projection[2][3] * depth;
  vec2 scale = vec2(projection[0][0], projection[1][1]);
  return vec3((xy * w + projection[2].xy * depth - projection[3].xy) / scale, -depth);
}
bool is_orthographic(mat4 projection) {
  return projection[3][3] != 0.0;
}
/* (+-1, +-1), for an index from 0 to 3. */
vec2 get_diagonal_offset(int index) {
  return 2.0 * vec2(index % 2, index / 2) - 1.0;
}
/* On a texture of twice the target's size, four bilinear taps approximate Cycles' pixel filter. */
vec4 sample_antialiased(sampler2D source, vec2 uv, vec2 pixel_size) {
  vec4 sum = vec4(0.0);
  for (int i = 0; i < 4; i++) {
    sum += textureLod(source, uv + PIXEL_FILTER_OFFSET * pixel_size * get_diagonal_offset(i), 0.0);
  }
  return sum / 4.0;
}
/* The same, on a texture of up to eight times the target's size. */
vec4 sample_downsampled(sampler2D source, vec2 uv, vec2 pixel_size) {
  float size_ratio = float(textureSize(source, 0).x) * pixel_size.x;
  if (size_ratio < MAX_SINGLE_PASS_RATIO) return sample_antialiased(source, uv, pixel_size);
  vec4 sum = vec4(0.0);
  for (int i = 0; i < 4; i++) {
    sum += sample_antialiased(source, uv + SUBPIXEL_OFFSET * pixel_size * get_diagonal_offset(i), 0.5 * pixel_size);
  }
  return sum / 4.0;
}
"""


def _count_floats(glsl_type: str) -> int:
    element_type, _, length = glsl_type.rstrip("]").partition("[")
    return FLOATS_PER_TYPE[element_type] * int(length or 1)


class UniformLayout:
    """The members of a uniform block, as name=GLSL type, such as "mat4[6]". It generates the struct and its buffers."""

    def __init__(self, **member_types: str) -> None:
        # Largest first, so that every member is aligned. The block's size must be a multiple of a vec4's.
        self._member_types = dict(sorted(member_types.items(), key=lambda member: -_count_floats(member[1])))
        self._float_count = sum(map(_count_floats, member_types.values()))
        self._padding_count = -self._float_count % FLOATS_PER_TYPE["vec4"]

    def declare_struct(self, struct_name: str) -> str:
        """Return the GLSL declaration of the block's type."""
        members = [re.sub(r"^\w+", rf"\g<0> {name}", glsl_type) + ";" for name, glsl_type in self._member_types.items()]
        members += [f"float padding{index};" for index in range(self._padding_count)]
        return f"struct {struct_name} {{ {' '.join(members)} }};\n"

    def create_buffer(self, **values: ArrayLike | None) -> GPUUniformBuf:
        """Upload a value for each member. A matrix is given by rows, and a short value is padded with zeros."""
        data = np.zeros(self._float_count + self._padding_count, np.float32)
        offset = 0
        for name, glsl_type in self._member_types.items():
            column_major = np.array(values[name], np.float32, ndmin=2).swapaxes(-1, -2).ravel()
            data[offset : offset + column_major.size] = column_major
            offset += _count_floats(glsl_type)
        return GPUUniformBuf(data)


RESAMPLING_LAYOUT = UniformLayout(pixel_size="vec2")  # the argument of `sample_downsampled`


def compile_shader(
    fragment_source: str,
    outputs: Sequence[str],
    *,
    uniform_blocks: Mapping[str, UniformLayout],
    samplers: Sequence[str] = (),
    vertex_source: str = FULLSCREEN_VERTEX_SOURCE,
    attributes: Sequence[str] = ("VEC2 position",),
    varyings: Sequence[str] = ("VEC2 ndc",),
    int_uniforms: Sequence[str] = (),
    defines: Mapping[str, float] | None = None,
) -> GPUShader:
    """Compile a shader with vec4 `outputs`. By default, it is a fullscreen pass for `draw_fullscreen`.

    `attributes` and `varyings` are "TYPE name" strings. `defines` and `BACKGROUND_DEPTH` become macros in both stages.
    """
    info = gpu.types.GPUShaderCreateInfo()
    struct_names = {name: f"{name.title()}Block" for name in uniform_blocks}
    info.typedef_source("".join(layout.declare_struct(struct_names[name]) for name, layout in uniform_blocks.items()))
    for slot, name in enumerate(uniform_blocks):
        info.uniform_buf(slot, struct_names[name], name)
    for slot, name in enumerate(samplers):
        info.sampler(slot, "FLOAT_2D", name)
    for slot, attribute in enumerate(attributes):
        info.vertex_in(slot, *attribute.split())
    for slot, name in enumerate(outputs):
        info.fragment_out(slot, "VEC4", name)
    for name in int_uniforms:
        info.push_constant("INT", name)
    interface = gpu.types.GPUStageInterfaceInfo("renderflow_varyings")
    for varying in varyings:
        interface.smooth(*varying.split())
    info.vertex_out(interface)
    constants = {"BACKGROUND_DEPTH": BACKGROUND_DEPTH, "MATRICES_PER_ROW": MATRICES_PER_ROW, **(defines or {})}
    macros = "\n" + "".join(f"#define {name} {value!r}\n" for name, value in constants.items())
    info.vertex_source(macros + MATRIX_SOURCE + vertex_source)
    info.fragment_source(macros + MATRIX_SOURCE + COMMON_SOURCE + fragment_source)
    return gpu.shader.create_from_info(info)


def bind_inputs(shader: GPUShader, **inputs: GPUUniformBuf | GPUTexture) -> None:
    """Bind `shader`, and its uniform blocks and samplers by name."""
    shader.bind()
    for name, resource in inputs.items():
        bind = shader.uniform_block if isinstance(resource, GPUUniformBuf) else shader.uniform_sampler
        bind(name, resource)


def draw_fullscreen(shader: GPUShader, **inputs: GPUUniformBuf | GPUTexture) -> None:
    """Run `shader` on one triangle that covers the framebuffer."""
    bind_inputs(shader, **inputs)
    GPUBatch(type="TRIS", buf=create_vertex_buffer(position=FULLSCREEN_TRIANGLE)).draw(shader)
