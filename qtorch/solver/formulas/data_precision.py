"""How precisely the data were recorded, read from the numbers themselves."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.weighted_rows import FLOAT64_ERROR, WeightedRows

Function = Callable[[Array], Array]
Indices = NDArray[np.intp]

#: The relative error that a few operations in float32 leave.
_FLOAT32_ERROR = 4e-7
#: Values with fewer digits than this are settings, such as 0.5 or 12, and not rounded readings.
_FEWEST_DIGITS = 4
#: A fit to rounded rows is itself a little off, so a residual may be this many rounding errors.
_SLACK = 2
#: Whole numbers below this are taken as exact. Larger ones may be rounded readings: float32, for
#: one, holds only about seven digits.
_EXACT_INTEGER_LIMIT = 1e7
_ROWS_AT_ONCE = 1 << 16


@dataclass(frozen=True)
class Rounding:
    """How a column was rounded.

    Attributes:
        digits: The number of significant digits.
        last_place: The value of the last decimal place, such as 0.001.
        relative: The relative error of the floating-point arithmetic.
    """

    digits: float = np.inf
    last_place: float = 0.0
    relative: float = FLOAT64_ERROR

    @classmethod
    def of(cls, values: Array) -> "Rounding":
        """The rounding that the most precisely written of the values shows."""
        levels = np.unique(np.abs(values[:: 1 + len(values) // _ROWS_AT_ONCE]))
        sample = levels[levels != 0][:: 1 + len(levels) // 256]
        if not len(sample) or (levels.max() < _EXACT_INTEGER_LIMIT and (sample % 1 == 0).all()):
            return cls()
        mantissas, _, exponents = np.char.partition([f"{v:.14e}" for v in sample], "e").T
        digits = np.char.str_len(np.char.rstrip(mantissas, "0")) - 1
        if digits.max() < _FEWEST_DIGITS:
            return cls()
        places = 10.0 ** (exponents.astype(int) + 1 - digits)
        # Whether each value is a float32, to half a unit in its last written place. Any value of
        # six digits or fewer passes, so only longer ones are evidence of float32 arithmetic.
        fits_float32 = (np.abs(sample.astype(np.float32) - sample) <= 0.51 * places).all()
        relative = _FLOAT32_ERROR if fits_float32 and digits.max() > 6 else FLOAT64_ERROR
        return cls(digits.max(), places.min(), relative)

    def __call__(self, values: Array) -> Array:
        """How far each value may be from the number that it stands for."""
        by_digits = 10 ** (np.floor(np.log10(np.abs(values))) + 1 - self.digits)
        return np.maximum(by_digits, self.last_place) / 2 + self.relative * np.abs(values)


@dataclass(frozen=True)
class RecordedData:
    """`(columns, rows)` inputs and their targets, as they were given, and the rounding of each.

    Attributes:
        independent: An upper bound on the number of rows whose errors are independent, which caps
            the effective sample size. It is finite when the targets are a network's outputs.
    """

    x: Array
    y: Array
    inputs: list[Rounding]
    target: Rounding
    independent: float = np.inf

    @classmethod
    def of(cls, x: Array, y: Array) -> "RecordedData":
        """The data, with each column's rounding inferred from its values."""
        target = Rounding.of(y)
        # A nearly constant target is easy to fit to 13 digits, so its tolerance is tighter.
        float64_error = float(np.clip(1e-10 * np.ptp(y) / np.abs(y).max(), 1e-15, FLOAT64_ERROR))
        if target.relative == FLOAT64_ERROR:
            target = replace(target, relative=float64_error)
        is_rounded = target.digits < 13 or target.relative == _FLOAT32_ERROR

        def input_rounding(values: Array) -> Rounding:
            rounding = Rounding.of(values)
            # An input counts as rounded only if it is written about as precisely as the target.
            # One with clearly fewer digits, or on an even grid, was chosen rather than measured,
            # like the values of a parameter sweep, so it is exact.
            is_as_precise = (
                rounding.digits >= target.digits - 1 or rounding.last_place < 2 * target.last_place
            )
            steps = np.diff(np.unique(values[:_ROWS_AT_ONCE]))
            is_even = (
                rounding.digits < 13 and np.ptp(np.r_[steps, steps[:1]]) < rounding.last_place / 2
            )
            return (
                rounding
                if is_rounded and is_as_precise and not is_even
                else Rounding(relative=float64_error)
            )

        return cls(x, y, [input_rounding(c) if np.ptp(c) else Rounding() for c in x], target)

    def take(self, rows: Indices | slice) -> "RecordedData":
        """Some of the rows."""
        return replace(self, x=self.x[:, rows], y=self.y[rows])

    def as_rows(self, x: Array, y: Array) -> WeightedRows:
        """Rows derived from this data, which inherit its precision and effective sample size."""
        precision = max(self.target.relative, FLOAT64_ERROR)
        return replace(WeightedRows.of(x, y), precision=precision, independent=self.independent)

    def unexplained_rows(self, formula: Function, term_sizes: Function) -> Indices:
        """The rows in which rounding cannot explain the formula's error.

        `term_sizes` gives the size of what was added up in each row, as terms can cancel.
        """
        starts = range(0, len(self.y), _ROWS_AT_ONCE)
        parts = (self.take(slice(start, start + _ROWS_AT_ONCE)) for start in starts)
        ratios = np.concatenate([part._error_ratios(formula, term_sizes) for part in parts])
        # Each ratio is an error over its bound. Rounding errors are uniform up to the bound, so the
        # ratios' mean square is about 1/3, and 0.5 leaves room for chance. Above that, the formula
        # is taken to be wrong, and no row's error is put down to rounding.
        is_rounding = np.mean(np.minimum(ratios, _SLACK) ** 2) < 0.5
        return np.flatnonzero(~(ratios <= (_SLACK if is_rounding else 0)))

    def _error_ratios(self, formula: Function, term_sizes: Function) -> Array:
        predicted, moved = formula(self.x), self.x.copy()
        # Allow for the target's rounding, and for floating-point error in terms that cancel.
        # `relative` covers a whole chain of operations, so each term gets only a tenth of it.
        allowed = self.target(self.y) + self.target.relative / 10 * term_sizes(self.x)
        for column, values, rounding in zip(moved, self.x, self.inputs, strict=True):
            column += rounding(values)
            allowed += np.nan_to_num(np.abs(formula(moved) - predicted), posinf=0)
            column[:] = values
        return np.nan_to_num(np.abs(predicted - self.y) / (allowed + 1e-300), nan=np.inf)
