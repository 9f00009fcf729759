"""Score the photo pipelines on Cycles renders, against the ground truth and trivial baselines.

python benchmarks/photos.py surfaces TEXTURES_DIR --hdris HDRI... -o DIR
python benchmarks/photos.py scenes SCENE.blend... -o DIR
python benchmarks/photos.py real PHOTO... -o SHEET.png
"""

import argparse
import random
import sys
from collections import defaultdict, namedtuple
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from statistics import mean

import torch

from renderflow.capture.blend_files import load_empty_scene
from renderflow.capture.console import suppress_blender_output
from renderflow.capture.frame import capture_frame
from renderflow.capture.headless import run_in_session
from renderflow.core.common.color import error_to_psnr, linear_to_srgb
from renderflow.core.common.render_request import RenderRequest
from renderflow.core.photo.height_map import height_to_normals
from renderflow.core.photo.maps import make_map_previews
from renderflow.core.photo.photo import Photo, make_thumbnail
from renderflow.core.scene_pipeline import ScenePipeline
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.exporters.contact_sheet import write_contact_sheet
from renderflow.exporters.photos import read_photo
from renderflow.models.devices import CPU
from renderflow.training.common.batching import to_float32
from renderflow.training.common.metrics import compute_albedo_psnr, compute_normal_error, to_display_srgb
from renderflow.training.evaluation.protocol import SCORED_FRAMES, EvaluationProtocol
from renderflow.training.photo.camera_simulation import simulate_ideal_camera
from renderflow.training.photo.close_ups import build_close_up_scene
from renderflow.training.photo.generate import configure_cycles, render_reference_frames
from renderflow.training.photo.patterns import blur_plane
from renderflow.training.photo.scans import Swatch
from renderflow.training.photo.storage import PHOTOS_FILE, extract_ground_truth, read_ground_truth, write_ground_truth
from renderflow.training.photo.swatches import read_scanned_swatch
from renderflow.training.scenes.assets import Assets, find_assets
from renderflow.training.scenes.builder import SceneBuilder

SWATCH_SCALE = 4 / 3  # texels per pixel of the render
THUMBNAIL_SIZE = 256
SURFACE_SAMPLE_COUNT = 8
RERENDER_SAMPLE_COUNT = 3
SCENE_SAMPLE_COUNT = 32
SHEET_ROW_COUNT = 12
METAL_THRESHOLD = 0.5  # of a photo's mean metallic

# The baselines.
FLAT_NORMAL = torch.tensor([0.0, 0, 1])[:, None, None]
CONSTANT_ROUGHNESS = 0.7
CONSTANT_MATERIAL = torch.tensor([CONSTANT_ROUGHNESS, 0])[:, None, None]
BRIGHTNESS_FILTER_GRID = list(product((0, 1, 2), (0.25, 0.5, 1, 2, 4, 8)))  # blur radius and height scale, in pixels

SurfaceExample = namedtuple("SurfaceExample", "name directory photo target")


def load_or_render(cache_directory, render_frames):
    """Return the ground truth in `cache_directory`. If there is none, write that of `render_frames()` first."""
    if not (cache_directory / PHOTOS_FILE).exists():
        with suppress_blender_output():
            write_ground_truth(cache_directory, render_frames())
    return [to_float32(target, CPU) for target in read_ground_truth(cache_directory / PHOTOS_FILE)]


def render_close_up(scene, swatch, seed, assets, size, sample_count, is_displaced):
    """Render a frame of `swatch`, `size` pixels square, under the random lighting of `seed`."""
    configure_cycles(scene, size, size)
    builder = SceneBuilder(scene, random.Random(seed), assets)
    build_close_up_scene(builder, swatch, visible_fraction=0.9, roll=0, is_displaced=is_displaced)
    return render_reference_frames(scene, 1, sample_count, 1)[0]


def render_texture(scene, base_color_path, assets, size, lighting_index):
    """Render a scanned texture as a list of one frame. It is displaced under two lightings in three."""
    swatch = read_scanned_swatch(base_color_path, 2 * round(SWATCH_SCALE * size / 2))
    seed, is_displaced = f"{base_color_path.parent.name} {lighting_index}", lighting_index % 3 != 2
    return [render_close_up(scene, swatch, seed, assets, size, SURFACE_SAMPLE_COUNT, is_displaced)]


def render_scene(path):
    """Render the first scored frame of a .blend file, as a list of one frame."""
    scene = EvaluationProtocol().open_scene(path)
    scene.frame_set(SCORED_FRAMES[0])
    request = RenderRequest("reference", SCENE_SAMPLE_COUNT, 1, denoise=True)
    return [run_in_session(scene, lambda session: capture_frame(session, request, with_world=False, with_motion=False))]


def rerender_maps(scene, seed, assets, target, base_color, normal, material):
    """Render a material under new lighting as a list of one frame, with its brightness matched to `target`'s albedo."""
    base_color, size = (base_color * target.albedo.mean() / base_color.mean()).clamp(max=1), base_color.shape[-1]
    swatch = Swatch(
        base_color, normal.expand_as(base_color), material.expand(2, size, size), torch.zeros(1, size, size)
    )
    with suppress_blender_output():
        return [render_close_up(scene, swatch, seed, assets, size, RERENDER_SAMPLE_COUNT, is_displaced=False)]


