"""Score `pbr --multi-light` on Cycles renders of scanned materials under a moving flashlight.

python benchmarks/multi_light.py scores SCAN_DIRECTORY... -o DIR
python benchmarks/multi_light.py speed SCAN_DIRECTORY -o DIR

A scan's directory has `basecolor`, `normal`, `roughness` and `metallic` images. The renders are cached in DIR.
"""

import argparse
import math
import random
import resource
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from statistics import mean

import bpy
import torch
import torch.nn.functional as F
from photos import (
    BRIGHTNESS_FILTER_GRID,
    FLAT_NORMAL,
    SurfaceExample,
    compute_brightness_filter_normals,
    compute_deepbump_normals,
    load_or_render,
    print_score_table,
    score_relighting,
)

from mathutils import Euler, Matrix, Vector

from renderflow.capture.blend_files import create_with_node_tree, load_empty_scene
from renderflow.capture.frame import capture_frame
from renderflow.capture.headless import run_in_session
from renderflow.core.common.color import linear_to_srgb
from renderflow.core.common.render_request import RenderRequest
from renderflow.core.photo.photo import Photo
from renderflow.core.texture_pipeline import TexturePipeline
from renderflow.exporters.contact_sheet import write_contact_sheet
from renderflow.exporters.photo_files import write_photo
from renderflow.training.common.metrics import compute_albedo_psnr, compute_normal_error
from renderflow.training.photo.camera_simulation import simulate_camera, simulate_ideal_camera
from renderflow.training.photo.close_ups import build_close_up_scene
from renderflow.training.photo.generate import configure_cycles
from renderflow.training.photo.swatches import read_scanned_swatch
from renderflow.training.scenes.assets import Assets
from renderflow.training.scenes.builder import SceneBuilder, aim_object
from renderflow.training.scenes.materials import set_inputs

RENDER_SIZE = 256
SWATCH_SIZE = 320
VISIBLE_FRACTION = 0.85
SAMPLE_COUNT = 8  # not denoised: the noise stands for a sensor's
PHOTO_COUNT = 4
MAX_SHAKE = 3  # pixels along each axis
MAX_ROLL = math.radians(0.4)
NOISE_SEED_BIT_COUNT = 63  # drawn by `derive_torch_generator`
SHEET_ROW_COUNT = 8
TIMED_PHOTO_SIZE = (3000, 4000)  # height and width


class CameraRandom(random.Random):
    """Draws the same tone curve, sharpening and JPEG quality for every photo of a scan, but different sensor noise."""

    def __init__(self, seed, photo_index):
        super().__init__(seed)
        self.photo_index = photo_index

    def getrandbits(self, bit_count):
        return super().getrandbits(bit_count) ^ (self.photo_index if bit_count == NOISE_SEED_BIT_COUNT else 0)


def build_flashlight_scene(scene, swatch, rng):
    """Build a displaced `swatch` in ambient light, with a spot light and a camera that move at every frame."""
    builder = SceneBuilder(scene, rng, Assets())
    configure_cycles(scene, RENDER_SIZE, RENDER_SIZE)
    build_close_up_scene(builder, swatch, visible_fraction=VISIBLE_FRACTION, roll=0, is_displaced=True)
    bpy.data.batch_remove([obj for obj in scene.objects if obj.type == "LIGHT" or not obj.visible_camera])
    [surface] = (obj for obj in scene.objects if obj.type == "MESH")
    surface_pose, camera = surface.matrix_basis.copy(), scene.camera
    camera.data.lens = builder.sample_log_uniform(26, 77)  # a phone's main and telephoto cameras
    camera_distance = VISIBLE_FRACTION * camera.data.lens / camera.data.sensor_width

    light = builder.add_object(bpy.data.lights.new("flashlight", "SPOT"))
    light.data.spot_size, light.data.spot_blend = math.radians(rng.uniform(80, 140)), 1
    light.data.shadow_soft_size = 0.01
    mean_elevation, mean_distance = math.radians(rng.uniform(25, 55)), builder.sample_log_uniform(1.2, 4)
    light.data.energy = 4 * math.pi**2 * mean_distance**2 / math.sin(mean_elevation)  # white has a radiance of 1
    scene.world = create_with_node_tree(bpy.data.worlds, "ambient")
    scene.world.cycles.sampling_method = "NONE"
    set_inputs(scene.world.node_tree.nodes["Background"], {"Color": (1, 0.9, 0.8, 1), "Strength": rng.uniform(0, 0.3)})

    first_azimuth = rng.uniform(0, math.tau)
    for frame_number, side in enumerate(rng.sample(range(PHOTO_COUNT), PHOTO_COUNT)):
        azimuth = first_azimuth + side * math.tau / PHOTO_COUNT + math.radians(rng.uniform(-25, 25))
        elevation = mean_elevation + math.radians(rng.uniform(-8, 8))
        direction = Vector((math.cos(azimuth), math.sin(azimuth), math.tan(elevation))).normalized()
        light.location = surface_pose @ (direction * mean_distance * rng.uniform(0.85, 1.15))
        aim_object(light, surface_pose @ builder.sample_in_box(0.15, 0.15, 0))
        # The camera rotates about its center, except in the first frame, which has the ground truth.
        max_tilt = MAX_SHAKE * VISIBLE_FRACTION / RENDER_SIZE / camera_distance
        shake = builder.sample_in_box(max_tilt, max_tilt, MAX_ROLL) * bool(frame_number)
        camera.matrix_basis = surface_pose @ Matrix.LocRotScale((0, 0, camera_distance), Euler(shake), None)
        for obj in (light, camera):
            obj.keyframe_insert("location", frame=frame_number)
            obj.keyframe_insert("rotation_euler", frame=frame_number)


