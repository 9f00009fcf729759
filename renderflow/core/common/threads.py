"""Run torch on a background thread."""

from collections.abc import Callable, Sequence
from threading import Event, Thread
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def use_single_torch_thread() -> None:
    """Disable torch's intra-op parallelism for the calling thread only.

    While Cycles occupies every core, torch's worker threads spend their time waiting for each other.
    """
    default_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    # That call also sets the default for threads that start later. Restore it from a temporary thread.
    restore_thread = Thread(target=torch.set_num_threads, args=[default_thread_count])
    restore_thread.start()
    restore_thread.join()


class InterruptibleMode(TorchFunctionMode):
    """A context manager in which the first tensor operation after `event` is set raises `InterruptedError`."""

    def __init__(self, event: Event) -> None:
        super().__init__()
        self._event = event

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # Calls without a tensor argument must always run: they exit modes such as autocast.
        if args and isinstance(args[0], Tensor) and self._event.is_set():
            raise InterruptedError
        return func(*args, **kwargs or {})
