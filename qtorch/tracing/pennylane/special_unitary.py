"""A trainable `qml.SpecialUnitary` as rotations whose angles are smooth in its parameters.

No one formula for the angles is smooth at every matrix, and Euler's fail at the identity, where
training often starts. So U is written as (U0 W†)(W U0† U), where U0 is U without its gradient and W
is a fixed matrix at which the angles are smooth. The first factor needs no derivatives, and the
second always has the value W.
"""

from collections.abc import Iterator

import torch
from scipy import linalg
from torch import Tensor

from qtorch.maths.constants import constant
from qtorch.maths.float64 import in_float64
from qtorch.maths.paulis import pauli_words
from qtorch.tracing.derived import derivation
from qtorch.tracing.pennylane.unitaries import givens_pairs

#: The angles of a matrix on n wires take about 8^n operations, and so does applying its gates.
MAX_SPECIAL_WIRES = 3

#: Two basis states that differ in one bit, and the angles of an RY and then an RZ between them.
Rotation = tuple[int, int, Tensor, Tensor]


def special_unitary(parameters: Tensor) -> Iterator[tuple[list[Tensor], list[Rotation]]]:
    """For each factor in order of time, the phase of each basis state and the rotations after."""
    smooth, fixed = _factors(parameters).unbind(-4)
    yield _givens(smooth)
    yield _givens(fixed.detach())


@derivation
def _factors(parameters: Tensor) -> Tensor:
    """`(*, 2, size, size, 2)`: the real and imaginary parts of W U0† U and of U0 W†."""
    parameters = in_float64(parameters)
    generators, smooth_point = _tables(parameters.shape[-1], parameters.device)
    exponent = parameters.to(generators.dtype) @ generators
    unitary = torch.linalg.matrix_exp(exponent.unflatten(-1, smooth_point.shape))
    fixed = unitary.detach() @ smooth_point.mH
    return torch.view_as_real(torch.stack([fixed.mH @ unitary, fixed], -3))


@constant
def _tables(count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """i times each Pauli word but the identity, and W. Any W does that is far from sparse."""
    size = round((count + 1) ** 0.5)
    generators = 1j * pauli_words(size)[1:].reshape(count, -1)
    smooth_point = linalg.dft(size, "sqrtn")
    return torch.tensor(generators, device=device), torch.tensor(smooth_point, device=device)


def _givens(parts: Tensor) -> tuple[list[Tensor], list[Rotation]]:
    """Like `givens`, but with the same gates for every matrix, and in torch."""
    rows, undone = list(torch.complex(*parts.unbind(-1)).unbind(-2)), []
    for column, upper, lower in givens_pairs(len(rows)):
        (size_a, phase_a), (size_b, phase_b) = (_polar(rows[k], column) for k in (upper, lower))
        half_y, half_z = torch.atan2(size_b, size_a), (phase_b - phase_a) / 2
        turn = torch.complex(half_z.cos(), half_z.sin())[..., None]
        a, b = rows[upper] * turn, rows[lower] * turn.conj()
        cos, sin = half_y.cos()[..., None], half_y.sin()[..., None]
        rows[upper], rows[lower] = cos * a + sin * b, cos * b - sin * a
        scale = 2 if upper < lower else -2
        undone.append((min(upper, lower), max(upper, lower), scale * half_y, scale * half_z))
    return [_polar(row, k)[1] for k, row in enumerate(rows)], undone[::-1]


def _polar(row: Tensor, column: int) -> tuple[Tensor, Tensor]:
    entry = row[..., column]
    x, y = entry.real, entry.imag
    return (x * x + y * y).sqrt(), torch.atan2(y, x)
