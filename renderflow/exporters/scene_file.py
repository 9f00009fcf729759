"""Write the scene of a photo as binary glTF."""

import math
from pathlib import Path

import torch

from ..core.common.geometry import normalize, sample_image
from ..core.photo.maps import SceneMaps
from ..core.photo.photo import make_thumbnail
from ..core.photo.scene.lens import convert_focal_length_to_pixels
from ..core.photo.scene.reconstruction import PhotoScene
from .gltf import GltfCamera, GltfMaterial, GltfMesh, write_glb

MAX_TEXTURE_SIZE = 8192  # pixels; the limit of many viewers
QUAD_TRIANGLES = torch.tensor([[0, 1, 2], [0, 2, 3]])


def write_scene_glb(path: Path, name: str, scene: PhotoScene, maps: SceneMaps) -> None:
    """Write the camera, and the mesh with the normals and the material of `maps`, to the staging path `path`."""
    grid = (2 * scene.uvs - 1) * torch.tensor([1, -1])
    normals = normalize(sample_image(maps.normal, grid.T[:, None]))[:, 0].T
    triangles = torch.cat([scene.quads, scene.side_quads])[:, QUAD_TRIANGLES].flatten(0, 1)
    mesh = GltfMesh(*(tensor.numpy() for tensor in (scene.positions, triangles, scene.uvs, normals)))
    albedo, roughness, metallic = (
        make_thumbnail(image, MAX_TEXTURE_SIZE) for image in (maps.albedo, maps.roughness, maps.metallic)
    )
    width, height = scene.size
    field_of_view = 2 * math.atan(height / 2 / convert_focal_length_to_pixels(scene.focal_length, height, width))
    camera = GltfCamera(field_of_view, width / height, near_distance=-float(scene.positions[:, 2].max()) / 10)
    write_glb(path, name, mesh, GltfMaterial(albedo, None, roughness, metallic), camera)
