"""PennyLane's operations as controlled rotations, X and CNOT. The angles are still tensors here."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import TypeAlias, cast

import numpy as np
import pennylane as qml
import torch
from torch import Tensor

from qtorch._torch import is_traced, is_transformed
from qtorch.ir.gates import BARRIER, RX, RY, RZ, Channel, Gate, GateName, Wires, inverse, pauli_x
from qtorch.ir.traced_circuit import Unsupported
from qtorch.maths.float64 import in_float64
from qtorch.tracing.pennylane.channels import channel_gates
from qtorch.tracing.pennylane.special_unitary import MAX_SPECIAL_WIRES, special_unitary
from qtorch.tracing.pennylane.unitaries import euler_angles, givens, shannon
from qtorch.tracing.pennylane.whole_rotations import WHOLE_ROTATIONS, whole_rotation
from qtorch.tracing.tracer import Tracer

Operator: TypeAlias = qml.operation.Operator
#: A Python number, or a tensor with one entry for each row or one for all.
Angle: TypeAlias = float | Tensor
Gates: TypeAlias = Iterator[Gate[Angle] | Channel[Angle]]

#: A dense matrix on n wires takes up to 4^n / 2 gates.
MAX_MATRIX_WIRES = 6
#: On more wires no device could run either decomposition, and the simulator is quicker with Givens.
_MAX_SHANNON_WIRES = 4
WITHOUT_EFFECT = (qml.Barrier, qml.Identity, qml.Snapshot, qml.WireCut)
_ROTATIONS = {qml.RX: (RX,), qml.RY: (RY,), qml.RZ: (RZ,), qml.Rot: (RZ, RY, RZ)}
# PennyLane's decompositions of these lose digits, or derivatives, at some matrices.
_MATRICES = (qml.QubitUnitary, qml.SpecialUnitary, qml.BlockEncode)
# These have no decomposition, or one that cannot be traced. Their generators are small matrices.
_GENERATED = (qml.DoubleExcitationPlus, qml.DoubleExcitationMinus, qml.FermionicSWAP, qml.PCPhase)


def fixed(value: object, what: str) -> np.ndarray:
    """A constant as a NumPy array. A trainable value, named by `what`, is `Unsupported`."""
    if not isinstance(value, Tensor):
        return np.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if is_traced(value):
        raise Unsupported(f"{what} is trainable")
    return value.numpy(force=True)


class Decomposer:
    """Turns PennyLane's operations into gates, and numbers the wires as it meets them.

    Args:
        dtype: The precision to which a given matrix must be unitary.
        is_simulated: Whether the gates are for the simulator, which alone runs noise channels, and
            alone can afford the gates of a trainable matrix.
        tracer: The tracer that followed the call, if any.

    Attributes:
        is_random: Whether a template draws its gates anew each time.
        needs_trace: Whether it has met a trainable `SpecialUnitary`. PennyLane runs one sooner than
            torch works out its angles, so its gates are left out unless a trace can follow.
    """

    def __init__(self, dtype: torch.dtype, is_simulated: bool, tracer: Tracer | None) -> None:
        self._is_simulated, self._tracer = is_simulated, tracer if is_simulated else None
        self.tolerance = 1e-10 if dtype == torch.float64 else 2e-6
        self.is_random = self.needs_trace = False
        self._numbers: dict[Hashable, int] = {}

    @property
    def num_wires(self) -> int:
        """How many wires have a number so far."""
        return len(self._numbers)

    def wires(self, labels: Iterable[Hashable]) -> tuple[int, ...]:
        """The numbers of these wires."""
        return tuple(self._numbers.setdefault(label, len(self._numbers)) for label in labels)

    def is_variable(self, value: object) -> bool:
        """Whether a parameter needs a gradient, or is worth a form that holds for other values."""
        if not isinstance(value, Tensor):
            return False
        return is_traced(value) or (self._tracer is not None and self._tracer.varies(value))

    def gates(self, operations: Iterable[Operator], controls: Wires = ()) -> Gates:
        """The operations, where all `controls` are 1."""
        for operation in operations:
            yield from self._gate(operation, controls)

    def unitary(self, matrix: np.ndarray, wires: tuple[int, ...], controls: Wires = ()) -> Gates:
        """A fixed matrix, whose first wire is the highest bit."""
        identity = np.eye(2 ** len(wires))
        if matrix.shape != identity.shape or not np.allclose(
            matrix @ matrix.conj().T, identity, 0, self.tolerance
        ):
            raise Unsupported(
                "one of its matrices is a batch, or is not unitary to the call's precision"
            )
        phases, rotations = givens(matrix)
        if 1 < len(wires) <= _MAX_SHANNON_WIRES and len(rotations) >= len(matrix) // 2:
            phase, gates = shannon(matrix, wires)
            yield from _phase(phase, controls)
            yield from (gate._replace(wires=controls + gate.wires) for gate in gates)
            return
        yield from _diagonal(phases.tolist(), wires, controls)
        for zero, one, rotation in rotations:
            yield from _between(zero, one, euler_angles(rotation), wires, controls)

    def matrix(self, operator: Operator) -> np.ndarray:
        """The matrix of an operator that has no trainable part, on its own wires."""
        if len(operator.wires) > MAX_MATRIX_WIRES:
            raise Unsupported(f"{operator.name} is a matrix on over {MAX_MATRIX_WIRES} wires")
        return fixed(qml.matrix(operator, operator.wires), f"the matrix of {operator.name}")

    def _gate(self, op: Operator, controls: Wires) -> Gates:
        kind, wires = type(op), self.wires(op.wires)
        if kind in _ROTATIONS:
            for name, angle in zip(_ROTATIONS[kind], op.data, strict=True):
                yield Gate(name, controls + wires, angle)
        elif kind is qml.X and len(controls) < 2:
            yield pauli_x(wires[0], controls)
        elif kind is qml.X:
            yield Gate(RX, controls + wires, math.pi)
            yield from _phase(math.pi / 2, controls)
        elif kind is qml.Hadamard:
            yield from _phase(math.pi, (*controls, *wires))
            yield Gate(RY, controls + wires, math.pi / 2)
        elif kind is qml.PhaseShift:
            yield from _phase(op.data[0], (*controls, *wires))
        elif kind is qml.U3:
            theta, phi, delta = op.data
            for name, angle in [(RZ, delta), (RY, theta), (RZ, phi)]:
                yield Gate(name, controls + wires, angle)
            yield from _phase((phi + delta) / 2, controls) if controls else ()
        elif kind is qml.GlobalPhase:
            yield from _phase(-op.data[0], controls) if controls else ()
        elif isinstance(op, qml.BasisState) and not controls and isinstance(op.data[0], Tensor):
            angles = math.pi * in_float64(op.data[0])
            yield from (Gate(RX, (wire,), angles[k]) for k, wire in enumerate(wires))
        elif isinstance(op, qml.ops.Controlled):
            control_wires = self.wires(op.control_wires)
            zeros = [
                wire
                for wire, value in zip(control_wires, op.control_values, strict=True)
                if not value
            ]
            yield from _with_zero_controls(zeros, self._gate(op.base, controls + control_wires))
        elif isinstance(op, qml.ops.Adjoint):
            yield from _inverse(self._gate(op.base, controls))
        elif isinstance(op, qml.ops.Exp):
            time = op.param if isinstance(op, qml.ops.Evolution) else 1j * op.coeff
            yield from self._exponential(op.base, time, controls)
        elif kind in _GENERATED and len(wires) <= 4:
            yield from self._exponential(op.generator(), -op.data[0], controls)
        elif kind in WHOLE_ROTATIONS and self._is_simulated:
            yield from whole_rotation(op, wires, controls) or self._other(op, controls)
        elif kind is qml.SpecialUnitary and self._takes_parameters(op):
            yield from self._special_unitary(op.data[0], wires, controls)
        elif isinstance(op, qml.operation.Channel):
            if controls or not self._is_simulated:
                raise Unsupported(f"{op.name} is a noise channel")
            yield from channel_gates(op, wires)
        elif kind is qml.Barrier and not (self._is_simulated or op.only_visual):
            yield from (Gate(BARRIER, (wire,)) for wire in wires or range(self.num_wires))
        elif not isinstance(op, WITHOUT_EFFECT):
            yield from self._other(op, controls)

    def _takes_parameters(self, op: Operator) -> bool:
        """Whether a `SpecialUnitary` is more than one fixed matrix, and can be run as such."""
        [values] = op.data
        is_real = isinstance(values, Tensor) and values.is_floating_point()
        fits = is_real and self._is_simulated and len(op.wires) <= MAX_SPECIAL_WIRES
        return fits and (values.dim() > 1 or self.is_variable(values))

    def _special_unitary(self, parameters: Tensor, wires: Wires, controls: Wires) -> Gates:
        # Under `torch.func`, PennyLane cannot run it at all.
        self.needs_trace = not is_transformed()
        if self.needs_trace and (self._tracer is None or self._tracer.failure):
            return
        for phases, rotations in special_unitary(parameters):
            yield from _diagonal(phases, wires, controls)
            for zero, one, y, z in rotations:
                yield from _between(zero, one, [(RY, y), (RZ, z)], wires, controls)

    def _other(self, op: Operator, controls: Wires) -> Gates:
        self.is_random |= op.hyperparameters.get("seed", 0) is None
        # A root's decomposition may take another branch than its matrix, which devices use.
        is_root = isinstance(op, qml.ops.Pow) and op.z % 1
        if op.has_decomposition and not is_root and not isinstance(op, _MATRICES):
            yield from self.gates(op.decomposition(), controls)
        elif op.has_matrix or op.has_sparse_matrix:
            yield from self.unitary(self.matrix(op), self.wires(op.wires), controls)
        else:
            raise Unsupported(f"{op.name} has neither a decomposition nor a matrix")

    def _exponential(self, generator: Operator, time: Angle, controls: Wires) -> Gates:
        """exp(-i time H), exactly: word by word if they commute, or else in H's eigenbasis."""
        words = generator.pauli_rep
        if words is not None and all(a.commutes_with(b) for a, b in combinations(words, 2)):
            for word, factor in words.items():
                angle = _real(2 * time * factor)
                if word:
                    rotation = qml.PauliRot(angle, "".join(word.values()), list(word))
                    yield from self._gate(rotation, controls)
                else:
                    yield from _phase(-angle / 2, controls)
            return
        wires = self.wires(generator.wires)
        values, vectors = self.eigenbasis(generator)
        yield from self.unitary(vectors.conj().T, wires, controls)
        yield from _diagonal([_real(time * -value) for value in values.tolist()], wires, controls)
        yield from self.unitary(vectors, wires, controls)

    def eigenbasis(self, operator: Operator) -> tuple[np.ndarray, np.ndarray]:
        """A Hermitian operator's eigenvalues, and its eigenvectors as columns."""
        matrix = self.matrix(operator).astype(complex)
        if not np.allclose(matrix, matrix.conj().T, self.tolerance, self.tolerance):
            raise Unsupported(f"{operator.name} is not Hermitian")
        if np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()):
            return matrix.diagonal().real, np.eye(len(matrix))
        return np.linalg.eigh(matrix)


