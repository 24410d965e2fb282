"""Circuits of Fig. 2 in Sim, Johnson and Aspuru-Guzik, https://arxiv.org/abs/1905.10876.

The paper plots its values. The numbers here are those that the qml-essentials project
(https://github.com/cirKITers/qml-essentials) lists in its tests as taken from the paper.
"""

import pennylane as qml

from tests.analysis.states.reference import layer_of

#: For one layer on four qubits: the expressibility and the entangling capability.
PUBLISHED = {
    1: (0.2999, 0.0),
    2: (0.2860, 0.8104),
    3: (0.2396, 0.3412),
    4: (0.1343, 0.4721),
    5: (0.0602, 0.4090),
    6: (0.0043, 0.7781),
    9: (0.6773, 1.0),
    10: (0.2286, 0.5362),
    13: (0.0516, 0.6077),
    14: (0.0144, 0.6604),
    15: (0.1892, 0.8184),
    16: (0.2602, 0.3439),
    17: (0.1359, 0.4533),
    18: (0.2340, 0.4385),
    19: (0.0809, 0.5916),
}

#: The mean of 1 - |r|² over the qubits' Bloch vectors r. After RX and RZ, their parts' mean squares
#: are 1/4, 1/4 and 1/2. CNOT and CZ turn a part into a product of those, and each CRZ on a qubit
#: leaves 3/4 of its first two. Only circuits 1 and 9 agree with the list above.
EXACT_ENTANGLEMENT = {1: 0, 2: 159 / 256, 3: 11 / 64, 9: 1, 10: 3 / 8, 16: 11 / 64, 18: 7 / 32}

_CHAIN = [(3, 2), (2, 1), (1, 0)]
_BRICKS = [(1, 0), (3, 2), (2, 1)]
_RING = [(3, 0), (2, 3), (1, 2), (0, 1)]
_RING_BACK = [(3, 2), (0, 3), (1, 0), (2, 1)]
_ALL = [(a, b) for a in (3, 2, 1, 0) for b in (3, 2, 1, 0) if a != b]


def _on(gate, places=range(4)):
    return [(gate, wires) for wires in places]


_XZ, _Y = _on(qml.RX) + _on(qml.RZ), _on(qml.RY)
GATES = {
    1: _XZ,
    2: _XZ + _on(qml.CNOT, _CHAIN),
    3: _XZ + _on(qml.CRZ, _CHAIN),
    4: _XZ + _on(qml.CRX, _CHAIN),
    5: _XZ + _on(qml.CRZ, _ALL) + _XZ,
    6: _XZ + _on(qml.CRX, _ALL) + _XZ,
    9: _on(qml.Hadamard) + _on(qml.CZ, _CHAIN) + _on(qml.RX),
    10: _Y + _on(qml.CZ, [*_CHAIN, (0, 3)]) + _Y,
    13: _Y + _on(qml.CRZ, _RING) + _Y + _on(qml.CRZ, _RING_BACK),
    14: _Y + _on(qml.CRX, _RING) + _Y + _on(qml.CRX, _RING_BACK),
    15: _Y + _on(qml.CNOT, _RING) + _Y + _on(qml.CNOT, _RING_BACK),
    16: _XZ + _on(qml.CRZ, _BRICKS),
    17: _XZ + _on(qml.CRX, _BRICKS),
    18: _XZ + _on(qml.CRZ, _RING),
    19: _XZ + _on(qml.CRX, _RING),
}


def sim_layer(number):
    def circuit(inputs, weights):
        angles = iter(weights)
        for gate, wires in GATES[number]:
            gate(*[next(angles) for _ in range(gate.num_params)], wires=wires)
        return qml.expval(qml.Z(0))

    return layer_of(circuit, {"weights": sum(gate.num_params for gate, _ in GATES[number])}, 4)
