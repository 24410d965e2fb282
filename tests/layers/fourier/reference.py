"""Paper 1's circuits multiplied out in NumPy, with neither PennyLane nor the engine."""

from functools import reduce

import numpy as np

SCALES = {
    "linear": [[1], [1, 1], [1, 1, 1], [1, 1, 1, 1]],
    "exponential": [[1], [1, 3], [1, 2, 5], [1, 2, 4, 9]],
    "ternary": [[1], [1, 3], [1, 3, 9], [1, 3, 9, 27]],
}
RULERS = [
    [0, 1],
    [0, 1, 4, 6],
    [0, 1, 4, 9, 15, 22, 32, 34],
    [0, 1, 4, 11, 26, 32, 56, 68, 76, 115, 117, 134, 150, 163, 168, 177],
]


def rz(angle):
    return np.diag(np.exp([-0.5j * angle, 0.5j * angle]))


def ry(angle):
    cos, sin = np.cos(angle / 2), np.sin(angle / 2)
    return np.array([[cos, -sin], [sin, cos]])


def kron(matrices):
    return reduce(np.kron, matrices)


def cnot(control, target, wires):
    states = np.arange(2**wires)
    flipped = states ^ (states >> (wires - 1 - control) & 1) << (wires - 1 - target)
    return np.eye(2**wires)[flipped]


def strongly_entangling(weights):
    wires = weights.shape[1]
    unitary = np.eye(2**wires)
    for depth, layer in enumerate(weights):
        unitary = kron(rz(c) @ ry(b) @ rz(a) for a, b, c in layer) @ unitary
        for wire in range(wires if wires > 1 else 0):
            unitary = cnot(wire, (wire + 1 + depth % (wires - 1)) % wires, wires) @ unitary
    return unitary


def outputs(weights, row, encoding, repeats, layout, count):
    """Z on the first `count` wires, for `(blocks, depth, wires, 3)` weights and one row."""
    if encoding == "golomb":
        encodings = [kron(np.diag(np.exp(1j * x * np.array(RULERS[repeats - 1]))) for x in row)]
    elif layout == "parallel":
        encodings = [kron(rz(s * x) for x in row for s in SCALES[encoding][repeats - 1])]
    else:
        encodings = [kron(rz(s * x) for x in row) for s in SCALES[encoding][repeats - 1]]
    state = strongly_entangling(weights[0])[:, 0]
    for matrix, block in zip(encodings, weights[1:], strict=True):
        state = strongly_entangling(block) @ matrix @ state
    probabilities = abs(state) ** 2
    return [probabilities.reshape(2**k, 2, -1).sum((0, 2)) @ [1, -1] for k in range(count)]
