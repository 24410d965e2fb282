"""The Hadamard gate on every qubit of `(2^wires, copies, rows)` complex states.

It is applied a few qubits at a time. The factors are real, so they act on real and imaginary parts
alike, and with rows last every product is long however few qubits it covers.
"""

import math
import operator
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.maths.mixing import bit_groups, hadamard_matrix

FACTOR_BITS = 4
#: Up to this many wires, one product with the whole matrix beats two with its factors: for a batch,
#: and for a single state.
WHOLE_WIRES = 5
WHOLE_WIRES_ALONE = 6


class Walsh(NamedTuple):
    """The factors from the highest bits down.

    A single state has no rows to make its last product long. Its lowest bits take `alone`, which
    acts from the right on (real, imaginary) pairs, and the others take `above_alone`.
    """

    factors: tuple[Tensor, ...]
    above_alone: tuple[Tensor, ...]
    alone: Tensor

    @classmethod
    def on(cls, wires: int, dtype: torch.dtype, device: torch.device) -> "Walsh":
        """The transform for states whose real parts have this dtype."""

        def factors(whole_up_to: int) -> list[Tensor]:
            groups = bit_groups(wires, wires if wires <= whole_up_to else FACTOR_BITS)
            sizes = [2**bits for _, bits in reversed(groups)]
            exact = (hadamard_matrix(n, n, torch.float64, device) * math.sqrt(n) for n in sizes)
            return [factor.to(dtype) for factor in exact]

        def batched(factors: list[Tensor]) -> tuple[Tensor, ...]:
            above = accumulate(map(len, factors), operator.mul, initial=1)
            return tuple(f.expand(count, -1, -1) for f, count in zip(factors, above, strict=False))

        *higher, lowest = factors(WHOLE_WIRES_ALONE)
        alone = torch.kron(lowest, torch.eye(2, dtype=dtype, device=device))
        return cls(batched(factors(WHOLE_WIRES)), batched(higher), alone)


def transform(walsh: Walsh, state: Tensor) -> Tensor:
    """The transform in operations that autograd and compilers can trace."""
    parts = torch.view_as_real(state)
    states, copies, rows = state.shape
    for factor in walsh.factors:
        above, size, _ = factor.shape
        below = states // (above * size)
        parts = torch.bmm(factor, parts.reshape(above, size, below * copies * rows * 2))
    return torch.view_as_complex(parts.reshape(*state.shape, 2))


class Workspace:
    """Numbered slots for states, transformed from one into another with no allocation.

    A small state costs what its torch calls cost, so every view is made once, in advance.
    """

    def __init__(self, walsh: Walsh, buffer: Tensor) -> None:
        slots, _, copies, rows = buffer.shape
        self.buffer, self.states = buffer, buffer.unbind()
        parts, alone = torch.view_as_real(buffer), copies * rows == 1
        self._products = [
            (True, factor, parts.view(slots, *factor.shape[:2], -1).unbind())
            for factor in (walsh.above_alone if alone else walsh.factors)
        ]
        if alone:
            views = parts.view(slots, -1, walsh.alone.shape[0]).unbind()
            self._products.append((False, walsh.alone, views))

    def transform(self, source: int, target: int, spare: int) -> None:
        """From slot `source` to slot `target`. The three slots must differ."""
        into, other = (target, spare) if len(self._products) % 2 else (spare, target)
        for batched, factor, views in self._products:
            if batched:
                torch.bmm(factor, views[source], out=views[into])
            else:
                torch.mm(views[source], factor, out=views[into])
            source, into, other = into, other, into
