"""Circuits that repeat gates for the sake of their noise, which no compiler may shorten."""

from collections.abc import Sequence
from itertools import pairwise

import pennylane as qml

from qtorch.tracing.pennylane.decomposition import Operator


def is_folded(operations: Sequence[Operator]) -> bool:
    """Whether they turn back and then forward again, as `U, adjoint(U), U` does.

    One turn alone is no fold: the circuit of a kernel has one, and gains from losing those gates.
    """
    pairs = list(pairwise(operations))
    turns_back = any(_undoes(later, earlier) for earlier, later in pairs)
    return turns_back and any(_undoes(earlier, later) for earlier, later in pairs)


def _undoes(adjoint: Operator, op: Operator) -> bool:
    """Parameters are compared by identity, since reading their values would end a trace."""
    if not isinstance(adjoint, qml.ops.Adjoint):
        return False
    base = adjoint.base
    is_alike = (base.name, base.wires) == (op.name, op.wires)
    return is_alike and list(map(id, base.data)) == list(map(id, op.data))


def kept_apart(operations: Sequence[Operator]) -> list[Operator]:
    """The operations between barriers. The outer ones give each repeat of a gate the same noise."""
    separated: list[Operator] = []
    for op in operations:
        if separated or not isinstance(op, qml.operation.StatePrepBase):
            separated.append(qml.Barrier(op.wires))
        separated += [op, qml.Barrier(op.wires)]
    return separated
