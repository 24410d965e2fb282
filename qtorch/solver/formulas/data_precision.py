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
        if not len(sample) or (levels.max() < 1e7 and (sample % 1 == 0).all()):
            return cls()
        mantissas, _, exponents = np.char.partition([f"{v:.14e}" for v in sample], "e").T
        digits = np.char.str_len(np.char.rstrip(mantissas, "0")) - 1
        if digits.max() < _FEWEST_DIGITS:
            return cls()
        places = 10.0 ** (exponents.astype(int) + 1 - digits)
        is_single = (np.abs(sample.astype(np.float32) - sample) <= 0.51 * places).all()
        relative = _FLOAT32_ERROR if is_single and digits.max() > 6 else FLOAT64_ERROR
        return cls(digits.max(), places.min(), relative)

    def __call__(self, values: Array) -> Array:
        """How far each value may be from the number that it stands for."""
        by_digits = 10 ** (np.floor(np.log10(np.abs(values))) + 1 - self.digits)
        return np.maximum(by_digits, self.last_place) / 2 + self.relative * np.abs(values)


@dataclass(frozen=True)
class RecordedData:
    """`(columns, rows)` inputs and their targets, as they were given, and the rounding of each."""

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
        double = float(np.clip(1e-10 * np.ptp(y) / np.abs(y).max(), 1e-15, FLOAT64_ERROR))
        if target.relative == FLOAT64_ERROR:
            target = replace(target, relative=double)
        is_rounded = target.digits < 13 or target.relative == _FLOAT32_ERROR

        def input_rounding(values: Array) -> Rounding:
            rounding = Rounding.of(values)
            # Inputs that are evenly spaced, or shorter than the target, are exact settings.
            is_alike = (
                rounding.digits >= target.digits - 1 or rounding.last_place < 2 * target.last_place
            )
            steps = np.diff(np.unique(values[:_ROWS_AT_ONCE]))
            is_even = (
                rounding.digits < 13 and np.ptp(np.r_[steps, steps[:1]]) < rounding.last_place / 2
            )
            return (
                rounding if is_rounded and is_alike and not is_even else Rounding(relative=double)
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
        # Rounding errors spread evenly up to their bound, so their mean square is a third of it.
        is_rounding = np.mean(np.minimum(ratios, _SLACK) ** 2) < 0.5
        return np.flatnonzero(~(ratios <= (_SLACK if is_rounding else 0)))

    def _error_ratios(self, formula: Function, term_sizes: Function) -> Array:
        predicted, moved = formula(self.x), self.x.copy()
        allowed = self.target(self.y) + self.target.relative / 10 * term_sizes(self.x)
        for column, values, rounding in zip(moved, self.x, self.inputs, strict=True):
            column += rounding(values)
            allowed += np.nan_to_num(np.abs(formula(moved) - predicted), posinf=0)
            column[:] = values
        return np.nan_to_num(np.abs(predicted - self.y) / (allowed + 1e-300), nan=np.inf)
