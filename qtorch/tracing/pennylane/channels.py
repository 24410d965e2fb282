"""PennyLane's noise channels as Pauli transfer matrices. The strengths are still tensors here.

Unlike Kraus matrices, which hold square roots of the strengths, a transfer matrix has derivatives
at a strength of zero.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np
import pennylane as qml
from torch import Tensor

from qtorch.ir.gates import CNOT, Channel, Gate, Wires, inverse, to_z_basis
from qtorch.ir.traced_circuit import Unsupported
from qtorch.maths.float64 import in_float64
from qtorch.maths.paulis import transfer_entries, transfer_matrix

Strength: TypeAlias = float | Tensor

#: The transfer matrix of Kraus matrices on n wires has 16^n entries.
MAX_KRAUS_WIRES = 4

#: What a channel makes of the Bloch vector: a factor for X, Y and Z, and then a shift along Z.
BlochMap = tuple[Strength, ...]


def _thermal(excited: Strength, t1: Strength, t2: Strength, time: Strength) -> BlochMap:
    kept, coherent = qml.math.exp(-time / t1), qml.math.exp(-time / t2)
    return coherent, coherent, kept, (1 - kept) * (1 - 2 * excited)


def _damping(gamma: Strength, excited: Strength = 0) -> BlochMap:
    coherent = (1 - gamma) ** 0.5
    return coherent, coherent, 1 - gamma, gamma * (1 - 2 * excited)


def _contraction(factor: Strength, shift: Strength = 0) -> BlochMap:
    return factor, factor, factor, shift


def _dephasing(factor: Strength) -> BlochMap:
    return factor, factor, 1, 0


def _bit_flip(p: Strength) -> BlochMap:
    factor = 1 - 2 * p
    return 1, factor, factor, 0


_BLOCH: dict[type, Callable[..., BlochMap]] = {
    qml.DepolarizingChannel: lambda p: _contraction(1 - p * (4 / 3)),
    qml.BitFlip: _bit_flip,
    qml.PhaseFlip: lambda p: _dephasing(1 - 2 * p),
    qml.PhaseDamping: lambda gamma: _dephasing((1 - gamma) ** 0.5),
    qml.AmplitudeDamping: _damping,
    qml.GeneralizedAmplitudeDamping: _damping,
    qml.ResetError: lambda zero, one: _contraction(1 - zero - one, zero - one),
    qml.ThermalRelaxationError: _thermal,
}


def channel_gates(op: qml.operation.Channel, wires: Wires) -> Iterator[Gate | Channel]:
    """A channel on these wires, as transfer matrices and fixed gates."""
    if type(op) is qml.PauliError:
        yield from _pauli_error(op, wires)
    elif type(op) in _BLOCH:
        yield _one_wire(op, type(op), wires[0])
    elif len(wires) > MAX_KRAUS_WIRES:
        raise Unsupported(f"{op.name} has Kraus matrices on over {MAX_KRAUS_WIRES} wires")
    else:
        yield _from_kraus_matrices(op, wires)


def _from_kraus_matrices(op: qml.operation.Channel, wires: Wires) -> Channel:
    kraus = op.kraus_matrices()
    if not any(isinstance(each, Tensor) for each in kraus):
        return Channel(wires, transfer_entries(kraus))
    places = itertools.product(range(4 ** len(wires)), repeat=2)
    entries = zip(places, transfer_matrix(kraus).flatten(), strict=True)
    return Channel(wires, tuple((row, column, value) for (row, column), value in entries))


def _one_wire(op: qml.operation.Channel, kind: type, wire: int) -> Channel:
    # In NumPy, a strength out of range gives NaN or infinity, not an error. The margins catch it.
    given = [in_float64(each) if isinstance(each, Tensor) else np.float64(each) for each in op.data]
    with np.errstate(all="ignore"):
        x, y, z, shift = _BLOCH[kind](*given)
    if kind is qml.ThermalRelaxationError:
        excited, t1, t2, time = given
        margins = [excited, 1 - excited, t2, 2 * t1 - t2, time]
        rule = "0 <= pe <= 1, 0 < t2 <= 2 t1 and tg >= 0"
    elif kind is qml.ResetError:
        margins, rule = [*given, 1 - (given[0] + given[1])], "p0 >= 0, p1 >= 0 and p0 + p1 <= 1"
    else:
        margins, rule = [*given, *(1 - each for each in given)], "strengths from 0 to 1"
    entries = (0, 0, 1), (1, 1, x), (2, 2, y), (3, 3, z), (3, 0, shift)
    return Channel((wire,), entries, tuple(margins), f"{op.name} needs {rule}")


def _pauli_error(op: qml.operation.Channel, wires: Wires) -> Iterator[Gate | Channel]:
    """A phase flip of one wire, between Clifford gates that turn the word into that wire's Z."""
    pairs = zip(wires, op.hyperparameters["operators"], strict=True)
    letters = {wire: letter for wire, letter in pairs if letter != "I"}
    if not letters:
        return
    *others, last = letters
    changes = [to_z_basis(letter, wire) for wire, letter in letters.items() if letter != "Z"]
    ladder: list[Gate] = [Gate(CNOT, (wire, last)) for wire in others]
    yield from changes + ladder
    yield _one_wire(op, qml.PhaseFlip, last)
    yield from ladder + inverse(changes)
