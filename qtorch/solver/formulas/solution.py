"""A formula in the user's units, and the tests of whether it is exact or a fair approximation."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.data_precision import RecordedData
from qtorch.solver.formulas.flat_formula import FlatFormula
from qtorch.solver.formulas.kernel import ADJOINT, TERM, VALUE
from qtorch.solver.formulas.simplifying import smaller
from qtorch.solver.formulas.snapping import Description, with_round_numbers_fixed
from qtorch.solver.formulas.tree import exponents_in, size, sum_of
from qtorch.solver.formulas.weighted_rows import WeightedRows

#: A wrong formula can gain this many digits from each fitted number. An exact one needs some more.
_DIGITS_PER_NUMBER, _SPARE_DIGITS = 1.5, 2.5
#: An answer that is not exact has at most this complexity, and this many fitted numbers.
SHORT_COMPLEXITY, _SHORT_NUMBERS = 15, 10
#: Below this complexity, a formula has no simpler form to look for and no pole by accident.
SIMPLE_COMPLEXITY = 7


@dataclass(frozen=True, eq=False)
class Solution:
    """A formula fitted to `rows`, whose variables are `column_map @ data.x`."""

    description: Description
    rows: WeightedRows
    column_map: Array
    data: RecordedData

    @cached_property
    def complexity(self) -> float:
        """A rough length of the formula."""
        return self._flat.complexity

    @cached_property
    def is_exact(self) -> bool:
        """Whether the formula holds to the data's precision, and too well for chance."""
        return (
            self.description.error < 0.01 * self.rows.target_rms
            and not len(self.data.unexplained_rows(self, self.term_sizes))
            and self._is_overdetermined()
            and self._needs_every_part()
        )

    def is_short(self) -> bool:
        """Whether the formula serves as an approximation: readable, with no pole between rows."""
        if self.complexity > SHORT_COMPLEXITY or self.description.fitted_numbers > _SHORT_NUMBERS:
            return False
        if self.complexity < SIMPLE_COMPLEXITY:
            return True
        x, y = self.data.x, self.data.y
        between = (self((x + np.roll(x, shift, 1)) / 2) for shift in (1, 2, 3))
        return all((np.abs(values - y.mean()) < 2.5 * np.ptp(y)).all() for values in between)

    def __call__(self, x: Array) -> Array:
        """The formula's values for the user's `(columns, rows)`."""
        return self._flat(WeightedRows.of(self.column_map @ x, x[0]))

    def term_sizes(self, x: Array) -> Array:
        """For each row, how far the value would move if each term doubled, to first order."""
        work, _ = self._flat.linearised(WeightedRows.of(self.column_map @ x, x[0]))
        moves = (work[ADJOINT] * work[VALUE])[self._flat.kinds == TERM]
        return np.nan_to_num(np.abs(moves), posinf=0).sum(0)

    @cached_property
    def _flat(self) -> FlatFormula:
        return with_round_numbers_fixed(self.description.formula, self.rows)

    def _is_overdetermined(self) -> bool:
        """Whether the formula fits more rows, digits and levels than its free numbers explain."""
        formula, x, y = self.description.formula, self.data.x, self.data.y
        numbers = np.zeros(len(x))
        for part in map(sum_of, formula.terms):
            is_used = np.any(exponents_in(part), 0) @ np.abs(self.column_map) > 0
            numbers[is_used] += with_round_numbers_fixed(part, self.rows).free.sum()
        levels = np.array([len(np.unique(column)) for column in x])
        scale = np.abs(y).max()
        digits = np.log10(np.std(y / scale) / np.sqrt(np.mean(((self(x) - y) / scale) ** 2)))
        return bool(
            digits > _SPARE_DIGITS + _DIGITS_PER_NUMBER * numbers.max()
            # A column with two values is a category, with nothing between them to get wrong.
            and ((levels <= 2) | (levels > numbers + 1)).all()
            and len(y) >= 2 * self.description.fitted_numbers + size(formula) / 2 + 2
        )

    def _needs_every_part(self) -> bool:
        """Whether the fit loses half its digits without any one part, or with one coefficient off.

        A truncated series can be as precise as the data too, but its last terms add little each.
        """
        few = self.rows.first(256)
        level = np.average(few.y, weights=(few.weights / few.weights.max()) ** 2)
        spread = np.hypot.reduce(few.weights * (few.y - level)) / len(few) ** 0.5
        halfway = math.sqrt(max(self._flat.fit(few, 0), few.error_floor / 100)) * math.sqrt(spread)
        for node in np.flatnonzero(self._flat.kinds == TERM):
            changed = self._flat.copy()
            changed.numbers[node, 0] *= 1.5
            if changed.fit(few, 0) < halfway:
                return False
        trials = (FlatFormula.of(trial, few) for trial in smaller(self.description.formula))
        return all(trial.fit(few, 30) > halfway for trial in trials)
