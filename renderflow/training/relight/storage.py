"""The file format of a relighting dataset sample: a photo dataset sample, plus its subjects' basis images."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ...core.common.color import to_finite_tensor
from ...core.common.frame import ChwArray
from ...errors import RenderFlowError
from ...models.checkpoints import load_tensors, save_tensors
from ..common.batching import to_float16

BASIS_IMAGES_FILE = "lamps.safetensors"
BASIS_IMAGES_KEY = "radiance"  # (N, L, 3, H, W) float16: N subjects under L lights, in the order of BASIS_LIGHTS


def write_basis_images(directory: Path, basis_images: Sequence[ChwArray]) -> None:
    """Write each subject's (L, 3, H, W) scene-linear `basis_images` to the sample `directory`."""
    tensor = torch.stack([to_finite_tensor(subject_images) for subject_images in basis_images])
    save_tensors(directory / BASIS_IMAGES_FILE, {BASIS_IMAGES_KEY: to_float16(tensor)}, {})


def read_basis_images(directory: Path) -> Tensor:
    """Return the (N, L, 3, H, W) non-negative float16 basis images in the sample `directory`."""
    path = directory / BASIS_IMAGES_FILE
    if not path.exists():
        raise RenderFlowError(f"{path} is missing: generate the dataset with `renderflow dataset --relight`")
    tensors, _ = load_tensors(path)
    return tensors[BASIS_IMAGES_KEY].clamp_(min=0)
