"""Reject torch transforms, such as tracing, that would treat NumPy results as constants."""

from typing import Any

import torch
from torch.autograd import forward_ad

_PROXY = torch._C._TorchDispatchModeKey.PROXY


def is_transforming() -> bool:
    """Whether the code is running under tracing, `torch.export` or a `torch.func` transform."""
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
    """Whether any of the values is a tensor that needs reverse- or forward-mode derivatives."""
    for value in values:
        if isinstance(value, torch.Tensor) and (
            (value.requires_grad and torch.is_grad_enabled()) or has_tangent(value)
        ):
            return True
    return False


def refuse_transforms(work: str, *inputs: Any) -> None:
    """Raise if a transform is active or an input carries a forward-mode derivative.

    Call this before work that runs outside torch. `work` names that work in the error message.
    """
    if is_transforming():
        raise NotImplementedError(
            f"{work} runs outside torch, so torch.func, tracing and torch.export cannot follow it. "
            "Do it before or after the function that is transformed."
        )
    if any(map(has_tangent, inputs)):
        raise NotImplementedError(
            f"{work} has no forward-mode derivative. Detach its inputs to take them as constants."
        )
