"""A whole KAN layer as one circuit: Eq. 5 and 6 of Daskin (2024)."""

from dataclasses import dataclass

import pennylane as qml
import torch
from torch import Tensor

from qtorch.circuits import steps as gates
from qtorch.circuits.qsp_circuit import QSPCircuit, eq2
from qtorch.circuits.qsp_nodes import Cross, Diagonal
from qtorch.circuits.steps import CNot, Hadamards, InSequence, Rotation, SignFlip, Subcircuit
from qtorch.maths.kan import to_slots
from qtorch.maths.mixing import index_bits
from qtorch.maths.qsp import polynomial_degree


@dataclass(frozen=True)
class DirectSum(QSPCircuit):
    """The direct sum of every slot's Eq. 2, chosen by an index register in equal superposition.

    Wire 0 is an ancilla, then come the index register and the signal qubit. The real readout is a
    Hadamard test, and the probability a swap test against one more qubit in |0>. Output j is the
    expectation of Z on the ancilla times Z^j on the index, so one set of shots gives them all.

    The weights are the slots' angles, then the learned circuit's. With per-edge mixing the circuit
    is one output, and its slots are that output's edges.
    """

    in_features: int
    out_features: int
    degree: int
    mixing: str = "hadamard"
    readout: str = "real"

    cure = 'Use circuit="separate", which gives the same values on one qubit an activation.'

    @property
    def slots(self) -> int:
        """How many values the index register holds."""
        if self.mixing == "edge":
            return self.in_features
        return 1 << index_bits(max(self.in_features, self.out_features))

    @property
    def bits(self) -> int:
        """The length of the index register."""
        return index_bits(self.slots)

    @property
    def num_wires(self) -> int:
        return self.bits + (2 if self.readout == "real" else 3)

    @property
    def num_inputs(self) -> int:
        return self.in_features

    @property
    def num_weights(self) -> int:
        mixing_weights = self.bits * self.slots // 2 if self.mixing == "learned" else 0
        return self.slots * (self.degree + 1) + mixing_weights

    def split(self, weights: Tensor) -> tuple[Tensor, Tensor]:
        """`(*, 2^bits, d + 1)` angles, zero for unused slots, and the learned circuit's weights."""
        end = self.slots * (self.degree + 1)
        angles = weights[..., :end].unflatten(-1, (self.slots, -1))
        unused = (1 << self.bits) - self.slots
        return torch.nn.functional.pad(angles, (0, 0, 0, unused)), weights[..., end:]

    def steps(self, inputs: Tensor, weights: Tensor) -> Subcircuit:
        index, target = list(range(1, self.bits + 1)), self.bits + 1
        angles, mixing_angles = self.split(weights)
        theta = to_slots(inputs, 1 << self.bits, -1)
        if self.readout == "real":
            test = eq2(theta, angles, "half-angle", target, index, control=0)
        else:
            chain, zero = eq2(theta, angles, "half-angle", target, index), target + 1
            toffoli = InSequence(Hadamards(zero), SignFlip([0, target, zero], [7]), Hadamards(zero))
            # Slots that the learned circuit mixes interfere only once their signals are undone.
            undo = InSequence(chain, inverse=True) if len(mixing_angles) else InSequence()
            test = InSequence(chain, toffoli, CNot(zero, target), undo)
        start = InSequence(Hadamards(0), gates.uniform(index, self.slots))
        return InSequence(start, test, learned_mixing(mixing_angles, 0, index), Hadamards(0))

    def observables(self) -> list[qml.operation.Operator]:
        outputs = {"hadamard": self.slots, "learned": self.out_features, "edge": 1}[self.mixing]
        return [gates.parity(0, range(1, self.bits + 1), output) for output in range(outputs)]

    def interpolation(self) -> Diagonal | Cross:
        form = Diagonal if self.mixing == "hadamard" else Cross
        return form(self.in_features, polynomial_degree(self.degree, self.readout) + 1)


def learned_mixing(mixing_angles: Tensor, ancilla: int, index: list[int]) -> Subcircuit:
    """H O H on the index where the ancilla is 1, for the butterfly O of these flat angles.

    The other branch of a Hadamard test holds |+>, and <+|Z^j H is <j|, so Z^j then reads row j of
    O H. Without angles there is nothing to do.
    """
    if not len(mixing_angles):
        return InSequence()
    stages = (
        Rotation("Y", wire, gates.when_set(2 * angles), [ancilla, *sorted({*index} - {wire})])
        for wire, angles in zip(
            reversed(index), mixing_angles.unflatten(0, (len(index), -1)), strict=True
        )
    )
    return InSequence(Hadamards(*index), *stages, Hadamards(*index))
