"""The steps that simulate a circuit as a state vector, with neighbouring rotations fused."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias, cast

from qtorch.ir.expressions import Graph, Node, NodeTable, node_table
from qtorch.ir.gates import ROTATIONS, RZ, Gate, Wires, to_z_basis
from qtorch.ir.passes import light_cone, without_idle_gates
from qtorch.ir.traced_circuit import Amplitudes, Assumption, Basis, Readout, TracedCircuit

#: Longer runs are split, since the executor in torch pads every run to the longest.
_MAX_ROTATIONS = 8


class FusedRotation(NamedTuple):
    """Rotations `(axis, node)` of one wire in order of time, where all control wires are 1."""

    target: int
    controls: Wires
    rotations: list[tuple[int, int]]

    @property
    def axis(self) -> int | None:
        """The axis of all the rotations, if they have the same."""
        first = self.rotations[0][0]
        return first if all(axis == first for axis, _ in self.rotations) else None


class Measure(NamedTuple):
    """Read the state without collapsing it. `wires` are all that the readouts use.

    Without readouts, the step gives the real and the imaginary part of each amplitude. Only
    `with_direct_words` gives `letters`: the wires on which parities read "X" or "Y" in place of Z.
    """

    wires: Wires
    readouts: tuple[Readout, ...]
    letters: tuple[tuple[int, str], ...] = ()


class TangentGate(NamedTuple):
    """The derivative of a rotation about P, which only a `derivative_plan` has.

    The gate adds -i (node / 2) P times the part of the state where all wires in `marks` are 0 to
    the part where all are 1.
    """

    target: int
    controls: Wires
    axis: int
    node: int
    marks: Wires


#: The only plain gates are X and CNOT, for which executors relabel amplitudes and move none.
StateStep: TypeAlias = Amplitudes | FusedRotation | Gate[int] | Measure | TangentGate


@dataclass(frozen=True, eq=False)
class StatePlan:
    """What an executor of state vectors runs. Wire 0 is the highest bit.

    Attributes:
        columns: How many numbers the result has for each row.
        gives_distributions: Whether those are the probabilities of each measurement's outcomes,
            side by side, in place of the readouts' columns.
        order: How many of the last wires mark derivatives, as `derivative_plan` explains.
        circuit: What it is the plan of, unless it is a derivative.
    """

    num_wires: int
    table: NodeTable
    steps: tuple[StateStep, ...]
    columns: int
    assumptions: tuple[Assumption, ...]
    gives_distributions: bool = False
    order: int = 0
    circuit: TracedCircuit | None = None

    @functools.cached_property
    def rounding_steps(self) -> int:
        """How many steps round the state. X and CNOT do not."""
        return sum(isinstance(step, FusedRotation) for step in self.steps)

    @property
    def state_size(self) -> int:
        """How many numbers one row's state has."""
        return 1 << self.num_wires

    def has_rows(self, step: StateStep) -> bool:
        """Whether a step differs between rows."""
        return max(nodes_of(step), default=0) >= self.table.shared


def nodes_of(step: StateStep) -> Sequence[int]:
    """The nodes that a step reads."""
    if isinstance(step, FusedRotation):
        return [node for _, node in step.rotations]
    if isinstance(step, TangentGate):
        return [step.node]
    return step.real + step.imaginary if isinstance(step, Amplitudes) else ()


@functools.lru_cache(maxsize=128)
def plan_readouts(circuit: TracedCircuit) -> StatePlan:
    """The plan that gives a circuit's columns, or its amplitudes."""
    assert not circuit.is_noisy, "A state vector cannot hold noise."
    return _plan(circuit if circuit.state_wires else light_cone(without_idle_gates(circuit)))


def with_direct_words(plan: StatePlan) -> StatePlan:
    """A plan with the same results, for an executor that reads Pauli words in any basis."""
    circuit = plan.circuit
    if circuit is None or plan.gives_distributions or not any(b.change for b in circuit.bases):
        return plan
    letters = [_letters(basis, circuit.nodes) for basis in circuit.bases]
    pairs = list(zip(circuit.bases, letters, strict=True))
    others = tuple(basis for basis, found in pairs if found is None)
    direct = [
        Measure(basis.wires, basis.readouts, found) for basis, found in pairs if found is not None
    ]
    return _plan(replace(circuit, bases=others), direct)


def _letters(basis: Basis, nodes: Sequence[Node]) -> tuple[tuple[int, str], ...] | None:
    """The wires that a basis measures as X or Y, if reading its words directly is the quicker."""
    letters: dict[int, str] = {}
    for gate in cast(Sequence[Gate[int]], basis.change):
        change = gate.mapped(lambda node: nodes[node].value)
        letter = next((each for each in "XY" if change == to_z_basis(each, gate.target)), None)
        if letter is None or gate.target in letters:
            return None
        letters[gate.target] = letter
    # A word costs about a third of a gate, and each gate of a change runs twice.
    words = sum(len(readout.terms) for readout in basis.readouts)
    is_quicker = all(readout.parities for readout in basis.readouts) and words <= 6 * len(letters)
    return tuple(letters.items()) if is_quicker or not letters else None


