"""A slow, plain simulator of the OpenQASM that reaches the stand-in. It uses nothing of qtorch."""

import re
from collections import Counter

import numpy as np

X, Y, Z = np.array([[0, 1], [1, 0]]), np.array([[0, -1j], [1j, 0]]), np.diag([1, -1])
GENERATORS = {"rx": X, "ry": Y, "rz": Z}
GENERATORS |= {"xx": np.kron(X, X), "yy": np.kron(Y, Y), "zz": np.kron(Z, Z)}
FIXED = {"x": X, "y": Y, "z": Z, "h": (X + Z) / np.sqrt(2)}
FIXED |= {"s": np.diag([1, 1j]), "t": np.diag([1, 1j**0.5]), "v": (np.eye(2) - 1j * X) / 2**0.5}
FIXED |= {f"{name}i": FIXED[name].conj().T for name in "stv"}
FIXED |= {"cnot": np.eye(4)[[0, 1, 3, 2]], "swap": np.eye(4)[[0, 2, 1, 3]]}


def parse(source):
    """The gates as (name, angle, qubits), and the measured qubits."""
    gates, measured = [], []
    for line in source.splitlines():
        qubits = [int(q) for q in re.findall(r"q\[(\d+)\]", line)]
        if "measure" in line:
            measured += qubits
        elif not line.startswith(("OPENQASM", "bit[", "qubit[")):
            name, angle = re.match(r"(#?\w+)(?:\((.*)\))?", line).groups()
            gates.append((name, angle and float(angle), qubits))
    return gates, measured


def components(gates, qubits):
    groups = [{qubit} for qubit in qubits]
    for _, _, wires in gates:
        touched = [group for group in groups if group.intersection(wires)]
        groups = [group for group in groups if group not in touched] + [set(wires).union(*touched)]
    return [sorted(group) for group in groups]


def probabilities(gates, qubits):
    """The distribution on one connected component, its first qubit most significant."""
    state = np.zeros((2,) * len(qubits), complex)
    state.flat[0] = 1
    for name, angle, wires in gates:
        if wires[0] not in qubits:
            continue
        if angle is None:
            matrix = FIXED[name]
        else:
            matrix = np.cos(angle / 2) * np.eye(2 ** len(wires))
            matrix = matrix - 1j * np.sin(angle / 2) * GENERATORS[name]
        axes, front = [qubits.index(wire) for wire in wires], range(len(wires))
        moved = np.moveaxis(state, axes, front)
        moved = (matrix @ moved.reshape(len(matrix), -1)).reshape(moved.shape)
        state = np.moveaxis(moved, front, axes)
    return np.abs(state.ravel()) ** 2


def sample(gates, measured, shots, rng):
    """The frequency of each bit string, which is all that IonQ reports."""
    columns = {}
    for qubits in components(gates, measured):
        chances = probabilities(gates, qubits)
        drawn = rng.choice(len(chances), shots, p=chances / chances.sum())
        columns |= {q: drawn >> k & 1 for k, q in enumerate(reversed(qubits))}
    rows = np.stack([columns[q] for q in measured], axis=1).astype(np.uint8) + ord("0")
    counts = Counter(row.tobytes().decode() for row in rows)
    return {bits: count / shots for bits, count in sorted(counts.items())}
