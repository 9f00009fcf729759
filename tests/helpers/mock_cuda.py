"""A mock CUDA device that computes on the CPU, so that a machine without a GPU detects device mismatches.

A tensor is "on the GPU" if its storage is tagged, so that views share the device of their base.
"""

from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CUDA = torch.device("cuda")
CROSS_DEVICE_FUNCTIONS = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "view_as", "expand_as"}
GPU_ATTRIBUTES = {"device": CUDA, "is_cpu": False, "is_cuda": True}
SCALAR_READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__"}


@dataclass
class DeviceTraffic:
    """What has crossed between the CPU and the mock device."""

    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    synchronization_count: int = 0  # downloads, and reads of a scalar, for which the CPU waits for the device


def is_on_gpu(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def _find_tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _tag_device(result, on_gpu):
    """Return `result`, with its tensors tagged as GPU tensors if `on_gpu` is true."""
    if on_gpu:
        for tensor in _find_tensors(result):
            tensor.untyped_storage().on_gpu = True
    return result


class _MockCudaMode(TorchFunctionMode):
    """Propagates the device tag through each torch call, and raises where CUDA would."""

    def __init__(self):
        super().__init__()
        self.traffic = DeviceTraffic()

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, dict(kwargs or {})
        if name == "__get__":
            attribute, on_gpu = func.__self__.__name__, is_on_gpu(args[0])
            if on_gpu and attribute in GPU_ATTRIBUTES:
                return GPU_ATTRIBUTES[attribute]
            return _tag_device(func(*args), on_gpu)
        if name in ("to", "cpu"):
            return self._transfer_tensor(func, *args, **kwargs)
        if name in ("device", "_parse_to"):
            return func(*args, **kwargs)
        tensors = _find_tensors((args, kwargs))
        on_gpu = any(map(is_on_gpu, tensors))
        self.traffic.synchronization_count += on_gpu and name in SCALAR_READS
        if name in CROSS_DEVICE_FUNCTIONS or name.startswith("new_"):
            on_gpu = is_on_gpu(args[0]) and name != "__set__"
        elif name in ("__getitem__", "__setitem__") and is_on_gpu(args[0]):
            pass  # index tensors may be on the CPU
        elif on_gpu and name in ("numpy", "__array__"):
            raise TypeError("cannot convert a GPU tensor to a numpy array")
        elif on_gpu and any(tensor.ndim and not is_on_gpu(tensor) for tensor in tensors):
            raise RuntimeError(f"{name} got tensors on two devices")
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = torch.device(kwargs["device"]) == CUDA, "cpu"
        return _tag_device(func(*args, **kwargs), on_gpu)

    def _transfer_tensor(self, func, tensor, *args, copy=False, **kwargs):
        """Emulate `Tensor.to` and `Tensor.cpu`. A change of device makes a copy."""
        on_gpu, dtype = False, None
        if func.__name__ == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
            if args and isinstance(args[0], Tensor):
                on_gpu = is_on_gpu(args[0])
            else:
                on_gpu = is_on_gpu(tensor) if device is None else device == CUDA
        memory_format = kwargs.get("memory_format", torch.preserve_format)
        result = tensor.to(dtype=dtype, copy=copy or on_gpu != is_on_gpu(tensor), memory_format=memory_format)
        if on_gpu and not is_on_gpu(tensor):
            self.traffic.uploaded_bytes += result.nbytes
        elif is_on_gpu(tensor) and not on_gpu:
            self.traffic.downloaded_bytes += result.nbytes
            self.traffic.synchronization_count += 1
        return _tag_device(result, on_gpu)


@contextmanager
def mock_cuda():
    """Make the device "auto" resolve to a mock CUDA device, on which mixed precision is float16.

    Yield its `DeviceTraffic`.
    """
    autocast = torch.autocast
    with (
        patch.object(torch.cuda, "is_available", lambda: True),
        patch.object(torch.cuda, "get_device_name", lambda: "Mock GPU"),
        patch.object(torch.cuda, "mem_get_info", lambda _: (7 * 2**30, 8 * 2**30)),
        patch.object(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs)),
        _MockCudaMode() as mode,
    ):
        yield mode.traffic
