"""The Hadamard gate on every qubit of `(copies, 2^wires, rows)` complex states.

It is applied a few qubits at a time. The factors are real, so they act on real and imaginary parts
alike, and with rows last every product is long however few qubits it covers.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.maths.mixing import bit_groups, hadamard_matrix

FACTOR_BITS = 4


class Walsh(NamedTuple):
    """The factors from the highest bits down, and the last one for a single row's (re, im) pairs."""

    factors: tuple[Tensor, ...]
    on_pairs: Tensor

    @classmethod
    def on(cls, wires: int, dtype: torch.dtype, device: torch.device) -> "Walsh":
        """The transform for states whose real parts have this dtype."""
        groups = bit_groups(wires, FACTOR_BITS if wires != 5 else 5)
        sizes = [2**bits for _, bits in reversed(groups)]
        factors = [hadamard_matrix(n, n, torch.float64, device) * math.sqrt(n) for n in sizes]
        on_pairs = torch.kron(factors[-1], torch.eye(2, device=device))
        return cls(tuple(factor.to(dtype) for factor in factors), on_pairs.to(dtype))


def transform(walsh: Walsh, state: Tensor) -> Tensor:
    """The transform in operations that autograd and compilers can trace."""
    parts = torch.view_as_real(state)
    above, below, rows = state.shape
    for factor in walsh.factors:
        size = factor.shape[0]
        below //= size
        parts = torch.bmm(factor.expand(above, -1, -1), parts.reshape(above, size, below * rows * 2))
        above *= size
    return torch.view_as_complex(parts.reshape(*state.shape, 2))


class Workspace:
    """Numbered slots for states, transformed from one into another with no allocation.

    A small state costs what its torch calls cost, so every view is made once, in advance.
    """

    def __init__(self, walsh: Walsh, buffer: Tensor) -> None:
        slots, above, _, rows = buffer.shape
        self.buffer, self.states = buffer, buffer.unbind()
        parts = torch.view_as_real(buffer)
        self._products = []
        for factor in walsh.factors:
            size = factor.shape[0]
            if rows == 1 and factor is walsh.factors[-1]:
                product = (False, walsh.on_pairs, parts.view(slots, -1, 2 * size).unbind())
            else:
                views = parts.view(slots, above, size, -1).unbind()
                product = (True, factor.expand(above, size, size), views)
            self._products.append(product)
            above *= size

    def transform(self, source: int, target: int, spare: int) -> None:
        """From slot `source` to slot `target`. The three slots must differ."""
        into, other = (target, spare) if len(self._products) % 2 else (spare, target)
        for batched, factor, views in self._products:
            if batched:
                torch.bmm(factor, views[source], out=views[into])
            else:
                torch.mm(views[source], factor, out=views[into])
            source, into, other = into, other, into
