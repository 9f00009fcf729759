"""`renderflow decompose`: albedo, normals, depth and material from photos of scenes, and optionally a glTF scene."""

from argparse import Namespace
from functools import partial
from pathlib import Path

from ...core.photo.maps import SceneMaps
from ...core.photo.scene.lens import DEFAULT_DISTANCE, DEFAULT_FOCAL_LENGTH
from ...core.photo.scene.reconstruction import reconstruct_scene
from ...core.scene_pipeline import ScenePipeline
from ...errors import RenderFlowError
from ...exporters.exif import read_focal_length
from ...exporters.photos import read_photo
from ...exporters.scene_file import write_scene_glb
from .batch import ExtraOutputs, process_photos

SCENE_SUFFIX = "_scene.glb"


def run_command(options: Namespace) -> None:
    """Write the maps of each of `options.photos`."""
    if not options.gltf and (options.focal_length or options.distance):
        raise RenderFlowError("--focal-length and --distance describe the camera of --gltf: add that option")
    process_photos(
        options,
        "scene",
        lambda: ScenePipeline(options.model, options.device, options.dino).run,
        extra_outputs=ExtraOutputs((SCENE_SUFFIX,), partial(_write_scene, options)) if options.gltf else None,
    )


def _write_scene(options: Namespace, maps: SceneMaps, photo_path: Path, staging_paths: list[Path]) -> None:
    [staging_path] = staging_paths
    focal_length = options.focal_length or read_focal_length(photo_path) or DEFAULT_FOCAL_LENGTH
    scene = reconstruct_scene(read_photo(photo_path), maps, focal_length, options.distance or DEFAULT_DISTANCE)
    write_scene_glb(staging_path, staging_path.name.removesuffix(SCENE_SUFFIX), scene, maps)
