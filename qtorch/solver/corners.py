"""Estimating a model's extrapolation error at the corners of the inputs' range.

One new row in thousands lies beyond all fitted ones, and can dominate the RMSE. Validation rows are
too few to show that. So many synthetic rows are drawn, and at the most extreme of them the model is
compared with other functions that fit the training rows equally well.
"""

from collections.abc import Callable

import numpy as np

from qtorch.maths.factorisation import Array
from qtorch.solver.continuation import Continuation
from qtorch.solver.posterior import MAX_ROW_ERROR, posterior_error
from qtorch.solver.scores import ScoredFit
from qtorch.solver.search import NetworkSearch
from qtorch.solver.series_network import apply, extreme_rows, node_values

_NEW_ROWS, _TRIED_ROWS = 16384, 512


def corner_error_estimator(
    search: NetworkSearch, fit: ScoredFit, continuation: Continuation | None
) -> Callable[[Callable[[Array], Array]], float]:
    """A function from a model of this fit to the RMSE that the most extreme new rows add."""
    new = _outermost_new_rows(search, fit)
    share = new.shape[1] / _NEW_ROWS
    if continuation is None:
        x = fit.coords(search.x[:, search.rows_of(fit)])
        error = posterior_error(fit.network, x, fit.error, fit.coords(new)) * share**0.5
        return lambda _: error
    alternatives = continuation.alternatives(new)

    def estimate(model: Callable[[Array], Array]) -> float:
        deviations = np.median(np.fmin(np.abs(alternatives - model(new)), MAX_ROW_ERROR), axis=0)
        return float(share * np.mean(deviations**2)) ** 0.5

    return estimate


def _outermost_new_rows(search: NetworkSearch, fit: ScoredFit) -> Array:
    new = search.neighbours.new_rows(_NEW_ROWS)
    values = node_values(fit.network, fit.coords(new))
    # With correlated inputs, synthetic rows can break a bound that real rows obey. So those that
    # exceed the known range by more than twice the spread of its outermost rows are dropped.
    known = np.sort(apply(fit.network[0], fit.coords(search.neighbours.x)))
    inner = min(8, known.shape[1] - 1)
    low, high = 3 * known[:, [0, -1]].T - 2 * known[:, [inner, -1 - inner]].T
    likely = ((low - 1e-9 <= values[1].T) & (high + 1e-9 >= values[1].T)).all(1)
    if likely.sum() < _TRIED_ROWS:
        return search.neighbours.x
    nodes = np.concatenate(values)[:, likely]
    return new[:, likely][:, extreme_rows(nodes, max(1, _TRIED_ROWS // (2 * len(nodes))))]
