"""Nearest neighbours and grid levels: drawing synthetic rows, and testing residuals for noise.

Inputs are `(inputs, rows)` values in [-1, 1], with the rows in random order.
"""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from qtorch.maths.factorisation import Array

_MOST_ROWS, _NEIGHBOURS = 2048, 6
#: Fewer rows would show no pattern in any residuals.
_FEWEST_ROWS = 200
#: Values this close count as one level of a grid, since measured settings are slightly off.
_SAME_LEVEL = 1e-3
#: Pure noise agrees with its neighbours by this many standard errors about once in 700 times.
_SIGNIFICANT = 3


def _levels(column: Array) -> Array:
    """The distinct values of a column that lies on a grid, or an empty array for any other.

    A column of two values counts as categorical: no new row will fall between them.
    """
    values = np.sort(column)
    gaps = np.diff(values)
    wide = gaps > _SAME_LEVEL
    repeats = 2 <= wide.sum() < len(column) / 2 and gaps[~wide].sum() < 20 * _SAME_LEVEL
    return values[np.r_[True, wide]] if repeats else values[:0]


def between_levels(x: Array, count: int) -> Array | None:
    """`count` rows moved part of the way to a next level in each column, if any has levels."""
    grids = [_levels(column) for column in x]
    if not any(map(len, grids)):
        return None
    random = np.random.default_rng(0)
    moved = x[:, np.arange(count) % x.shape[1]]
    for column, values in zip(moved, grids, strict=True):
        if len(values):
            numbers = np.arange(len(values))
            places = np.interp(column, values, numbers) + random.uniform(-0.5, 0.5, count)
            column[:] = np.interp(_reflected(places, 0, numbers[-1]), numbers, values)
    return moved


class Neighbours:
    """The nearest neighbours within `x`, a sample of the rows."""

    def __init__(self, x: Array) -> None:
        self.x = x[:, :_MOST_ROWS]

    def new_rows(self, count: int) -> Array:
        """Synthetic rows from about the same distribution.

        Independent columns are resampled separately. With dependent columns that would give
        impossible rows, so each row is moved towards or away from a neighbour instead.
        """
        random, x = np.random.default_rng(0), self.x
        drawn = np.take_along_axis(x, random.integers(x.shape[1], size=(len(x), count)), 1)
        distances, near = self._nearest
        far = self._tree.query(drawn[:, :512].T)[0] > np.quantile(distances[:, 0], 0.95)
        if far.mean() < 0.1:
            return drawn
        rows = np.arange(count) % len(near)
        others = near[rows, random.integers(near.shape[1], size=count)]
        moved = x[:, rows] + random.uniform(-1, 1, count) * (x[:, others] - x[:, rows])
        return _reflected(moved, x.min(1, keepdims=True), x.max(1, keepdims=True))

    def is_noise(self, residuals: Array) -> bool:
        """Whether neighbours share the sign of their residuals no more often than by chance."""
        signs = np.sign(residuals)
        return signs.shape[1] >= _FEWEST_ROWS and all(
            np.vecdot(signs[:, first], signs[:, second]).max() < _SIGNIFICANT * len(first) ** 0.5
            for first, second in self._pairs
        )

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.x.T)

    @cached_property
    def _nearest(self) -> tuple[Array, NDArray[np.intp]]:
        """The `(rows, neighbours)` distances and positions."""
        ranks = list(range(2, min(_NEIGHBOURS + 1, self.x.shape[1]) + 1))
        return self._tree.query(self.x.T, ranks)

    @cached_property
    def _pairs(self) -> list[NDArray[np.intp]]:
        """Pairs of neighbours. Many inputs leave rows far apart, so each input alone counts too."""
        near = self._nearest[1]
        pairs = [np.c_[np.arange(len(near)).repeat(near.shape[1]), near.ravel()]]
        pairs += [np.c_[order[:-1], order[1:]] for order in self.x.argsort(1, stable=True)]
        return [np.unique(np.sort(ends), axis=0).T for ends in pairs]


def _reflected(values: Array, low: Array | float, high: Array | float) -> Array:
    """The values reflected at the bounds. Clipping would pile them up there."""
    return 2 * values.clip(low, high) - values
