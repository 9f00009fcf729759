"""Upload evaluated meshes and area light shapes as GPU batches."""

from typing import Any, NamedTuple

import bpy
import numpy as np
from numpy.typing import NDArray

from gpu.types import GPUBatch, GPUIndexBuf

from .drawing import create_vertex_buffer
from .emitters import MAX_SAMPLED_TRIANGLES, TriangleSample

DISK_SEGMENT_COUNT = 24


class GpuMesh(NamedTuple):
    batches: dict[int, GPUBatch]  # by material slot index
    triangle_samples: dict[int, TriangleSample]  # by material slot index
    uids: tuple[int, ...] = ()  # the `session_uid` of its object and owner, since Blender reuses a freed mesh's address


def upload_mesh(mesh_object: bpy.types.Object, owner_uid: int) -> GpuMesh:
    """Upload the triangles of an evaluated object."""
    uids = mesh_object.original.session_uid, owner_uid
    mesh = mesh_object.to_mesh()  # includes Edit Mode changes, and subdivision that was deferred to the GPU
    try:
        return _upload_triangles(mesh, uids) if mesh and mesh.polygons else GpuMesh({}, {}, uids)
    finally:
        mesh_object.to_mesh_clear()


def upload_area_light(is_round: bool) -> GpuMesh:
    """Return a disk or a square of size 1 that faces -Z, as a mesh with one material slot."""
    vertex_count, radius = (DISK_SEGMENT_COUNT, 0.5) if is_round else (4, 0.5**0.5)
    angles = (np.arange(vertex_count) + 0.5) * 2 * np.pi / vertex_count
    positions = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], 1, dtype=np.float32) * radius
    normals = np.tile(np.array([0, 0, -1], np.float32), (vertex_count, 1))
    vertex_buffer = create_vertex_buffer(position=positions, normal=normals, uv=positions[:, :2].copy())
    triangle_fan = GPUIndexBuf(type="TRIS", seq=[(0, index, index + 1) for index in range(1, vertex_count - 1)])
    return GpuMesh({0: GPUBatch(type="TRIS", buf=vertex_buffer, elem=triangle_fan)}, {})


def _upload_triangles(mesh: bpy.types.Mesh, uids: tuple[int, ...]) -> GpuMesh:
    """Create one batch per used material slot. They share one vertex buffer, with a vertex per face corner."""
    vertex_indices = _read_array(mesh.attributes[".corner_vert"].data, "value", 1, np.int32)[:, 0]
    uv_map = next((layer for layer in mesh.uv_layers if layer.active_render), None)
    positions = _read_array(mesh.attributes["position"].data, "vector", 3)[vertex_indices]
    vertex_buffer = create_vertex_buffer(
        position=positions,
        normal=_read_array(mesh.corner_normals, "vector", 3),
        uv=_read_array(uv_map.uv, "vector", 2) if uv_map else np.zeros((len(vertex_indices), 2), np.float32),
    )
    triangles = _read_array(mesh.loop_triangles, "loops", 3, np.int32)
    slots = np.zeros(len(triangles), np.int32)
    if (material_indices := mesh.attributes.get("material_index")) and material_indices.domain == "FACE":
        face_indices = _read_array(mesh.loop_triangle_polygons, "value", 1, np.int32)[:, 0]
        slots = _read_array(material_indices.data, "value", 1, np.int32)[face_indices, 0].clip(min=0)
    gpu_mesh = GpuMesh({}, {}, uids)
    for slot in np.unique(slots).tolist():
        indices = triangles[slots == slot]
        gpu_mesh.batches[slot] = GPUBatch(type="TRIS", buf=vertex_buffer, elem=GPUIndexBuf(type="TRIS", seq=indices))
        stride = len(indices) // MAX_SAMPLED_TRIANGLES + 1
        gpu_mesh.triangle_samples[slot] = TriangleSample(positions[indices[::stride]], stride)
    return gpu_mesh


def _read_array(collection: Any, property_name: str, component_count: int, dtype: Any = np.float32) -> NDArray[Any]:
    """Read one property of every element of a bpy collection into an (N, component_count) array."""
    values = np.empty((len(collection), component_count), dtype)
    collection.foreach_get(property_name, values.ravel())
    return values