def _plan(circuit: TracedCircuit, direct: Sequence[Measure] = ()) -> StatePlan:
    """The plan of a circuit that also has these measurements, which change no basis."""
    start, state_wires = circuit.amplitudes, tuple(range(circuit.state_wires))
    gates = cast(Sequence[Gate[int]], circuit.gates)
    changes = [cast(Sequence[Gate[int]], basis.change) for basis in circuit.bases]
    # All bases read one state, so each change is undone before the next. Its angles are constants.
    graph = Graph(circuit.nodes)
    inverse_changes = [
        [gate.mapped(lambda node: graph.constant(-graph.nodes[node].value)) for gate in change]
        for change in changes[:-1]
    ]

    every_gate = [gate for part in (gates, *changes, *inverse_changes) for gate in part]
    used = {wire for gate in every_gate for wire in gate.wires}
    used.update(state_wires, start.wires if start else (), *(b.wires for b in circuit.bases))
    used.update(*(each.wires for each in direct))
    numbers = {wire: number for number, wire in enumerate(sorted(used))}
    roots = [node for gate in every_gate for node in gate.values]
    roots += [assumption.node for assumption in circuit.assumptions]
    roots += nodes_of(start) if start else ()
    table, positions = node_table(circuit.leaves, graph.nodes, roots)

    def wires(old: Iterable[int]) -> Wires:
        return tuple(numbers[wire] for wire in old)

    def nodes(old: Iterable[int]) -> tuple[int, ...]:
        return tuple(positions[node] for node in old)

    def renumbered(old: Iterable[Gate[int]]) -> Iterable[Gate[int]]:
        return (Gate(gate.name, wires(gate.wires), *nodes(gate.values)) for gate in old)

    def measured(old: Measure) -> Measure:
        readouts = tuple(each._replace(wires=wires(each.wires)) for each in old.readouts)
        letters = tuple(
            (numbers[wire], letter) for wire, letter in old.letters if wire in old.wires
        )
        return Measure(wires(old.wires), readouts, letters)

    fuser = _RotationFuser(table.shared)
    if start:
        fuser.steps.append(
            Amplitudes(wires(start.wires), nodes(start.real), nodes(start.imaginary))
        )
    fuser.add(renumbered(gates))
    if state_wires:
        fuser.measure(Measure(state_wires, ()))
    for each in direct:
        fuser.measure(measured(each))
    for number, basis in enumerate(circuit.bases):
        if number:
            fuser.add(renumbered(reversed(inverse_changes[number - 1])))
        fuser.add(renumbered(changes[number]))
        fuser.measure(measured(Measure(basis.wires, basis.readouts)))
    assumptions = tuple(each._replace(node=positions[each.node]) for each in circuit.assumptions)
    steps = tuple(fuser.steps)
    return StatePlan(len(numbers), table, steps, circuit.columns, assumptions, circuit=circuit)


def plan_distributions(circuit: TracedCircuit) -> StatePlan:
    """The plan that gives the probabilities in each of a circuit's bases, to draw shots from."""
    outcomes = sum(2 ** len(basis.wires) for basis in circuit.bases)
    return replace(plan_readouts(circuit), columns=outcomes, gives_distributions=True)


class _RotationFuser:
    """Adds each rotation to the latest `FusedRotation` on its wire, unless a step lies between."""

    def __init__(self, shared: int) -> None:
        self.steps: list[StateStep] = []
        self._shared = shared
        #: For each wire, the latest step on it.
        self._latest: dict[int, StateStep] = {}
        #: For each wire, the latest fused rotation that an RZ can be commuted back to.
        self._open_to_rz: dict[int, FusedRotation] = {}

    def add(self, gates: Iterable[Gate[int]]) -> None:
        for gate in gates:
            if gate.name in ROTATIONS:
                self._fused_rotation(gate).rotations.append(
                    (ROTATIONS.index(gate.name), gate.angle)
                )
            else:
                self._append(gate, gate.wires)
            target = gate.target
            if gate.name != RZ and self._open_to_rz.get(target) is not self._latest[target]:
                self._open_to_rz.pop(target, None)

    def measure(self, measure: Measure) -> None:
        self.steps.append(measure)
        self._latest, self._open_to_rz = {}, {}

    def _fused_rotation(self, gate: Gate[int]) -> FusedRotation:
        """The step that a rotation joins: an earlier one if it can, or else a new one."""
        target, controls, latest = gate.target, gate.controls, self._latest.get(gate.target)
        fused = None
        if (
            isinstance(latest, FusedRotation)
            and (latest.target, latest.controls) == (target, controls)
            and all(self._latest[wire] is latest for wire in controls)
        ):
            fused = latest
        # RZ commutes with controls, so it can join an earlier step. A per-row angle is not moved
        # forward, because the steps before the first such angle run only once for all rows.
        elif gate.name == RZ and not controls and gate.angle < self._shared:
            fused = self._open_to_rz.get(target)
        if fused is None or len(fused.rotations) == _MAX_ROTATIONS:
            fused = FusedRotation(target, controls, [])
            self._append(fused, gate.wires)
            if not controls:
                self._open_to_rz[target] = fused
        return fused

    def _append(self, step: StateStep, wires: Wires) -> None:
        self.steps.append(step)
        self._latest |= dict.fromkeys(wires, step)
