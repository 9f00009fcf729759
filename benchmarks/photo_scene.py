"""Score Photo to Scene against Cycles, with a point lamp added to generated scenes.

python benchmarks/photo_scene.py score --assets DIR... -o DIR
python benchmarks/photo_scene.py real PHOTO... -o SHEET.jpg
"""

import argparse
import math
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import mean

import bpy
import torch
from lamp_scenes import add_point_lamp, load_lamp_scene, render_shadow_mask
from markdown_tables import print_header, print_row

from renderflow.blender_addon.photo.scene.builder import build_blender_scene
from renderflow.blender_addon.photo.scene.node_graph import ORIGINAL_LIGHT_PROPERTY
from renderflow.blender_addon.photo.scene.task import write_scene_files
from renderflow.capture.blend_files import load_empty_scene, render_still
from renderflow.capture.console import suppress_blender_output
from renderflow.core.common.color import error_to_psnr, linear_to_srgb
from renderflow.core.common.geometry import normalize
from renderflow.core.photo.photo import Photo, make_thumbnail
from renderflow.core.photo.scene.lens import DEFAULT_DISTANCE, DEFAULT_FOCAL_LENGTH
from renderflow.core.photo.scene.reconstruction import reconstruct_scene
from renderflow.core.scene_pipeline import ScenePipeline
from renderflow.exporters.contact_sheet import write_contact_sheet
from renderflow.exporters.photos import read_photo
from renderflow.training.common.metrics import apply_best_color_gain, compute_normal_error
from renderflow.training.photo.camera_simulation import simulate_ideal_camera
from renderflow.training.scenes.assets import find_assets

SAMPLE_COUNT = 8
THUMBNAIL_SIZE = 320
REAL_LAMP_POSITION = (-1.3, 0.7, -1.2)  # meters, in camera space
REAL_LAMP_POWER = 110  # watts


def open_photo_scene(photo, maps, focal_length, distance):
    """Replace the open file with the scene that the button builds, and return it."""
    load_empty_scene()
    with tempfile.TemporaryDirectory() as directory:
        files = write_scene_files(photo, maps, Path(directory), "photo")
        scene = build_blender_scene("photo", reconstruct_scene(photo, maps, focal_length, distance), files)
    bpy.context.window.scene = scene
    scene.cycles.samples = SAMPLE_COUNT
    scene.render.threads_mode, scene.render.threads = "FIXED", torch.get_num_threads()
    return scene


def render_color(scene):
    with suppress_blender_output():
        return torch.from_numpy(render_still(scene, 0)[:3])


def score_lamp(truth, photo, maps):
    """Return the scores of the scene from `maps` under the lamp of `truth`, and its render.

    The focal length and the median depth are the true ones, as if from EXIF and from the artist.
    """
    depth = truth.maps.depth
    scene = open_photo_scene(photo, maps, float(truth.focal_length), float(depth[depth > 0].median()))
    lamp = add_point_lamp(scene, truth.lamp_position.tolist(), float(truth.lamp_power))
    relit = render_color(scene)
    with suppress_blender_output():
        shadow_mask = render_shadow_mask(scene, lamp, float(truth.lamp_power))
    psnr, gain_psnr = (
        error_to_psnr(linear_to_srgb(image) - linear_to_srgb(truth.relit))
        for image in (relit, apply_best_color_gain(photo.color, truth.relit))
    )
    overlap = float((shadow_mask & truth.shadow_mask).sum() / (shadow_mask | truth.shadow_mask).sum().clamp(min=1))
    is_valid = truth.maps.albedo_valid_mask > 0
    depth_errors = (maps.depth / depth)[is_valid].log()
    depth_error = float((depth_errors - depth_errors.median()).abs().mean())
    return (psnr, psnr - gain_psnr, overlap, compute_normal_error(maps.normal, truth.maps.normal), depth_error), relit


def score_scenes(options):
    """Score each scene twice: with its true depth and normals, which isolates the method's error, and as predicted."""
    pipeline, assets, scores, sheet_rows = ScenePipeline(), find_assets(options.assets), defaultdict(list), []
    print_header("Scene", "Geometry", "PSNR", "Over the best color gain", "Shadow IoU", "Normals", "Log depth")
    for index in range(options.count):
        truth = load_lamp_scene(options.output / str(index), f"{options.seed} {index}", assets)
        photo = Photo(simulate_ideal_camera(truth.maps))
        maps, depth = pipeline.run(photo), truth.maps.depth
        true_maps = maps._replace(
            normal=normalize(truth.maps.normal + 1e-4 * maps.normal), depth=depth.where(depth > 0, 10 * depth.max())
        )
        images = {"Photo": photo.color, "Cycles": truth.relit}
        for name, variant_maps in (("True", true_maps), ("Predicted", maps)):
            row, images[f"{name} geometry"] = score_lamp(truth, photo, variant_maps)
            scores[name].append(row)
            print_row(index, name, *(f"{value:.3f}" for value in row))
        sheet_rows.append([(label, linear_to_srgb(image)) for label, image in images.items()])
    for name, rows in scores.items():
        print_row("Mean", name, *(f"{mean(column):.3f}" for column in zip(*rows, strict=True)))
    write_contact_sheet(options.output / "sheet.png", sheet_rows)


def preview_real_photos(options):
    """Write a sheet of each photo with a sphere added, and with a lamp that replaces most of its light."""
    pipeline, sheet_rows = ScenePipeline(), []
    for path in options.photos:
        photo = Photo(make_thumbnail(read_photo(path).color, THUMBNAIL_SIZE))
        scene = open_photo_scene(photo, pipeline.run(photo), DEFAULT_FOCAL_LENGTH, DEFAULT_DISTANCE)
        lamp = add_point_lamp(scene, REAL_LAMP_POSITION, REAL_LAMP_POWER)
        scene[ORIGINAL_LIGHT_PROPERTY] = 0.25
        images = {path.stem: photo.color, "A lamp, and a quarter of the original light": render_color(scene)}
        scene[ORIGINAL_LIGHT_PROPERTY], lamp.hide_render = 1, True
        add_sphere(scene, -0.3 * photo.color.shape[1] / math.hypot(*photo.color.shape[1:]))
        images["A sphere, in the original light"] = render_color(scene)
        sheet_rows.append([(label, linear_to_srgb(image)) for label, image in images.items()])
    write_contact_sheet(options.output, sheet_rows)


def add_sphere(scene, slope):
    """Rest a white sphere on the point of the mesh that is below the camera's axis by `slope`, if there is one."""
    matrix = scene.camera.matrix_world
    direction = -matrix.col[2].xyz + slope * matrix.col[1].xyz
    is_hit, position, normal, *_ = scene.ray_cast(bpy.context.evaluated_depsgraph_get(), matrix.translation, direction)
    if is_hit:
        radius = 0.07 * (position - matrix.translation).length
        bpy.ops.mesh.primitive_uv_sphere_add(radius=radius, location=position + radius * normal)
        bpy.context.object.data.shade_smooth()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    score_command, real_command = subparsers.add_parser("score"), subparsers.add_parser("real")
    score_command.add_argument("--assets", type=Path, nargs="*", default=[])
    score_command.add_argument("--seed", default="test", help="constants were chosen with `validation`")
    score_command.add_argument("--count", type=int, default=10)
    real_command.add_argument("photos", type=Path, nargs="+")
    for command, handler in ((score_command, score_scenes), (real_command, preview_real_photos)):
        command.add_argument("-o", "--output", type=Path, required=True)
        command.set_defaults(handler=handler)
    options = parser.parse_args()
    options.handler(options)


if __name__ == "__main__":
    main()
