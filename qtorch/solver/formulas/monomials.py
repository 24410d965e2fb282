"""Simple monomials of the columns, and how much each would reduce a formula's residuals.

A short Chebyshev series in each monomial is fitted to the residuals, as a new hidden node of a KAN
would be, after projecting out what the formula's own parameters can fit.
"""

from collections.abc import Iterator
from itertools import combinations, islice, product

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.formulas.weighted_rows import WeightedRows
from qtorch.solver.series_network import basis

_MOST_DIRECTIONS, _DEGREE = 500, 3


class Residuals:
    """A formula's weighted residuals.

    Attributes:
        values: The residuals.
        tangent_basis: An orthonormal basis of the span of the formula's Jacobian.
        orthogonal: The residuals with that span projected out.
    """

    def __init__(self, values: Array, jacobian: Array) -> None:
        units = jacobian / (np.linalg.norm(jacobian, axis=1, keepdims=True) + 1e-300)
        sizes, directions = np.linalg.eigh(np.nan_to_num(units @ units.T))
        kept = sizes > 1e-12
        self.tangent_basis = (directions[:, kept] / np.sqrt(sizes[kept])).T @ units
        self.values = values
        self.orthogonal = values - values @ self.tangent_basis.T @ self.tangent_basis

    def gains(self, columns: Array) -> tuple[Array, Array]:
        """The squared error that each column would remove, and a first guess of its coefficient."""
        gram, projections = np.vecdot(columns, columns), columns @ self.tangent_basis.T
        correlations = columns @ self.orthogonal
        gains = correlations**2 / (gram * (1 + 1e-9) - np.vecdot(projections, projections))
        return np.nan_to_num(gains, posinf=0), np.nan_to_num(correlations / gram)


class Monomials:
    """Monomials with exponents of ±1 and ±2, on the rows that screen mutations.

    Attributes:
        directions: The exponents of each, without those of reciprocals and of positive squares.
        exponents: The directions, those of their reciprocals and squares, and that of 1.
        values: The `(monomials, rows)` values that `exponents` give.
    """

    def __init__(self, rows: WeightedRows) -> None:
        self.directions = np.array(list(islice(_directions(rows), _MOST_DIRECTIONS)))
        powers = np.concatenate([k * self.directions for k in (0, 1, -1, 2, -2)]) + 0.0
        self.exponents = np.unique(powers[(powers[:, ~rows.invertible] >= 0).all(1)], axis=0)
        self.values = rows.monomials(self.exponents)
        values = rows.monomials(self.directions)
        spread = np.where((values > 0).all(1, keepdims=True), np.log(np.abs(values)), values)
        spread -= spread.min(1, keepdims=True)
        series = basis(2 * spread / spread.max(1, keepdims=True) - 1, _DEGREE + 1)[1:]
        self._series = np.nan_to_num(series).transpose(1, 0, 2).copy()

    def series_gains(self, sensitivity: Array, residuals: Residuals) -> Array:
        """For each direction, the squared error that `sensitivity` times a series would remove."""
        flat = self._series.reshape(-1, len(sensitivity))
        projections = (flat @ (residuals.tangent_basis * sensitivity).T).reshape(
            len(self._series), _DEGREE, -1
        )
        gram = (self._series * sensitivity**2) @ self._series.mT
        ridge = 1e-8 * np.trace(gram, axis1=1, axis2=2)[:, None, None] + 1e-300
        correlations = (flat @ (sensitivity * residuals.orthogonal)).reshape(-1, _DEGREE, 1)
        coefficients = np.linalg.solve(
            gram - projections @ projections.mT + ridge * np.eye(_DEGREE), correlations
        )
        return np.nan_to_num((correlations.mT @ coefficients).ravel())

    def nearest_direction(self, exponents: Array) -> int:
        """The direction that is most nearly parallel to all of `(terms, columns)` exponents."""
        units = self.directions / np.linalg.norm(self.directions, axis=1, keepdims=True)
        return int(np.linalg.norm(units @ exponents.T, axis=1).argmax())


def _directions(rows: WeightedRows) -> Iterator[Array]:
    """Exponent vectors, simplest first. A squared column counts as three plain ones."""
    numerator_only = ~(rows.positive & rows.invertible)
    for weight in range(1, 3 * rows.columns + 1):
        for squares in range(weight // 3 + 1):
            for chosen in map(list, combinations(range(rows.columns), weight - 2 * squares)):
                if squares == len(chosen) and rows.positive[chosen].all():
                    continue
                signs = [(1,) if numerator_only[column] else (1, -1) for column in chosen]
                if not numerator_only[chosen].any():
                    signs[0] = (1,)
                for doubled, sign in product(combinations(chosen, squares), product(*signs)):
                    exponents = np.zeros(rows.columns)
                    exponents[chosen] = sign
                    exponents[list(doubled)] *= 2
                    yield exponents
