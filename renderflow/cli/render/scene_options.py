"""Loading a .blend file, with the command line's options applied to its scene."""

from argparse import Namespace
from pathlib import Path

import bpy

from ...blender_addon.render.planning import set_guide_samples
from ...blender_addon.settings import ENGINE_ID
from ...capture.blend_files import open_blend_file, set_resolution
from ...capture.console import suppress_blender_output
from ...capture.devices import select_cycles_device
from ...capture.scene.sequencer import find_strip_scenes, scale_strips
from ..arguments.common import get_explicit_options


def load_scene(path: Path, options: Namespace) -> bpy.types.Scene:
    """Open the .blend file at `path`, select the RenderFlow engine, and apply the options that the user set."""
    with suppress_blender_output():
        scene = open_blend_file(path, run_scripts=options.run_scripts)
        if not getattr(options, "scheduler", None):  # each farm worker selects its own
            select_cycles_device(options.cycles_device)
    bpy.context.preferences.edit.use_negative_frames = True  # otherwise, Blender clamps `frame_current` to 0
    if options.size:
        scale_strips(scene, *options.size)
        set_resolution(scene, *options.size)
    for rendered_scene in [scene, *find_strip_scenes(scene)]:
        _apply_options(rendered_scene, options)
    return scene


def _apply_options(scene: bpy.types.Scene, options: Namespace) -> None:
    scene.render.engine = ENGINE_ID
    scene.render.use_persistent_data = True
    if options.guide_samples is not None:
        set_guide_samples(scene, options.guide_samples)
    settings = scene.renderflow
    settings.ignore_scene_errors |= options.ignore_scene_errors
    for name, value in get_explicit_options(options, "keyframe_interval", "keyframe_samples", "use_denoiser").items():
        setattr(settings, name, value)
    if options.preset:
        settings.preset = options.preset.upper().replace("-", "_")
    if options.device:
        settings.device = options.device.upper()
    if options.model:
        settings.model = options.model
        bpy.context.preferences.system.use_online_access = True  # passing --model permits its download


def get_enabled_view_layers(scene: bpy.types.Scene) -> list[bpy.types.ViewLayer]:
    """Return the view layers that are enabled for rendering, or the first one if none is."""
    return [view_layer for view_layer in scene.view_layers if view_layer.use] or [scene.view_layers[0]]
