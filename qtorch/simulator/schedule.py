"""Which plans a circuit's outputs take, and how their results combine.

A circuit without noise is one plan. A noisy one may take a plan for each basis, and for each group
of a device's qubits that it is averaged over.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import torch
from torch import Tensor

from qtorch.ir.traced_circuit import Basis, Readout, TracedCircuit
from qtorch.maths.constants import constant
from qtorch.maths.misreading import misreading_matrix, on_each_bit
from qtorch.simulator import limits
from qtorch.simulator.density.density_plan import plan_columns, plan_distribution, plan_matrix
from qtorch.simulator.executor import Plan
from qtorch.simulator.readouts import Reader, quickest_readers, read, subtract_squared_means
from qtorch.simulator.shots import ShotNoise
from qtorch.simulator.statevector.state_plan import plan_distributions, plan_readouts

#: A plan or, inside a compiled graph, its tables.
Runnable = TypeVar("Runnable")
Other = TypeVar("Other")


class Schedule(NamedTuple, Generic[Runnable]):
    """The plans of one circuit, for any number of rows. Each comes with its weight in a sum.

    Attributes:
        direct: The plans whose sum goes straight into the columns.
        mixtures: Sums of plans that give probabilities, from which shots can be drawn.
        outcomes: How many of those probabilities, side by side, belong to each basis.
        readers: For each of those bases, the tables that turn its probabilities into columns.
        misreadings: For each of those bases, a matrix for each wire whose readout is corrected,
            from its true probabilities to those that shots have, and the inverse.
        is_noisy: Whether the plans are of density matrices.
        columns: How many columns there are.
        variances: The positions of the outputs that are variances, if there are any.
        matrix_wires: If not 0, the columns are the density matrix of this many wires.
    """

    direct: tuple[tuple[Runnable, float], ...]
    mixtures: tuple[tuple[tuple[Runnable, float], ...], ...]
    outcomes: tuple[int, ...]
    readers: tuple[tuple[Reader, ...] | Tensor, ...]
    misreadings: tuple[tuple[tuple[Tensor, Tensor], ...], ...]
    is_noisy: bool
    columns: int
    variances: Tensor | None
    matrix_wires: int

    @property
    def only_plan(self) -> Runnable | None:
        """The plan whose results are the circuit's outputs as they are, if there is one."""
        is_combined = self.mixtures or self.matrix_wires or self.variances is not None
        return None if is_combined or len(self.direct) > 1 else self.direct[0][0]

    @property
    def plans(self) -> list[Runnable]:
        """All of them."""
        return [plan for terms in (self.direct, *self.mixtures) for plan, _ in terms]

    def outputs(self, run: Callable[[Runnable], Tensor], shots: ShotNoise | None) -> Tensor:
        """The circuit's `(rows, copies, outputs)`, given `(rows, copies, columns)` of any plan."""
        parts = [_weighted_sum(self.direct, run)] if self.direct else []
        if self.mixtures:
            mixed = [_weighted_sum(mixture, run) for mixture in self.mixtures]
            if self.is_noisy:  # Rounding can leave an impossible outcome just below zero.
                distributions = [each - each.detach().clamp_max(0) for each in mixed]
            else:
                distributions = list(mixed[0].split(self.outcomes, -1))
            if shots is not None:
                distributions = [
                    _observed(shots, each, misreading)
                    for each, misreading in zip(distributions, self.misreadings, strict=True)
                ]
            parts.append(read(self.readers, distributions, self.columns))
        columns = sum(parts[1:], parts[0])
        if self.matrix_wires:
            return _rows_before_columns(columns, self.matrix_wires)
        return (
            columns if self.variances is None else subtract_squared_means(columns, self.variances)
        )

    def mapped(self, function: Callable[[Runnable], Other]) -> Schedule[Other]:
        """The schedule with `function(plan)` for each plan."""

        def mapped(terms: Sequence[tuple[Runnable, float]]) -> tuple[tuple[Other, float], ...]:
            return tuple((function(plan), weight) for plan, weight in terms)

        return Schedule(mapped(self.direct), tuple(map(mapped, self.mixtures)), *self[2:])


