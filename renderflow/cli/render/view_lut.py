"""`renderflow render --view-lut`: the scene's view transform as a lookup table, for the Studio's player."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

import bpy
import numpy as np

from ...capture.blend_files import set_output_format
from ...capture.console import suppress_blender_output
from ...capture.fingerprint import list_external_files
from ...core.common.view_lut import build_lattice
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin


def write_view_lut(options: Namespace, scene: bpy.types.Scene) -> None:
    """Write the table of `scene` to `options.view_lut`."""
    path = options.view_lut
    origins = {path: Origin("render --view-lut", (options.scene,))}
    with (
        claim_outputs(origins, inputs=list_external_files(), overwrite=options.overwrite) as writer,
        writer.write(path) as staging_path,
        suppress_blender_output(),
    ):
        bake_view_lut(scene, staging_path)


def bake_view_lut(scene: bpy.types.Scene, path: Path) -> None:
    """Save the lattice as Blender would save a PNG frame of `scene`: with its view, look, exposure and curves."""
    lattice = build_lattice()
    _, height, width = lattice.shape
    with ExitStack() as cleanup:
        scene_copy = scene.copy()
        cleanup.callback(bpy.data.scenes.remove, scene_copy)
        set_output_format(scene_copy, "png")
        scene_copy.render.image_settings.color_mode, scene_copy.render.image_settings.color_depth = "RGB", "16"
        scene_copy.render.dither_intensity = 0
        image = bpy.data.images.new("View LUT", width, height, float_buffer=True)
        cleanup.callback(bpy.data.images.remove, image)
        rgba = np.concatenate([lattice, np.ones_like(lattice[:1])])
        image.pixels.foreach_set(rgba.transpose(1, 2, 0)[::-1].ravel())
        image.save_render(str(path.resolve()), scene=scene_copy)
