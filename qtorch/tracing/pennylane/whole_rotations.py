"""PennyLane's excitations and Pauli rotations, each as a single rotation for the simulator.

A device pays for every CNOT and control, so hardware keeps PennyLane's own decompositions.
"""

import pennylane as qml

from qtorch.ir.frames import exchange, pauli_rotation
from qtorch.ir.gates import RX, RY, Gate, Wires

WHOLE_ROTATIONS = (
    *(qml.PauliRot, qml.IsingYY, qml.IsingXY, qml.SingleExcitation, qml.DoubleExcitation),
    *(qml.FermionicSingleExcitation, qml.FermionicDoubleExcitation),
)


def whole_rotation(op: qml.operation.Operator, wires: Wires, controls: Wires) -> list[Gate] | None:
    """The gates of one of `WHOLE_ROTATIONS` on these wires, or None for a mere phase."""
    [angle] = op.data
    match op:
        case qml.PauliRot():
            letters = zip(wires, op.hyperparameters["pauli_word"], strict=True)
            word = {wire: letter for wire, letter in letters if letter != "I"}
            return pauli_rotation(word, angle, controls) if word else None
        case qml.IsingYY():
            return pauli_rotation(dict.fromkeys(wires, "Y"), angle, controls)
        case qml.IsingXY():
            return exchange(RX, -angle, _half_filled(wires), (), controls)
        case qml.FermionicSingleExcitation():
            first, *between, last = wires
            return exchange(RY, -angle, _half_filled((first, last)), between, controls)
        case qml.FermionicDoubleExcitation():
            size = len(op.hyperparameters["wires1"])
            ends = wires[0], wires[size - 1], wires[size], wires[-1]
            between = [wire for wire in wires if wire not in ends]
            return exchange(RY, angle, _half_filled(ends), between, controls)
    return exchange(RY, angle, _half_filled(wires), (), controls)


def _half_filled(wires: Wires) -> dict[int, int]:
    """|01> or |0011>."""
    return {wire: 2 * place // len(wires) for place, wire in enumerate(wires)}
