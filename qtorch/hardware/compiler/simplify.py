"""Exact rewrites that shorten a circuit.

Each gate removed means less noise, more room under the gate limit and, if the gate is trainable,
two fewer circuits at every point of a parameter-shift gradient.
"""

from collections import defaultdict
from collections.abc import Collection

from qtorch.hardware.compiler.lowering import LinearGate
from qtorch.ir.gates import BARRIER, CNOT, RX, RY, RZ, ZZ, Gate
from qtorch.ir.linear_forms import added, constant_of
from qtorch.ir.passes import in_light_cone


def simplify(gates: list[LinearGate], observed: Collection[int], has_zz: bool) -> list[LinearGate]:
    """Gates that give the same distribution on the observed wires, after one round of rewrites."""
    acting = _without_gates_on_zero(gates)
    return _merge([acting[position] for position in in_light_cone(acting, observed)], has_zz)


def fully_simplified(gates: list[LinearGate], observed: Collection[int]) -> list[LinearGate]:
    """The gates without rotations by zero, once no further round of rewrites shortens them."""
    while True:
        nonzero = [gate for gate in gates if gate.angle is None or constant_of(gate.angle) != 0]
        shorter = simplify(nonzero, observed, has_zz=False)
        if len(shorter) == len(gates):
            return shorter
        gates = shorter


def _without_gates_on_zero(gates: list[LinearGate]) -> list[LinearGate]:
    """Leave out each RZ on a qubit that is still |0>, and each CNOT that such a qubit controls."""
    excited: set[int] = set()
    kept = []
    for gate in gates:
        if gate.name in (RX, RY, BARRIER) or gate.wires[0] in excited:
            excited.update(gate.wires)
            kept.append(gate)
    return kept


def _merge(gates: list[LinearGate], has_zz: bool) -> list[LinearGate]:
    """Add up neighbouring rotations, cancel pairs of CNOTs, and write CNOT RZ CNOT as ZZ."""
    kept: dict[int, LinearGate] = {}
    # For each wire, the positions of the gates on it that are kept so far.
    on_wire: dict[int, list[int]] = defaultdict(list)
    for position, gate in enumerate(gates):
        on_first, on_target = on_wire[gate.wires[0]], on_wire[gate.target]
        previous = kept[on_first[-1]] if on_first else None
        if previous and (previous.name, previous.wires) == (gate.name, gate.wires):
            if gate.name == BARRIER:
                continue
            if gate.name != CNOT:
                kept[on_first[-1]] = gate._replace(angle=added(previous.angle, gate.angle))
                continue
            if on_target[-1] == on_first[-1]:
                del kept[on_first.pop()], on_target[-1]
                continue
            if has_zz and on_target[-2] == on_first[-1] and kept[on_target[-1]].name == RZ:
                kept[on_first[-1]] = Gate(ZZ, gate.wires, kept.pop(on_target.pop()).angle)
                continue
        kept[position] = gate
        for wire in gate.wires:
            on_wire[wire].append(position)
    return list(kept.values())
