"""The optimizer of every training task."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...models.devices import CPU_HAS_BFLOAT16
from ...models.modules.layers import OutputHead
from .distributed import average_gradients

MAX_GRADIENT_NORM = 0.5


class MuonAdamW:
    """Muon for the hidden weight matrices, which converge much faster with it in a short run; AdamW for the rest."""

    def __init__(self, model: nn.Module) -> None:
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        hidden_weights = [
            layer.weight
            for layer in model.modules()
            if isinstance(layer, nn.Linear | nn.Conv2d)
            and not isinstance(layer, OutputHead)
            and layer.weight.requires_grad
        ]
        # torch.optim.Muon accepts only matrices, so it receives 2D views that share memory with the kernels.
        self._matrix_views = {weight: _view_as_matrix(weight.detach()) for weight in hidden_weights}
        other_parameters = [parameter for parameter in self._parameters if parameter not in self._matrix_views]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.Muon(
                list(self._matrix_views.values()), weight_decay=0.02, momentum=0.9, adjust_lr_fn="match_rms_adamw"
            ),
            torch.optim.AdamW(other_parameters, betas=(0.9, 0.99), weight_decay=0.0, fused=True),
        ]

    def step(self, learning_rate: float) -> None:
        """Average the gradients over the ranks, clip, apply and clear them. Skip the update if any is not finite."""
        average_gradients(self._parameters)
        if nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM).isfinite():
            for weight, matrix in self._matrix_views.items():
                matrix.grad = None if weight.grad is None else _view_as_matrix(weight.grad)
            for optimizer in self._optimizers:
                optimizer.param_groups[0]["lr"] = learning_rate
                with nullcontext() if CPU_HAS_BFLOAT16 else _SkipBfloat16Casts():
                    optimizer.step()
        for parameter in self._parameters:
            parameter.grad = None

    def get_state(self) -> dict[str, Tensor]:
        """Return the moments and step counts, keyed `OPTIMIZER_INDEX/PARAMETER_INDEX/NAME`."""
        return {
            f"{optimizer_index}/{parameter_index}/{name}": tensor
            for optimizer_index, optimizer in enumerate(self._optimizers)
            for parameter_index, parameter_state in optimizer.state_dict()["state"].items()
            for name, tensor in parameter_state.items()
        }

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the result of `get_state`."""
        state_dicts = [optimizer.state_dict() for optimizer in self._optimizers]
        for key, tensor in tensors.items():
            optimizer_index, parameter_index, name = key.split("/")
            state_dicts[int(optimizer_index)]["state"].setdefault(int(parameter_index), {})[name] = tensor
        for optimizer, state_dict in zip(self._optimizers, state_dicts, strict=True):
            optimizer.load_state_dict(state_dict)


class _SkipBfloat16Casts(TorchFunctionMode):
    """Keeps CPU tensors in their dtype when they are cast to bfloat16.

    Muon orthogonalizes in bfloat16, which takes almost half of a step on a CPU that has to emulate it.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        is_bfloat16_cast = func is Tensor.bfloat16 or (func is Tensor.to and kwargs.get("dtype") is torch.bfloat16)
        return args[0].clone() if is_bfloat16_cast and args[0].is_cpu else func(*args, **kwargs)


def _view_as_matrix(weight: Tensor) -> Tensor:
    """View a channels-last (O, I, H, W) kernel as (O, H * W * I). Return a matrix unchanged."""
    return weight.permute(0, 2, 3, 1).view(len(weight), -1) if weight.ndim == 4 else weight
