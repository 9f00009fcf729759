"""Device placement and tile size for the render network."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
from torch import nn

from ...models.devices import CPU, release_memory, run_with_cpu_fallback
from ..common.tiling import MIN_TILE_PIXELS, get_max_tile_pixels

CPU_TILE_PIXELS = 5 * 2**18  # a 1080p frame is two tiles, which saves 0.7 GB for a tenth more time
RETRY_TILE_DIVISOR = 4  # of the pixel count, after an out-of-memory error
MIN_FREE_MEMORY_FRACTION = 0.5  # above it, torch keeps its allocator's cache from one frame to the next

ResultT = TypeVar("ResultT")
InferenceFunction = Callable[[torch.device, int], ResultT]  # takes the device and the maximum pixel count of a tile


@dataclass(frozen=True)
class NetworkRunner:
    """Runs inference on `device`, where the weights of `network` stay between calls."""

    network: nn.Module
    device: torch.device
    memory_limit: float = 0.0  # gigabytes for activations; 0 selects the default for the device

    @torch.no_grad()
    def run_inference(self, function: InferenceFunction[ResultT]) -> ResultT:
        """Call `function`. If the GPU runs out of memory, retry with smaller tiles, and then on the CPU."""
        cpu_tile_pixels = get_max_tile_pixels(CPU, self.memory_limit, CPU_TILE_PIXELS)
        return run_with_cpu_fallback(
            partial(self._run_on_device, function, cpu_tile_pixels),
            self.device,
            gpu_attempts=(
                partial(self._run_on_device, function, pixels) for pixels in self._generate_gpu_tile_pixels()
            ),
            on_fallback=self._move_network_to_cpu,
        )

    def _run_on_device(
        self, function: InferenceFunction[ResultT], max_tile_pixels: int, device: torch.device
    ) -> ResultT:
        self.network.to(device)  # the network is cached, so another runner may have moved it
        result = function(device, max_tile_pixels)
        if device != CPU and is_low_on_memory(device):
            release_memory(device)  # Cycles shares the GPU
        return result

    def _move_network_to_cpu(self) -> None:
        self.network.cpu()

    def _generate_gpu_tile_pixels(self) -> Iterator[int]:
        """Yield the maximum pixel count of a tile for each attempt, in descending order."""
        max_tile_pixels = max(get_max_tile_pixels(self.device, self.memory_limit), MIN_TILE_PIXELS)
        while max_tile_pixels >= MIN_TILE_PIXELS:
            yield max_tile_pixels
            max_tile_pixels //= RETRY_TILE_DIVISOR


def is_low_on_memory(device: torch.device) -> bool:
    """Return whether torch should hold as little as possible of the memory of `device` between two frames."""
    if device.type != "cuda":  # MPS shares the system's memory
        return True
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    return free_bytes < MIN_FREE_MEMORY_FRACTION * total_bytes
