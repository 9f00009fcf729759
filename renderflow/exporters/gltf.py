"""Write a textured mesh, and optionally a camera, as a binary glTF 2.0 file."""

import math
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from trimesh import Scene, Trimesh
from trimesh.exchange.gltf import export_glb
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from ..core.common.color import linear_to_srgb
from ..models.modules.image_ops import ALPHA, RGB
from .photo_files import PNG_COMPRESSION_LEVEL, encode_with_pillow, quantize_channels

JPEG_QUALITY = 95
BUFFER_ALIGNMENT = 4  # bytes
RGBA_CHANNEL_COUNT = 4

JsonObject = dict[str, Any]


class GltfMesh(NamedTuple):
    """A triangle mesh in glTF's space: meters, right-handed, y up."""

    positions: NDArray[Any]  # (V, 3)
    triangles: NDArray[Any]  # (T, 3) vertex indices, counterclockwise from the front
    uvs: NDArray[Any]  # (V, 2), from the bottom left of the textures, as in Blender
    normals: NDArray[Any] | None = None  # (V, 3); without them, a viewer shades each triangle flat


class GltfMaterial(NamedTuple):
    """The (C, H, W) textures of a metallic-roughness material. Only the last three must have the same size."""

    base_color: Tensor  # linear RGB or RGBA
    normal: Tensor | None  # unit vectors in tangent space, OpenGL convention
    roughness: Tensor
    metallic: Tensor
    occlusion: Tensor | None = None


class GltfCamera(NamedTuple):
    """A perspective camera at the origin that looks along -z, with y up."""

    vertical_field_of_view: float  # radians
    aspect_ratio: float  # width / height
    near_distance: float = 0.01  # meters


def write_glb(path: Path, name: str, mesh: GltfMesh, material: GltfMaterial, camera: GltfCamera | None = None) -> None:
    """Write `mesh` and `material`, both called `name`, to `path`, which should be a staging path."""
    visuals = TextureVisuals(uv=mesh.uvs, material=PBRMaterial(name=name))
    geometry = Trimesh(mesh.positions, mesh.triangles, vertex_normals=mesh.normals, visual=visuals, process=False)
    scene = Scene()
    scene.add_geometry(geometry, node_name=name, geom_name=name)
    add_assets = partial(_add_material_and_camera, material, camera)
    path.write_bytes(export_glb(scene, include_normals=mesh.normals is not None, buffer_postprocessor=add_assets))


def _add_material_and_camera(
    material: GltfMaterial, camera: GltfCamera | None, buffers: dict[Any, bytes], tree: JsonObject
) -> None:
    """Complete trimesh's `tree`, which would encode shared textures twice, and misstate a camera's aspect ratio."""
    add_texture = partial(_add_texture, buffers, tree)
    base_color, normal, roughness, metallic, occlusion = material
    red_channel = roughness.new_ones(1, 1).expand_as(roughness[0]) if occlusion is None else occlusion[0]
    orm_texture = add_texture(red_channel, *roughness, *metallic)
    [properties] = tree["materials"]
    properties["pbrMetallicRoughness"] = {
        "baseColorTexture": add_texture(*chain(map(linear_to_srgb, base_color[RGB]), base_color[ALPHA])),
        "metallicRoughnessTexture": orm_texture,
    }
    properties["alphaMode"] = "BLEND" if len(base_color) == RGBA_CHANNEL_COUNT else "OPAQUE"
    if occlusion is not None:
        properties["occlusionTexture"] = orm_texture
    if normal is not None:
        properties["normalTexture"] = add_texture(*(0.5 + 0.5 * normal))
    if camera:
        field_of_view, aspect_ratio, near_distance = camera
        perspective = {"yfov": field_of_view, "aspectRatio": aspect_ratio, "znear": near_distance}
        tree["cameras"] = [{"name": "Camera", "type": "perspective", "perspective": perspective}]
        tree["scenes"][0]["nodes"].append(len(tree["nodes"]))
        tree["nodes"].append({"name": "Camera", "camera": 0})


def _add_texture(buffers: dict[Any, bytes], tree: JsonObject, *channels: Tensor) -> JsonObject:
    """Embed (H, W) `channels` as a JPEG, or with alpha as a PNG, and return the reference to the texture."""
    pixels, index = quantize_channels(channels, np.uint8), len(tree["textures"])
    if len(channels) == RGBA_CHANNEL_COUNT:
        mime_type, data = "image/png", bytes(imagecodecs.png_encode(pixels, level=PNG_COMPRESSION_LEVEL))
    else:
        mime_type, data = "image/jpeg", encode_with_pillow(pixels, ".jpg", quality=JPEG_QUALITY, subsampling="4:4:4")
    tree["images"].append({"bufferView": len(buffers), "mimeType": mime_type})
    tree["textures"].append({"source": index})
    buffers["texture", index] = data.ljust(math.ceil(len(data) / BUFFER_ALIGNMENT) * BUFFER_ALIGNMENT, b"\0")
    return {"index": index}
