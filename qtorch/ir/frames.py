"""Rotations of several wires as one rotation between CNOTs, which cost a simulator nothing."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from qtorch.ir.gates import RX, RY, RZ, Gate, GateName, Wires, pauli_x


def pauli_rotation(word: Mapping[int, str], angle: Any, controls: Wires = ()) -> list[Gate]:
    """exp(-i angle P / 2), for a Pauli word with the letters X, Y and Z on these wires."""
    flipped = [wire for wire, letter in word.items() if letter != "Z"]
    target, *others = flipped or word
    signs = [wire for wire, letter in word.items() if letter != "X" and wire != target]
    # These gather all flips on the target. An X around RY or RZ then negates its angle.
    gathering = [pauli_x(wire, (target,)) for wire in others if flipped]
    signing = [pauli_x(target, (wire,)) for wire in signs]
    pairs_of_y, is_odd = divmod(list(word.values()).count("Y"), 2)
    name = RZ if not flipped else RY if is_odd or signs else RX
    rotation = Gate(name, (*controls, target), -angle if pairs_of_y % 2 else angle)
    gates = _between([*gathering, *signing], rotation)
    if name == RY and not is_odd:  # An X leaves RX alone, so the axis is turned to Y and back.
        return [Gate(RZ, (target,), math.pi / 2), *gates, Gate(RZ, (target,), -math.pi / 2)]
    return gates


def exchange(
    name: GateName,
    angle: Any,
    bits: Mapping[int, int],
    signs: Sequence[int] = (),
    controls: Wires = (),
) -> list[Gate]:
    """A rotation between two states of some wires, which leaves all other states alone.

    Args:
        name: The rotation.
        angle: Its angle.
        bits: The state that plays |0>, whose first bit is 0. Its complement plays |1>.
        signs: For RY, wires that negate the angle if an odd number of them are 1.
        controls: Wires that must be 1.
    """
    target, *others = bits
    frame = [pauli_x(wire, (target,)) for wire in others]
    frame += [pauli_x(wire) for wire in others if not bits[wire]]
    frame += [pauli_x(target, (wire,)) for wire in signs]
    return _between(frame, Gate(name, (*controls, *others, target), angle))


def _between(frame: Sequence[Gate], rotation: Gate) -> list[Gate]:
    return [*frame, rotation, *reversed(frame)]
