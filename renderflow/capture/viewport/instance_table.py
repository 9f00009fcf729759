"""The transforms of a scene's instances, relative to their owners, so that moving an object changes one matrix."""

from collections.abc import Iterator, Mapping

import bpy  # noqa: F401 - makes gpu importable
import numpy as np

from gpu.types import GPUTexture
from mathutils import Matrix

from ...core.viewport.motion import Matrices, find_invertible
from .drawing import upload_matrices
from .scene_snapshot import InstanceKey, SceneSnapshot


class InstanceTable:
    """An owner keeps its index for the life of the table, so two revisions of `owner_transforms` give its motion."""

    def __init__(self) -> None:
        self.rows: dict[InstanceKey, range] = {}
        self.owner_transforms: Matrices = np.eye(4)[None]  # (N, 4, 4); an edit replaces the array. 0 is the world
        self.owner_texture: GPUTexture
        self.instance_texture: GPUTexture  # the last element of each matrix is its owner's index
        self._owner_indices: dict[int, int] = {}  # by `session_uid`
        self._singular_uids: set[int] = set()  # owners with a scale of 0, whose instances are in world space
        self._row_owners = np.zeros(0, int)
        self._row_transforms: Matrices = np.zeros((0, 4, 4))

    def set_instances(self, snapshot: SceneSnapshot) -> None:
        """Replace all instances and owners."""
        indices, uids = self._owner_indices, list(snapshot.owner_transforms)
        owner_indices = [indices.setdefault(uid, len(indices) + 1) for uid in uids]
        transforms = _stack_matrices(list(snapshot.owner_transforms.values()))
        is_singular = ~find_invertible(transforms)
        transforms[is_singular] = np.eye(4)
        self._singular_uids = {uids[index] for index in np.flatnonzero(is_singular)}
        self.owner_transforms = np.tile(np.eye(4), (len(indices) + 1, 1, 1))
        self.owner_transforms[owner_indices] = transforms
        self.owner_texture = upload_matrices(self.owner_transforms)

        instances: list[tuple[int, Matrix]] = []
        self.rows = {}
        for key, key_instances in snapshot.instances.items():
            self.rows[key] = range(len(instances), len(instances) + len(key_instances))
            instances += key_instances
        self._row_owners = np.array([indices[uid] for uid, _ in instances], int)
        to_world = _stack_matrices([transform for _, transform in instances])
        self._row_transforms = np.linalg.inv(self.owner_transforms)[self._row_owners] @ to_world
        packed = self._row_transforms.copy()
        packed[:, 3, 3] = self._row_owners
        self.instance_texture = upload_matrices(packed)

    def move_owners(self, transforms: Mapping[int, Matrix]) -> bool:
        """Set the transforms of objects by `session_uid`. Return False if that needs `set_instances`."""
        if not self._singular_uids.isdisjoint(transforms):
            return False
        if uids := [uid for uid in transforms if uid in self._owner_indices]:
            self.owner_transforms = self.owner_transforms.copy()
            indices = [self._owner_indices[uid] for uid in uids]
            self.owner_transforms[indices] = _stack_matrices([transforms[uid] for uid in uids])
            self.owner_texture = upload_matrices(self.owner_transforms)
        return True

    def iterate_world_transforms(self, key: InstanceKey) -> Iterator[Matrices]:
        """Yield the 4x4 object-to-world matrix of each instance with `key`."""
        for row in self.rows[key]:
            yield self.owner_transforms[self._row_owners[row]] @ self._row_transforms[row]


def _stack_matrices(matrices: list[Matrix]) -> Matrices:
    return np.array(matrices, float).reshape(-1, 4, 4)
