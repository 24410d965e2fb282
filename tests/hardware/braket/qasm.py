"""A slow, plain simulator of the OpenQASM that reaches the stand-in.

It uses nothing of qtorch, and takes the matrix of each gate from Braket's SDK.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from braket.circuits import gates as sdk_gates

GATES = {name.lower(): gate for name, gate in vars(sdk_gates).items()}
DECLARATIONS = ("OPENQASM", "bit[", "qubit[", "#pragma braket verbatim", "box", "}", "barrier")


class Circuit(NamedTuple):
    """Gates as (name, angles, qubits), and the measured qubits in the order of their bits."""

    gates: list
    measured: list
    is_physical: bool
    is_verbatim: bool

    @property
    def qubits(self):
        return {qubit for _, _, qubits in self.gates for qubit in qubits}.union(self.measured)


def parse(source):
    gates, measured = [], []
    for line in source.splitlines():
        qubits = [int(q) for q in re.findall(r"(?:q\[|\$)(\d+)", line)]
        if "= measure" in line:
            measured += qubits
        elif not line.startswith(DECLARATIONS):
            name, angles = re.match(r"(#?\w+)(?:\((.*)\))?", line).groups()
            gates.append((name, tuple(map(float, angles.split(","))) if angles else (), qubits))
    return Circuit(gates, measured, "$" in source, "#pragma braket verbatim" in source)


@lru_cache(4096)
def matrix(name, angles):
    return GATES[name](*angles).to_matrix()


def components(circuit):
    groups = {qubit: {qubit} for qubit in circuit.qubits}
    for _, _, wires in circuit.gates:
        if len(wires) > 1:
            joined = set().union(*(groups[wire] for wire in wires))
            groups |= dict.fromkeys(joined, joined)
    return sorted({tuple(sorted(group)) for group in groups.values()})


def probabilities(gates, qubits):
    """The distribution on one connected component, its first qubit most significant."""
    state = np.zeros((2,) * len(qubits), complex)
    state.flat[0] = 1
    for name, angles, wires in gates:
        if wires[0] in qubits:
            order = [qubits.index(wire) for wire in wires]
            order += [axis for axis in range(len(qubits)) if axis not in order]
            moved = matrix(name, angles) @ state.transpose(order).reshape(2 ** len(wires), -1)
            state = moved.reshape(state.shape).transpose(np.argsort(order))
    return np.abs(state.ravel()) ** 2


def sample(circuit, shots, rng):
    """The measured bits of each shot."""
    columns = {}
    for qubits in components(circuit):
        chances = probabilities(circuit.gates, qubits)
        drawn = rng.choice(len(chances), shots, p=chances / chances.sum())
        columns |= {q: drawn >> k & 1 for k, q in enumerate(reversed(qubits))}
    return np.stack([columns[q] for q in circuit.measured], axis=1)
