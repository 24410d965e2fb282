"""PennyLane's own decompositions, followed down to RX, RY, RZ and CNOT."""

from collections.abc import Iterable, Iterator

import pennylane as qml

from qtorch.tracing.pennylane.decomposition import WITHOUT_EFFECT, Operator

_ELEMENTARY = ("RX", "RY", "RZ", "CNOT", "Barrier")
# A state preparation's decomposition is only right on |0>, whatever precedes it, and that of an
# exponential fails on a torch tensor.
_KEPT_WHOLE = (qml.operation.StatePrepBase, qml.ops.Exp)


def elementary_gates(operations: Iterable[Operator]) -> Iterator[Operator]:
    """The same unitary up to its global phase. An operation that does not reduce stays whole."""
    for operation in operations:
        parts = _reduced(operation)
        yield from [operation] if parts is None else parts


def _reduced(operation: Operator) -> list[Operator] | None:
    if operation.name in _ELEMENTARY:
        return [operation]
    if isinstance(operation, (*WITHOUT_EFFECT, qml.GlobalPhase)):
        return []
    if isinstance(operation, _KEPT_WHOLE) or not operation.has_decomposition:
        return None
    with qml.QueuingManager.stop_recording():
        parts = operation.decomposition()
    gates = []
    for part in parts:
        if (reduced := _reduced(part)) is None:
            return None
        gates += reduced
    return gates
