"""A view transform as a 3D lookup table, which gives Blender's display colors in a process without Blender.

The table is indexed by `log2(1 + SHAPER_SCALE * color)`, which is linear near black and has a node at 1, where the
Standard view clips. Its file is a 16-bit PNG of the lattice: a row per blue node, in which red varies fastest.
"""

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from .frame import ChwArray

NODE_COUNT = 65  # per axis
SHAPER_SCALE = 255
SHAPER_STOP_COUNT = 16  # so the last node is at 257


def build_lattice() -> ChwArray:
    """Return the scene-linear color of every node, as a (3, NODE_COUNT, NODE_COUNT ** 2) image."""
    nodes = (2 ** np.linspace(0, SHAPER_STOP_COUNT, NODE_COUNT, dtype=np.float32) - 1) / SHAPER_SCALE
    blue, green, red = np.meshgrid(nodes, nodes, nodes, indexing="ij")
    return np.stack([red, green, blue]).reshape(3, NODE_COUNT, -1)


def apply_view_lut(linear: Tensor, lut: Tensor) -> Tensor:
    """Map a finite (3, H, W) scene-linear image to display values. `lut` is the displayed `build_lattice()`."""
    coordinates = (linear.clamp(min=0) * SHAPER_SCALE).add_(1).log2_().mul_(2 / SHAPER_STOP_COUNT).sub_(1)
    volume = lut.reshape(1, 3, NODE_COUNT, NODE_COUNT, NODE_COUNT)
    grid = coordinates.permute(1, 2, 0)[None, None]
    return F.grid_sample(volume, grid, padding_mode="border", align_corners=True)[0, :, 0]
