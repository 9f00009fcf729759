"""Storage for the frames of a temporal window: on a CUDA device while it has room, and otherwise in mapped files."""

import weakref
from collections.abc import Sequence

import torch
from torch import Tensor

from ...models.devices import run_with_cpu_fallback
from .base_prediction import BasePrediction
from .disk_cache import copy_to_memory_map
from .network_runner import is_low_on_memory

MAX_DEVICE_MEMORY_FRACTION = 0.25  # Cycles and the network's activations need the rest
# Radiance can exceed the range of float16, and errors in motion vectors accumulate along a chain.
HALF_PRECISION_FIELDS = ("surface", "context", "tokens")


class WindowStore:
    """Decides where each frame is kept. A frame's values are the same in both locations."""

    def __init__(self, device: torch.device, temporary_directory: str | None = None) -> None:
        self._device, self._temporary_directory = device, temporary_directory
        self._resident_tensors: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()  # by `id`

    @property
    def resident_byte_count(self) -> int:
        """The device memory of the stored tensors that are still referenced."""
        return sum(tensor.nbytes for tensor in self._resident_tensors.values())

    def store_prediction(self, prediction: BasePrediction) -> BasePrediction:
        """Return the stored copy of `prediction`. If a CUDA device has computed it, its features become float16."""
        if prediction.image.is_cuda:
            halves = {name: getattr(prediction, name).half() for name in HALF_PRECISION_FIELDS}
            prediction = prediction._replace(**halves)
        return BasePrediction(*self._store_tensors(prediction))

    def store_image(self, image: Tensor) -> Tensor:
        """Return the stored copy of a (C, H, W) `image` that is on the CPU."""
        if self._has_room([image]):
            image = run_with_cpu_fallback(image.to, self._device)
        return self._store_tensors([image])[0]

    def _store_tensors(self, tensors: Sequence[Tensor]) -> Sequence[Tensor]:
        """Keep `tensors` on the device if they are there already and it has room, and otherwise copy them to disk."""
        if tensors[0].is_cuda and self._has_room(tensors):
            self._resident_tensors.update({id(tensor): tensor for tensor in tensors})
            return tensors
        arrays = copy_to_memory_map([tensor.cpu().numpy() for tensor in tensors], self._temporary_directory)
        return list(map(torch.from_numpy, arrays))

    def _has_room(self, tensors: Sequence[Tensor]) -> bool:
        if is_low_on_memory(self._device):
            return False
        _, total_bytes = torch.cuda.mem_get_info(self._device)
        required_bytes = self.resident_byte_count + sum(tensor.nbytes for tensor in tensors)
        return required_bytes <= MAX_DEVICE_MEMORY_FRACTION * total_bytes
