"""The one type of gate, from a PennyLane tape to a device's program, and noise channels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum
from typing import Generic, NamedTuple, TypeVar

#: What stands for a number at one stage: a tensor, a node, a linear form, a slot or a float.
Value = TypeVar("Value", covariant=True)
Other = TypeVar("Other")
Wires = tuple[int, ...]


class GateName(StrEnum):
    """Braket's names. A rotation about P is exp(-i angle P / 2)."""

    # A traced circuit has only these six. Its rotations may have any number of controls.
    RX = "rx"
    RY = "ry"
    RZ = "rz"
    X = "x"
    CNOT = "cnot"
    #: On one wire of a circuit for a device. No gate is merged or cancelled across it.
    BARRIER = "barrier"
    # Compilers write these too.
    ZZ = "zz"
    H = "h"
    CZ = "cz"
    PRX = "prx"
    GPI2 = "gpi2"


RX, RY, RZ, X, CNOT, BARRIER, ZZ, H, CZ, PRX, GPI2 = GateName
#: The rotations about X, Y and Z. A rotation's position here is its axis.
ROTATIONS = (RX, RY, RZ)

#: The rotation, and its angle, that takes the axis of the first rotation to that of the second.
AXIS_CHANGES = {
    (RX, RZ): (RY, -math.pi / 2),
    (RY, RZ): (RX, math.pi / 2),
    (RY, RX): (RZ, -math.pi / 2),
    (RZ, RX): (RY, math.pi / 2),
}


class Gate(NamedTuple, Generic[Value]):
    """A gate on its last wire, which acts where all its other wires are 1. ZZ acts on both.

    X, CNOT, H, CZ and a barrier have no angle, and PRX has a pair.
    """

    name: GateName
    wires: Wires
    angle: Value = None  # type: ignore[assignment]

    @property
    def target(self) -> int:
        """The wire that it acts on."""
        return self.wires[-1]

    @property
    def controls(self) -> Wires:
        """The wires that must be 1."""
        return self.wires[:-1]

    @property
    def values(self) -> tuple[Value, ...]:
        """Its angle, if it has one."""
        return () if self.angle is None else (self.angle,)

    def mapped(self, function: Callable[[Value], Other]) -> Gate[Other]:
        """The gate with `function(angle)` for its angle, if it has one."""
        if self.angle is None:
            return self  # type: ignore[return-value]
        return Gate(self.name, self.wires, function(self.angle))


class Channel(NamedTuple, Generic[Value]):
    """A noise channel as its Pauli transfer matrix: what it does to the means of Pauli words.

    Attributes:
        entries: `(row, column, value)`. I, X, Y and Z are the digits 0 to 3 of a row or a column,
            and the first wire is the highest digit.
        margins: Values that are negative if the channel's strengths break its `rule`.
        rule: The range of its strengths, in words for an error.
    """

    wires: Wires
    entries: tuple[tuple[int, int, Value], ...]
    margins: tuple[Value, ...] = ()
    rule: str = ""

    @property
    def values(self) -> tuple[Value, ...]:
        """Its entries' values and its margins."""
        return (*(value for _, _, value in self.entries), *self.margins)

    def mapped(self, function: Callable[[Value], Other]) -> Channel[Other]:
        """The channel with `function(value)` for each of its values."""
        entries = tuple((row, column, function(value)) for row, column, value in self.entries)
        return Channel(self.wires, entries, tuple(map(function, self.margins)), self.rule)


def pauli_x(target: int, controls: Wires = ()) -> Gate:
    """X or, with one control, CNOT."""
    return Gate(CNOT if controls else X, (*controls, target))


def to_z_basis(letter: str, wire: int) -> Gate[float]:
    """The rotation after which measuring Z measures the Pauli operator "X" or "Y"."""
    name, angle = AXIS_CHANGES[{"X": RX, "Y": RY}[letter], RZ]
    return Gate(name, (wire,), angle)


def inverse(gates: Iterable[Gate]) -> list[Gate]:
    """The gates that undo these, for angles that are numbers or tensors."""
    return [gate.mapped(lambda angle: -angle) for gate in reversed(list(gates))]


def multiplexed(
    name: GateName, target: int, controls: Sequence[int], angle_of: Callable[[int], Other]
) -> Iterator[Gate[Other]]:
    """A rotation whose angle depends on some control wires, as 2^n plain rotations between CNOTs.

    The angle is the sum over k of `angle_of(k)`, negated where an odd number of the controls in k
    are 1. The first control is k's highest bit. In Gray-code order, each k differs from the last
    in one control, so one CNOT between them sets the sign. About X, which commutes with a CNOT,
    that gate is a CZ.
    """
    count = 1 << len(controls)
    # One step at a time, so that a compiler can give up on a gate with dozens of controls.
    for step in range(count):
        code, following = (k ^ k >> 1 for k in (step, (step + 1) % count))
        yield Gate(name, (target,), angle_of(code))
        if controls:
            control = controls[-(code ^ following).bit_length()]
            yield Gate(CZ if name == RX else CNOT, (control, target))
