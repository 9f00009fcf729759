"""Write the files that are derived from a texture set: ambient occlusion, a packed ORM map, a preview and a glTF."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from ..core.photo.controls import MaterialEstimate, compute_coarse_relief
from ..core.photo.maps import TextureSet
from ..core.photo.occlusion import compute_ambient_occlusion
from ..core.photo.photo import make_thumbnail
from ..core.photo.sphere_preview import render_sphere_preview
from .exr import DATA_INTEROP_ID, INTEROP_ID_ATTRIBUTE, write_channels
from .gltf import GltfMaterial, GltfMesh, write_glb
from .map_files import WRITER_THREAD_COUNT, write_color_map, write_data_map

PREVIEW_SUFFIX, GLTF_SUFFIX = "_preview.png", "_material.glb"
DERIVED_SUFFIXES = ("_ao.png", "_orm.png", PREVIEW_SUFFIX, GLTF_SUFFIX)
CONTROL_SUFFIXES = ("_photo.png", "_coarse.exr")  # the images that only the add-on's live controls read
MIN_PREVIEW_SIZE, MAX_PREVIEW_SIZE = 128, 512  # pixels
COARSE_MAP_SIZE = 512  # pixels along the longer side
QUAD_UVS = np.array([(0.0, 0), (1, 0), (1, 1), (0, 1)])
QUAD_TRIANGLES = np.array([(0, 1, 2), (0, 2, 3)])


def write_derived_files(maps: TextureSet, paths: Sequence[Path], *, tileable: bool, size: float = 1.0) -> None:
    """Write the files of DERIVED_SUFFIXES to the staging `paths`. The glTF is an upright quad `size` meters wide."""
    occlusion_path, orm_path, preview_path, gltf_path = paths
    _, height, width = maps.height.shape
    occlusion = compute_ambient_occlusion(maps.height, tileable=tileable)
    preview = render_sphere_preview(maps, occlusion, min(max(min(height, width), MIN_PREVIEW_SIZE), MAX_PREVIEW_SIZE))
    positions = np.pad((QUAD_UVS - 0.5) * (size, size * height / width), ((0, 0), (0, 1)))
    quad = GltfMesh(positions, QUAD_TRIANGLES, QUAD_UVS, np.tile((0.0, 0, 1), (len(positions), 1)))
    material = GltfMaterial(maps.base_color, maps.normal, maps.roughness, maps.metallic, occlusion)
    with ThreadPoolExecutor(WRITER_THREAD_COUNT) as executor:
        futures = [
            executor.submit(write_data_map, torch.cat([occlusion, maps.roughness, maps.metallic]), orm_path),
            executor.submit(write_glb, gltf_path, gltf_path.name.removesuffix(GLTF_SUFFIX), quad, material),
            executor.submit(write_data_map, occlusion, occlusion_path),
            executor.submit(write_color_map, preview, preview_path),
        ]
        for future in futures:
            future.result()


def write_control_maps(estimate: MaterialEstimate, paths: Sequence[Path]) -> None:
    """Write the files of CONTROL_SUFFIXES to the staging `paths`.

    The coarse map holds the x and y of its normals divided by their z, and its height in the height map's [0, 1].
    """
    assert estimate.photo_color is not None
    photo_path, coarse_path = paths
    write_color_map(estimate.photo_color, photo_path)
    height_map = estimate.maps.height
    coarse_relief = compute_coarse_relief(height_map, tileable=estimate.tileable)
    gradient_x, gradient_y, coarse_height = make_thumbnail(coarse_relief, COARSE_MAP_SIZE)
    min_height, max_height = torch.aminmax(height_map)
    channels = -gradient_x, gradient_y, (coarse_height - min_height) / (max_height - min_height + 1e-9)
    named_channels = {name: channel.numpy() for name, channel in zip("RGB", channels, strict=True)}
    write_channels(coarse_path, [named_channels], {INTEROP_ID_ATTRIBUTE: DATA_INTEROP_ID})