def score_relighting(scene, assets, example, maps):
    """Return the PSNRs of `maps` and of the trivial material under new lighting, against the true maps."""
    target = example.target
    rerender = partial(rerender_maps, scene, f"new {example.directory.name}", assets, target)
    [reference] = load_or_render(
        example.directory / "relit", partial(rerender, target.albedo, target.normal, target.material)
    )
    [baseline] = load_or_render(
        example.directory / "trivial", partial(rerender, example.photo, FLAT_NORMAL, CONSTANT_MATERIAL)
    )
    [frame] = rerender(maps.base_color, maps.normal, torch.cat([maps.roughness, maps.metallic]))
    reference_srgb, predicted_srgb, baseline_srgb = (
        to_display_srgb(image.radiance, reference.radiance)
        for image in (reference, extract_ground_truth(frame), baseline)
    )
    return {
        "relit dB": error_to_psnr(predicted_srgb - reference_srgb),
        "trivial dB": error_to_psnr(baseline_srgb - reference_srgb),
    }


def compute_brightness_filter_normals(photo, blur_radius, height_scale):
    """Return the normals of the baseline that takes the photo's blurred brightness as its height."""
    height_map = height_scale * blur_plane(linear_to_srgb(photo.mean(0)), blur_radius)[None]
    return height_to_normals(height_map, tileable=False)


def compute_deepbump_normals(checkout, photo):
    """Return the normals that DeepBump's own code in `checkout` predicts. It needs onnxruntime."""
    sys.path.insert(0, str(checkout))
    with redirect_stdout(None):
        encoded = import_module("module_color_to_normals").apply(linear_to_srgb(photo).numpy(), "SMALL", None)
    return torch.from_numpy(2 * encoded - 1).float()


def compute_tilt_correlation(normal, target):
    """Return the correlation of the x and y of two normal maps, each about its own mean."""
    tilt, target_tilt = ((image[:2] - image[:2].mean((1, 2), keepdim=True)).flatten() for image in (normal, target))
    return float(torch.cosine_similarity(tilt, target_tilt, 0))


def load_surface_examples(options, scene, assets):
    """Render or load every texture under each lighting."""
    examples = []
    for path, index in product(find_assets([options.textures]).base_color_textures, range(options.lighting_count)):
        directory = options.output / f"{path.parent.name}-{options.size}-{index}"
        [target] = load_or_render(directory, partial(render_texture, scene, path, assets, options.size, index))
        examples.append(SurfaceExample(path.parent.name, directory, simulate_ideal_camera(target), target))
    return examples


