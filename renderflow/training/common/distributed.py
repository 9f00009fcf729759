"""Data-parallel training under `torchrun`: every rank holds the whole network, and samples its own batches."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed

PROCESS_GROUP_TIMEOUT = timedelta(hours=6)  # the other ranks block while rank 0 validates


@contextmanager
def init_process_group(device: torch.device) -> Iterator[None]:
    """Join the process group of `torchrun` for the duration of the block. Do nothing outside `torchrun`."""
    if "LOCAL_RANK" not in os.environ:
        yield
        return
    backend = "gloo"
    if device.type == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "cpu:gloo,cuda:nccl"  # the prompt classifier trains on the CPU, whose tensors NCCL cannot reduce
    distributed.init_process_group(backend, timeout=PROCESS_GROUP_TIMEOUT)
    try:
        yield
    finally:
        distributed.destroy_process_group()


def get_rank() -> int:
    """Return the rank of this process, or 0 outside `torchrun`."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def synchronize_ranks() -> None:
    """Block until every rank has called this function."""
    if distributed.is_initialized():
        distributed.barrier()


def average_gradients(parameters: Sequence[Tensor]) -> None:
    """Replace the gradient of every parameter with its mean over the ranks. Every rank must call this function."""
    if not distributed.is_initialized():
        return
    for parameter in parameters:
        # A parameter without a gradient on this rank may have one on another.
        gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
        # The reduction needs a contiguous tensor, and the optimizer needs the gradient's own channels-last layout.
        gradient_sum = gradient.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(gradient_sum)
        parameter.grad = gradient.copy_(gradient_sum.div_(distributed.get_world_size()))
