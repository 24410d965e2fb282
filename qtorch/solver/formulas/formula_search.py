"""The search: grow the most promising formulas, and keep the shortest description."""

import math
from collections.abc import Iterable

import numpy as np

from qtorch.layers.qsp_kan import QSPKAN
from qtorch.maths.factorisation import Array
from qtorch.solver.formulas import from_network, snapping
from qtorch.solver.formulas.change_of_variables import GUIDING_ROWS, Candidate, View
from qtorch.solver.formulas.clock import Clock
from qtorch.solver.formulas.data_precision import Recorded
from qtorch.solver.formulas.flat_formula import Program
from qtorch.solver.formulas.solution import PLAIN_COMPLEXITY, SHORT_COMPLEXITY, Found
from qtorch.solver.formulas.sparse_regression import sparse_sums
from qtorch.solver.formulas.tree import size
from qtorch.solver.formulas.weighted_rows import Rows, likeliest_weights

_MOST_COMPLEX = 24
#: Pruning and rounding can take this much from a formula's complexity.
_SHRINKAGE = 8
_MOST_VIEWS = 5
#: Networks are fitted after the first few steps, and again from new starts every so many.
_STEPS_BEFORE_NETWORKS, _STEPS_BETWEEN_NETWORKS = 2, 20
#: The steps spent looking for a shorter formula, once one has reached the noise or is exact.
_PATIENCE, _EXACT_PATIENCE = 30, 5


