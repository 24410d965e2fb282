"""The search: grow the most promising formulas, and keep the shortest description."""

import math
from collections.abc import Iterable

import numpy as np

from qtorch.layers.qsp_kan import QSPKAN
from qtorch.maths.factorisation import Array
from qtorch.solver.formulas import from_network, snapping
from qtorch.solver.formulas.change_of_variables import SCREENING_ROWS, Candidate, ChangeOfVariables
from qtorch.solver.formulas.clock import Clock
from qtorch.solver.formulas.data_precision import RecordedData
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.solution import SHORT_COMPLEXITY, SIMPLE_COMPLEXITY, Solution
from qtorch.solver.formulas.sparse_regression import sparse_sums
from qtorch.solver.formulas.tree import size
from qtorch.solver.formulas.weighted_rows import WeightedRows, likeliest_weights

_MOST_COMPLEX = 24
#: Pruning and rounding can take this much from a formula's complexity.
_SHRINKAGE = 8
_MOST_VARIABLE_SETS = 5
#: Networks are fitted after the first few steps, and again from new starts every so many.
_STEPS_BEFORE_NETWORKS, _STEPS_BETWEEN_NETWORKS = 2, 20
#: The steps spent looking for a shorter formula, once one has reached the noise or is exact.
_PATIENCE, _EXACT_PATIENCE = 30, 5