def _weighted_sum(
    terms: Sequence[tuple[Runnable, float]], run: Callable[[Runnable], Tensor]
) -> Tensor:
    first, *later = [run(plan) if weight == 1 else weight * run(plan) for plan, weight in terms]
    return sum(later, first)


def _observed(
    shots: ShotNoise, exact: Tensor, misreading: Sequence[tuple[Tensor, Tensor]]
) -> Tensor:
    """The frequencies of a basis's outcomes, corrected for the shots that are misread."""
    observed = shots.distribution(on_each_bit([matrix for matrix, _ in misreading], exact))
    return on_each_bit([inverse for _, inverse in misreading], observed)


def _rows_before_columns(entries: Tensor, wires: int) -> Tensor:
    """A plan gives each wire's row bit beside its column bit. A matrix has all row bits first."""
    bits = entries.reshape(entries.shape[0] * entries.shape[1], *[2] * (2 * wires + 1))
    ordered = bits.permute(0, *range(1, 2 * wires, 2), *range(2, 2 * wires + 1, 2), -1)
    return ordered.reshape(entries.shape)


@constant
def make_schedule(
    circuit: TracedCircuit, has_shots: bool, dtype: torch.dtype, device: torch.device
) -> Schedule[Plan]:
    """The schedule of a circuit, with its tables on a device."""
    direct: list[tuple[Plan, float]] = []
    mixtures: list[tuple[tuple[Plan, float], ...]] = []
    sampled: list[Basis] = []
    if circuit.is_mixed:
        limits.check_noisy_qubits(circuit.state_wires)
        weights = _basis_weights(circuit.bases or [Basis((), ())])
        direct = [(plan_matrix(circuit, basis.change), weight) for basis, weight in weights.items()]
    elif circuit.is_noisy:
        alternatives = defaultdict[tuple[Readout, ...], list[Basis]](list)
        for basis in circuit.bases:
            alternatives[basis.readouts].append(basis)
        exact: dict[Basis, float] = {}
        for readouts, bases in alternatives.items():
            weights = _basis_weights(bases)
            if has_shots or not all(readout.parities for readout in readouts):
                sampled.append(bases[0])
                mixtures.append(tuple((plan_distribution(circuit, b), weights[b]) for b in weights))
            else:
                exact |= weights
        direct = [(plan_columns(circuit, group), 1.0) for group in _grouped_by_run(circuit, exact)]
    elif has_shots:
        sampled, mixtures = list(circuit.bases), [((plan_distributions(circuit), 1.0),)]
    else:
        direct = [(plan_readouts(circuit), 1.0)]
    misreads = dict(circuit.misreads)

    def misreading(wire: int) -> tuple[Tensor, Tensor]:
        matrix = misreading_matrix(*misreads[wire])
        return matrix.to(device, dtype), matrix.inverse().to(device, dtype)

    return Schedule(
        tuple(direct),
        tuple(mixtures),
        tuple(2 ** len(basis.wires) for basis in sampled),
        tuple(quickest_readers(basis, circuit.columns, dtype, device) for basis in sampled),
        tuple(tuple(map(misreading, basis.wires if misreads else ())) for basis in sampled),
        circuit.is_noisy,
        circuit.columns,
        torch.tensor(circuit.variances, device=device) if circuit.variances else None,
        circuit.state_wires if circuit.is_mixed else 0,
    )


def _basis_weights(alternatives: Sequence[Basis]) -> dict[Basis, float]:
    """The probability of each distinct one among equally likely bases."""
    return {basis: count / len(alternatives) for basis, count in Counter(alternatives).items()}


def _grouped_by_run(
    circuit: TracedCircuit, weights: dict[Basis, float]
) -> list[dict[Basis, float]]:
    """Group the bases by plan. They share one if the circuit has gates and each change is local."""
    on_single_wires = all(len(gate.wires) == 1 for basis in weights for gate in basis.change)
    if weights and circuit.gates and on_single_wires:
        return [weights]
    return [{basis: weight} for basis, weight in weights.items()]
