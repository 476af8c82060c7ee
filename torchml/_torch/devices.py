"""Support for devices without float64: work is done on the CPU and returned as float32."""

from typing import Any

import torch


def has_float64(device: torch.device) -> bool:
    return device.type != "mps"


def with_float64(value: Any) -> Any:
    """Move a tensor to the CPU if its device has no float64. Gradients follow it."""
    if isinstance(value, torch.Tensor) and not (value.is_cpu or has_float64(value.device)):
        return value.cpu()
    return value


def result_dtype(device: torch.device, double: bool) -> torch.dtype:
    """Return float64 if it is wanted and the device has it, and float32 otherwise."""
    return torch.float64 if double and has_float64(device) else torch.float32


def cast(values: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Return the values in the dtype and on the device of another tensor."""
    # Convert the dtype before moving, because MPS cannot hold float64.
    return values.to(like.dtype).to(like.device)
