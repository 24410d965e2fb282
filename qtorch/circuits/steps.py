"""Building blocks that reduce to one-qubit gates and CNOTs, and know how many without queuing them.

PennyLane's own multiplexed rotations are avoided: about X or Y they give wrong gradients under
backpropagation, and with shots they fall back on finite differences. In every list of wires here,
the first is the most significant bit.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import pennylane as qml
import torch
from numpy.typing import NDArray
from torch import Tensor

from qtorch.ir.gates import CNOT, RX, RY, RZ, multiplexed
from qtorch.maths.mixing import hadamard

_OPERATIONS = {RX: qml.RX, RY: qml.RY, RZ: qml.RZ, CNOT: qml.CNOT}


class Subcircuit(ABC):
    """A part of a circuit, with its numbers of gates and of CNOTs among them."""

    gates: int
    cnots: int

    @abstractmethod
    def queue(self, inverse: bool = False) -> None:
        """Queue the gates, or those of the inverse."""


class InSequence(Subcircuit):
    """Subcircuits in order of time. With `inverse`, the adjoint of that sequence."""

    def __init__(self, *steps: Subcircuit, inverse: bool = False) -> None:
        self.steps, self.inverse = steps, inverse
        self.gates = sum(step.gates for step in steps)
        self.cnots = sum(step.cnots for step in steps)

    def queue(self, inverse: bool = False) -> None:
        inverse ^= self.inverse
        for step in reversed(self.steps) if inverse else self.steps:
            step.queue(inverse)


class Hadamards(Subcircuit):
    """A Hadamard gate on each wire."""

    def __init__(self, *wires: int) -> None:
        self.wires, self.gates, self.cnots = wires, len(wires), 0

    def queue(self, inverse: bool = False) -> None:
        for wire in self.wires:
            qml.Hadamard(wire)


class CNot(Subcircuit):
    """One CNOT."""

    def __init__(self, control: int, target: int) -> None:
        self.wires, self.gates, self.cnots = [control, target], 1, 1

    def queue(self, inverse: bool = False) -> None:
        qml.CNOT(self.wires)


class Rotation(Subcircuit):
    """A rotation of `target` by `angles[..., i]` where the control wires hold i.

    The gates are 2^k rotations between CNOTs in Gray-code order, whose angles are the Hadamard
    transform of `angles`. Angles in a NumPy array are constants, which are never differentiated.
    """

    def __init__(
        self,
        axis: str,
        target: int,
        angles: Tensor | NDArray[np.float64],
        controls: Sequence[int] = (),
    ) -> None:
        self.axis, self.target, self.angles, self.controls = axis, target, angles, controls
        self.cnots = 1 << len(controls) if controls else 0
        # A CNOT commutes with X, so a controlled rotation about X is one about Z between Hadamards.
        self.change = Hadamards(target) if axis == "X" and controls else Hadamards()
        self.gates = max(1, 2 * self.cnots) + 2 * self.change.gates

    def queue(self, inverse: bool = False) -> None:
        transformed = hadamard(torch.as_tensor(-self.angles if inverse else self.angles))
        values = transformed.unbind(-1) if isinstance(self.angles, Tensor) else transformed.tolist()
        name = {"X": RZ if self.controls else RX, "Y": RY, "Z": RZ}[self.axis]
        self.change.queue()
        for gate in multiplexed(name, self.target, self.controls, values.__getitem__):
            _OPERATIONS[gate.name](*gate.values, wires=gate.wires)
        self.change.queue()


class SignFlip(Subcircuit):
    """A factor of -1 on the marked basis states of `wires`, up to a global phase."""

    def __init__(self, wires: Sequence[int], marked: Sequence[int]) -> None:
        self.wires, self.marked = wires, list(marked)
        self.cnots = (1 << len(wires)) - 2
        self.gates = 2 * self.cnots + 1

    def queue(self, inverse: bool = False) -> None:
        phases = np.zeros(1 << len(self.wires))
        phases[self.marked] = math.pi
        for last in reversed(range(len(self.wires))):
            zero, one = phases[::2], phases[1::2]
            Rotation("Z", self.wires[last], one - zero, self.wires[:last]).queue()
            phases = (zero + one) / 2


def when_set(angles: Tensor) -> Tensor:
    """Angles for a `Rotation` with one more, leading control that must be 1."""
    return torch.nn.functional.pad(angles, (angles.shape[-1], 0))


def uniform(wires: Sequence[int], count: int) -> Subcircuit:
    """From |0> to the equal superposition of the first `count` basis states."""
    if count == 1 << len(wires):
        return Hadamards(*wires)
    present = np.arange(1 << len(wires)) < count
    steps = []
    for position, wire in enumerate(wires):
        zero, one = np.sqrt(present.reshape(1 << position, 2, -1).sum(2)).T
        steps.append(Rotation("Y", wire, 2 * np.arctan2(one, zero), wires[:position]))
    return InSequence(*steps)


def parity(sign: int, wires: Sequence[int], bits: int) -> qml.operation.Operator:
    """Z on `sign`, times Z on each of `wires` whose bit is set in `bits`."""
    chosen = [wire for bit, wire in enumerate(reversed(wires)) if bits >> bit & 1]
    return qml.prod(*map(qml.Z, [sign, *chosen])) if chosen else qml.Z(sign)
