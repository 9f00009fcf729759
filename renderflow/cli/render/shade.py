"""`renderflow shade`: network inference on saved passes, without Blender."""

from argparse import Namespace
from contextlib import ExitStack

from ...capture.console import suppress_blender_output
from ...core.pipeline import Pipeline
from ...core.render.world_replacement import replace_world
from ...exporters.exr import write_combined
from ...exporters.hdri import read_hdri
from ...exporters.passes_file import plan_output_paths, read_frame
from ...exporters.shaded_files import claim_shaded_images
from .output_path import get_named_format


def run_command(options: Namespace) -> None:
    """Render each of `options.passes` to an EXR in `options.output`, under `options.hdri` if it is set."""
    if get_named_format(options.output, ["exr"], len(options.passes)):
        passes_paths_by_output = {options.output: options.passes[0]}
    else:
        passes_paths_by_output = plan_output_paths(options.passes, options.output)
    pipeline = Pipeline(options.model, options.device)
    with ExitStack() as cleanup:
        with suppress_blender_output():
            hdri = read_hdri(options.hdri) if options.hdri else None
            inputs = [options.hdri] if options.hdri else []
            claim = claim_shaded_images(passes_paths_by_output, inputs=inputs, overwrite=options.overwrite)
            writer = cleanup.enter_context(claim)
        for output_path, passes_path in passes_paths_by_output.items():
            with suppress_blender_output():
                frame = read_frame(passes_path)
            if hdri is not None:
                frame = replace_world(frame, hdri)
            image = pipeline.render(frame)
            with writer.write(output_path) as staging_path:
                write_combined(staging_path, image, frame.color_space)
            print(output_path, flush=True)