def render_photos(scan_directory):
    """Render the PHOTO_COUNT frames of a scan."""

    def render_frame(session, frame_number):
        session.set_frame(frame_number)
        request = RenderRequest("reference", SAMPLE_COUNT, frame_number, denoise=False)
        return capture_frame(session, request, with_world=False, with_motion=False)

    scene = load_empty_scene()
    build_flashlight_scene(scene, read_scan(scan_directory, SWATCH_SIZE), random.Random(scan_directory.name))
    scene.frame_set(0)
    return run_in_session(scene, lambda session: [render_frame(session, index) for index in range(PHOTO_COUNT)])


def read_scan(scan_directory, size):
    return read_scanned_swatch(next(scan_directory.glob("basecolor.*")), size)


def score_scans(options):
    """Score the maps from each scan's photos, beside those from its first photo and the baselines."""
    pipeline, examples = TexturePipeline(options.model), []
    for scan_directory in options.scans:
        directory = options.output / scan_directory.name
        frames = load_or_render(directory, partial(render_photos, scan_directory))
        examples.append(
            (SurfaceExample(directory.name, directory, simulate_ideal_camera(frames[0]), frames[0]), frames)
        )

    def compute_filter_error(example, settings):
        return compute_normal_error(compute_brightness_filter_normals(example.photo, *settings), example.target.normal)

    # The baseline is tuned on the test set itself, which favors it.
    filter_settings = min(
        BRIGHTNESS_FILTER_GRID, key=lambda settings: mean(compute_filter_error(pair[0], settings) for pair in examples)
    )
    scores, sheet_rows, scene = {}, [], load_empty_scene()
    for example, frames in examples:
        name, _, photo, target = example
        photos = [Photo(simulate_ideal_camera(frame)) for frame in frames]
        maps, single_photo_maps = pipeline.run(photos), pipeline.run(photos[0])
        normals = {"4 photos": maps.normal, "1 photo": single_photo_maps.normal, "flat": FLAT_NORMAL}
        if options.variants:
            normals["3 photos"] = pipeline.run(photos[:3]).normal
            camera_photos = [
                Photo(simulate_camera(frame, CameraRandom(name, index))) for index, frame in enumerate(frames)
            ]
            normals["4 processed photos"] = pipeline.run(camera_photos).normal
        if options.deepbump:
            normals["DeepBump"] = compute_deepbump_normals(options.deepbump, photo)
        colors = {"color dB": maps.base_color, "1 photo dB": single_photo_maps.base_color, "photo dB": photo}
        valid_mask = target.albedo_valid_mask[0] > 0
        scores[name] = [
            {
                **{method: compute_normal_error(normal, target.normal) for method, normal in normals.items()},
                "filter": compute_filter_error(example, filter_settings),
                **{method: compute_albedo_psnr(color, target.albedo, valid_mask) for method, color in colors.items()},
                "roughness": float((maps.roughness[0] - target.material[0]).abs().mean()),
                **(score_relighting(scene, Assets(), example, maps) if options.relight else {}),
            }
        ]
        sheet_rows.append(
            [
                (name, linear_to_srgb(photo)),
                ("base color", linear_to_srgb(maps.base_color)),
                ("true base color", linear_to_srgb(target.albedo)),
                ("normal, 1 photo", single_photo_maps.normal / 2 + 0.5),
                ("normal, 4 photos", maps.normal / 2 + 0.5),
                ("true normal", target.normal / 2 + 0.5),
            ]
        )
    print_score_table(scores)
    write_contact_sheet(options.output / "sheet.png", sheet_rows[:SHEET_ROW_COUNT])


def measure_speed(options):
    """Time the command on 12-megapixel JPEGs. They are a tiled scan with Lambertian shading, each shifted slightly."""
    height, width = TIMED_PHOTO_SIZE
    swatch, paths = read_scan(options.scans[0], width // 4), []
    for index in range(PHOTO_COUNT):
        azimuth = index * math.tau / PHOTO_COUNT
        light_direction = F.normalize(torch.tensor([math.cos(azimuth), math.sin(azimuth), 1]), dim=0)
        tile = swatch.base_color * (torch.einsum("c,chw->hw", light_direction, swatch.normal).relu() + 0.1)
        paths.append(options.output / f"photo_{index}.jpg")
        write_photo(Photo(tile.roll((2 * index, -3 * index), (1, 2)).tile(4, 4)[:, :height]), paths[-1])
    start_time = time.perf_counter()
    command = ["pbr", *paths, "--multi-light", "--overwrite", "-o", options.output / "maps"]
    subprocess.run([sys.executable, "-m", "renderflow", *command], check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{time.perf_counter() - start_time:.0f} s, {usage.ru_utime + usage.ru_stime:.0f} s of CPU time")
    print(f"{usage.ru_maxrss * 1024 / 1e9:.1f} GB at the peak")


def main():
    handlers = {"scores": score_scans, "speed": measure_speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=handlers)
    parser.add_argument("scans", type=Path, nargs="+")
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--model")
    parser.add_argument("--deepbump", type=Path, help="a checkout of DeepBump")
    parser.add_argument("--relight", action="store_true", help="also render the maps under a new light")
    parser.add_argument("--variants", action="store_true", help="also score three photos, and a camera's processing")
    options = parser.parse_args()
    handlers[options.benchmark](options)


if __name__ == "__main__":
    main()
