"""Training examples from directories of scanned texture sets, which are lit on the fly."""

import random
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm import tqdm

from ...core.common.color import linear_to_srgb
from ...models.checkpoints import load_tensors, save_tensors
from ...models.pretrained.dino import Dino
from ..common.batching import sample_flip_dims, to_float16
from ..common.storage import list_sample_directories
from ..scenes.assets import find_assets
from .camera_simulation import simulate_camera
from .dataset import FEATURES_KEY, StoredPhoto
from .scan_lighting import sample_lit_photo
from .scans import (
    MAX_ALBEDO,
    NORMAL_X_TEXELS,
    NORMAL_Y_TEXELS,
    Scan,
    Swatch,
    build_swatch,
    is_scoring_scan,
    read_scan,
)
from .storage import STORED_KEYS, GroundTruthMaps

SCAN_RESOLUTION = 512
VIEW_SIZE = 96  # pixels
MIN_VIEW_FRACTION = 0.4  # of the scan's width
MIN_METAL_COVERAGE = 0.2  # a scan with more metal gets a second view, because metals are rare
MAX_TEXELS_PER_PIXEL = 5
VIEW_CACHE_SUFFIX = ".views.safetensors"


class ScanExample(NamedTuple):
    """A scan, and the fixed views of it whose DINOv2 features are known."""

    scan: Scan
    views: list[StoredPhoto]
    mean_features: Tensor | None  # (C, 1, 1), over all views


def find_scans(dataset: Path) -> list[Path]:
    """Return the base color map of every texture set in `dataset`, or none if `renderflow dataset` generated it."""
    is_scan_directory = dataset.is_dir() and not list_sample_directories(dataset)
    return list(find_assets([dataset]).base_color_textures) if is_scan_directory else []


def load_scans(base_color_paths: Sequence[Path], dino: Dino | None) -> list[ScanExample]:
    """Read the texture sets, except those that are reserved for scoring, and render or load their fixed views."""
    examples = []
    for path in tqdm(base_color_paths, "Reading scans", leave=False):
        if is_scoring_scan(path.parent.name):
            tqdm.write(f"skipping {path.parent}: a scan whose name's SHA-256 starts with 0 is reserved for scoring")
            continue
        scan = read_scan(path, SCAN_RESOLUTION)
        if dino is None:
            examples.append(ScanExample(scan, [StoredPhoto(maps, None) for maps in _render_views(scan)], None))
            continue
        tensors = _load_view_cache(path, scan, dino)
        ground_truths = map(GroundTruthMaps, *(tensors[key] for key in STORED_KEYS.values()))
        views = list(map(StoredPhoto, ground_truths, tensors[FEATURES_KEY]))
        examples.append(ScanExample(scan, views, tensors[FEATURES_KEY].float().mean((0, 2, 3))[:, None, None]))
    return examples


def sample_scan_photo(example: ScanExample, size: int, rng: random.Random) -> StoredPhoto:
    """Render a random window of a scan, `size` pixels square, with random relief, color and lighting.

    Its DINOv2 features are the scan's mean, as for a large photo: computing new ones would cost more than the step.
    """
    window_size = min(round(size * MAX_TEXELS_PER_PIXEL ** rng.random()), SCAN_RESOLUTION)
    swatch = _sample_window(example.scan, window_size, size, rng, bump_strength=rng.uniform(0.85, 1.3))
    if rng.random() < 0.5:  # so that the network cannot recognize a scan by its color
        mean_color = swatch.base_color.mean((1, 2), keepdim=True) + 1e-3
        tint = torch.tensor([rng.lognormvariate(0, 0.15) for _ in range(3)])[:, None, None]
        base_color = tint * mean_color * (swatch.base_color / mean_color) ** rng.uniform(0.6, 1.3)
        swatch = swatch._replace(base_color=base_color.clamp(max=MAX_ALBEDO))
    return StoredPhoto(sample_lit_photo(swatch, rng), example.mean_features)


def _sample_window(scan: Scan, window_size: int, size: int, rng: random.Random, bump_strength: float = 1) -> Swatch:
    """Crop `window_size` texels square from `scan`, resize them to `size`, and flip them at random."""
    top, left = (rng.randint(0, SCAN_RESOLUTION - window_size) for _ in range(2))
    window = scan.texels[None, :, top : top + window_size, left : left + window_size].float()
    flip_dims = sample_flip_dims(rng)
    texels = F.interpolate(window, size, mode="bilinear", antialias=True)[0].flip(flip_dims)
    for dim in flip_dims:
        channel = NORMAL_X_TEXELS if dim == -1 else NORMAL_Y_TEXELS
        texels[channel] = 255 - texels[channel]
    return build_swatch(texels, bump_strength)


def _render_views(scan: Scan) -> list[GroundTruthMaps]:
    """Render the fixed views of `scan`, which its name determines."""
    rng, metal_coverage = random.Random(scan.name), scan.texels[-1].float().mean() / 255
    view_count = 2 if metal_coverage > MIN_METAL_COVERAGE else 1
    window_sizes = [round(SCAN_RESOLUTION * rng.uniform(MIN_VIEW_FRACTION, 1)) for _ in range(view_count)]
    return [sample_lit_photo(_sample_window(scan, window_size, VIEW_SIZE, rng), rng) for window_size in window_sizes]


def _load_view_cache(base_color_path: Path, scan: Scan, dino: Dino) -> dict[str, Tensor]:
    """Return the float16 maps and features of the views, cached beside the scan until its texels change."""
    cache_path, checksum = base_color_path.with_suffix(VIEW_CACHE_SUFFIX), zlib.crc32(scan.texels.numpy().tobytes())
    if cache_path.exists():
        tensors, metadata = load_tensors(cache_path)
        if metadata.get("texels_crc32") == checksum:
            return tensors
    views, rng = _render_views(scan), random.Random(scan.name)
    stacked_maps = map(torch.stack, zip(*views, strict=True))
    tensors = dict(zip(STORED_KEYS.values(), map(to_float16, stacked_maps), strict=True))
    photos = torch.stack([simulate_camera(maps, rng) for maps in views])
    tensors[FEATURES_KEY] = dino(linear_to_srgb(photos)).half().cpu()
    save_tensors(cache_path, tensors, {"texels_crc32": checksum})
    return tensors
