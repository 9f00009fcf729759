"""The viewport's dataset samples: one file per orbit, with the G-buffers and the Cycles images of every view."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from ...core.common.frame import Camera, ChwArray, SceneLight
from ...core.viewport.frame import PackedGBuffers, SceneLighting, ViewportFrame
from ...errors import RenderFlowError
from ...exporters.passes_file import CAMERA_KEYS, LIGHT_KEYS
from ...models.checkpoints import load_tensors, save_tensors
from ..common.storage import list_sample_files

ORBIT_FILE_NAME = "orbit.safetensors"
# Field of PackedGBuffers -> stored key, which is followed by a space and the view index.
GBUFFER_KEYS = {"diffuse": "diffuse", "glossy": "glossy", "normal": "normal", "emission": "emitted"}

# These strings are stored keys. A "reference" is denoised, and "unfiltered" is the same render before denoising.
ImageType = Literal["raw", "denoised", "reference", "unfiltered"]
ViewImages = dict[str, dict[int, Tensor]]  # float16 (4, H, W) linear RGBA, by ImageType and then by sample count


class ImageKey(NamedTuple):
    """The identity of a Cycles image in an orbit. It is stored as `VIEW/TYPE/SAMPLES`."""

    view_index: int
    image_type: ImageType
    sample_count: int


class Orbit(NamedTuple):
    """The views of a camera that moves through a static scene."""

    name: str
    frames: list[ViewportFrame]  # by view index
    images: list[ViewImages]  # by view index


def write_orbit(directory: Path, frames: Sequence[ViewportFrame], images: Mapping[ImageKey, ChwArray]) -> None:
    """Write an orbit into its sample directory. All `frames` share the lighting of the first."""
    lighting = frames[0].lighting
    arrays = {"/".join(map(str, key)): image for key, image in images.items()} | {"world": lighting.world}
    for view_index, frame in enumerate(frames):
        arrays |= {f"{key} {view_index}": getattr(frame.gbuffers, field) for field, key in GBUFFER_KEYS.items()}
    metadata = {
        "cameras": [{key: getattr(frame.camera, field) for field, key in CAMERA_KEYS.items()} for frame in frames],
        "lamps": [{key: getattr(light, field) for field, key in LIGHT_KEYS.items()} for light in lighting.lights],
    }
    save_tensors(directory / ORBIT_FILE_NAME, {key: torch.from_numpy(array) for key, array in arrays.items()}, metadata)


def read_orbits(datasets: Sequence[Path]) -> Iterator[Orbit]:
    """Yield the orbits of `datasets`. Raise RenderFlowError for a dataset that has none."""
    for dataset in datasets:
        if not (paths := list_sample_files(dataset, ORBIT_FILE_NAME)):
            raise RenderFlowError(f"{dataset} holds no orbits: generate them with `renderflow dataset --viewport`")
        for path in tqdm(paths, f"Reading {dataset.name}", unit="clip", leave=False):
            yield _read_orbit(path)


def _read_orbit(path: Path) -> Orbit:
    tensors, metadata = load_tensors(path)
    lights = tuple(
        SceneLight(**{field: stored_light[key] for field, key in LIGHT_KEYS.items()})
        for stored_light in metadata["lamps"]
    )
    lighting = SceneLighting(revision=0, lights=lights, world=tensors["world"].numpy())
    frames = []
    for view_index, stored_camera in enumerate(metadata["cameras"]):
        gbuffers = {field: tensors[f"{key} {view_index}"].numpy() for field, key in GBUFFER_KEYS.items()}
        camera = Camera(**{field: stored_camera[key] for field, key in CAMERA_KEYS.items()})
        frames.append(ViewportFrame(PackedGBuffers(**gbuffers), camera, lighting))
    images: list[ViewImages] = [defaultdict(dict) for _ in frames]
    for key, image in tensors.items():
        if "/" in key:
            view, image_type, samples = key.split("/")
            images[int(view)][image_type][int(samples)] = image
    return Orbit(path.parent.name, frames, images)
