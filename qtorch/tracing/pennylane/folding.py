"""Circuits that repeat gates for the sake of their noise, which no compiler may shorten."""

from collections.abc import Sequence

import pennylane as qml

from qtorch.tracing.pennylane.decomposition import Operator


def is_folded(operations: Sequence[Operator]) -> bool:
    """Whether they hold both an operation and the adjoint of that very object, as a fold does."""
    given = set(map(id, operations))
    return any(isinstance(op, qml.ops.Adjoint) and id(op.base) in given for op in operations)


def kept_apart(operations: Sequence[Operator]) -> list[Operator]:
    """The operations between barriers. The outer ones give each repeat of a gate the same noise."""
    separated: list[Operator] = []
    for op in operations:
        if separated or not isinstance(op, qml.operation.StatePrepBase):
            separated.append(qml.Barrier(op.wires))
        separated += [op, qml.Barrier(op.wires)]
    return separated
