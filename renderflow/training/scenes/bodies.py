"""Random human shapes and poses, from MakeHuman's base mesh and morph targets.

Coordinates are MakeHuman's: decimeters, with y up and z forward.
"""

import gzip
import json
import random
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import bpy  # noqa: F401 - makes mathutils importable
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mathutils import Euler

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.int64]

ANCESTRIES = ("african", "asian", "caucasian")
FACIAL_FEATURES = ("head", "nose", "chin", "mouth", "forehead", "neck")
MAX_EXPRESSION_WEIGHTS = {"corner-puller": 1, "open": 0.3, "parling": 0.3, "upward-retraction": 0.6, "pursing": 0.3}
FOREARM_BONES = ("lowerarm", "hand", "thumb", "index", "middle", "ring", "pinky")


class BaseMesh(NamedTuple):
    """MakeHuman's mesh in its rest pose."""

    vertices: FloatArray  # (V, 3)
    uvs: FloatArray  # (V, 2)
    # (Q, 4) vertex indices by OBJ group: "body", "helper-*" for clothes and hair, and a cube per "joint-*".
    quads: dict[str, IndexArray]

    def get_joint_position(self, vertices: FloatArray, joint_name: str) -> FloatArray:
        """Return the center of the joint's cube in `vertices`, which may be morphed or posed."""
        return vertices[self.quads[f"joint-{joint_name}"]].mean((0, 1))


@cache
def read_base_mesh(mesh_path: Path) -> BaseMesh:
    """Parse MakeHuman's `base.obj`."""
    coordinates, face_corners, group_name = defaultdict(list), defaultdict(list), ""
    for keyword, *tokens in filter(None, map(str.split, mesh_path.read_text().splitlines())):
        if keyword == "g":
            group_name = tokens[0]
        elif keyword == "f":
            face_corners[group_name].append([token.split("/")[:2] for token in tokens])
        elif keyword in ("v", "vt"):
            coordinates[keyword].append(tokens)
    # (Q, 4, 2) pairs of a vertex index and a UV index, which OBJ counts from 1.
    indices = {name: np.array(corners, int) - 1 for name, corners in face_corners.items()}
    quads = {name: group_indices[..., 0] for name, group_indices in indices.items()}
    body_uv_indices = indices["body"][..., 1]
    uvs = np.zeros((len(coordinates["v"]), 2))
    uvs[quads["body"]] = np.array(coordinates["vt"], float)[body_uv_indices, :2]
    return BaseMesh(np.array(coordinates["v"], float), uvs, quads)


def sample_body_shape(mesh_path: Path, rng: random.Random) -> FloatArray:
    """Return (V, 3) vertices with a random age, sex, build, ancestry, face and expression."""
    target_directory = _get_data_directory(mesh_path) / "targets"
    [age] = rng.choices(("baby", "child", "young", "old"), weights=(1, 1, 5, 2))
    sex = rng.choice(("female", "male"))
    build = rng.choice(("min", "average", "max", "max"))
    ancestry_weights = np.array([rng.random() ** 3 for _ in ANCESTRIES])
    ancestry_weights /= ancestry_weights.sum()
    morph_weights = {
        target_directory / f"macrodetails/{ancestry}-{sex}-{age}.target.gz": weight
        for ancestry, weight in zip(ANCESTRIES, ancestry_weights.tolist(), strict=True)
    }
    build_target = target_directory / f"macrodetails/universal-{sex}-{age}-averagemuscle-{build}weight.target.gz"
    morph_weights[build_target] = rng.random()
    for feature in FACIAL_FEATURES:
        # The "trans" targets translate a feature instead of reshaping it.
        candidates = [path for path in sorted((target_directory / feature).glob("*.gz")) if "trans" not in path.name]
        morph_weights |= {path: rng.uniform(0, 0.5) for path in rng.sample(candidates, 3)}
    for expression, max_weight in MAX_EXPRESSION_WEIGHTS.items():
        expression_target = target_directory / f"expression/units/caucasian/mouth-{expression}.target.gz"
        morph_weights[expression_target] = max_weight * rng.random() ** 3

    vertices = read_base_mesh(mesh_path).vertices.copy()
    for target_path, weight in morph_weights.items():
        vertex_indices, offsets = _read_morph_target(target_path)
        vertices[vertex_indices] += weight * offsets
    return vertices


def sample_body_pose(mesh_path: Path, vertices: FloatArray, rng: random.Random) -> FloatArray:
    """Return a copy of (V, 3) `vertices` with the arms lowered from the A-pose and the head rotated."""
    base_mesh, posed_vertices = read_base_mesh(mesh_path), vertices.copy()

    def rotate_joint(joint_name: str, skin_weights: FloatArray, euler_angles: tuple[float, float, float]) -> None:
        pivot = base_mesh.get_joint_position(vertices, joint_name)
        rotated_vertices = (posed_vertices - pivot) @ np.array(Euler(euler_angles).to_matrix()).T + pivot
        posed_vertices[:] += skin_weights[:, None] * (rotated_vertices - posed_vertices)

    for side, sign in (("l", 1), ("r", -1)):
        forearm_weights = read_skin_weights(mesh_path, *FOREARM_BONES, side=side)
        rotate_joint(f"{side}-elbow", forearm_weights, (rng.uniform(-1.3, 0.5), 0, 0))
        arm_weights = forearm_weights + read_skin_weights(mesh_path, "upperarm", side=side)
        rotate_joint(f"{side}-shoulder", arm_weights, (rng.gauss(0, 0.2), 0, -sign * rng.uniform(0.35, 0.65)))
    head_weights = read_skin_weights(mesh_path, "head") + read_skin_weights(mesh_path, "neck") / 2
    rotate_joint("head", head_weights, (rng.gauss(0, 0.13), rng.gauss(0, 0.3), rng.gauss(0, 0.1)))
    return posed_vertices


@cache
def read_skin_weights(mesh_path: Path, *bone_prefixes: str, side: str = "") -> FloatArray:
    """Return the (V,) summed skinning weights of the bones with `bone_prefixes`. `side` is "l", "r", or "" for both."""
    rig_path = _get_data_directory(mesh_path) / "rigs/standard/weights.game_engine.json"
    total_weights = np.zeros(len(read_base_mesh(mesh_path).vertices))
    for bone_name, entries in json.loads(rig_path.read_text())["weights"].items():
        if bone_name.startswith(bone_prefixes) and bone_name.endswith(side):
            vertex_indices, weights = np.array(entries).T
            total_weights[vertex_indices.astype(int)] += weights
    return total_weights.clip(0, 1)


@cache
def read_lip_mask(mesh_path: Path) -> FloatArray:
    """Return MakeHuman's lip mask, from 0 to 1, sampled at the UV coordinates of each of the V vertices."""
    mask = np.array(Image.open(_get_data_directory(mesh_path) / "textures/mpfb_lips.jpg").convert("L")) / 255
    u, v = (read_base_mesh(mesh_path).uvs.clip(0, 1) * (len(mask) - 1)).astype(int).T
    return mask[-1 - v, u]


@cache
def _read_morph_target(path: Path) -> tuple[IndexArray, FloatArray]:
    """Return the (N,) indices of the vertices that a target moves, and their (N, 3) offsets."""
    with gzip.open(path, "rt") as file:
        rows = np.array([line.split() for line in file if line[0].isdigit()], float).reshape(-1, 4)
    return rows[:, 0].astype(int), rows[:, 1:]


def _get_data_directory(mesh_path: Path) -> Path:
    return mesh_path.parents[1]
