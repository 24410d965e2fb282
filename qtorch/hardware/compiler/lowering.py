"""A trace's controlled rotations as RX, RY, RZ and CNOT, which every vendor's device takes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias, cast

from qtorch.ir.expressions import ZERO
from qtorch.ir.gates import AXIS_CHANGES, CNOT, ROTATIONS, RX, RZ, Gate, GateName, X, multiplexed
from qtorch.ir.linear_forms import LinearForm, TermKind, added, constant_of, fixed, scaled
from qtorch.ir.traced_circuit import TracedCircuit

#: A gate whose angle is a linear form, as the compiler's passes handle it.
LinearGate: TypeAlias = Gate[LinearForm]


def lowered(gates: Iterable[LinearGate]) -> Iterator[LinearGate]:
    """The same unitary up to its global phase, without controlled rotations or X."""
    for gate in gates:
        if gate.name == X:
            yield Gate(RX, gate.wires, fixed(math.pi))
        elif gate.name == CNOT or not gate.controls:
            yield gate
        elif len(gate.controls) == 1 and constant_of(gate.angle) in (math.pi, -math.pi):
            # A rotation by π is a Pauli operator and a phase, so CZ and CY take one CNOT.
            yield from _about(gate.name, RX, gate.target, [Gate(CNOT, gate.wires)])
            yield Gate(RZ, gate.controls, scaled(gate.angle, -0.5))
        elif constant_of(gate.angle) != 0:
            # About Z, so that a device with ZZ needs one such gate in place of two CNOTs.
            yield from _about(gate.name, RZ, gate.target, _controlled_rz(gate))


def changes_of_basis(circuit: TracedCircuit) -> list[LinearGate]:
    """Gates that change to any one of a circuit's bases, by their angles alone.

    All bases then have the same gates, so they can share a program. Only one basis is chosen at a
    time, so like gates of different bases can be one gate.
    """
    shared: dict[tuple[int, GateName, int, tuple[int, ...]], LinearForm] = defaultdict(dict)
    for number, basis in enumerate(circuit.bases):
        depths: dict[int, int] = defaultdict(int)
        for gate in _as_rotations(circuit, cast(Sequence[Gate[int]], basis.change)):
            depth = 1 + max(depths[wire] for wire in gate.wires)
            depths.update(dict.fromkeys(gate.wires, depth))
            place = depth, gate.name, gate.target, gate.controls
            shared[place] = added(shared[place], {(TermKind.BASIS, number): gate.angle})
    return [
        Gate(name, (*controls, target), shared[depth, name, target, controls])
        for depth, name, target, controls in sorted(shared)
    ]


def _as_rotations(circuit: TracedCircuit, gates: Iterable[Gate[int]]) -> Iterator[Gate[float]]:
    """Fixed gates as rotations by numbers, since no angle can switch an X or a CNOT off."""
    for gate in gates:
        if gate.name not in ROTATIONS:
            yield Gate(RX, gate.wires, math.pi)
            yield from (Gate(RZ, (wire,), math.pi / 2) for wire in gate.controls)
        elif gate.angle != ZERO:
            yield gate.mapped(lambda node: circuit.nodes[node].value)


def _controlled_rz(gate: LinearGate) -> Iterator[LinearGate]:
    share = 0.5 ** len(gate.controls)
    return multiplexed(
        RZ, gate.target, gate.controls, lambda k: scaled(gate.angle, share * (-1) ** k.bit_count())
    )


def _about(
    wanted: GateName, given: GateName, target: int, gates: Iterable[LinearGate]
) -> Iterator[LinearGate]:
    """Gates that act on the target about the `given` axis, made to act about the `wanted` one."""
    if wanted == given:
        yield from gates
        return
    name, angle = AXIS_CHANGES[wanted, given]
    yield Gate(name, (target,), fixed(angle))
    yield from gates
    yield Gate(name, (target,), fixed(-angle))