def _inverse(gates: Iterable[Gate[Angle] | Channel[Angle]]) -> list[Gate[Angle]]:
    listed = list(gates)
    if any(isinstance(gate, Channel) for gate in listed):
        raise Unsupported("it takes the adjoint of a noise channel")
    return inverse(cast(list[Gate[Angle]], listed))


def _phase(angle: Angle, wires: Wires) -> Gates:
    """A factor exp(i angle) where all these wires are 1."""
    for last in reversed(range(len(wires))):
        yield Gate(RZ, wires[: last + 1], angle)
        angle = angle / 2 if last else angle


def _diagonal(phases: Sequence[Angle], wires: tuple[int, ...], controls: Wires) -> Gates:
    for state, angle in enumerate(phases):
        if not isinstance(angle, float) or angle:
            yield from _with_zero_controls(
                _zero_wires(state, wires), _phase(angle, controls + wires)
            )


def _between(
    zero: int, one: int, rotations: Iterable[tuple[GateName, Angle]], wires: Wires, controls: Wires
) -> Gates:
    """Rotations of two basis states that differ in one bit."""
    target = wires[-(zero ^ one).bit_length()]
    others = (*controls, *(wire for wire in wires if wire != target))
    gates = (Gate(name, (*others, target), angle) for name, angle in rotations)
    return _with_zero_controls(_zero_wires(one, wires), gates)


def _zero_wires(state: int, wires: tuple[int, ...]) -> list[int]:
    return [wire for bit, wire in enumerate(reversed(wires)) if not state >> bit & 1]


def _with_zero_controls(
    zero_wires: list[int], gates: Iterable[Gate[Angle] | Channel[Angle]]
) -> Gates:
    """The gates between X gates, which makes those wires control on 0."""
    x_gates = [pauli_x(wire) for wire in zero_wires]
    yield from x_gates
    yield from gates
    yield from x_gates


def _real(angle: complex | Tensor) -> Angle:
    if not (angle.is_complex() if isinstance(angle, Tensor) else np.iscomplexobj(angle)):
        return cast(Angle, angle)
    if qml.math.any(angle.imag):
        raise Unsupported("one of its exponentials is not unitary")
    return angle.real
