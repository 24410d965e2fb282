"""From the probabilities of a basis's outcomes to the columns of a result, in plain torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qtorch.ir.gates import Wires
from qtorch.ir.traced_circuit import Basis, Readout, TracedCircuit
from qtorch.maths.float64 import CPU
from qtorch.maths.mixing import hadamard
from qtorch.maths.precision import exact_matmul

_MAX_FLOAT32_WIRES = 8
#: A matrix of up to so many columns and entries reads a basis sooner than its readers would.
_MAX_MATRIX_COLUMNS, _MAX_MATRIX_SIZE = 64, 2**20


class Reader(NamedTuple):
    """One `Readout` as tensors. `outcome` maps each outcome of the basis to one of the readout.

    It is None if the readout has all of the basis's wires, whose order `bits` then follow.
    """

    outcome: Tensor | None
    outcomes: int
    parities: bool
    columns: Tensor
    bits: Tensor
    factors: Tensor


def readers(
    measured: Wires, readouts: Sequence[Readout], dtype: torch.dtype, device: torch.device
) -> tuple[Reader, ...]:
    """The tables of a basis that measures these wires."""
    # `index_add` sums in order, so in float32 its error grows with the number of outcomes.
    if len(measured) > _MAX_FLOAT32_WIRES:
        dtype = torch.float64
    states, found = np.arange(2 ** len(measured)), []
    for wires, parities, terms in readouts:
        outcome = np.zeros_like(states)
        for wire in wires:
            outcome = 2 * outcome + (states >> measured[::-1].index(wire) & 1)
        columns, bits, factors = (torch.tensor(np.array(part)) for part in zip(*terms, strict=True))
        # `hadamard` takes a mean where a sum is wanted.
        factors = (factors * (2 ** len(wires) if parities else 1)).to(device, dtype)
        by_state: Tensor | None = torch.tensor(outcome, device=device)
        if len(wires) == len(measured):
            by_state, bits = None, torch.tensor(outcome.argsort())[bits]
        columns, bits = columns.to(device), bits.to(device)
        found.append(Reader(by_state, 2 ** len(wires), parities, columns, bits, factors))
    return tuple(found)


def quickest_readers(
    basis: Basis, columns: int, dtype: torch.dtype, device: torch.device
) -> tuple[Reader, ...] | Tensor:
    """A basis's readers or, if that is small, the matrix of what each outcome adds to a column."""
    wires, outcomes = basis.wires, 2 ** len(basis.wires)
    if columns > _MAX_MATRIX_COLUMNS or columns * outcomes > _MAX_MATRIX_SIZE:
        return readers(wires, basis.readouts, dtype, device)
    # Reading is linear, so its gradient in the probabilities is the matrix.
    found = readers(wires, basis.readouts, torch.float64, CPU)
    zeros = torch.zeros(columns, outcomes, dtype=torch.float64, device=CPU, requires_grad=True)
    [matrix] = torch.autograd.grad(read([found], [zeros], columns).trace(), zeros)
    return matrix.T.to(device, dtype if len(wires) <= _MAX_FLOAT32_WIRES else torch.float64)


def read(
    bases: Sequence[Sequence[Reader] | Tensor], distributions: Sequence[Tensor], columns: int
) -> Tensor:
    """`(*, columns)`, from each basis's `(*, outcomes)` and its readers or its matrix."""
    leading = distributions[0].shape[:-1]
    result = distributions[0].new_zeros(*leading, columns)
    for basis, distribution in zip(bases, distributions, strict=True):
        if isinstance(basis, Tensor):
            result = result + exact_matmul(distribution.to(basis.dtype), basis).to(result.dtype)
            continue
        for reader in basis:
            values = distribution.to(reader.factors.dtype)
            if reader.outcome is not None:
                sums = values.new_zeros(*leading, reader.outcomes)
                values = sums.index_add(-1, reader.outcome, values)
            values = hadamard(values) if reader.parities else values
            terms = values.index_select(-1, reader.bits) * reader.factors
            result = result.index_add(-1, reader.columns, terms.to(result.dtype))
    return result


def outputs_from_columns(circuit: TracedCircuit, columns: Tensor) -> Tensor:
    """A circuit's outputs, from the columns that its readouts fill."""
    if not circuit.variances:
        return columns
    return subtract_squared_means(columns, torch.tensor(circuit.variances, device=columns.device))


def subtract_squared_means(columns: Tensor, variances: Tensor) -> Tensor:
    """A circuit's outputs, from its columns and the positions of the outputs that are variances."""
    outputs, means = columns.tensor_split([columns.shape[-1] - len(variances)], -1)
    return outputs.index_add(-1, variances, means.square(), alpha=-1)
