"""Refuse those of torch's transforms that would take work done in NumPy for a constant."""

from typing import Any

import torch
from torch.autograd import forward_ad

_PROXY = torch._C._TorchDispatchModeKey.PROXY


def is_transforming() -> bool:
    """Whether tensors may stand for other values: in a trace, an export or `torch.func`."""
    return (
        torch.compiler.is_exporting()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._get_dispatch_mode(_PROXY) is not None
    )


def has_tangent(value: Any) -> bool:
    """Whether the value is a tensor that carries a forward-mode derivative."""
    if forward_ad._current_level < 0 or not isinstance(value, torch.Tensor):
        return False
    return forward_ad.unpack_dual(value).tangent is not None


def needs_derivatives(*values: Any) -> bool:
    """Whether any of the values is a tensor whose derivatives, of either mode, are wanted."""
    for value in values:
        if isinstance(value, torch.Tensor) and (
            (value.requires_grad and torch.is_grad_enabled()) or has_tangent(value)
        ):
            return True
    return False


def refuse_transforms(work: str, *inputs: Any) -> None:
    """Refuse work that runs outside torch, if a transform or an input's tangent must follow it."""
    if is_transforming():
        raise NotImplementedError(
            f"{work} runs outside torch, so torch.func, tracing and torch.export cannot follow it. "
            "Do it before or after the function that is transformed."
        )
    if any(map(has_tangent, inputs)):
        raise NotImplementedError(
            f"{work} has no forward-mode derivative. Detach its inputs to take them as constants."
        )
