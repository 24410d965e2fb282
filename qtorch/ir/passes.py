"""Functions from one circuit to another."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from qtorch.ir.expressions import ZERO, Graph, Leaf, leaves_read
from qtorch.ir.gates import CNOT, ROTATIONS, RZ, ZZ, Channel, Gate, X
from qtorch.ir.operations import ADD
from qtorch.ir.traced_circuit import Amplitudes, Basis, TracedCircuit


def in_light_cone(
    gates: Sequence[Gate | Channel], measured: Iterable[int], rotated: Iterable[int] = ()
) -> list[int]:
    """The positions of the gates that can change a measurement.

    Going backwards, the measurement is pulled through each gate that does not commute with it.

    Args:
        gates: In order of time.
        measured: The wires that are measured in the computational basis.
        rotated: The wires that are measured in some other basis.
    """
    # The measurement is the identity outside `seen`, and diagonal outside `off_diagonal`.
    off_diagonal = set(rotated)
    seen = {*measured, *off_diagonal}
    kept = []
    for position in reversed(range(len(gates))):
        gate = gates[position]
        if isinstance(gate, Channel):
            if seen.isdisjoint(gate.wires):
                continue
            off_diagonal.update(gate.wires)
        elif gate.name in (RZ, ZZ):
            if off_diagonal.isdisjoint(gate.wires):
                continue
        elif not off_diagonal.isdisjoint(gate.controls):
            off_diagonal.add(gate.target)
        elif gate.target not in seen:
            continue
        elif gate.name not in (X, CNOT):  # Those two keep a diagonal measurement diagonal.
            off_diagonal.add(gate.target)
        seen.update(gate.wires)
        kept.append(position)
    return kept[::-1]


def light_cone(circuit: TracedCircuit, bases: Sequence[Basis] | None = None) -> TracedCircuit:
    """The circuit without gates that cannot change what these bases, or its own, read."""
    if circuit.state_wires and not circuit.bases:  # Every gate changes the state itself.
        return circuit
    bases = circuit.bases if bases is None else bases
    measured = (wire for basis in bases for wire in basis.wires)
    rotated = (wire for basis in bases for gate in basis.change for wire in gate.wires)
    kept = in_light_cone(circuit.gates, measured, rotated)
    return replace(circuit, gates=tuple(circuit.gates[position] for position in kept))


def without_zero_rotations(circuit: TracedCircuit) -> TracedCircuit:
    """The circuit without its rotations by the constant 0."""
    gates = (g for g in circuit.gates if not (isinstance(g, Gate) and g.angle == ZERO))
    return replace(circuit, gates=tuple(gates))


def with_all_leaves_per_row(circuit: TracedCircuit) -> TracedCircuit:
    """The circuit in which each row has weights of its own."""
    return replace(circuit, leaves=tuple(Leaf(True, leaf.size) for leaf in circuit.leaves))


def parameters(circuit: TracedCircuit) -> list[int]:
    """The node of each gate's angle, and then of each part of the initial amplitudes.

    A gate or a channel that has no angle has `ZERO`.
    """
    start = circuit.amplitudes or Amplitudes((), (), ())
    angles = [
        gate.angle if isinstance(gate, Gate) and gate.name in ROTATIONS else ZERO
        for gate in circuit.gates
    ]
    return [*angles, *start.real, *start.imaginary]


def parameters_reading(circuit: TracedCircuit, leaves: Iterable[int]) -> list[int]:
    """The positions of the `parameters` that depend on any of these leaves."""
    masks, wanted = leaves_read(circuit.nodes), sum(1 << leaf for leaf in leaves)
    return [place for place, node in enumerate(parameters(circuit)) if masks[node] & wanted]


def with_shifts(circuit: TracedCircuit, chosen: Sequence[int], per_row: bool) -> TracedCircuit:
    """The circuit with one more leaf, whose entries are added to the chosen `parameters`."""
    graph, nodes = Graph(circuit.nodes), parameters(circuit)
    for entry, place in enumerate(chosen):
        nodes[place] = graph.apply(ADD, nodes[place], graph.entry(len(circuit.leaves), entry))
    angles, parts = nodes[: len(circuit.gates)], tuple(nodes[len(circuit.gates) :])
    gates = tuple(
        gate._replace(angle=angle) if isinstance(gate, Gate) and angle != ZERO else gate
        for gate, angle in zip(circuit.gates, angles, strict=True)
    )
    start = circuit.amplitudes
    if start:
        start = Amplitudes(start.wires, parts[: len(start.real)], parts[len(start.real) :])
    leaves = (*circuit.leaves, Leaf(per_row, len(chosen)))
    return replace(circuit, leaves=leaves, nodes=tuple(graph.nodes), gates=gates, amplitudes=start)
