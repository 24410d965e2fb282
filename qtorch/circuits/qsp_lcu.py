"""The signal operator as a linear combination of unitaries: Eq. 9 of Daskin (2024)."""

from dataclasses import dataclass

import pennylane as qml
from torch import Tensor

from qtorch.circuits.qsp_circuit import QSPCircuit
from qtorch.circuits.qsp_nodes import Grid
from qtorch.circuits.steps import CNot, Hadamards, InSequence, Rotation, Subcircuit


@dataclass(frozen=True)
class SignalLCU(QSPCircuit):
    """W(x) = x I + i sqrt(1 - x²) X, with x held as the state of an ancilla.

    The input θ = arccos x prepares (x, i sqrt(1 - x²)) on wire 0, a CNOT selects I or X on wire 1,
    and a Hadamard adds the two. Where wire 0 is then |0>, which is half of the time, wire 1 has had
    W(x) / sqrt 2. Each W uses up one such state, so this form cannot be stacked (Remark 1).

    The observables are Z on each wire. From |00> their expectations are 0 and 2x² - 1.
    """

    num_wires = 2
    num_inputs = 1
    num_weights = 0

    def steps(self, inputs: Tensor, weights: Tensor) -> Subcircuit:
        return InSequence(Rotation("X", 0, -2 * inputs), CNot(0, 1), Hadamards(0))

    def observables(self) -> list[qml.operation.Operator]:
        return [qml.Z(0), qml.Z(1)]

    def interpolation(self) -> Grid:
        return Grid(1, 3)
