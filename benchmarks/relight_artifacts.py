"""Measure relighting's stains on a white backdrop, its flicker in a sequence, and the time of a preview.

python benchmarks/relight_artifacts.py backdrop PHOTO...
python benchmarks/relight_artifacts.py flicker PHOTO
"""

import argparse
import time
from itertools import pairwise
from pathlib import Path
from statistics import mean, median

import torch

from renderflow.blender_addon.relight.task import PREVIEW_MAX_DIMENSION, PREVIEW_STEP_COUNT
from renderflow.core.common.color import linear_to_srgb, srgb_to_linear
from renderflow.core.common.geometry import build_pixel_grid
from renderflow.core.photo.morphology import erode_image, label_components
from renderflow.core.photo.photo import Photo
from renderflow.core.relight.lighting_change import apply_lighting_change
from renderflow.core.relight.prepared_photo import make_photo_thumbnail
from renderflow.core.relight.temporal_filter import TemporalFilter
from renderflow.core.relight_pipeline import DEFAULT_STEP_COUNT, RelightPipeline
from renderflow.exporters.photos import read_photo
from renderflow.models.relight.light_attributes import NAMED_LIGHTS

MIN_WHITE = 252 / 255  # in sRGB
OUTLINE_MARGIN = 2  # pixels that are partly subject
PAN_STEP = 3  # pixels per frame
SENSOR_NOISE = 2 / 255  # in sRGB
FLICKER_LIGHTS = ("from the left", "Rembrandt")


def measure_backdrop(pipeline, options):
    """Print, for each named light, how far the white that touches a photo's top corners ends up from a plane."""
    for path in options.photos:
        photo = read_photo(path)
        is_white = (linear_to_srgb(photo.color) >= MIN_WHITE).all(0, keepdim=True)
        labels = label_components(erode_image(is_white.float(), OUTLINE_MARGIN)[0] > 0)
        corner_labels = labels[0, [0, -1]]
        is_backdrop = torch.isin(labels, corner_labels[corner_labels > 0])
        plane_basis = torch.cat([build_pixel_grid(*labels.shape, labels.device), is_white.float()])[:, is_backdrop].T
        prepared_photo, preview_times = pipeline.prepare(photo), []
        thumbnail = make_photo_thumbnail(photo, PREVIEW_MAX_DIMENSION)
        for name in NAMED_LIGHTS:
            start_time = time.process_time()
            rig = pipeline.prompt_parser.parse(name).rig
            change = pipeline.predict_change(prepared_photo, rig, PREVIEW_STEP_COUNT, 0)
            apply_lighting_change(thumbnail, change, 1)
            preview_times.append(time.process_time() - start_time)
            levels = 255 * linear_to_srgb(apply_lighting_change(photo, change, 1).color)[:, is_backdrop].T
            residual = (levels - plane_basis @ torch.linalg.lstsq(plane_basis, levels).solution).abs().amax(1)
            print(f"{path.stem}, {name}: 99% within {residual.quantile(0.99):.1f}, max {residual.max():.1f} levels")
        print(f"preview: median {median(preview_times):.2f}, max {max(preview_times):.2f} CPU seconds")


def measure_flicker(pipeline, options):
    """Pan over a photo with sensor noise, and print the RMS change of a point's relit value between frames."""
    srgb, generator = linear_to_srgb(read_photo(options.photo).color), torch.Generator().manual_seed(0)
    width = srgb.shape[2] - PAN_STEP * options.frames
    crops = [srgb[..., PAN_STEP * index :][..., :width] for index in range(options.frames)]
    photos = [
        Photo(srgb_to_linear(crop + SENSOR_NOISE * torch.randn(crop.shape, generator=generator))) for crop in crops
    ]
    prepared_photos = list(map(pipeline.prepare, photos))
    for name in FLICKER_LIGHTS:
        rig, temporal_filter = pipeline.prompt_parser.parse(name).rig, TemporalFilter()
        changes = [pipeline.predict_change(photo, rig, DEFAULT_STEP_COUNT, 0) for photo in prepared_photos]
        filtered_changes = list(map(temporal_filter.filter_change, (photo.color for photo in prepared_photos), changes))
        for label, frame_changes in (("frame by frame", changes), ("filtered", filtered_changes)):
            # The changes are applied to the clean frames, so that the noise itself does not count.
            frames = [
                linear_to_srgb(apply_lighting_change(Photo(srgb_to_linear(crop)), change, 1).color)
                for crop, change in zip(crops, frame_changes, strict=True)
            ]
            differences = [first[..., PAN_STEP:] - second[..., :-PAN_STEP] for first, second in pairwise(frames)]
            levels = [255 * float(difference.square().mean().sqrt()) for difference in differences]
            print(f"{name}, {label}: mean {mean(levels):.2f}, last frame {levels[-1]:.2f} levels")


@torch.inference_mode()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    backdrop_command, flicker_command = map(subparsers.add_parser, ("backdrop", "flicker"))
    backdrop_command.set_defaults(handler=measure_backdrop)
    backdrop_command.add_argument("photos", type=Path, nargs="+")
    flicker_command.set_defaults(handler=measure_flicker)
    flicker_command.add_argument("photo", type=Path)
    flicker_command.add_argument("--frames", type=int, default=6)
    options = parser.parse_args()
    options.handler(RelightPipeline(), options)


if __name__ == "__main__":
    main()
