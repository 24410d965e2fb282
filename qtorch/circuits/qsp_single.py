"""Circuits for one QSP activation: on a qubit of its own, and qubitized."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pennylane as qml
from torch import Tensor

from qtorch.circuits.qsp_circuit import QSPCircuit, eq2, half_chain
from qtorch.circuits.qsp_nodes import Grid
from qtorch.circuits.steps import CNot, Hadamards, InSequence, Rotation, Subcircuit, when_set
from qtorch.maths.qsp import eq2_phases, polynomial_degree


@dataclass(frozen=True)
class SingleQSP(QSPCircuit):
    """A circuit of one input and d + 1 angles, whose one observable gives one readout."""

    degree: int
    signal: str = "half-angle"
    readout: str = "real"

    @property
    def num_inputs(self) -> int:
        return 1

    @property
    def num_weights(self) -> int:
        return self.degree + 1

    @abstractmethod
    def values(self, expectations: Tensor) -> Tensor:
        """The readouts, from `(*, 1)` expectations of the observable."""

    def interpolation(self) -> Grid:
        return Grid(1, polynomial_degree(self.degree, self.readout) + 1)


@dataclass(frozen=True)
class SeparateQSP(SingleQSP):
    """Eq. 2 on one qubit.

    Probabilities are measured directly. For the half-angle signal, Re P is the expectation of X
    after half the chain. Only Re P of the direct signal needs a second qubit, for a Hadamard test.

    >>> import torch
    >>> print(qml.draw(SeparateQSP(1))(torch.tensor([0.5]), torch.tensor([0.1, 0.2])))
    0: ──RY(0.20)──RZ(0.50)──RY(0.10)──H─┤  <Z>
    """

    @property
    def num_wires(self) -> int:
        return 2 if (self.signal, self.readout) == ("direct", "real") else 1

    @property
    def variance(self) -> Fraction:
        return Fraction(1, 1 if self.readout == "real" else 4)

    def steps(self, inputs: Tensor, weights: Tensor) -> Subcircuit:
        if self.readout != "real":
            basis = Hadamards(0) if self.readout == "plus" else InSequence()
            return InSequence(basis, eq2(inputs, weights[None], self.signal, 0, []), basis)
        if self.signal == "direct":
            return InSequence(
                Hadamards(0), eq2(inputs, weights[None], "direct", 1, [], 0), Hadamards(0)
            )
        rotations: list[Subcircuit] = [Rotation("Y", 0, angle) for angle in weights[:, None]]
        return InSequence(half_chain(rotations, Rotation("Z", 0, inputs)), Hadamards(0))

    def observables(self) -> list[qml.operation.Operator]:
        return [qml.Z(0)]

    def values(self, expectations: Tensor) -> Tensor:
        z = expectations.squeeze(-1)
        return z if self.readout == "real" else (1 + z) / 2


@dataclass(frozen=True)
class QubitizedQSP(SingleQSP):
    """One qubit for each of the n signal operators: §3.3.2 of Daskin (2024), repaired.

    Each basis state of Eq. 10 is one path through Eq. 2's product. A ladder of CNOTs turns "flip
    here" into "where the path is now", which is what the phases act on, and Hadamards add up the
    paths that end at |0>. The amplitude of |0...0> is then P exp(-iφ_0) / 2^((n-1)/2).

    The probability readout measures that state. The real one is a Hadamard test on a last wire.
    """

    cure = 'Use circuit="separate", which gives the same values on one qubit, or a lower degree.'

    @property
    def signals(self) -> int:
        """n: how many times Eq. 2 applies W."""
        return self.degree * (1 if self.signal == "direct" else 2)

    @property
    def num_wires(self) -> int:
        return self.signals + 1 if self.readout == "real" else self.signals

    @property
    def variance(self) -> Fraction:
        return Fraction(2 ** (self.signals - 1))

    def steps(self, inputs: Tensor, weights: Tensor) -> Subcircuit:
        wires, ancilla = range(self.signals), self.signals
        phases = eq2_phases(weights, self.signal)[:, None]
        theta = inputs * (-2 if self.signal == "direct" else -1)
        paths = InSequence(
            *(CNot(wire, wire + 1) for wire in wires[:-1]),
            *(Rotation("Z", wire, -2 * phases[wire + 1]) for wire in wires),
        )
        if self.readout != "real":
            signals = (Rotation("X", wire, theta) for wire in wires)
            return InSequence(*signals, paths, Hadamards(*wires[:-1]))
        # The ladder and the phases need no control: on |0...0> they only add a phase, which the
        # ancilla is given back along with φ_0. RY(-π/2) has the first row of a Hadamard.
        quarter = np.array([0, -math.pi / 2])
        return InSequence(
            Hadamards(ancilla),
            *(Rotation("X", wire, when_set(theta), [ancilla]) for wire in wires),
            paths,
            *(Rotation("Y", wire, quarter, [ancilla]) for wire in wires[:-1]),
            Rotation("Z", ancilla, phases.sum(0)),
            Hadamards(ancilla),
        )

    def observables(self) -> list[qml.operation.Operator]:
        if self.readout == "real":
            return [qml.Z(self.signals)]
        return [qml.Projector([0] * self.signals, range(self.signals))]

    def values(self, expectations: Tensor) -> Tensor:
        gain = float(self.variance)
        return expectations.squeeze(-1) * (math.sqrt(gain) if self.readout == "real" else gain)
