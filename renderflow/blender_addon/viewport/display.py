"""Draw the current base on screen, with the latest result as its correction."""

import bpy  # noqa: F401 - makes gpu importable
import numpy as np
from numpy.typing import ArrayLike

from gpu.types import GPUTexture

from ...capture.viewport.drawing import override_draw_state, upload_matrices, upload_texture
from ...capture.viewport.gbuffer_renderer import GBufferRenderer
from ...capture.viewport.shaders import compile_shader, draw_fullscreen
from ...capture.viewport.view_region import ViewRegion
from ...core.common.frame import HwcArray
from ...core.viewport.frame import ViewportResult, compute_depth_tolerance, compute_indirect_gain
from ...core.viewport.motion import compute_object_motion, compute_reprojection_matrix
from .display_shader import DEFINES, DISPLAY_LAYOUT, FRAGMENT_SOURCE, SAMPLED_GBUFFERS, SAMPLERS, VERTEX_SOURCE

UNIT_GAIN = np.ones((1, 1, 4), np.float32)


class ViewportDisplay:
    """The display shader and the textures of the results that it draws. It needs a GPU context."""

    def __init__(self) -> None:
        self._shader = compile_shader(
            FRAGMENT_SOURCE,
            ["out_color"],
            uniform_blocks={"display": DISPLAY_LAYOUT},
            samplers=SAMPLERS,
            vertex_source=VERTEX_SOURCE,
            defines=DEFINES,
        )
        self._texture_cache: list[tuple[HwcArray, GPUTexture]] = []  # holds each array, so that its id stays unique

    def draw(
        self, result: ViewportResult, view: ViewRegion, renderer: GBufferRenderer, *, allow_reprojection: bool
    ) -> None:
        """Draw `result` into the bound framebuffer, in scene-linear color; Blender applies the view transform.

        `renderer` must have rasterized `view` last. Without `allow_reprojection`, the result keeps its own view.
        """
        camera, frame, lighting = view.camera, result.frame, renderer.lighting
        is_moved, is_edited = frame.camera != camera, frame.lighting is not lighting
        is_full_size = frame.size == view.size[::-1]
        use_base = result.correction is not None and (
            (is_edited or is_moved or not is_full_size) if allow_reprojection else (is_edited and not is_moved)
        )
        # Pixels are resampled more sharply than a correction, so a full-size result is its own keyframe.
        keyframe = result.keyframe or result
        has_keyframe = use_base and (result.keyframe is not None or (is_full_size and not is_edited))
        relight_keyframe = keyframe.frame.lighting is not lighting

        images = {"keyframe_gain": UNIT_GAIN if result.keyframe_gain is None else result.keyframe_gain}
        textures = {f"current_{name}": renderer.rasterizer.textures[name] for name in SAMPLED_GBUFFERS}
        source_uniforms: dict[str, ArrayLike] = {}
        for name, source, use_correction in (("previous", result, use_base), ("keyframe", keyframe, relight_keyframe)):
            direct_gain, indirect = source.correction if source.correction and use_base else (UNIT_GAIN, source.pixels)
            images |= {
                f"{name}_direct_gain": direct_gain,
                f"{name}_image": indirect if use_correction else source.pixels,
            }
            motion = compute_object_motion(lighting.object_transforms, source.frame.lighting.object_transforms, camera)
            textures[f"{name}_motion"] = upload_matrices(motion)
            source_uniforms |= {
                f"camera_to_{name}": compute_reprojection_matrix(camera, source.frame.camera),
                f"{name}_indirect_gain": compute_indirect_gain(source.frame, lighting),
                f"{name}_motion_count": len(motion),
            }
        half_size = np.divide(view.size, view.region_size)
        uniforms = DISPLAY_LAYOUT.create_buffer(
            **source_uniforms,
            projection=camera.projection,
            rectangle_center=2 * np.divide(view.offset, view.region_size) + half_size - 1,
            rectangle_half_size=half_size,
            pixel_size=np.divide(1, view.size),
            keyframe_depth_tolerance=compute_depth_tolerance(keyframe.frame.camera, keyframe.frame.size[1]),
            use_reprojection=(allow_reprojection and is_moved) or (use_base and is_edited),
            use_base=use_base,
            has_keyframe=has_keyframe,
            relight_keyframe=relight_keyframe,
        )
        textures |= {"current_direct": renderer.direct_texture, **self._upload_images(**images)}
        with override_draw_state(blend="ALPHA_PREMULT"):
            draw_fullscreen(self._shader, display=uniforms, **textures)

    def _upload_images(self, **images: HwcArray) -> dict[str, GPUTexture]:
        """Return a texture for each image, reusing those of the last draw. A keyframe is thus uploaded only once."""
        textures_by_id = {id(pixels): texture for pixels, texture in self._texture_cache}
        for pixels in images.values():
            if id(pixels) not in textures_by_id:
                textures_by_id[id(pixels)] = upload_texture(pixels)
        self._texture_cache = [(pixels, textures_by_id[id(pixels)]) for pixels in images.values()]
        return {name: textures_by_id[id(pixels)] for name, pixels in images.items()}
