"""A whole stack of KAN layers as one circuit, as §3.3 of Daskin (2024) asks.

A layer is a circuit A and, for each output, an observable O = ±1 whose expectation in A|0> is that
output y. The reflections 2A|0><0|A† - 1 and O multiply to a rotation with eigenvalues exp(±iθ),
where cos θ = y. Controlled by the next layer's signal qubit, it is that layer's RZ(±θ), and the
readout is even in θ. So the next layer is again such a circuit, and nothing is measured between.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import pennylane as qml
from torch import Tensor

from qtorch.circuits import steps as gates
from qtorch.circuits.qsp_circuit import QSPCircuit, half_chain
from qtorch.circuits.qsp_direct_sum import DirectSum, learned_mixing
from qtorch.circuits.qsp_nodes import Grid
from qtorch.circuits.steps import Hadamards, InSequence, Rotation, SignFlip, Subcircuit
from qtorch.maths.kan import to_slots


@dataclass(frozen=True)
class _Register:
    """One layer's wires, which follow those of all earlier layers."""

    layer: DirectSum
    start: int

    @property
    def index(self) -> list[int]:
        return list(range(self.start, self.signal))

    @property
    def signal(self) -> int:
        return self.start + self.layer.bits

    @property
    def sign(self) -> int:
        """The wire whose Z is in every output's observable: an ancilla, for learned mixing."""
        has_ancilla = self.layer.mixing == "learned" and self.layer.bits > 0
        return self.signal + 1 if has_ancilla else self.signal


@dataclass(frozen=True)
class CoherentKAN(QSPCircuit):
    """The network of these widths, with one degree a layer.

    The weights are each layer's, as for `DirectSum`, in turn. With per-edge mixing the circuit is
    one output, so the last layer gives only that output's edges.
    """

    widths: tuple[int, ...]
    degrees: tuple[int, ...]
    mixing: str = "hadamard"

    cure = (
        "Gates multiply with every layer: use fewer or narrower layers, a lower degree, or "
        "coherent=False, which measures between layers."
    )

    @property
    def num_wires(self) -> int:
        return self._registers()[-1].sign + 1

    @property
    def num_inputs(self) -> int:
        return self.widths[0]

    @property
    def num_weights(self) -> int:
        return sum(self._lengths())

    def steps(self, inputs: Tensor, weights: Tensor) -> Subcircuit:
        registers = self._registers()
        # A per-edge layer computes only the output that the next layer's index asks for.
        output_index = [later.index if self.mixing == "edge" else [] for later in registers[1:]] + [
            []
        ]
        layer_weights = weights.split(self._lengths())
        circuit: Subcircuit = InSequence()
        for position, register in enumerate(registers):
            layer, index = register.layer, register.index
            if position:
                signal = _controlled_walk(circuit, registers[position - 1], register)
            else:
                signal = Rotation(
                    "Z", register.signal, to_slots(inputs, 1 << layer.bits, -1), index
                )
            angles, mixing_angles = layer.split(layer_weights[position].view(-1, layer.num_weights))
            angles = to_slots(angles, 1 << len(output_index[position]), 0).flatten(0, 1)
            controls = output_index[position] + index
            chain = half_chain(
                [Rotation("Y", register.signal, t, controls) for t in angles.t()], signal
            )
            body: Subcircuit = InSequence(circuit, chain, Hadamards(register.signal))
            if register.sign != register.signal:
                body = _mixed(body, mixing_angles[0], register)
            circuit = InSequence(gates.uniform(index, layer.slots), body)
        return circuit

    def observables(self) -> list[qml.operation.Operator]:
        last, outputs = self._registers()[-1], 1 if self.mixing == "edge" else self.widths[-1]
        return [gates.parity(last.sign, last.index, output) for output in range(outputs)]

    def interpolation(self) -> Grid:
        return Grid(self.widths[0], math.prod(self.degrees) + 1)

    def _registers(self) -> list[_Register]:
        registers: list[_Register] = []
        for pair, degree in zip(pairwise(self.widths), self.degrees, strict=True):
            start = registers[-1].sign + 1 if registers else 0
            registers.append(_Register(DirectSum(*pair, degree, self.mixing), start))
        return registers

    def _lengths(self) -> list[int]:
        *inner, last = (register.layer for register in self._registers())
        per_edge = self.mixing == "edge"
        lengths = [layer.num_weights * (layer.out_features if per_edge else 1) for layer in inner]
        return [*lengths, last.num_weights]


def _controlled_walk(circuit: Subcircuit, inner: _Register, outer: _Register) -> Subcircuit:
    """The inner layer's walk operator, controlled by the outer layer's signal qubit.

    The operator is the observable that the outer slot reads, and then a reflection about A|0>.
    """
    control, slots = outer.signal, 1 << outer.layer.bits
    # Both reflections are negated, as 1 - 2|0><0| flips one state instead of all the others.
    observable = [SignFlip([control, inner.sign], [0b10])]
    if outer.layer.mixing != "edge":
        features = [slot % outer.layer.in_features for slot in range(slots)]
        for bit, wire in enumerate(reversed(inner.index)):
            reading = [slot for slot, feature in enumerate(features) if feature >> bit & 1]
            if reading:
                marked = [2 * (slots + slot) + 1 for slot in reading]
                observable.append(SignFlip([control, *outer.index, wire], marked))
    about_zero = SignFlip([*range(outer.start), control], [1])
    return InSequence(*observable, InSequence(circuit, inverse=True), about_zero, circuit)


def _mixed(body: Subcircuit, mixing_angles: Tensor, register: _Register) -> Subcircuit:
    """A Hadamard test of body† Z body, whose amplitudes are the slots' values, and their mixing."""
    ancilla = register.sign
    test = InSequence(
        body, SignFlip([ancilla, register.signal], [0b11]), InSequence(body, inverse=True)
    )
    mixing = learned_mixing(mixing_angles, ancilla, register.index)
    return InSequence(Hadamards(ancilla), test, mixing, Hadamards(ancilla))
