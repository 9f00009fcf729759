"""The arguments of `demo`, `render`, `shade` and `evaluate`."""

from argparse import ArgumentParser, BooleanOptionalAction
from pathlib import Path

from ...limits import MAX_KEYFRAME_INTERVAL
from .common import (
    add_cycles_device_argument,
    add_network_arguments,
    add_output_argument,
    add_overwrite_argument,
    add_scheduler_argument,
)
from .value_types import make_int_parser, parse_frame_range, parse_resolution

RENDER_FORMATS = ("exr", "png", "mp4")
PRESETS = ("match-cycles", "draft", "best")


def add_demo_arguments(parser: ArgumentParser) -> None:
    add_output_argument(parser, "demo")
    add_overwrite_argument(parser)
    parser.add_argument("--size", type=parse_resolution, default="128x72", metavar="WxH", help="default: %(default)s")
    add_cycles_device_argument(parser)


def add_render_arguments(parser: ArgumentParser) -> None:
    """Define `render`. An option that farm workers need must also be listed in `cli.render.farm_tasks`."""
    parser.epilog = "Omitted options come from the .blend file. Run the same command again to resume."
    parser.add_argument("scene", type=Path, metavar="SCENE.blend")
    _add_output_arguments(parser, "output directory, an .mp4 file, or an .exr or .png file for one frame")
    parser.add_argument("--format", choices=RENDER_FORMATS, help="default: the suffix of --output, or else exr")
    parser.add_argument("--still", action="store_true", help="render each frame independently, as Render Image does")
    parser.add_argument("--save-passes", action="store_true", help="also write FRAME.passes.exr, for `shade`")
    parser.add_argument("--guide-pass", action="store_true", help="add the guide and the G-buffers to each EXR")
    parser.add_argument("--cycles", action="store_true", help="render FRAME.cycles.exr with Cycles, for comparison")
    parser.add_argument("--json", action="store_true", help="print the plan and each frame as a line of JSON")
    parser.add_argument(
        "--view-lut", type=Path, metavar="FILE.png", help="also write the view transform as a 3D LUT, for the Studio"
    )
    _add_scene_arguments(parser)
    parser.add_argument(
        "--keyframe-directory",
        "--keyframe-folder",
        type=Path,
        metavar="DIR",
        help="keyframe cache that several processes share",
    )
    add_scheduler_argument(parser)
    parser.add_argument(
        "--task-frames",
        type=make_int_parser(1),
        default=32,
        metavar="N",
        help="frames per task, with --scheduler; default: %(default)s",
    )


def add_shade_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("passes", type=Path, nargs="+", metavar="PASSES.exr")
    _add_output_arguments(parser, "output directory, or an .exr file for one input")
    parser.add_argument("--hdri", type=Path, metavar="FILE", help="a new world (.exr or .hdr); renders in paper mode")
    add_network_arguments(parser)


def add_evaluate_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Omitted options come from the .blend file. The default frames are its middle keyframe interval."
    parser.add_argument("scenes", type=Path, nargs="+", metavar="SCENE.blend", help="one; several with --stills")
    add_output_argument(parser, "evaluation")
    add_overwrite_argument(parser)
    _add_scene_arguments(parser)
    parser.add_argument(
        "--reference-samples", type=make_int_parser(1), metavar="N", help="default: 4 times the keyframe samples"
    )
    scoring = parser.add_argument_group("scoring a model", "The protocol uses 320x176, and references of 512 samples.")
    scoring.add_argument(
        "--stills",
        type=make_int_parser(0),
        nargs="*",
        metavar="N",
        help="score single frames at these guide sample counts; default: 4 16 0",
    )
    scoring.add_argument("--hdri", type=Path, metavar="FILE", help="replace each scene's lighting with this HDRI")
    scoring.add_argument("--eevee", action="store_true", help="also score EEVEE; requires OpenGL")
    scoring.add_argument("--cache", type=Path, metavar="DIR", help="default: ~/.cache/renderflow/references")


def _add_output_arguments(parser: ArgumentParser, help_text: str) -> None:
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="PATH", help=help_text)
    add_overwrite_argument(parser)


def _add_scene_arguments(parser: ArgumentParser) -> None:
    """Add the options that override a .blend file's settings. None means that the file's value applies."""
    parser.add_argument("--frames", type=parse_frame_range, metavar="N|A-B", help="one frame, or an inclusive range")
    parser.add_argument("--size", type=parse_resolution, metavar="WxH", help="resolution in pixels")
    parser.add_argument("--preset", choices=PRESETS, help="how speed is traded for quality")
    parser.add_argument(
        "--guide-samples", type=make_int_parser(0), metavar="N", help="Cycles samples per frame; 0 is paper mode"
    )
    parser.add_argument(
        "--keyframe-interval",
        type=make_int_parser(0, MAX_KEYFRAME_INTERVAL),
        metavar="N",
        help="in frames; 0 disables keyframes",
    )
    parser.add_argument("--keyframe-samples", type=make_int_parser(1), metavar="N", help="Cycles samples per keyframe")
    parser.add_argument(
        "--denoiser", dest="use_denoiser", action=BooleanOptionalAction, help="run OpenImageDenoise on the guide"
    )
    parser.add_argument("--run-scripts", action="store_true", help="trust the file's Python scripts and drivers")
    parser.add_argument(
        "--ignore-scene-errors",
        action="store_true",
        help="render despite missing files, or blocked drivers and scripts",
    )
    add_cycles_device_argument(parser)
    add_network_arguments(parser, default_device=None)
