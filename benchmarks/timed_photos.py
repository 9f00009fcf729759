"""The photo commands that `speed.py` times. Each function runs in a new process, and imports only what it needs."""

from functools import partial
from pathlib import Path

from timing import measure_seconds

LIGHT_PROMPT = "warm, soft light from the left"


def time_addon_operator(command_name: str, path: str) -> float:
    """Return the seconds that the operator's first call takes, including importing torch and loading the weights."""
    import bpy

    from renderflow.blender_addon import register_temporarily
    from renderflow.capture.console import suppress_blender_output

    with (
        suppress_blender_output(),
        register_temporarily(),
        bpy.context.temp_override(edit_image=bpy.data.images.load(path)),
    ):
        settings = bpy.context.scene.renderflow
        settings.photo.path = path
        settings.photo.subject = "SURFACE" if command_name == "pbr" else "SCENE"
        settings.relight.text = LIGHT_PROMPT
        operator = bpy.ops.renderflow.relight if command_name == "relight" else bpy.ops.renderflow.make_maps
        return measure_seconds(operator)


def time_library_call(command_name: str, path: str) -> float:
    """Return the seconds that the pipeline's `run` takes, after a warm-up call has loaded the models."""
    from renderflow.core.relight_pipeline import RelightPipeline
    from renderflow.core.scene_pipeline import ScenePipeline
    from renderflow.core.texture_pipeline import TexturePipeline
    from renderflow.exporters.photos import read_photo

    pipeline = {"pbr": TexturePipeline, "decompose": ScenePipeline, "relight": RelightPipeline}[command_name]()
    run_pipeline = partial(pipeline.run, light=LIGHT_PROMPT) if command_name == "relight" else pipeline.run
    photo = read_photo(Path(path))
    run_pipeline(photo._replace(color=photo.color[:, :8, :8]))
    return measure_seconds(partial(run_pipeline, photo))