class FormulaSearch:
    """A search that can be stopped at any time, and then leaves its `best` so far."""

    def __init__(self, data: RecordedData, random: np.random.Generator, clock: Clock) -> None:
        self.data, self.random, self.clock = data, random, clock
        self.best: Solution | None = None
        self.variable_sets: list[ChangeOfVariables] = []
        self.steps = self.best_step = 0
        #: The noise floor: the least negative log-likelihood so far, plus 1 for each parameter.
        self.noise_nll = math.inf

    def run(self, network: QSPKAN | None) -> None:
        """Improve `best` until nothing shorter is likely, or the clock raises TimeoutError."""
        varying = np.eye(len(self.data.x))[np.ptp(self.data.x, axis=1) > 0]
        if not len(varying) or not np.ptp(self.data.y):
            return
        self._add_variables(varying)
        if network is not None:
            self.steps += 1
            trained = from_network.trained_network(network, self.data.x, self.data.y)
            self._admit_networks(self.variable_sets[0], [trained])
            self._merge_columns(self.variable_sets[0], [trained])
        while not self._is_done():
            limit = self.best.complexity if self.best and self.best.is_exact else _MOST_COMPLEX
            options = [
                (v, parent) for v in self.variable_sets if (parent := v.next_to_grow(limit - 1))
            ]
            if not options:
                return
            variables, parent = min(options, key=lambda option: option[0].steps)
            variables.steps, self.steps = variables.steps + 1, self.steps + 1
            self._grow(variables, parent)
            if variables.steps == _STEPS_BEFORE_NETWORKS and not self._is_exact:
                self._admit_networks(
                    variables, from_network.small_networks(variables.rows, self.random, self.clock)
                )
                self._try_sums(variables, parent.weights)
            if (
                variables.steps % _STEPS_BETWEEN_NETWORKS == _STEPS_BEFORE_NETWORKS
                and not self._is_exact
            ):
                self._merge_columns(
                    variables, from_network.wide_networks(variables.rows, self.random, self.clock)
                )

    @property
    def _is_exact(self) -> bool:
        return self.best is not None and self.best.is_exact

    def _is_done(self) -> bool:
        if self.best is None:
            return False
        fitted_numbers, waited = self.best.description.fitted_numbers, self.steps - self.best_step
        if self.best.is_exact:
            is_plain = not fitted_numbers and self.best.complexity < SIMPLE_COMPLEXITY
            return is_plain or waited >= _EXACT_PATIENCE
        return self._is_at_noise() and waited > _PATIENCE * (1 + fitted_numbers / 2)

    def _is_at_noise(self) -> bool:
        """Whether no formula, however long, has fitted more than a few percent better."""
        error = self.best.description.error + 1e-300 if self.best else math.inf
        return (
            self.variable_sets[0].rows.effective_rows * math.log(error / 1.03) < self.noise_nll + 10
        )

    def _add_variables(self, column_map: Array) -> None:
        variables = ChangeOfVariables(column_map, self.data)
        self.variable_sets.append(variables)
        for start, weights in variables.starts():
            self._admit(variables, FlatFormula.of(start, variables.rows), weights)

    def _admit_networks(
        self, variables: ChangeOfVariables, networks: Iterable[from_network.FittedNetwork]
    ) -> None:
        for fitted in networks:
            for formula in from_network.formulas_of(fitted, variables.rows, self.clock):
                self._admit(
                    variables, FlatFormula.of(formula, variables.rows), variables.rows.weights
                )
            if self._is_exact:
                return

    def _try_sums(self, variables: ChangeOfVariables, weights: Array) -> None:
        """Try sparse sums as answers. They approximate anything fairly well, so none is grown."""
        known = len(variables.candidates)
        for formula in sparse_sums(
            variables.mutator.monomials, variables.rows.first(SCREENING_ROWS)
        ):
            self._admit(variables, FlatFormula.of(formula, variables.rows).rounded(), weights)
        for candidate in variables.candidates[known:]:
            self._describe(variables, candidate)
            candidate.worth_growing = False

    def _merge_columns(
        self, variables: ChangeOfVariables, networks: Iterable[from_network.FittedNetwork]
    ) -> None:
        for fitted in networks:
            merged = from_network.merged_columns(fitted, variables.raw.x)
            if (
                merged is not None
                and len(self.variable_sets) < _MOST_VARIABLE_SETS
                and not self._is_exact
            ):
                column_map = merged @ variables.column_map
                known = (v.column_map.T @ v.column_map for v in self.variable_sets)
                if not any(np.array_equal(column_map.T @ column_map, other) for other in known):
                    self._add_variables(column_map)

    def _grow(self, variables: ChangeOfVariables, parent: Candidate) -> None:
        parent.grown = True
        self._describe(variables, parent)
        rows = variables.rows.weighted(parent.weights)
        mutations = variables.mutator.mutations(parent.formula, rows.first(SCREENING_ROWS))
        # Near the noise floor the remaining signal is weak, and takes more rows to detect.
        count = 192 if self.steps > self.best_step + 5 and self._is_at_noise() else 64
        few, more = rows.first(count), rows.first(2 * count)
        # A mutation has few local minima while its inner powers are fixed, so it starts that way.
        starts = (FlatFormula.of(formula, rows).with_inner_powers_fixed() for formula in mutations)
        constrained = self._fittest(starts, few, iterations=5, survivors=40)
        released = self._fittest(
            [FlatFormula.of(flat.formula(), rows) for flat in constrained],
            few,
            iterations=8,
            survivors=12,
        )
        for flat in [
            *self._fittest(constrained[:16], more, iterations=15, survivors=5),
            *self._fittest(released, more, iterations=40, survivors=5),
        ]:
            self._admit(variables, flat, parent.weights)

    def _fittest(
        self, flats: Iterable[FlatFormula], rows: WeightedRows, iterations: int, survivors: int
    ) -> list[FlatFormula]:
        """The best distinct formulas after a short fit. The best of each size is chosen first."""
        by_size: dict[int, dict[float, FlatFormula]] = {}
        for flat in flats:
            self.clock.check()
            if (
                flat.free.sum() <= rows.max_parameters
                and (error := flat.fit(rows, iterations)) < np.inf
            ):
                nodes = len(flat.kinds) + flat.functions
                by_size.setdefault(nodes, {})[round(rows.nll(error), 2)] = flat
        entries = [
            (rank > 0, nll + nodes, group[nll])
            for nodes, group in by_size.items()
            for rank, nll in enumerate(sorted(group))
        ]
        chosen = sorted(entries, key=lambda entry: entry[:2])[:survivors]
        return [flat for *_, flat in sorted(chosen, key=lambda entry: entry[1])]

    def _admit(self, variables: ChangeOfVariables, flat: FlatFormula, weights: Array) -> None:
        """Keep a formula and, if it is new, the same with round powers."""
        if self._keep(variables, flat, weights):
            self._keep(variables, flat.rounded(), weights)

    def _keep(self, variables: ChangeOfVariables, flat: FlatFormula, weights: Array) -> bool:
        if self._is_done() or flat.free.sum() > variables.rows.max_parameters:
            return False
        self.clock.check()
        error = flat.fit(variables.rows.weighted(weights).first(SCREENING_ROWS), 25)
        if not (error < np.inf and (candidate := variables.keep(flat))):
            return False
        self.noise_nll = min(self.noise_nll, candidate.nll + flat.free.sum())
        # Describing is slow, so other candidates wait for it until they are grown.
        is_close = candidate.nll < variables.rows.nll(1e-6 * variables.rows.y.std())
        is_simple = (
            not self.best or not self.steps or candidate.complexity <= self.best.complexity + 3
        )
        if is_close or is_simple:
            self._describe(variables, candidate)
        return True

    def _describe(self, variables: ChangeOfVariables, candidate: Candidate) -> None:
        """Find the candidate's shortest description, if that could be the best so far."""
        best_length = self.best.description.length if self.best else math.inf
        may_be_exact = candidate.nll < variables.rows.nll(1e-4 * variables.rows.y.std())
        may_be_short = not self.steps or candidate.complexity <= SHORT_COMPLEXITY + _SHRINKAGE
        may_win = candidate.nll + 4 * size(candidate.formula) - 10 < best_length
        if candidate.described or not (may_win and (may_be_exact or may_be_short)):
            return
        candidate.described = True
        flat = FlatFormula.of(candidate.formula, variables.rows)
        rows = variables.rows.weighted(likeliest_weights(variables.rows.y, flat(variables.rows)))
        raw = variables.raw.weighted(rows.weights / variables.gain)
        flat.fit(rows, 40)
        formula = snapping.pruned(flat.formula(), rows, self.clock)
        description = snapping.shortest(formula, rows, raw, variables.to_raw, self.clock)
        solution = Solution(description, raw, variables.column_map, self.data)
        gain = best_length - description.length
        # The initial formulas are exempt from the size limit, which many columns would exceed.
        if gain > 0.01 and (
            solution.is_exact or (not self._is_exact and (not self.steps or solution.is_short()))
        ):
            self.best = solution
            self.best_step = self.steps if gain > 3 else self.best_step
        if size(formula) < size(candidate.formula):
            self._admit(variables, FlatFormula.of(formula, rows), candidate.weights)
