"""Precision conversion, random crops and random generators for training batches."""

import random
from typing import Any, TypeVar

import torch
from torch import Tensor

from ...errors import RenderFlowError

FLOAT16_LIMIT = 6e4  # just below the largest finite float16

TensorTuple = TypeVar("TensorTuple", bound=tuple[Any, ...])


def to_float16(tensor: Tensor) -> Tensor:
    """Convert to float16 for storage, clamping values that would overflow to infinity."""
    return tensor.clamp(max=FLOAT16_LIMIT).half()


def to_float32(tensors: TensorTuple, device: torch.device) -> TensorTuple:
    """Convert a named tuple of tensors to float32 on `device`. A field may also be None, or another such tuple."""

    def convert_field(value: Any) -> Any:
        if isinstance(value, Tensor):
            return value.to(device, torch.float32)
        return None if value is None else to_float32(value, device)

    return type(tensors)(*map(convert_field, tensors))


def sample_crop_window(
    image_size: tuple[int, int], crop_size: int, rng: random.Random, alignment: int = 1
) -> tuple[slice, slice]:
    """Return the rows and columns of a random square crop, whose origin is a multiple of `alignment`."""
    height, width = image_size
    if min(height, width) < crop_size:
        raise RenderFlowError(f"--crop must not exceed the dataset's image size of {width}x{height}, got {crop_size}")
    top, left = (rng.randrange(0, extent - crop_size + 1, alignment) for extent in (height, width))
    return slice(top, top + crop_size), slice(left, left + crop_size)


def sample_flip_dims(rng: random.Random, dims: tuple[int, ...] = (-1, -2)) -> list[int]:
    """Return the image dimensions to flip: every one of `dims` with probability 0.5."""
    return [dim for dim in dims if rng.random() < 0.5]


def negate_flipped_normals(normal: Tensor, flip_dims: list[int]) -> None:
    """Negate in place the x of a (B, 3, H, W) normal map that was flipped along dim -1, and its y for dim -2."""
    for dim in flip_dims:
        normal[:, -1 - dim] *= -1


def derive_torch_generator(rng: random.Random) -> torch.Generator:
    """Return a CPU generator that is seeded from `rng`."""
    return torch.Generator().manual_seed(rng.getrandbits(63))
