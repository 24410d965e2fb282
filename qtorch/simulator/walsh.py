"""The Hadamard gate on every qubit of a batch of state vectors."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from qtorch.maths.mixing import bit_groups, hadamard_matrix

#: Up to this many multiplications, one complex product beats several smaller real ones.
WHOLE_MATRIX_PRODUCTS = 2**15
LOWEST_BITS = 3
FACTOR_BITS = 4


class Walsh(NamedTuple):
    """H ⊗ ... ⊗ H in factors. They are real, so they act on real and imaginary parts alike."""

    whole: Tensor | None
    lowest: Tensor
    higher: tuple[Tensor, ...]

    @classmethod
    def on(cls, wires: int, dtype: torch.dtype, device: torch.device) -> "Walsh":
        """The transform for states whose real parts have this dtype."""

        def factor(bits: int) -> Tensor:
            return hadamard_matrix(2**bits, 2**bits, torch.float64, device) * math.sqrt(2**bits)

        low = min(wires, LOWEST_BITS)
        groups = bit_groups(wires - low, FACTOR_BITS) if wires > low else []
        return cls(
            factor(wires).to(dtype.to_complex()) if 4**wires <= WHOLE_MATRIX_PRODUCTS else None,
            torch.kron(factor(low), torch.eye(2, device=device)).to(dtype),
            tuple(factor(bits).to(dtype) for _, bits in groups),
        )


def transform(walsh: Walsh, state: Tensor) -> Tensor:
    """Transform complex `(*, 2^wires)` states."""
    if walsh.whole is not None and (
        torch.compiler.is_compiling() or state.numel() * state.shape[-1] <= WHOLE_MATRIX_PRODUCTS
    ):
        return state @ walsh.whole
    below = walsh.lowest.shape[0]
    parts = torch.view_as_real(state).reshape(-1, below) @ walsh.lowest
    for factor in walsh.higher:
        parts = parts.view(-1, factor.shape[0], below)
        parts = torch.bmm(factor.expand(parts.shape[0], -1, -1), parts)
        below *= factor.shape[0]
    return torch.view_as_complex(parts.view(*state.shape, 2))
