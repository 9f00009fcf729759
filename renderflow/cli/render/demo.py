"""`renderflow demo`: a noisy interior in motion, by Cycles + OIDN and by RenderFlow at the same settings."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import bpy
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ... import blender_addon
from ...blender_addon.render.final import RenderJobState, activate_job
from ...blender_addon.settings import ENGINE_ID
from ...capture.blend_files import render_still, save_blend_copy
from ...capture.console import suppress_blender_output
from ...capture.device_report import build_device_report
from ...capture.devices import assign_enabled_device, enable_gpus
from ...core.common.color import linear_to_srgb
from ...exporters.contact_sheet import LabeledImage, write_animated_sheet, write_contact_sheet
from ...models.modules.image_ops import RGB
from ...outputs.policy import claim_outputs
from ...outputs.records import Origin
from .demo_scene import build_demo_scene
from .image_metadata import read_image_metadata
from .savings import time_render

FRAME_NUMBERS = range(1, 17)
SHEET_FRAME_INDEX = 3  # of a frame between keyframes
ENGINES = {"Cycles + OIDN": "CYCLES", "RenderFlow": ENGINE_ID}
MIN_SHOWN_WIDTH = 512  # pixels; a smaller render is enlarged by a whole factor
LEGACY_COLUMN_COUNT, LEGACY_DEFAULT_WIDTH = 4, 480


def run_command(options: Namespace) -> None:
    """Write the scene as `demo.blend`, the comparison as `demo.webp`, and one of its frames as `demo.png`."""
    paths = [options.output / f"demo{suffix}" for suffix in (".blend", ".png", ".webp")]
    blend_path, sheet_path, animation_path = paths
    origins = dict.fromkeys(paths, Origin("demo", size=options.size))
    is_legacy_output = partial(_is_legacy_output, sheet_path, options.size[0])
    claim = claim_outputs(origins, overwrite=options.overwrite, is_legacy_output=is_legacy_output)
    with claim as writer, blender_addon.register_temporarily():
        with suppress_blender_output():
            scene = build_demo_scene(*options.size)
            scene.render.engine = ENGINE_ID
            with writer.write(blend_path) as staging_path:
                save_blend_copy(staging_path)
            enable_gpus(options.cycles_device)
            assign_enabled_device(scene)
        devices = build_device_report(scene, "auto")
        devices.print_warnings()
        rows = list(zip(*(_render_frames(scene, name) for name in ENGINES), strict=True))
        with writer.write_all([sheet_path, animation_path]) as (staged_sheet, staged_animation):
            write_contact_sheet(staged_sheet, [rows[SHEET_FRAME_INDEX]])
            write_animated_sheet(staged_animation, [[row] for row in (*rows, *rows[-2:0:-1])], scene.render.fps)
    devices.print_summary()
    print(sheet_path, animation_path, sep="\n")


def _is_legacy_output(sheet_path: Path, width: int, path: Path) -> bool:
    """Return whether `path` belongs to a demo of RenderFlow 0.1, and has not been saved again since."""
    sheet_widths = [(LEGACY_COLUMN_COUNT * image_width,) for image_width in (width, LEGACY_DEFAULT_WIDTH)]
    has_blend_file = sheet_path.with_suffix(".blend").exists()
    is_demo_sheet = has_blend_file and read_image_metadata(sheet_path).size[:1] in sheet_widths
    return is_demo_sheet and path.stat().st_mtime_ns <= sheet_path.stat().st_mtime_ns


def _render_frames(scene: bpy.types.Scene, engine_name: str) -> list[LabeledImage]:
    """Return the demo's frames as (3, H, W) sRGB images, each labeled with the total time. Print that label."""
    scene.render.engine, scene.render.use_persistent_data = ENGINES[engine_name], True
    with activate_job(RenderJobState(list(FRAME_NUMBERS))):
        frame_numbers = tqdm(FRAME_NUMBERS, engine_name, unit="frame", disable=None, leave=False)
        images, durations = zip(*(time_render(partial(render_still, scene, n)) for n in frame_numbers), strict=True)
    label = f"{engine_name}: {len(images)} frames in {sum(durations):.0f} s"
    print(label, flush=True)
    return [(label, _enlarge_image(linear_to_srgb(image[RGB]))) for image in images]


def _enlarge_image(image: Tensor) -> Tensor:
    scale = max(MIN_SHOWN_WIDTH // image.shape[-1], 1)
    return F.interpolate(image[None], scale_factor=scale, mode="bicubic")[0].clamp(0, 1)
