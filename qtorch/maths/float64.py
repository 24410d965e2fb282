"""Work in float64 for a device that may lack it, as Apple's MPS does. The CPU then stands in."""

import torch
from torch import Tensor

from qtorch.maths.constants import constant

CPU = torch.device("cpu")


def float64_device(device: torch.device) -> torch.device:
    """The device itself if it has float64, and otherwise the CPU."""
    return device if device.type == "cpu" or _has_float64(device) else CPU


def in_float64(tensor: Tensor) -> Tensor:
    """`tensor.double()`, on its `float64_device`."""
    return tensor.to(float64_device(tensor.device)).double()


def returned_to(device: torch.device, result: Tensor) -> Tensor:
    """A result on its caller's device, in single precision if that has no other."""
    if result.device == device:
        return result
    if float64_device(device) != device and result.dtype in (torch.float64, torch.complex128):
        result = result.to(torch.complex64 if result.is_complex() else torch.float32)
    return result.to(device)


@constant
def _has_float64(device: torch.device) -> bool:
    try:
        torch.empty(1, dtype=torch.float64, device=device)
    except (TypeError, RuntimeError):
        return False
    return True
