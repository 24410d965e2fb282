"""Plans for a noisy circuit: its expectation values, its probabilities or its density matrix."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from qtorch.ir.expressions import ZERO, Expression, NodeTable, node_table
from qtorch.ir.gates import Channel
from qtorch.ir.operations import LESS
from qtorch.ir.passes import in_light_cone
from qtorch.ir.traced_circuit import Assumption, Basis, Instruction, TracedCircuit
from qtorch.simulator import limits
from qtorch.simulator.density import pauli_maps
from qtorch.simulator.density.fusion import DensityStep, fused, trimmed
from qtorch.simulator.density.maps import ONE, EntryArithmetic, PauliMap, products
from qtorch.simulator.density.pauli_maps import COLUMN, IMAGINARY


@dataclass(frozen=True, eq=False)
class DensityPlan:
    """What an executor of density matrices runs. The state starts as 1, and ends as the result.

    Attributes:
        axes: How many axes the state has.
        columns: How many numbers the result has for each row.
    """

    table: NodeTable
    steps: tuple[DensityStep, ...]
    axes: int
    columns: int
    assumptions: tuple[Assumption, ...]

    @property
    def rounding_steps(self) -> int:
        """How many steps round the state."""
        return len(self.steps)

    @property
    def state_size(self) -> int:
        """The most numbers that one row's state can have."""
        return 1 << 2 * self.axes


def plan_columns(circuit: TracedCircuit, weights: Mapping[Basis, float]) -> DensityPlan:
    """The plan for a weighted sum of the columns of bases that measure only products of Z."""
    # A single change of basis is applied to the state. Several bases share one state, so each
    # change is applied to that basis's observables instead (the Heisenberg picture).
    is_single_basis = len(weights) == 1
    changes = [gate for basis in weights for gate in basis.change]
    measured = {wire for basis in weights for wire in basis.wires}
    rotated = set() if is_single_basis else {wire for gate in changes for wire in gate.wires}
    planner = _Planner(circuit, changes if is_single_basis else [], measured, rotated, changes)
    arithmetic, wires, terms = planner.arithmetic, sorted(measured | rotated), defaultdict(list)
    for basis, weight in weights.items():
        words = pauli_maps.parities(basis.readouts, wires, weight)
        for each in reversed(
            [*pauli_maps.gate_maps(arithmetic, () if is_single_basis else basis.change)]
        ):
            words = arithmetic.summed(*products(words, each))
        for place, entry in words.entries.items():
            terms[place].append((entry, ONE))
    return planner.finished([arithmetic.summed((COLUMN, *wires), terms)], {COLUMN: circuit.columns})


def plan_distribution(circuit: TracedCircuit, basis: Basis) -> DensityPlan:
    """The probabilities of a basis's outcomes."""
    planner = _Planner(circuit, basis.change, basis.wires, (), basis.change)
    readout_maps = map(pauli_maps.probabilities, basis.wires)
    return planner.finished(readout_maps, dict.fromkeys(basis.wires, 2))


def plan_matrix(circuit: TracedCircuit, last: Sequence[Instruction]) -> DensityPlan:
    """The density matrix after `last`. Axes: each wire's row and column, then real or imaginary."""
    wires = range(circuit.state_wires)
    readout_maps = map(pauli_maps.matrix_entries, wires)
    planner = _Planner(circuit, last, (), wires, ())
    return planner.finished(readout_maps, {**dict.fromkeys(wires, 4), IMAGINARY: 2})


class _Planner:
    """Collects the maps of the gates in a measurement's light cone.

    Args:
        circuit: The circuit, whose gates come first.
        last: The gates that follow them.
        measured: The wires that are read in the computational basis.
        rotated: The wires that are read in any other way.
        changes: The changes of basis, whose channels' strengths are checked too.
    """

    def __init__(
        self,
        circuit: TracedCircuit,
        last: Sequence[Instruction],
        measured: Collection[int],
        rotated: Collection[int],
        changes: Iterable[Instruction],
    ) -> None:
        gates, start = [*circuit.gates, *last], circuit.amplitudes
        kept = [gates[position] for position in in_light_cone(gates, measured, rotated)]
        prepared = set(start.wires if start else ())
        wires = {*measured, *rotated, *prepared, *(wire for gate in kept for wire in gate.wires)}
        limits.check_noisy_qubits(len(wires))
        self._qubits, self._leaves = len(wires), circuit.leaves
        self.arithmetic = arithmetic = EntryArithmetic(circuit)
        self._maps = [*pauli_maps.prepared(arithmetic, start)] if start else []
        self._maps += map(pauli_maps.ground_state, sorted(wires - prepared))
        self._maps += pauli_maps.gate_maps(arithmetic, kept)
        self._assumptions = [
            *circuit.assumptions,
            *self._strength_checks([*circuit.gates, *changes]),
        ]

    def finished(self, readout_maps: Iterable[PauliMap], result: Mapping[int, int]) -> DensityPlan:
        """The plan, given the maps that read the state and the size of each wire of the result."""
        graph, maps = self.arithmetic.graph, [*self._maps, *readout_maps]
        steps, one = trimmed(fused(self.arithmetic, maps, self._qubits), result), graph.constant(1)
        roots = {one, *(node for step in steps for _, _, _, node in step.terms)}
        roots.update(assumption.node for assumption in self._assumptions)
        table, positions = node_table(self._leaves, graph.nodes, roots)
        # In a map, an entry without a node is its factor alone. Executors always multiply.
        factor_nodes = positions | {ZERO: positions[one]}
        return DensityPlan(
            table,
            tuple(
                step._replace(
                    terms=tuple((*term[:3], factor_nodes[term[3]]) for term in step.terms)
                )
                for step in steps
            ),
            1 + max((axis for step in steps for axis in step.axes), default=0),
            math.prod(result.values()),
            tuple(each._replace(node=positions[each.node]) for each in self._assumptions),
        )

    def _strength_checks(self, gates: Iterable[Instruction]) -> list[Assumption]:
        """Assumptions that the channels' strengths are in range. Constants are checked at once."""
        graph = self.arithmetic.graph
        channels = (gate for gate in gates if isinstance(gate, Channel))
        negatives = defaultdict[str, Expression](lambda: graph[ZERO])
        for rule, node in sorted({(each.rule, node) for each in channels for node in each.margins}):
            value = graph[node].value
            if value is None:
                negatives[rule] += LESS(graph[node], 0)
            elif not value >= 0:
                raise Assumption(node, False, rule).error()
        return [Assumption(count.node, False, rule) for rule, count in negatives.items()]
