"""A planned backend without noise, which runs the programs that a device would get."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pennylane as qml
from scipy.sparse import coo_array, csgraph

from qtorch.backends import BudgetExceeded, PlannedBackend
from qtorch.hardware.packing import measure_through
from qtorch.hardware.presets import PRESETS
from qtorch.hardware.program import Outcomes, price_of

FORTE = replace(PRESETS["Forte-1"], set_programs=1)
GATES = {"rx": qml.RX, "ry": qml.RY, "rz": qml.RZ, "zz": qml.IsingZZ, "cnot": qml.CNOT}
GENERATORS = {
    "rx": np.array([[0, 1], [1, 0]]),
    "ry": np.array([[0, -1j], [1j, 0]]),
    "rz": np.diag([1, -1]),
    "zz": np.diag([1, -1, -1, 1]),
}


def matrix(gate):
    if gate.name == "cnot":
        return np.eye(4)[[0, 1, 3, 2]]
    pauli = GENERATORS[gate.name]
    return np.cos(gate.angle / 2) * np.eye(len(pauli)) - 1j * np.sin(gate.angle / 2) * pauli


def exact_outcomes(program, width=1):
    """Bit strings whose frequencies are exact on each entangled group, and each seat so wide."""
    seats = [(qubit, qubit - qubit % width) for qubit in range(program.qubits)]
    edges = np.array([(gate.wires[0], gate.wires[-1]) for gate in program.gates] + seats).T
    graph = coo_array((np.ones(edges.shape[1]), edges), shape=(program.qubits,) * 2)
    count, group_of = csgraph.connected_components(graph, directed=False)
    groups = [np.flatnonzero(group_of == group).tolist() for group in range(count)]
    states = [np.eye(1, 2 ** len(group)).reshape((2,) * len(group)) for group in groups]
    for gate in program.gates:
        group = group_of[gate.wires[0]]
        axes = [groups[group].index(wire) for wire in gate.wires]
        front = np.moveaxis(states[group], axes, range(len(axes)))
        turned = (matrix(gate) @ front.reshape(2 ** len(axes), -1)).reshape(front.shape)
        states[group] = np.moveaxis(turned, range(len(axes)), axes)
    # One uniform number picks every group's outcome, which keeps the list of outcomes short.
    ladders = [np.cumsum(abs(state.ravel()) ** 2)[:-1] for state in states]
    cuts = np.unique(np.concatenate([[0, 1], *ladders]))
    bits = np.zeros((len(cuts) - 1, program.qubits), np.uint8)
    for group, ladder in zip(groups, ladders, strict=True):
        outcome = np.searchsorted(ladder, cuts[:-1], side="right")
        bits[:, group] = (outcome[:, None] >> np.arange(len(group))[::-1]) & 1
    return Outcomes(bits, np.diff(cuts))


class Exact(PlannedBackend):
    """Checks each task against the device's limits and keeps it in `submissions`."""

    def __init__(self, *args, max_cost=np.inf, limits=None, **options):
        super().__init__(*args, **options)
        self.spec = replace(FORTE, **(limits or {}))
        self.max_cost = max_cost
        self.submissions = []
        self.depth = self.finished_calls = 0

    @property
    def device_spec(self):
        return self.spec

    @property
    def tasks(self):
        return [task for tasks in self.submissions for task in tasks]

    @property
    def spent(self):
        return price_of(self.tasks, self.spec)

    def check_budget(self, cost):
        if (self.spent + cost).dollars > self.max_cost:
            raise BudgetExceeded.refusing(cost, self.spent.dollars, self.max_cost)

    @contextmanager
    def call(self, cost=None):
        self.depth += 1
        try:
            with super().call(cost):
                yield
            self.finished_calls += self.depth == 1
        finally:
            self.depth -= 1

    def measure(self, batches):
        self.widths = [b.packing.circuit.num_wires for b in batches for _ in range(b.cost.circuits)]
        return measure_through(self.execute, batches)

    def execute(self, tasks):
        for task in tasks:
            assert len(task.programs) <= self.spec.set_programs
            assert len(task.programs) * task.shots <= self.spec.set_shots
            for program in task.programs:
                assert program.qubits <= self.spec.qubits
                assert len(program.gates) <= self.spec.max_gates
                assert {gate.name for gate in program.gates} <= self.spec.gates
                used = {wire for gate in program.gates for wire in gate.wires}
                assert used == set(range(program.qubits))
        self.submissions.append(tasks)
        programs = [program for task in tasks for program in task.programs]
        return list(map(exact_outcomes, programs, self.widths))
