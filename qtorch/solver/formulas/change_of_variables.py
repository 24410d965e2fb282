"""A linear change of variables, and the queue of candidate formulas in those variables."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.data_precision import RecordedData
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.mutations import Mutator
from qtorch.solver.formulas.simplifying import rescaled, simplified
from qtorch.solver.formulas.tree import Factor, ProductTerm, constant, sum_of
from qtorch.solver.formulas.weighted_rows import likeliest_weights

#: Mutations are proposed and screened on this many rows.
SCREENING_ROWS = 256
#: In the queue, this much complexity counts as much as being Pareto-dominated by one formula.
_COMPLEXITY_PER_DOMINATOR = 1.2


@dataclass
class Candidate:
    """A fitted formula of the scaled rows, its negative log-likelihood and its row weights."""

    formula: Factor
    complexity: float
    nll: float
    weights: Array
    described: bool = False
    worth_growing: bool = True
    grown: bool = False


class ChangeOfVariables:
    """Linear combinations of the user's columns, and the candidates fitted in those variables.

    Attributes:
        column_map: The `(variables, columns)` matrix of 0 and ±1 that gives the variables.
        raw: The rows in these variables, in the user's units.
        rows: The same, with the variables divided by `scales` and the targets by `gain`.
        steps: How many of the candidates have been grown.
    """

    def __init__(self, column_map: Array, data: RecordedData) -> None:
        x, y = data.x, data.y
        self.column_map = column_map * np.where((column_map @ x <= 0).all(1, keepdims=True), -1, 1)
        x = self.column_map @ x
        self.scales = np.array([np.exp(np.log(np.abs(column[column != 0])).mean()) for column in x])
        self.gain = float(np.abs(y).max())
        self.raw = data.as_rows(x, y)
        self.rows = data.as_rows(x / self.scales[:, None], y / self.gain)
        self.steps = 0
        self._by_structure = defaultdict[bytes, list[tuple[Candidate, Array]]](list)
        law = self._power_law()
        # Where the target changes sign, least squares would only spoil this estimate.
        weights = likeliest_weights(self.rows.y, FlatFormula.of(law, self.rows)(self.rows))
        self.candidates = [Candidate(law, 0, math.inf, weights, described=True)]

    @cached_property
    def mutator(self) -> Mutator:
        """The mutator, built lazily because a search that ends at a power law needs none."""
        return Mutator(self.rows.first(SCREENING_ROWS))

    def starts(self) -> Iterator[tuple[Factor, Array]]:
        """A constant, a power law and a plane, each with the weights to fit it by."""
        level = constant(float(self.rows.y.mean()), self.rows.columns)
        yield sum_of(level), self.rows.weights
        yield self.candidates[0].formula, self.candidates[0].weights
        design = np.c_[np.ones(len(self.rows)), self.rows.x.T]
        units = np.eye(self.rows.columns + 1)[:, 1:]
        yield (
            sum_of(*map(ProductTerm.of, np.linalg.lstsq(design, self.rows.y)[0], units)),
            self.rows.weights,
        )

    def to_raw(self, formula: Factor) -> Factor:
        """The same function in the user's units."""
        return rescaled(formula, self.scales, self.gain)

    def keep(self, flat: FlatFormula) -> Candidate | None:
        """Fit on all rows, under the noise that suits the formula, and keep it if it is new."""
        rows = self.rows.weighted(likeliest_weights(self.rows.y, flat(self.rows)))
        nll = rows.nll(flat.fit(rows, 5))
        if not nll < math.inf:
            return None
        formula = simplified(flat.formula(), rows)
        tidy = FlatFormula.of(formula, rows)
        new = Candidate(formula, tidy.complexity, nll, rows.weights)
        powers = tidy.numbers[tidy.powers]
        same_structure = self._by_structure[tidy.kinds.tobytes()]
        for other, other_powers in same_structure:
            is_near = (
                np.abs(other_powers - powers).max() < 0.15
                and nll > other.nll - rows.effective_rows / 4
            )
            if is_near and other.complexity <= new.complexity:
                return None
        # Different trees can be the same function, which an equal likelihood reveals.
        if any(
            c.complexity <= new.complexity + 0.5 and abs(c.nll - nll) < 0.01
            for c in self.candidates
        ):
            return None
        # Where the rows leave powers undetermined, only one of the equally good fits is grown.
        new.worth_growing = not any(
            other.complexity == new.complexity and abs(other.nll - nll) < rows.effective_rows / 50
            for other, _ in same_structure
        )
        same_structure.append((new, powers))
        self.candidates.append(new)
        return new

    def next_to_grow(self, most_complex: float) -> Candidate | None:
        """A simple candidate that few of the grown ones dominate in both complexity and fit."""
        objectives = np.array([(c.complexity, c.nll + 3 * c.complexity) for c in self.candidates])
        grown = np.array([candidate.grown for candidate in self.candidates])
        waiting = np.flatnonzero(
            ~grown & (objectives[:, 0] <= most_complex) & [c.worth_growing for c in self.candidates]
        )
        dominators = (objectives[grown] <= objectives[waiting, None]).all(2).sum(1)
        order = np.lexsort(
            [
                objectives[waiting, 1],
                dominators + objectives[waiting, 0] / _COMPLEXITY_PER_DOMINATOR,
            ]
        )
        return self.candidates[waiting[order[0]]] if len(order) else None

    def _power_law(self) -> Factor:
        """The power law from a linear regression on the logarithms."""
        rows = self.rows
        usable = (rows.y != 0) & (rows.x != 0).all(0)
        design = np.c_[np.ones(len(rows)), rows.logs.T][usable]
        level, *slopes = np.linalg.lstsq(design, np.log(np.abs(rows.y[usable])))[0].clip(-20, 20)
        exponents = np.where(rows.positive, slopes, np.round(slopes))
        exponents = np.where(rows.invertible, exponents, exponents.clip(0))
        (monomial,) = rows.monomials(exponents[None])
        return sum_of(ProductTerm.of(np.copysign(np.exp(level), monomial @ rows.y), exponents))