def score_surfaces(options):
    """Score the texture pipeline on renders of scanned textures, directly and after rerendering its maps."""
    pipeline, assets, scene = TexturePipeline(options.model), Assets(hdris=tuple(options.hdris)), load_empty_scene()
    examples = load_surface_examples(options, scene, assets)
    # The baseline is tuned on the test set itself, which favors it.
    filter_settings = min(
        BRIGHTNESS_FILTER_GRID,
        key=lambda settings: mean(
            compute_normal_error(compute_brightness_filter_normals(example.photo, *settings), example.target.normal)
            for example in examples
        ),
    )
    scores, sheet_rows, metal_detections = defaultdict(list), [], {True: [], False: []}
    for index, example in enumerate(examples):
        name, _, photo, target = example
        maps, valid_mask = pipeline.run(Photo(photo)), target.albedo_valid_mask[0] > 0
        target_roughness, target_metallic = target.material
        score = {
            "color dB": compute_albedo_psnr(maps.base_color, target.albedo, valid_mask),
            "photo dB": compute_albedo_psnr(photo, target.albedo, valid_mask),
            "flat": compute_normal_error(FLAT_NORMAL, target.normal),
        }
        normals = {"normal": maps.normal, "filter": compute_brightness_filter_normals(photo, *filter_settings)}
        if options.deepbump:
            normals["DeepBump"] = compute_deepbump_normals(options.deepbump, photo)
        for method, normal in normals.items():
            score[method] = compute_normal_error(normal, target.normal)
            score[f"{method} correlation"] = compute_tilt_correlation(normal, target.normal)
        score |= {
            "roughness": float((maps.roughness - target_roughness).abs().mean()),
            "constant roughness": float((CONSTANT_ROUGHNESS - target_roughness).abs().mean()),
            "metallic": float(maps.metallic.mean()),
            "true metallic": float(target_metallic.mean()),
        }
        if options.relight_interval and index % options.relight_interval == 0:
            score |= score_relighting(scene, assets, example, maps)
        scores[name].append(score)
        metal_detections[score["true metallic"] > METAL_THRESHOLD].append(score["metallic"] > METAL_THRESHOLD)
        if index % max(len(examples) // SHEET_ROW_COUNT, 1) == 0:
            row = build_comparison_row(name, photo, maps.base_color, maps.normal, target)
            roughness_images = (image.expand_as(photo) for image in (maps.roughness, target_roughness))
            sheet_rows.append([*row, *zip(("roughness", "target"), roughness_images, strict=True)])
    print_score_table(scores)
    for is_metal, label in ((True, "Metals found"), (False, "Others taken for metal")):
        print(f"{label}: {sum(metal_detections[is_metal])} of {len(metal_detections[is_metal])} photos")
    write_contact_sheet(options.output / "sheet.png", sheet_rows)


def score_scenes(options):
    """Score the scene pipeline on one render of each .blend file."""
    pipeline, scores, sheet_rows = ScenePipeline(options.model), defaultdict(list), []
    for path in options.scenes:
        [target] = load_or_render(options.output / path.stem, partial(render_scene, path))
        photo, valid_mask = simulate_ideal_camera(target), target.albedo_valid_mask[0] > 0
        maps = pipeline.run(Photo(photo))
        target_log_depth = target.depth[0, valid_mask].log()
        target_roughness, _ = target.material
        scores[path.stem].append(
            {
                "albedo dB": compute_albedo_psnr(maps.albedo, target.albedo, valid_mask),
                "photo dB": compute_albedo_psnr(photo, target.albedo, valid_mask),
                "normal": compute_normal_error(maps.normal, target.normal),
                "flat": compute_normal_error(FLAT_NORMAL, target.normal),
                "depth": compute_deviation_from_median(maps.depth[0, valid_mask].log() - target_log_depth),
                "constant depth": compute_deviation_from_median(target_log_depth),
                "roughness": float((maps.roughness[0] - target_roughness)[valid_mask].abs().mean()),
                "constant roughness": float((CONSTANT_ROUGHNESS - target_roughness)[valid_mask].abs().mean()),
            }
        )
        sheet_rows.append(build_comparison_row(path.stem, photo, maps.albedo, maps.normal, target))
    print_score_table(scores)
    write_contact_sheet(options.output / "sheet.png", sheet_rows)


def preview_real_photos(options):
    """Write a contact sheet of the maps of real photos. Files named surface* are surfaces, and the others scenes."""
    texture_pipeline, scene_pipeline, sheet_rows = TexturePipeline(options.model), ScenePipeline(options.model), []
    for path in options.photos:
        photo = read_photo(path)
        maps = (texture_pipeline if path.stem.startswith("surface") else scene_pipeline).run(photo)
        images = [linear_to_srgb(make_thumbnail(photo.color, THUMBNAIL_SIZE)), *make_map_previews(maps, THUMBNAIL_SIZE)]
        sheet_rows.append(list(zip((path.stem, *maps._fields), images, strict=True)))
    write_contact_sheet(options.output, sheet_rows)


def compute_deviation_from_median(values):
    return float((values - values.median()).abs().mean())


def build_comparison_row(name, photo, albedo, normal, target):
    """Return the labeled sRGB images of the photo, and of each prediction beside its target."""
    return [
        (name, linear_to_srgb(photo)),
        ("color", linear_to_srgb(albedo)),
        ("target", linear_to_srgb(target.albedo)),
        ("normal", normal / 2 + 0.5),
        ("target", target.normal / 2 + 0.5),
    ]


def average_scores(scores):
    """Return the mean of each metric over those of a list of {metric: value} that have it."""
    metrics = dict.fromkeys(metric for score in scores for metric in score)
    return {metric: mean(score[metric] for score in scores if metric in score) for metric in metrics}


def print_score_table(scores_by_name):
    """Print a Markdown table with the mean scores of each name, and the mean of those."""
    table = {name: average_scores(scores) for name, scores in scores_by_name.items()}
    table["mean"] = average_scores(list(table.values()))
    print("| |", " | ".join(table["mean"]), "|\n|" + "---|" * (len(table["mean"]) + 1))
    for name, row in table.items():
        print(f"| {name} |", " | ".join(f"{value:.3f}" for value in row.values()), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)

    def add_command(name, handler):
        command = subparsers.add_parser(name)
        command.add_argument("-o", "--output", type=Path, required=True)
        command.add_argument("--model")
        command.set_defaults(handler=handler)
        return command

    surfaces_command = add_command("surfaces", score_surfaces)
    surfaces_command.add_argument("textures", type=Path)
    surfaces_command.add_argument("--hdris", type=Path, nargs="*", default=[])
    surfaces_command.add_argument("--size", type=int, default=384, help="of a photo, in pixels")
    surfaces_command.add_argument("--lighting-count", type=int, default=3, help="photos per texture")
    surfaces_command.add_argument("--relight-interval", type=int, default=1, help="relight every Nth photo; 0: none")
    surfaces_command.add_argument("--deepbump", type=Path, help="a checkout of github.com/HugoTini/DeepBump to compare")
    add_command("scenes", score_scenes).add_argument("scenes", type=Path, nargs="+")
    add_command("real", preview_real_photos).add_argument("photos", type=Path, nargs="+")
    options = parser.parse_args()
    options.handler(options)


if __name__ == "__main__":
    main()
