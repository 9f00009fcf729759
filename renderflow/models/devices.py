"""Device selection, mixed precision and the out-of-memory fallback."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import torch

from ..errors import RenderFlowError, print_warning_once

CPU = torch.device("cpu")
DEVICE_LABELS = {"cpu": "CPU", "mps": "GPU (Metal)"}  # a CUDA device is labeled by its name
CPU_HAS_BFLOAT16: bool = torch.cpu._is_avx512_bf16_supported()
# MPS, cuDNN and cuBLAS raise a plain RuntimeError instead of torch.OutOfMemoryError.
OUT_OF_MEMORY_MESSAGES = ("out of memory", "ALLOC_FAILED")

ResultT = TypeVar("ResultT")


def select_device(name: str = "auto") -> torch.device:
    """Return the device `name`: "cuda", "mps", "cpu", or "auto" for the first of those that works.

    If "auto" skips a GPU that torch lists but cannot run on, the cause is printed to standard error.
    """
    device, warning = _resolve_device(name)
    if warning:
        print_warning_once(warning)
    return device


def describe_selection(name: str, *, expects_gpu: bool) -> tuple[str, str]:
    """Return the label of the device that `name` selects, and a warning if "auto" falls back to the CPU.

    `expects_gpu` says that the machine is known to have a GPU. Otherwise it is no fault that torch lists none.
    """
    device, warning = _resolve_device(name)
    if name == "auto" and device == CPU and expects_gpu and not warning:
        if torch.version.cuda:
            cause = f"finds no NVIDIA GPU with a driver for CUDA {torch.version.cuda}"
        else:
            cause = "was built without CUDA, and finds no other GPU"
        warning = f"the network runs on the CPU: torch {torch.__version__} {cause}"
    label = f"{torch.cuda.get_device_name()} (CUDA)" if device.type == "cuda" else DEVICE_LABELS[device.type]
    return label, warning


def _resolve_device(name: str) -> tuple[torch.device, str]:
    """Return the device for `name`, and a warning if "auto" skips a GPU that torch lists."""
    if name == "cpu":
        return CPU, ""
    availability = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
    device_type = next(
        (key for key, is_available in availability.items() if is_available and name in ("auto", key)), ""
    )
    if not device_type:
        if name == "auto":
            return CPU, ""
        raise RenderFlowError(f"torch finds no {name} device: set device to auto or cpu")
    if not (error_message := _probe_gpu(torch.device(device_type))):
        return torch.device(device_type), ""
    cause = f"torch {torch.__version__} cannot run on this {device_type} device ({error_message})"
    if name == "auto":
        return CPU, f"the network runs on the CPU: {cause}"
    raise RenderFlowError(f"{cause}: set device to auto or cpu, or install a build of torch for this GPU")


def _probe_gpu(device: torch.device) -> str:
    """Run a minimal convolution on `device`, and return the first line of its error, or an empty string.

    `is_available` only counts devices, so it is also true for a GPU for which this build of torch has no kernels.
    """
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        torch.nn.functional.conv2d(ones, ones).item()  # reading the result reports an asynchronous error
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        if not _is_out_of_memory(error):  # which is temporary, and handled by `run_with_cpu_fallback`
            return str(error).strip().partition("\n")[0] or repr(error)
    return ""


def _is_out_of_memory(error: Exception) -> bool:
    return any(message in str(error) for message in OUT_OF_MEMORY_MESSAGES)


def get_preprocessing_device(device: torch.device) -> torch.device:
    """Return the device on which to build the inputs of a network that runs on `device`.

    MPS lacks some operations that preprocessing and warping need, and shares the CPU's memory anyway.
    """
    return CPU if device.type == "mps" else device


def use_mixed_precision(device: torch.device, *, training: bool = False) -> torch.autocast:
    """Return a context that runs layers in half precision where that is faster. Images stay in float32."""
    if device.type == "cpu":
        return torch.autocast("cpu", torch.bfloat16, enabled=CPU_HAS_BFLOAT16)
    dtype = torch.bfloat16 if training else torch.float16  # gradients underflow in float16
    return torch.autocast(device.type, dtype, enabled=device.type == "cuda")


def run_with_cpu_fallback(
    run: Callable[[torch.device], ResultT],
    device: torch.device,
    *,
    gpu_attempts: Iterable[Callable[[torch.device], ResultT]] | None = None,
    on_fallback: Callable[[], None] | None = None,
) -> ResultT:
    """Return `run(device)`, or `run(CPU)` if `device` is a GPU that runs out of memory.

    `gpu_attempts` replaces `run` on a GPU: each is called with `device` until one succeeds, for example with ever
    smaller tiles. If all fail, `on_fallback` is called before `run(CPU)`, so that the caller can move its weights off
    the GPU. Any other error propagates.
    """
    if device.type == "cpu":
        return run(device)
    for attempt in [run] if gpu_attempts is None else gpu_attempts:
        try:
            return attempt(device)
        except RuntimeError as error:
            if not _is_out_of_memory(error):
                raise
        release_memory(device)  # outside the `except` block, whose traceback references the attempt's tensors
    if on_fallback:
        on_fallback()
        release_memory(device)
    return run(CPU)


def release_memory(device: torch.device) -> None:
    """Return the unused memory in torch's caching allocator to the GPU `device`."""
    torch.get_device_module(device).empty_cache()
