"""The parts of which a Hamiltonian has thousands, and which guards need not open one by one."""

from typing import Any

import numpy as np
import pennylane as qml
from torch import Tensor

_NUMBERS = frozenset([int, float, complex, np.float32, np.float64, np.complex128])
#: Like `Wires`, these have no public way to be changed.
_PAULIS = frozenset([qml.Identity, qml.X, qml.Y, qml.Z])


def is_plain_scalar(value: Any) -> bool:
    """Whether it is an array or a tensor of one number, which is not trained by torch."""
    if type(value) is Tensor:
        return value.is_cpu and not (value.dim() or value.requires_grad or vars(value))
    is_array = type(value) in (np.ndarray, qml.numpy.tensor)
    return is_array and not value.ndim and value.dtype.kind in "ifc"


def scaled_parts(value: Any) -> list[qml.ops.SProd] | None:
    """The `SProd`s in a number or a product of Paulis and plain numbers, or None for anything else.

    Their coefficients are all that can change in it.
    """
    kind = type(value)
    if kind in _NUMBERS or kind in _PAULIS:
        return []
    if kind is qml.ops.SProd and (type(value.scalar) in _NUMBERS or is_plain_scalar(value.scalar)):
        inner = scaled_parts(value.base)
        return None if inner is None else [value, *inner]
    if kind is qml.ops.Prod:
        parts: list[Any] = list(map(scaled_parts, value.operands))
        return None if None in parts else [each for part in parts for each in part]
    return None