class Search:
    """A search that can be stopped at any time, and then leaves its `best` so far."""

    def __init__(self, data: Recorded, random: np.random.Generator, clock: Clock) -> None:
        self.data, self.random, self.clock = data, random, clock
        self.best: Found | None = None
        self.views: list[View] = []
        self.steps = self.best_step = 0
        #: The lowest misfit of any formula, with an allowance for its numbers.
        self.noise = math.inf

    def run(self, network: QSPKAN | None) -> None:
        """Improve `best` until nothing shorter is likely, or the clock raises TimeoutError."""
        varying = np.eye(len(self.data.x))[np.ptp(self.data.x, axis=1) > 0]
        if not len(varying) or not np.ptp(self.data.y):
            return
        self._open(varying)
        if network is not None:
            self.steps += 1
            trained = from_network.trained_network(network, self.data.x, self.data.y)
            self._read(self.views[0], [trained])
            self._merge(self.views[0], [trained])
        while not self._is_done():
            limit = self.best.complexity if self.best and self.best.is_exact else _MOST_COMPLEX
            turns = [(v, parent) for v in self.views if (parent := v.next_to_grow(limit - 1))]
            if not turns:
                return
            view, parent = min(turns, key=lambda turn: turn[0].steps)
            view.steps, self.steps = view.steps + 1, self.steps + 1
            self._grow(view, parent)
            if view.steps == _STEPS_BEFORE_NETWORKS and not self._is_exact:
                self._read(view, from_network.small_networks(view.rows, self.random, self.clock))
                self._try_sums(view, parent.weights)
            if (
                view.steps % _STEPS_BETWEEN_NETWORKS == _STEPS_BEFORE_NETWORKS
                and not self._is_exact
            ):
                self._merge(view, from_network.wide_networks(view.rows, self.random, self.clock))

    @property
    def _is_exact(self) -> bool:
        return self.best is not None and self.best.is_exact

    def _is_done(self) -> bool:
        if self.best is None:
            return False
        unround, waited = self.best.description.unround, self.steps - self.best_step
        if self.best.is_exact:
            is_plain = not unround and self.best.complexity < PLAIN_COMPLEXITY
            return is_plain or waited >= _EXACT_PATIENCE
        return self._is_at_noise() and waited > _PATIENCE * (1 + unround / 2)

    def _is_at_noise(self) -> bool:
        """Whether no formula, however long, has fitted more than a few percent better."""
        error = self.best.description.error + 1e-300 if self.best else math.inf
        return self.views[0].rows.evidence * math.log(error / 1.03) < self.noise + 10

    def _open(self, mixing: Array) -> None:
        view = View(mixing, self.data)
        self.views.append(view)
        for start, weights in view.starts():
            self._admit(view, Program.of(start, view.rows), weights)

    def _read(self, view: View, networks: Iterable[from_network.Fitted]) -> None:
        for fitted in networks:
            for formula in from_network.read(fitted, view.rows, self.clock):
                self._admit(view, Program.of(formula, view.rows), view.rows.weights)
            if self._is_exact:
                return

    def _try_sums(self, view: View, weights: Array) -> None:
        """Sums imitate anything fairly well, so those that are no answer are not grown."""
        known = len(view.candidates)
        for formula in sparse_sums(view.grower.products, view.rows.first(GUIDING_ROWS)):
            self._admit(view, Program.of(formula, view.rows).rounded(), weights)
        for candidate in view.candidates[known:]:
            self._describe(view, candidate)
            candidate.worth_growing = False

    def _merge(self, view: View, networks: Iterable[from_network.Fitted]) -> None:
        for fitted in networks:
            merged = from_network.merged_columns(fitted, view.raw.x)
            if merged is not None and len(self.views) < _MOST_VIEWS and not self._is_exact:
                mixing = merged @ view.mixing
                known = (v.mixing.T @ v.mixing for v in self.views)
                if not any(np.array_equal(mixing.T @ mixing, other) for other in known):
                    self._open(mixing)

    def _grow(self, view: View, parent: Candidate) -> None:
        parent.grown = True
        self._describe(view, parent)
        rows = view.rows.weighted(parent.weights)
        steps = view.grower.steps(parent.formula, rows.first(GUIDING_ROWS))
        # What is left to find near the noise is faint, and takes more rows to see.
        count = 192 if self.steps > self.best_step + 5 and self._is_at_noise() else 64
        few, more = rows.first(count), rows.first(2 * count)
        # With its inner exponents held a step has few false minima, so it starts that way.
        rigid = self._fittest((Program.of(step, rows).rigid() for step in steps), few, 5, 40)
        loose = self._fittest(
            [Program.of(program.formula(), rows) for program in rigid], few, 8, 12
        )
        for program in [
            *self._fittest(rigid[:16], more, 15, 5),
            *self._fittest(loose, more, 40, 5),
        ]:
            self._admit(view, program, parent.weights)

    def _fittest(
        self, programs: Iterable[Program], rows: Rows, iterations: int, survivors: int
    ) -> list[Program]:
        """The best that differ after some iterations, with the best of each size among them."""
        by_size: dict[int, dict[float, Program]] = {}
        for program in programs:
            self.clock.check()
            if (
                program.free.sum() <= rows.capacity
                and (error := program.fit(rows, iterations)) < np.inf
            ):
                nodes = len(program.kinds) + program.functions
                by_size.setdefault(nodes, {})[round(rows.misfit(error), 2)] = program
        entries = [
            (rank > 0, misfit + nodes, group[misfit])
            for nodes, group in by_size.items()
            for rank, misfit in enumerate(sorted(group))
        ]
        chosen = sorted(entries, key=lambda entry: entry[:2])[:survivors]
        return [program for *_, program in sorted(chosen, key=lambda entry: entry[1])]

    def _admit(self, view: View, program: Program, weights: Array) -> None:
        """Keep a formula and, if it is new, the same with round powers."""
        if self._keep(view, program, weights):
            self._keep(view, program.rounded(), weights)

    def _keep(self, view: View, program: Program, weights: Array) -> bool:
        if self._is_done() or program.free.sum() > view.rows.capacity:
            return False
        self.clock.check()
        error = program.fit(view.rows.weighted(weights).first(GUIDING_ROWS), 25)
        if not (error < np.inf and (candidate := view.keep(program))):
            return False
        self.noise = min(self.noise, candidate.misfit + program.free.sum())
        # The others are described only if their turn comes to be grown.
        is_close = candidate.misfit < view.rows.misfit(1e-6 * view.rows.y.std())
        is_simple = (
            not self.best or not self.steps or candidate.complexity <= self.best.complexity + 3
        )
        if is_close or is_simple:
            self._describe(view, candidate)
        return True

    def _describe(self, view: View, candidate: Candidate) -> None:
        """Find the candidate's shortest description, if that could be the best so far."""
        record = self.best.description.length if self.best else math.inf
        may_be_exact = candidate.misfit < view.rows.misfit(1e-4 * view.rows.y.std())
        may_be_short = not self.steps or candidate.complexity <= SHORT_COMPLEXITY + _SHRINKAGE
        may_win = candidate.misfit + 4 * size(candidate.formula) - 10 < record
        if candidate.described or not (may_win and (may_be_exact or may_be_short)):
            return
        candidate.described = True
        program = Program.of(candidate.formula, view.rows)
        rows = view.rows.weighted(likeliest_weights(view.rows.y, program(view.rows)))
        raw = view.raw.weighted(rows.weights / view.gain)
        program.fit(rows, 40)
        formula = snapping.pruned(program.formula(), rows, self.clock)
        description = snapping.shortest(formula, rows, raw, view.to_raw, self.clock)
        found, gain = Found(description, raw, view.mixing, self.data), record - description.length
        # A start is as plain as can be, however many columns it has.
        if gain > 0.01 and (
            found.is_exact or (not self._is_exact and (not self.steps or found.is_short()))
        ):
            self.best = found
            self.best_step = self.steps if gain > 3 else self.best_step
        if size(formula) < size(candidate.formula):
            self._admit(view, Program.of(formula, rows), candidate.weights)
