"""The rows that a formula is fitted to, and the weights that suit their noise."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from qtorch.maths.factorisation import Array

#: The relative error that a few operations in float64 leave, generously.
FLOAT64_ERROR = 1e-13
#: Stands for the logarithm of zero, so that any positive power of it is zero.
_LOG_ZERO = -1e200


@dataclass(frozen=True)
class WeightedRows:
    """Columns, as `(columns, rows)` log-magnitudes and signs, with targets and weights.

    Attributes:
        positive: For each column, whether it is never negative, so that all its powers exist.
        invertible: For each column, whether it is never zero.
        max_parameters: How many numbers a fit may change. A subset of the rows inherits this.
        precision: The relative error of the arithmetic that made the targets.
        independent: An upper bound on the number of rows whose errors are independent.
    """

    logs: Array
    signs: Array
    y: Array
    weights: Array
    positive: NDArray[np.bool_]
    invertible: NDArray[np.bool_]
    max_parameters: int
    precision: float = FLOAT64_ERROR
    independent: float = math.inf

    @classmethod
    def of(cls, x: Array, y: Array) -> "WeightedRows":
        """From `(columns, rows)` values, with equal weights."""
        logs = np.ascontiguousarray(np.log(np.abs(x)).clip(_LOG_ZERO))
        signs = np.ascontiguousarray(np.where(x < 0, -1.0, 1.0))
        positive, invertible = x.min(1) >= 0, np.abs(x).min(1) > 0
        max_parameters = min(round(0.6 * len(y)), 128)
        return cls(logs, signs, np.array(y), np.ones(len(y)), positive, invertible, max_parameters)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def columns(self) -> int:
        """The number of columns."""
        return len(self.logs)

    @property
    def x(self) -> Array:
        """The columns' values."""
        return self.signs * np.exp(self.logs)

    @property
    def has_one_sign(self) -> bool:
        """Whether all targets share a sign, so that their logarithms and roots can be fitted."""
        return bool((self.y > 0).all() or (self.y < 0).all())

    @cached_property
    def target_rms(self) -> float:
        """The weighted RMS of the targets."""
        return float(np.hypot.reduce(self.weights * self.y)) / len(self) ** 0.5

    @property
    def error_floor(self) -> float:
        """The weighted RMS error below which the arithmetic cannot tell two fits apart."""
        return self.precision * self.target_rms + 1e-300

    @property
    def effective_rows(self) -> float:
        """The effective sample size."""
        return min(len(self), self.independent)

    def nll(self, error: float) -> float:
        """The negative log-likelihood of a weighted RMS error, up to a constant."""
        return self.effective_rows * math.log(max(error, self.error_floor))

    def first(self, count: int) -> "WeightedRows":
        """At most `count` rows."""
        logs, signs = (np.ascontiguousarray(a[:, :count]) for a in (self.logs, self.signs))
        return replace(self, logs=logs, signs=signs, y=self.y[:count], weights=self.weights[:count])

    def weighted(self, weights: Array) -> "WeightedRows":
        """The same rows with other weights."""
        return replace(self, weights=weights)

    def monomials(self, exponents: Array) -> Array:
        """`(monomials, rows)` from `(monomials, columns)` exponents."""
        # A product of matrices counts the odd powers of negative columns.
        flips = (exponents % 2 == 1).astype(float) @ (self.signs < 0).astype(float)
        return np.exp(exponents @ self.logs) * (1 - 2 * (flips % 2))


def likeliest_weights(y: Array, predicted: Array) -> Array:
    """Weights for noise that is constant, in proportion to the value, or anywhere between.

    Their geometric mean is 1, so the weighted RMS errors of two formulas compare their likelihoods.
    """
    y, predicted = y / np.abs(y).max(), np.nan_to_num(predicted / np.abs(y).max())
    errors = (y - predicted) ** 2
    # Without a floor on the variance, a row whose target is zero would get unbounded weight.
    sizes = np.quantile(y[y != 0] ** 2, [0.3, 0.02])
    floors = np.r_[(y**2).mean() * np.geomspace(1e3, 1e-3, 5), sizes]
    variances = np.log(predicted**2 + floors[:, None] + 1e-60 * floors[0])
    precisions = np.exp(variances.mean(1, keepdims=True) - variances)
    return np.sqrt(precisions[np.nan_to_num(precisions @ errors, nan=np.inf).argmin()])
