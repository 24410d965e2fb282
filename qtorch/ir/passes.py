"""Functions from one circuit to another."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from qtorch.ir.expressions import ZERO, Graph, Leaf, leaves_read
from qtorch.ir.gates import BARRIER, CNOT, ROTATIONS, RZ, ZZ, Channel, Gate, X
from qtorch.ir.operations import ADD, DETACH
from qtorch.ir.shift_rules import Kind
from qtorch.ir.traced_circuit import Amplitudes, Basis, Instruction, TracedCircuit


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
        elif gate.name == BARRIER:  # So each part of a folded circuit keeps the same gates.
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


def connected_gates(circuit: TracedCircuit) -> TracedCircuit:
    """The circuit without the gates from which no chain of gates leads to a measured wire."""
    seen = {wire for basis in circuit.bases for wire in basis.wires}
    seen.update(wire for basis in circuit.bases for gate in basis.change for wire in gate.wires)
    kept = []
    for gate in reversed(circuit.gates):
        if isinstance(gate, Channel) or not seen.isdisjoint(gate.wires):
            seen.update(gate.wires)
            kept.append(gate)
    return replace(circuit, gates=tuple(reversed(kept)))


def without_idle_gates(circuit: TracedCircuit) -> TracedCircuit:
    """The circuit without its barriers, and its rotations by the constant 0."""

    def is_idle(gate: Instruction) -> bool:
        return isinstance(gate, Gate) and (gate.angle == ZERO or gate.name == BARRIER)

    return replace(circuit, gates=tuple(gate for gate in circuit.gates if not is_idle(gate)))


def with_all_leaves_per_row(circuit: TracedCircuit) -> TracedCircuit:
    """The circuit in which each row has weights of its own."""
    return replace(circuit, leaves=tuple(Leaf(True, leaf.size) for leaf in circuit.leaves))


def parameters(circuit: TracedCircuit) -> list[int]:
    """The node of each gate's angle, of each part of the amplitudes, and of the bases' angles.

    A gate or a channel that has no angle has `ZERO`.
    """
    start = circuit.amplitudes or Amplitudes((), (), ())
    in_bases = (node for node, _, _ in _parameters_of_bases(circuit))
    return [*map(_angle, circuit.gates), *start.real, *start.imaginary, *in_bases]


def parameter_kinds(circuit: TracedCircuit) -> list[Kind]:
    """The kind of each of the `parameters`."""
    amplitudes = [Kind.AMPLITUDE] * (2 * len(circuit.amplitudes.real) if circuit.amplitudes else 0)
    in_bases = (kind for _, kind, _ in _parameters_of_bases(circuit))
    return [*map(_kind, circuit.gates), *amplitudes, *in_bases]


def parameters_reading(circuit: TracedCircuit, leaves: Iterable[int]) -> list[int]:
    """The positions of the `parameters` that depend on any of these leaves."""
    masks, wanted = leaves_read(circuit.nodes), sum(1 << leaf for leaf in leaves)
    return [place for place, node in enumerate(parameters(circuit)) if masks[node] & wanted]


def trains_noise(circuit: TracedCircuit, leaves: Iterable[int]) -> bool:
    """Whether any channel depends on any of these leaves."""
    masks, wanted = leaves_read(circuit.nodes), sum(1 << leaf for leaf in leaves)
    gates = [*circuit.gates, *(gate for basis in circuit.bases for gate in basis.change)]
    channels = (gate for gate in gates if isinstance(gate, Channel))
    return any(masks[node] & wanted for channel in channels for node in channel.values)


def with_shifts(circuit: TracedCircuit, chosen: Sequence[int], per_row: bool) -> TracedCircuit:
    """The circuit with one more leaf, whose entries are added to the chosen `parameters`."""
    leaf, entries = len(circuit.leaves), {place: entry for entry, place in enumerate(chosen)}
    shifted = _with_parameters(
        circuit,
        chosen,
        lambda graph, node, place: graph.apply(ADD, node, graph.entry(leaf, entries[place])),
    )
    return replace(shifted, leaves=(*circuit.leaves, Leaf(per_row, len(chosen))))


def with_detached_parameters(circuit: TracedCircuit) -> TracedCircuit:
    """The circuit whose `parameters` pass no gradient to its leaves."""
    varying = parameters_reading(circuit, range(len(circuit.leaves)))
    return _with_parameters(circuit, varying, lambda graph, node, _: graph.apply(DETACH, node))


def _with_parameters(
    circuit: TracedCircuit, chosen: Iterable[int], new_node: Callable[[Graph, int, int], int]
) -> TracedCircuit:
    """The circuit with `new_node(graph, node, position)` for each of the chosen `parameters`."""
    graph, nodes = Graph(circuit.nodes), parameters(circuit)
    for place in chosen:
        nodes[place] = new_node(graph, nodes[place], place)
    remaining = iter(nodes)

    def with_angle(gate: Instruction, angle: int) -> Instruction:
        return gate._replace(angle=angle) if isinstance(gate, Gate) and angle != ZERO else gate

    gates = tuple(with_angle(gate, next(remaining)) for gate in circuit.gates)
    if start := circuit.amplitudes:
        real, imaginary = (tuple(next(remaining) for _ in part) for part in start[1:])
        start = Amplitudes(start.wires, real, imaginary)
    in_bases = dict(zip(_parameters_of_bases(circuit), remaining, strict=True))

    def with_angles(basis: Basis) -> Basis:
        angles = (in_bases[key] for key in _keys(basis))
        return basis._replace(change=tuple(map(with_angle, basis.change, angles)))

    bases = tuple(map(with_angles, circuit.bases))
    return replace(circuit, nodes=tuple(graph.nodes), gates=gates, amplitudes=start, bases=bases)


def _parameters_of_bases(circuit: TracedCircuit) -> list[tuple[int, Kind, int]]:
    """Under a device's noise each basis holds all of the gates, whose repeats count as one.

    No result multiplies two bases, so one shift may move a rotation in each of them.
    """
    return list(dict.fromkeys(key for basis in circuit.bases for key in _keys(basis)))


def _keys(basis: Basis) -> Iterator[tuple[int, Kind, int]]:
    """For each gate of a change of basis: its angle, its kind, and how many such came before."""
    seen = Counter[tuple[int, Kind]]()
    for gate in basis.change:
        alike = _angle(gate), _kind(gate)
        yield *alike, seen[alike]
        seen[alike] += 1


def _angle(gate: Instruction) -> int:
    return gate.angle if isinstance(gate, Gate) and gate.name in ROTATIONS else ZERO


def _kind(gate: Instruction) -> Kind:
    return Kind.CONTROLLED_ANGLE if len(gate.wires) > 1 else Kind.ANGLE
