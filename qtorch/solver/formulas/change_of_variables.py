"""The rows in one set of columns, and the formulas that have been tried on them."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.data_precision import Recorded
from qtorch.solver.formulas.flat_formula import Program
from qtorch.solver.formulas.mutations import Grower
from qtorch.solver.formulas.simplifying import rescaled, simplified
from qtorch.solver.formulas.tree import Factor, Term, constant, total
from qtorch.solver.formulas.weighted_rows import likeliest_weights

#: Steps are chosen on this many rows.
GUIDING_ROWS = 256
#: In the queue, this much complexity counts as much as one formula that beats a candidate.
_COMPLEXITY_A_RIVAL = 1.2


@dataclass
class Candidate:
    """A fitted formula of the scaled rows, and the weights that suit its errors."""

    formula: Factor
    complexity: float
    misfit: float
    weights: Array
    described: bool = False
    worth_growing: bool = True
    grown: bool = False


class View:
    """The columns that `mixing` makes from the user's: `raw`, and as `rows` scaled to about 1."""

    def __init__(self, mixing: Array, data: Recorded) -> None:
        x, y = data.x, data.y
        self.mixing = mixing * np.where((mixing @ x <= 0).all(1, keepdims=True), -1, 1)
        x = self.mixing @ x
        self.scales = np.array([np.exp(np.log(np.abs(column[column != 0])).mean()) for column in x])
        self.gain = float(np.abs(y).max())
        self.raw = data.as_rows(x, y)
        self.rows = data.as_rows(x / self.scales[:, None], y / self.gain)
        self.steps = 0
        self._by_shape = defaultdict[bytes, list[tuple[Candidate, Array]]](list)
        law = self._power_law()
        # Where the target changes sign, least squares would only spoil this estimate.
        weights = likeliest_weights(self.rows.y, Program.of(law, self.rows)(self.rows))
        self.candidates = [Candidate(law, 0, math.inf, weights, described=True)]

    @cached_property
    def grower(self) -> Grower:
        """Made on first use, as a power law needs none."""
        return Grower(self.rows.first(GUIDING_ROWS))

    def starts(self) -> Iterator[tuple[Factor, Array]]:
        """A constant, a power law and a plane, each with the weights to fit it by."""
        level = constant(float(self.rows.y.mean()), self.rows.columns)
        yield total(level), self.rows.weights
        yield self.candidates[0].formula, self.candidates[0].weights
        design = np.c_[np.ones(len(self.rows)), self.rows.x.T]
        units = np.eye(self.rows.columns + 1)[:, 1:]
        yield (
            total(*map(Term.of, np.linalg.lstsq(design, self.rows.y)[0], units)),
            self.rows.weights,
        )

    def to_raw(self, formula: Factor) -> Factor:
        """The same function in the user's units."""
        return rescaled(formula, self.scales, self.gain)

    def keep(self, program: Program) -> Candidate | None:
        """Fit on all rows, under the noise that suits the formula, and keep it if it is new."""
        rows = self.rows.weighted(likeliest_weights(self.rows.y, program(self.rows)))
        misfit = rows.misfit(program.fit(rows, 5))
        if not misfit < math.inf:
            return None
        formula = simplified(program.formula(), rows)
        tidy = Program.of(formula, rows)
        new = Candidate(formula, tidy.complexity, misfit, rows.weights)
        powers = tidy.numbers[tidy.powers]
        alike = self._by_shape[tidy.kinds.tobytes()]
        for other, own in alike:
            is_near = (
                np.abs(own - powers).max() < 0.15 and misfit > other.misfit - rows.evidence / 4
            )
            if is_near and other.complexity <= new.complexity:
                return None
        # One function can have several shapes.
        if any(
            c.complexity <= new.complexity + 0.5 and abs(c.misfit - misfit) < 0.01
            for c in self.candidates
        ):
            return None
        # Where the rows leave powers loose, one of the many equal choices is enough to grow.
        new.worth_growing = not any(
            other.complexity == new.complexity and abs(other.misfit - misfit) < rows.evidence / 50
            for other, _ in alike
        )
        alike.append((new, powers))
        self.candidates.append(new)
        return new

    def next_to_grow(self, most_complex: float) -> Candidate | None:
        """A simple one, which few that were grown beat in both simplicity and fit."""
        marks = np.array([(c.complexity, c.misfit + 3 * c.complexity) for c in self.candidates])
        grown = np.array([candidate.grown for candidate in self.candidates])
        waiting = np.flatnonzero(
            ~grown & (marks[:, 0] <= most_complex) & [c.worth_growing for c in self.candidates]
        )
        rivals = (marks[grown] <= marks[waiting, None]).all(2).sum(1)
        order = np.lexsort([marks[waiting, 1], rivals + marks[waiting, 0] / _COMPLEXITY_A_RIVAL])
        return self.candidates[waiting[order[0]]] if len(order) else None

    def _power_law(self) -> Factor:
        """The one that fits the logarithms best."""
        rows = self.rows
        usable = (rows.y != 0) & (rows.x != 0).all(0)
        design = np.c_[np.ones(len(rows)), rows.logs.T][usable]
        level, *slopes = np.linalg.lstsq(design, np.log(np.abs(rows.y[usable])))[0].clip(-20, 20)
        exponents = np.where(rows.positive, slopes, np.round(slopes))
        exponents = np.where(rows.invertible, exponents, exponents.clip(0))
        (monomial,) = rows.monomials(exponents[None])
        return total(Term.of(np.copysign(np.exp(level), monomial @ rows.y), exponents))
